"""Texts to the sequences that the encoder reads: ids, segments, and parts by character offset."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from spebert_tf.text.parts.extractor import PartExtractor, PartSpan
from spebert_tf.text.vocabulary import Vocabulary

# Bounds the parser's work on a text of giant "words", such as encoded images.
_MOST_CHARACTERS_FOR_A_TOKEN = 50


def word_spans(vocabulary: Vocabulary, prompt: str, text: str) -> list[tuple[int, int]]:
    """For each token of `prompt + text`, the characters of `text` whose part it takes.

    For WordPiece they are its whole word. The other tokenizers' words run from space to space,
    which in Chinese is a sentence, so there they are the token's own.
    """
    whole = prompt + text
    # Unlike `encode`, this lets other threads run meanwhile.
    (encoding,) = vocabulary.tokenizer.encode_batch([whole], add_special_tokens=False)
    words: list[list[int]] = []  # Start, end and the number of tokens.
    previous = None
    for (start, end), word in zip(encoding.offsets, encoding.word_ids, strict=True):
        # Byte-level tokens overlap where they share a character.
        if words and (start < words[-1][1] or (vocabulary.is_wordpiece and word == previous)):
            words[-1][1:] = max(end, words[-1][1]), words[-1][2] + 1
        else:
            words.append([start, end, 1])
        previous = word
    spans = []
    limits = [start for start, *_ in words[1:]] + [len(whole)]
    for (start, end, count), limit in zip(words, limits, strict=False):
        while start < end and whole[start].isspace():
            start += 1
        while start < end < limit and not whole[end].isspace():
            end += 1  # Over what the tokenizer dropped, such as an accent.
        spans += [(max(start - len(prompt), 0), max(end - len(prompt), 0))] * count
    return spans


def align(token_words: Sequence[tuple[int, int]], words: Sequence[PartSpan]) -> list[int]:
    """Gives each token the part of the parser's word that its own word overlaps most.

    Both lists are in the text's order. A tie goes to the earlier word; no overlap means `none`.
    """
    parts = []
    first = 0
    for start, end in token_words:
        while first < len(words) and words[first].end <= start:
            first += 1
        part = most = 0
        for index in range(first, len(words)):
            word = words[index]
            if word.start >= end:
                break
            overlap = min(end, word.end) - max(start, word.start)
            if overlap > most:
                part, most = word.part, overlap
        parts.append(part)
    return parts


class Tokens(NamedTuple):
    """One input of the encoder: [CLS] text [SEP], or [CLS] text [SEP] text [SEP]."""

    input_ids: Sequence[int]
    segment_ids: Sequence[int]
    part_ids: Sequence[int]


@dataclasses.dataclass
class TextTokens:
    """The tokens of one text that fit, those of its prompt first."""

    text: str
    prompt: str
    ids: list[int]
    parts: list[int]
    truncated: bool
    vocabulary: Vocabulary = dataclasses.field(repr=False)

    @functools.cached_property
    def words(self) -> list[tuple[int, int]]:
        """The character span of each token's word. Offsets are slow, and most callers need none."""
        ((start, _),) = self.vocabulary.starts([self.prompt + self.text], len(self.ids))
        return word_spans(self.vocabulary, self.prompt, start[len(self.prompt) :])[: len(self.ids)]

    @property
    def unreadable(self) -> bool:
        ids = self.vocabulary.starts([self.text], len(self.ids))[0][1] if self.prompt else self.ids
        unknown = ids.count(self.vocabulary.unknown_id)  # type: ignore[arg-type]
        return not self.text.strip() or 2 * unknown > len(ids) or not (ids or self.truncated)


class Encoded(NamedTuple):
    """An example: one sequence, or two for a pair that is encoded separately."""

    sequences: tuple[Tokens, ...]
    texts: tuple[TextTokens, ...]

    @property
    def truncated(self) -> bool:
        return self.texts[0].truncated or self.texts[-1].truncated

    @property
    def unreadable(self) -> bool:
        """Whether one of its texts is blank, or mostly tokens that the encoder does not know."""
        return self.texts[0].unreadable or (len(self.texts) > 1 and self.texts[1].unreadable)


