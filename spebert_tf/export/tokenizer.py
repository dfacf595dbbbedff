"""A model's tokenizer as graph operations, for the kinds that tensorflow-text can match."""

from collections.abc import Callable, Mapping
from typing import Any

import tensorflow as tf

from spebert_tf.export.graph_text import (
    NUL_STAND_IN,
    SPACES,
    Tokenize,
    UnmatchedTokenizer,
    by_pieces,
)
from spebert_tf.export.subwords import BytePairs, Unigram
from spebert_tf.export.wordpiece import WordPiece
from spebert_tf.hub.vocabulary import Vocabulary

_MODELS: dict[str, Callable[..., Any]] = {
    "WordPiece": WordPiece,
    "Unigram": Unigram,
    "BPE": BytePairs,
}
_PROBES = [
    "The staff didn't smile,  but it's \"fine\" (3.50 a day)...",
    "Café ﬁancé İstanbul ΟΔΟΣ\tЖук\nمرحبا 这部电影 🙂",  # noqa: RUF001
    "",
]


class GraphTokenizer:
    """A vector of UTF-8 strings -> ragged ids, in the steps of the tokenizers library.

    Raises:
        UnmatchedTokenizer: if it cannot give that library's ids.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        settings = vocabulary.settings()
        if (kind := settings["model"]["type"]) not in _MODELS:
            raise UnmatchedTokenizer(f"its model is {kind}")
        self._model = _MODELS[kind](vocabulary, settings)
        self._nul = "\x01" if kind == "WordPiece" else NUL_STAND_IN  # BERT drops all controls.
        added, normalizer = settings["added_tokens"], vocabulary.tokenizer.normalizer
        if any(token["single_word"] for token in added):
            raise UnmatchedTokenizer("an added token must be a whole word")
        normalize = normalizer.normalize_str if normalizer else str
        self._raw = {t["content"]: t for t in added if not t["normalized"]}
        self._normalized = {normalize(t["content"]): t for t in added if t["normalized"]}
        if self(tf.constant(_PROBES)).to_list() != vocabulary.ids(_PROBES):
            raise UnmatchedTokenizer("their ids differ on sample texts")

    def __call__(self, texts: tf.Tensor) -> tf.RaggedTensor:
        def between_raw(pieces: tf.Tensor) -> tf.RaggedTensor:
            return _around(self._normalized, self._model.normalize(pieces), self._model)

        return _around(self._raw, tf.strings.regex_replace(texts, r"\x00", self._nul), between_raw)


def _around(added: Mapping[str, Any], texts: tf.Tensor, rest: Tokenize) -> tf.RaggedTensor:
    """Gives the added tokens in the texts their own ids, and what lies between them to `rest`."""
    if not added:
        return rest(texts)
    for side, template in (("lstrip", f"[{SPACES}]+(%s)"), ("rstrip", f"(%s)[{SPACES}]+")):
        if swallowing := [spelling for spelling, token in added.items() if token[side]]:
            texts = tf.strings.regex_replace(texts, template % _any_of(swallowing), r"\1")
    pattern = _any_of(list(added))

    def tokenize(pieces: tf.Tensor) -> tf.RaggedTensor:
        is_added = tf.strings.regex_full_match(pieces, pattern)
        matches = tf.equal(tf.boolean_mask(pieces, is_added)[:, None], list(added))
        ids = tf.reduce_max(tf.where(matches, [token["id"] for token in added.values()], 0), 1)
        own = tf.RaggedTensor.from_row_lengths(ids, tf.cast(is_added, tf.int64), validate=False)
        return tf.concat([own, rest(tf.where(is_added, "", pieces))], 1)

    return by_pieces(texts, pattern, pattern, tokenize)


def _any_of(spellings: list[str]) -> str:
    """The longest wins."""
    ordered = sorted(spellings, key=len, reverse=True)
    return "|".join("".join(rf"\x{{{ord(c):X}}}" for c in spelling) for spelling in ordered)
