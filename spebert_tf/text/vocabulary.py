"""An encoder's tokenizer: text to token ids, and ids back to words."""

import dataclasses
import functools
import itertools
import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import tokenizers

from spebert_tf.core import files

_CHARACTERS_IN_A_TOKEN = 8  # Generous, so that a text's start is seldom tokenized twice.
_TOKENS_IN_A_WORD = 128  # Cutting a word changes no earlier tokens. WordPiece's limit is 100.
_TEXTS_THAT_SHARE_WORDS = 128


class Template(NamedTuple):
    """A sequence is `cls A sep`, or `cls A`, `separators` times `sep`, `B sep`."""

    cls_id: int
    sep_id: int
    separators: int
    second_segment: int  # The segment id of B and the `sep` after it.


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """Safe to share among threads, and to pickle.

    Attributes:
        description: the text of a `tokenizer.json` that neither pads nor truncates.
        do_lower_case: whether it lower-cases.
        listed: the lines of the `vocab.txt` that it came from, if any, repeats included.
        prompt: what the encoder expects before every input.
    """

    description: str = dataclasses.field(repr=False)
    do_lower_case: bool
    listed: tuple[str, ...] = dataclasses.field(default=(), repr=False)
    prompt: str = ""

    @functools.cached_property
    def tokenizer(self) -> Any:
        return tokenizers.Tokenizer.from_str(self.description)

    @functools.cached_property
    def tokens(self) -> tuple[str, ...]:
        """In the order of their ids."""
        by_id = {index: token for token, index in self.tokenizer.get_vocab().items()}
        by_id |= dict(enumerate(self.listed))
        return tuple(by_id.get(index, "") for index in range(max(by_id) + 1))

    @property
    def size(self) -> int:
        return max(int(self.tokenizer.get_vocab_size()), len(self.listed))

    @functools.cached_property
    def is_wordpiece(self) -> bool:
        return isinstance(self.tokenizer.model, tokenizers.models.WordPiece)

    @functools.cached_property
    def template(self) -> Template:
        """Raises ValueError for a tokenizer that frames its texts in another way."""
        pair = self.tokenizer.encode("a", "a")
        runs = [
            [index for index, _ in run]
            for is_text, run in itertools.groupby(
                zip(pair.ids, pair.special_tokens_mask, strict=True), lambda token: not token[1]
            )
            if not is_text
        ]
        if len(runs) != 3 or len(runs[0]) != 1 or runs[2] != list(set(runs[1])):
            raise ValueError("it does not put a token before a text and a separator after it")
        return Template(runs[0][0], runs[2][0], len(runs[1]), pair.type_ids[-1])

    @property
    def cls_id(self) -> int:
        return self.template.cls_id

    @property
    def sep_id(self) -> int:
        return self.template.sep_id

    @functools.cached_property
    def unknown_id(self) -> int | None:
        token = getattr(self.tokenizer.model, "unk_token", None) or "<unk>"
        index: int | None = self.tokenizer.token_to_id(token)
        return index

    @functools.cached_property
    def checksum(self) -> str:
        """Of the tokens alone. It is part of a run's identity."""
        return files.fingerprint(self.listed or self.tokens)

    @functools.cached_property
    def full_checksum(self) -> str:
        return files.fingerprint([self.description, self.prompt])

    def checksum_for(self, texts: Iterable[str]) -> str:
        """Identifies the ids of these texts: `checksum` if the tokens and the case decide them."""
        normalizer = self.tokenizer.normalizer
        is_plain = (
            self.is_wordpiece
            and not self.prompt
            and getattr(normalizer, "handle_chinese_chars", True)
            and getattr(normalizer, "strip_accents", None) in (None, self.do_lower_case)
        )
        added = self.tokenizer.get_added_tokens_decoder().values()
        if is_plain and all(token.special for token in added):
            spellings = [token.content for token in added]
            if not any(spelling in text for text in texts for spelling in spellings):
                return self.checksum
        return self.full_checksum

    def ids(self, texts: Sequence[str]) -> list[list[int]]:
        """Without the tokens that frame a sequence."""
        if len(texts) < _TEXTS_THAT_SHARE_WORDS or not self._splits_at_spaces:
            return self._tokenized(texts)
        # Most words of a batch are repeats, and looking one up is far faster than tokenizing it.
        split = [text.split(" ") for text in texts]
        words = list(set().union(*split))
        ids_of = dict(zip(words, self._tokenized(words), strict=True))
        return [[index for word in own for index in ids_of[word]] for own in split]

    @functools.cached_property
    def _splits_at_spaces(self) -> bool:
        """Whether a word's tokens are the same wherever it stands, as in BERT's tokenizer."""
        tokenizer, added = self.tokenizer, self.tokenizer.get_added_tokens_decoder().values()
        return (
            isinstance(tokenizer.pre_tokenizer, tokenizers.pre_tokenizers.BertPreTokenizer)
            and isinstance(tokenizer.normalizer, tokenizers.normalizers.BertNormalizer)
            and all(token.content.isascii() and " " not in token.content for token in added)
        )

    def _tokenized(self, texts: Sequence[str]) -> list[list[int]]:
        encodings = self.tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def starts(self, texts: Sequence[str], count: int) -> list[tuple[str, list[int]]]:
        """Of each text, a start that has more than `count` tokens or else all of it, with its ids.

        The first `count` ids are those of the whole text, whose rest takes no time or memory.
        """
        enough = count + _TOKENS_IN_A_WORD
        found: dict[int, tuple[str, list[int]]] = {}
        unfinished, length = list(range(len(texts))), enough * _CHARACTERS_IN_A_TOKEN
        while unfinished:
            starts = [texts[i][:length] for i in unfinished]
            found.update(zip(unfinished, zip(starts, self.ids(starts), strict=True), strict=True))
            unfinished = [
                i for i in unfinished if len(texts[i]) > length and len(found[i][1]) <= enough
            ]
            length *= 8
        return list(found.values())

    def count_tokens(self, texts: Sequence[str]) -> list[int]:
        """Of each text, before it is cut or framed."""
        return list(map(len, self.tokenizer.encode_batch_fast(texts, add_special_tokens=False)))

    def words(self, ids: Sequence[int], mask: Any = None) -> list[tuple[str, bool]]:
        """The words that ids spell, each with whether `mask` is above 0 on one of its tokens."""
        groups: list[list[int]] = []
        for index, token in enumerate(self.tokens[i] for i in ids):
            starts = not token.startswith("##") if self.is_wordpiece else token[:1] in "▁Ġ"
            if starts or not groups:
                groups.append([])
            groups[-1].append(index)
        words = self.tokenizer.decode_batch(
            [[ids[index] for index in group] for group in groups], skip_special_tokens=False
        )
        return [
            (word.strip(), mask is not None and any(mask[index] > 0 for index in group))
            for word, group in zip(words, groups, strict=True)
            if word.strip()
        ]

    def with_prompt(self, prompt: str) -> "Vocabulary":
        return dataclasses.replace(self, prompt=prompt) if prompt != self.prompt else self

    def __reduce__(self) -> tuple[Any, ...]:
        """Leaves out what is cached."""
        return type(self), (self.description, self.do_lower_case, self.listed, self.prompt)

    def settings(self) -> dict[str, Any]:
        """The description as a new dictionary."""
        return dict(json.loads(self.description))
