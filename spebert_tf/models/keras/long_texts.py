"""The twin of models/onnx/long_texts.py, for a SavedModel.

Shapes: B texts, N windows in all, G distinct n-grams in all, U units of output.
"""

import dataclasses

import tensorflow as tf

from spebert_tf.models.keras.dropout import Dropout
from spebert_tf.models.keras.layout import Layout, unpacked
from spebert_tf.models.keras.storage import keras_model
from spebert_tf.models.stored.model import StoredModel
from spebert_tf.models.stored.spec import NGRAM_WEIGHTINGS
from spebert_tf.text.batches import Batch
from spebert_tf.text.ngrams import pair_columns


class LongTextReader:
    """Reads whole texts. Its `model` is the encoder, which reads one window, and the head."""

    def __init__(self, stored: StoredModel) -> None:
        assert stored.spec.windows
        self._spec, self._windows = stored.spec, stored.spec.windows
        plain = dataclasses.replace(stored.spec, windows=None, ngram_buckets=0)
        self.model = keras_model(dataclasses.replace(stored, spec=plain))
        self._ngrams = {
            name: (
                tf.Variable(stored.weights[f"ngrams.{name}.weight"].T, dtype=tf.float32),
                tf.Variable(stored.weights[f"ngrams.{name}.scales"], dtype=tf.float32),
            )
            for name in (NGRAM_WEIGHTINGS if stored.spec.has_ngram_head else ())
        }

    @property
    def ngram_variables(self) -> list[tf.Variable]:
        return [variable for both in self._ngrams.values() for variable in both]

    def vectors(self, texts: Batch) -> tf.Tensor:
        """[B, size]: the mean over each text's windows."""
        tokens, text = self._cut(texts)
        lengths = tf.cast(tokens.row_lengths(), tf.int32)
        fields = (tf.gather(field, tokens.flat_values) for field in texts[:3])
        windows = unpacked(*fields, lengths)
        return tf.math.segment_mean(self.model.embed(windows, Dropout()).vectors, text)

    def _cut(self, texts: Batch) -> tuple[tf.RaggedTensor, tf.Tensor]:
        """Each window's tokens, as indexes into the batch, and its text, [N]."""
        room, inner = self._windows.length - 2, tf.maximum(texts.lengths - 2, 0)
        counts = tf.clip_by_value((inner + room - 1) // room, 1, self._windows.most)
        sizes = tf.minimum((inner + counts - 1) // counts, room)
        numbers = tf.ragged.range(counts)
        text = numbers.value_rowids()
        start, length, inner, counts, sizes = (
            tf.gather(by_text, text)
            for by_text in (Layout.of(texts).starts, texts.lengths, inner, counts, sizes)
        )
        first = start + 1 + numbers.flat_values * (inner - sizes) // tf.maximum(counts - 1, 1)
        cls, sep = start[:, None], (start + length - 1)[:, None]
        return tf.concat([cls, tf.ragged.range(first, first + sizes), sep], 1), text

    def ngram_logits(self, texts: Batch) -> tf.Tensor:
        """[B, U]: what the n-grams add to the head's logits."""
        spec, count = self._spec, tf.size(texts.lengths)
        ids = tf.cast(texts.input_ids, tf.int64)
        logits = tf.zeros([count, 1])
        if not self._ngrams:
            return logits
        pairs = pair_columns(ids, tf.roll(ids, -1, 0), spec.encoder.vocab_size, spec.ngram_buckets)
        offsets = tf.cast(Layout.of(texts).sequence_ids, tf.int64) * spec.ngram_columns
        keys, _, counts = tf.unique_with_counts(tf.concat([offsets + ids, offsets + pairs], 0))
        rows, columns = keys // spec.ngram_columns, keys % spec.ngram_columns
        frequencies = {"counts": tf.math.log(tf.cast(counts, tf.float32)) + 1, "presence": 1.0}
        for name, (table, scales) in self._ngrams.items():
            values = (tf.gather(scales, columns) * frequencies[name])[:, None]  # [G, 1]
            total = tf.math.unsorted_segment_sum(tf.gather(table, columns) * values, rows, count)
            squares = tf.math.unsorted_segment_sum(values * values, rows, count)
            logits += total / tf.sqrt(tf.maximum(squares, 1e-12))
        return logits
