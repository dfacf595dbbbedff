"""Unigram and byte-level BPE as graph operations, through SentencePiece models built for them."""

import base64
import struct
from typing import Any

import tensorflow as tf
import tensorflow_text as tf_text
from sentencepiece import sentencepiece_model_pb2

from spebert_tf.export.graph_text import (
    NUL_STAND_IN,
    SPACES,
    UnmatchedTokenizer,
    by_pieces,
    lower_each,
    steps,
)
from spebert_tf.hub.vocabulary import Vocabulary

_proto: Any = sentencepiece_model_pb2
_Kind = _proto.ModelProto.SentencePiece
# GPT-2's pattern. Its look-ahead, which RE2 lacks, leaves a run of spaces' last one to the next
# word, and so does a first split at `_CHUNK`.
_CHUNK = f"[{SPACES}]?[^{SPACES}]+"
_WORD = rf"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+| ?[^{SPACES}\p{{L}}\p{{N}}]+|[{SPACES}]+"
_ANYTHING = "(?s:.+)"
# An empty table of normalisation rules. With none at all, SentencePiece writes a log line.
_NO_RULES = struct.pack("<I", 1024) + bytes(1025)


class Unigram:
    def __init__(self, vocabulary: Vocabulary, settings: dict[str, Any]) -> None:
        normalizers = steps(
            settings["normalizer"], {"Precompiled", "Lowercase", "Replace", "Strip"}
        )
        steps(settings["pre_tokenizer"], {"WhitespaceSplit", "Metaspace"})
        model = settings["model"]
        if model.get("byte_fallback") or model["unk_id"] is None:
            raise UnmatchedTokenizer("it has no token for unknown characters")
        self._lowers = "Lowercase" in normalizers
        proto = _proto.ModelProto()
        for index, (token, score) in enumerate(model["vocab"]):
            kind = _Kind.UNKNOWN if index == model["unk_id"] else _Kind.NORMAL
            # SentencePiece adds in float32. On this grid its sums are exact, so a tie stays one.
            proto.pieces.add(piece=token, score=round(score * 2**16) / 2**16, type=kind)
        proto.normalizer_spec.precompiled_charsmap = _NO_RULES
        self._space = f"[{SPACES}]"
        if rules := normalizers.get("Precompiled"):
            self._space = r"[ \x{85}]"  # The rules turn the other spaces into " ", or drop them.
            charsmap = base64.b64decode(rules["precompiled_charsmap"])
            proto.normalizer_spec.precompiled_charsmap = charsmap
        self._model = proto.SerializeToString()

    def normalize(self, texts: tf.Tensor) -> tf.Tensor:
        return lower_each(texts) if self._lowers else texts

    def __call__(self, texts: tf.Tensor) -> tf.RaggedTensor:
        return by_pieces(
            texts, self._space, "", lambda words: _tokenize(self._model, _with_nul(words))
        )


class BytePairs:
    def __init__(self, vocabulary: Vocabulary, settings: dict[str, Any]) -> None:
        self._normalizers = steps(settings["normalizer"], {"NFC", "NFKC", "Lowercase"})
        splitter = steps(settings["pre_tokenizer"], {"ByteLevel"}).get("ByteLevel")
        model = settings["model"]
        unusual = ("continuing_subword_prefix", "end_of_word_suffix", "ignore_merges", "dropout")
        if not splitter or not splitter["use_regex"] or any(map(model.get, unusual)):
            raise UnmatchedTokenizer("its BPE is not GPT-2's")
        self._adds_space = splitter["add_prefix_space"]
        ranks = {"".join(pair): rank for rank, pair in reversed(list(enumerate(model["merges"])))}
        by_id = {i: t for t, i in model["vocab"].items() if len(t) == 1 or t in ranks}
        proto = _proto.ModelProto()
        proto.trainer_spec.model_type = _proto.TrainerSpec.BPE
        proto.normalizer_spec.add_dummy_prefix = False
        proto.normalizer_spec.precompiled_charsmap = _NO_RULES
        for index in range(max(by_id) + 1):
            if token := by_id.get(index):
                proto.pieces.add(piece=token, score=-ranks.get(token, 0))
            else:
                proto.pieces.add(piece=f"<unused {index}>", type=_Kind.CONTROL)
        proto.pieces.add(piece="<no byte>", type=_Kind.UNKNOWN)
        self._model = proto.SerializeToString()
        # The vocabulary spells a printable byte as itself, and the others from U+0100 on.
        hidden = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
        self._spellings = [256 + hidden.index(b) if b in hidden else b for b in range(256)]

    def normalize(self, texts: tf.Tensor) -> tf.Tensor:
        for step in self._normalizers:
            texts = (
                lower_each(texts) if step == "Lowercase" else tf_text.normalize_utf8(texts, step)
            )
        return texts

    def __call__(self, texts: tf.Tensor) -> tf.RaggedTensor:
        if self._adds_space:
            texts = tf.strings.regex_replace(texts, "^[^ ]", r" \0")
        return by_pieces(
            texts,
            _CHUNK,
            _ANYTHING,
            lambda chunks: by_pieces(chunks, _WORD, _ANYTHING, self._words),
        )

    def _words(self, words: tf.Tensor) -> tf.RaggedTensor:
        octets = tf.strings.unicode_decode(_with_nul(words), "ISO-8859-1")
        spelled = octets.with_flat_values(tf.gather(self._spellings, octets.flat_values))
        return _tokenize(self._model, tf.strings.unicode_encode(spelled, "UTF-8"))


def _with_nul(words: tf.Tensor) -> tf.Tensor:
    return tf.strings.regex_replace(words, NUL_STAND_IN, "\0")


def _tokenize(model: bytes, words: tf.Tensor) -> tf.RaggedTensor:
    """Made while a signature is traced, the model is part of its graph and needs no tracking."""
    return tf_text.SentencepieceTokenizer(model).tokenize(words)
