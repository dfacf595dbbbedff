"""Texts to the sequences that the encoder reads: ids, segments and parts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from spebert_tf.hub.config import Vocabulary
from spebert_tf.parts.extractor import PartExtractor
from spebert_tf.text.alignment import align, character_offsets
from spebert_tf.text.wordpiece import WordPiece, kept_lengths

# Bounds the parser's work on a text of giant "words", such as encoded images.
_MOST_CHARACTERS_FOR_A_PIECE = 50


class Tokens(NamedTuple):
    """One input of the encoder: [CLS] text [SEP], or [CLS] text [SEP] text [SEP]."""

    input_ids: Sequence[int]
    segment_ids: Sequence[int]
    part_ids: Sequence[int]


class TextPieces(NamedTuple):
    """The pieces of one text that fit, with the character span of each one's word."""

    ids: list[int]
    words: list[tuple[int, int]]
    parts: list[int]
    truncated: bool


class Encoded(NamedTuple):
    """An example: one sequence, or two for a pair that is encoded separately."""

    sequences: tuple[Tokens, ...]
    texts: tuple[TextPieces, ...]

    @property
    def truncated(self) -> bool:
        return any(text.truncated for text in self.texts)


class Featurizer:
    """The one way from text to model input, for training records and for prediction alike."""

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
        self._tokenize = tf.function(
            WordPiece(vocabulary),
            input_signature=[tf.TensorSpec([None], tf.string)],
            autograph=False,
        )

    def close(self) -> None:
        """Ends the parser's worker processes."""
        if self._extractor:
            self._extractor.parser.close()

    def encode(self, examples: Sequence[tuple[str, ...]]) -> list[Encoded]:
        """Encodes examples that all have one text, or all have two."""
        if not examples:
            return []
        arity = len(examples[0])
        pieces = self.pieces([t for texts in examples for t in texts], arity if self._joint else 1)
        encoded = []
        for start in range(0, len(pieces), arity):
            texts = tuple(pieces[start : start + arity])
            groups = [texts] if self._joint else [(text,) for text in texts]
            encoded.append(Encoded(tuple(map(self._sequence, groups)), texts))
        return encoded

    def pieces(self, texts: Sequence[str], sharing: int = 1) -> list[TextPieces]:
        """The pieces of texts, of which every `sharing` in a row share one sequence."""
        tokenized = self._tokenize(tf.constant(texts, tf.string))
        splits = tokenized.ids.row_splits.numpy()
        ids, starts, ends = (ragged.flat_values.numpy() for ragged in tokenized)
        lengths = np.diff(splits)
        shares = kept_lengths([lengths[i::sharing] for i in range(sharing)], self._max_seq_length)
        kept = np.stack(shares, axis=1).ravel()
        found, needed = [], []
        for text, first, count, length in zip(
            texts, splits.tolist(), kept.tolist(), lengths.tolist(), strict=False
        ):
            own = slice(first, first + count)
            begins, stops = (character_offsets(text, edge[own].tolist()) for edge in (starts, ends))
            words = list(zip(begins, stops, strict=True))
            found.append(TextPieces(ids[own].tolist(), words, [0] * count, count < length))
            end = stops[-1] if 0 < count < length else len(text)
            needed.append(min(end, _MOST_CHARACTERS_FOR_A_PIECE * self._max_seq_length))
        if self._extractor is None:
            return found
        return [
            text._replace(parts=align(text.words, words))
            for text, words in zip(found, self._extractor.extract(texts, needed), strict=True)
        ]

    def _sequence(self, texts: Sequence[TextPieces]) -> Tokens:
        ids, segments, parts = [self._vocabulary.cls_id], [0], [0]
        for segment, text in enumerate(texts):
            ids += [*text.ids, self._vocabulary.sep_id]
            segments += [segment] * (len(text.ids) + 1)
            parts += [*text.parts, 0]
        return Tokens(ids, segments, parts)
