"""BERT's tokenizer as graph operations.

tensorflow-text's own BERT tokenizers apply NFKC when they lower-case, which gives other ids than
BERT's. So the text is normalised and split here, and only the WordPiece step is the library's.
"""

import itertools
from collections.abc import Iterable
from typing import Any

import tensorflow as tf
import tensorflow_text as tf_text

from spebert_tf.export.graph_text import SPACES, UnmatchedTokenizer, by_pieces, lower_each, steps
from spebert_tf.hub.vocabulary import Vocabulary

# Every block with punctuation, marks or controls that BERT's rules single out.
_PROBED = (range(0xD800), range(0xE000, 0x30000), range(0xE0000, 0xE0200))


class WordPiece:
    """Libraries know different versions of Unicode, so the tokenizer is asked for its classes."""

    def __init__(self, vocabulary: Vocabulary, settings: dict[str, Any]) -> None:
        known = {"BertNormalizer", "Lowercase", "NFD", "StripAccents", "Replace"}
        splitters = {"BertPreTokenizer", "WhitespaceSplit", "Split"}
        if not steps(settings["normalizer"], known) or not steps(
            settings["pre_tokenizer"], splitters
        ):
            raise UnmatchedTokenizer("it lacks BERT's normalizer or pre-tokenizer")
        normalize = vocabulary.tokenizer.normalizer.normalize_str
        split = vocabulary.tokenizer.pre_tokenizer.pre_tokenize_str
        normal = {c: normalize(c) for c in map(chr, itertools.chain(*_PROBED))}
        private = r"\p{Co}" if not normal["\ue000"] else ""
        self._dropped = _class_of((c for c, n in normal.items() if not n), private)
        self._spaced = _class_of(c for c, n in normal.items() if len(n) == 3 and n[0] == " ")
        self._single = _class_of(c for c in normal if len(split(f"a{c}a")) == 3)
        self._strips_accents = normal["é"] == "e"
        self._lowers = vocabulary.do_lower_case
        self._has_final_sigma = normalize("ΛΣ") == "λς"
        model = settings["model"]
        self._longest = model["max_input_chars_per_word"]
        # The library refuses blank and repeated tokens, which fill the gaps among the ids.
        by_id = {index: token for token, index in model["vocab"].items() if token}
        self._model = tf_text.FastWordpieceTokenizer(
            [by_id.get(index, f"[unused {index}]") for index in range(max(by_id) + 1)],
            suffix_indicator=model["continuing_subword_prefix"],
            max_bytes_per_word=4 * self._longest,
            token_out_type=tf.int32,
            unknown_token=model["unk_token"],
            no_pretokenization=True,
        )

    def normalize(self, texts: tf.Tensor) -> tf.Tensor:
        texts = tf.strings.regex_replace(texts, self._dropped, "")
        texts = tf.strings.regex_replace(texts, f"[{SPACES}]", " ")
        texts = tf.strings.regex_replace(texts, self._spaced, r" \0 ")
        if self._has_final_sigma:  # Punctuation ends a word for that rule too.
            texts = tf.strings.regex_replace(texts, self._single, r" \0 ")
            texts = tf.strings.lower(texts, encoding="utf-8")
        elif self._lowers:
            texts = lower_each(texts)
        if self._strips_accents:
            texts = tf.strings.regex_replace(
                tf_text.normalize_utf8(texts, "NFD"), self._dropped, ""
            )
        return texts

    def __call__(self, texts: tf.Tensor) -> tf.RaggedTensor:
        return by_pieces(texts, f" |{self._single}", self._single, self._words)

    def _words(self, words: tf.Tensor) -> tf.RaggedTensor:
        too_long = tf.strings.length(words, unit="UTF8_CHAR") > self._longest
        return self._model.tokenize(tf.where(too_long, "x" * (4 * self._longest + 1), words))


def _class_of(characters: Iterable[str], more: str = "") -> str:
    """A character class, of ascending characters."""
    runs = itertools.groupby(enumerate(map(ord, characters)), lambda pair: pair[1] - pair[0])
    points = ([point for _, point in run] for _, run in runs)
    ranges = "".join(rf"\x{{{run[0]:X}}}-\x{{{run[-1]:X}}}" for run in points) + more
    return f"[{ranges}]" if ranges else r"[^\s\S]"
