"""A model's tokenizer as graph operations. Ids are ragged, [texts, tokens].

tensorflow-text's own BERT tokenizers apply NFKC when they lower-case, which gives other ids than
BERT's. So the text is normalised and split here, and only the WordPiece step is the library's.
"""

import base64
import itertools
import struct
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import tensorflow as tf
import tensorflow_text as tf_text
from sentencepiece import sentencepiece_model_pb2

from spebert_tf.core.errors import SpebertError
from spebert_tf.text.vocabulary import Vocabulary

Tokenize = Callable[[tf.Tensor], tf.RaggedTensor]
SPACES = r"\t-\r\x{85}\p{Z}"  # Unicode's White_Space, for a character class. RE2's \s is ASCII.
# NUL would end a scan of `regex_split`, so this noncharacter stands in for it.
NUL_STAND_IN = "\ufdd0"
# Every block with punctuation, marks or controls that BERT's rules single out.
_PROBED = (range(0xD800), range(0xE000, 0x30000), range(0xE0000, 0xE0200))
_proto: Any = sentencepiece_model_pb2
_Kind = _proto.ModelProto.SentencePiece
# GPT-2's pattern. Its look-ahead, which RE2 lacks, leaves a run of spaces' last one to the next
# word, and so does a first split at `_CHUNK`.
_CHUNK = f"[{SPACES}]?[^{SPACES}]+"
_WORD = rf"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+| ?[^{SPACES}\p{{L}}\p{{N}}]+|[{SPACES}]+"
_ANYTHING = "(?s:.+)"
# An empty table of normalisation rules. With none at all, SentencePiece writes a log line.
_NO_RULES = struct.pack("<I", 1024) + bytes(1025)
_PROBES = [
    "The staff didn't smile,  but it's \"fine\" (3.50 a day)...",
    "Café ﬁancé İstanbul ΟΔΟΣ\tЖук\nمرحبا 这部电影 🙂",  # noqa: RUF001
    "",
]


class UnmatchedTokenizer(SpebertError):
    def __init__(self, reason: str) -> None:
        super().__init__(
            f"tensorflow-text cannot match this model's tokenizer ({reason}), so a SavedModel "
            "cannot take raw text. Call its from_ids signature with ids from the model's "
            "tokenizer.json, or export with --format=onnx, which takes text."
        )


def steps(component: dict[str, Any] | None, supported: set[str]) -> dict[str, dict[str, Any]]:
    """A normalizer's or pre-tokenizer's steps by type. Refuses any other than `supported`."""
    listed = [component] if component else []
    if component and component["type"] == "Sequence":
        listed = component.get("normalizers") or component.get("pretokenizers") or []
    by_type = {step["type"]: step for step in listed}
    if others := by_type.keys() - supported:
        raise UnmatchedTokenizer(f"it uses {', '.join(sorted(others))}")
    return by_type


def by_pieces(texts: tf.Tensor, delimiter: str, kept: str, tokenize: Tokenize) -> tf.RaggedTensor:
    """Splits each text and joins the ids of its pieces, among them the delimiters `kept`."""
    pieces = tf_text.regex_split(texts, delimiter, kept)
    ids = tokenize(pieces.flat_values)
    splits = tf.gather(ids.row_splits, pieces.row_splits)
    return tf.RaggedTensor.from_row_splits(ids.flat_values, splits, validate=False)


def lower_each(texts: tf.Tensor) -> tf.Tensor:
    """Lower-cases character by character, as the tokenizers library does: no final sigma."""
    return tf.strings.lower(tf.strings.regex_replace(texts, "Σ", "σ"), encoding="utf-8")  # noqa: RUF001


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


_MODELS: dict[str, Callable[..., Any]] = {
    "WordPiece": WordPiece,
    "Unigram": Unigram,
    "BPE": BytePairs,
}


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