class Featurizer:
    """The one way from text to model input, for training records and for prediction alike.

    It keeps no state between calls, so threads can share it.
    """

    def __init__(
        self,
        vocabulary: Vocabulary,
        max_seq_length: int,
        pair_encoding: str,
        extractor: PartExtractor | None,
    ) -> None:
        self._vocabulary = vocabulary
        self._max_seq_length = max_seq_length
        self._joint = pair_encoding == "joint"
        self._extractor = extractor

    def close(self) -> None:
        """Ends the parser's worker processes."""
        if self._extractor:
            self._extractor.parser.close()

    def encode(
        self, examples: Sequence[tuple[str, ...]], prompt: str | None = None
    ) -> list[Encoded]:
        """Encodes examples that all have one text, or all have two.

        `prompt` goes before each sequence, in place of the encoder's default.
        """
        if not examples:
            return []
        arity = len(examples[0])
        joined = self._joint and arity == 2
        texts = self.tokenize([t for example in examples for t in example], prompt, joined=joined)
        groups = zip(*[iter(texts)] * arity, strict=True)
        if joined:
            return [Encoded((self._pair(*group),), group) for group in groups]
        return [Encoded(tuple(map(self._single, group)), group) for group in groups]

    def tokenize(
        self, texts: Sequence[str], prompt: str | None = None, *, joined: bool = False
    ) -> list[TextTokens]:
        """With `joined`, every two texts in a row share one sequence."""
        vocabulary = self._vocabulary
        prompts = [vocabulary.prompt if prompt is None else prompt] * len(texts)
        if joined:
            prompts[1::2] = [""] * (len(texts) // 2)
        room = self._max_seq_length - 2
        prompted = [start + text for start, text in zip(prompts, texts, strict=True)]
        every = [ids for _, ids in vocabulary.starts(prompted, room)]
        limits = [room] * len(texts)
        if joined:
            room -= vocabulary.template.separators
            for i in range(0, len(texts), 2):
                limits[i : i + 2] = kept_lengths(len(every[i]), len(every[i + 1]), room)
        tokenized = []
        for text, start, ids, limit in zip(texts, prompts, every, limits, strict=True):
            kept = ids[:limit]
            tokenized.append(
                TextTokens(text, start, kept, [0] * len(kept), limit < len(ids), vocabulary)
            )
        if self._extractor:
            needed = [self._needed_characters(tokens) for tokens in tokenized]
            for tokens, words in zip(
                tokenized, self._extractor.extract(texts, needed), strict=True
            ):
                tokens.parts = align(tokens.words, words)
        return tokenized

    def _needed_characters(self, tokens: TextTokens) -> int:
        """Only the start of a text that is cut gets parsed."""
        end = tokens.words[-1][1] if tokens.truncated and tokens.ids else len(tokens.text)
        return min(end, _MOST_CHARACTERS_FOR_A_TOKEN * self._max_seq_length)

    def _single(self, text: TextTokens) -> Tokens:
        template = self._vocabulary.template
        ids = [template.cls_id, *text.ids, template.sep_id]
        return Tokens(ids, [0] * len(ids), [0, *text.parts, 0])

    def _pair(self, first: TextTokens, second: TextTokens) -> Tokens:
        cls_id, sep_id, separators, segment = self._vocabulary.template
        start = [cls_id, *first.ids, *[sep_id] * separators]
        return Tokens(
            [*start, *second.ids, sep_id],
            [0] * len(start) + [segment] * (len(second.ids) + 1),
            [0, *first.parts, *[0] * separators, *second.parts, 0],
        )


def kept_lengths(
    first: Any, second: Any, room: int, minimum: Any = min, maximum: Any = max
) -> tuple[Any, Any]:
    """How many tokens of each text of a pair fit. For tensors, give TensorFlow's two functions.

    BERT drops tokens from the longer text, from the second on a tie. This is that loop's result.
    """
    second = minimum(second, maximum(room - first, room // 2))
    return minimum(first, room - second), second
