"""The m_i of Equation 5: which tokens are pooled, and with what weight."""

import numpy as np
import tensorflow as tf
import tf_keras

from spebert_tf.models.keras.layout import Layout
from spebert_tf.models.stored.model import PART_LOGIT_SCALE
from spebert_tf.models.stored.spec import ModelSpec
from spebert_tf.text.batches import Batch
from spebert_tf.text.parts.names import PARTS
from spebert_tf.text.vocabulary import Vocabulary

_PRIME = 65521


class PartMask(tf_keras.layers.Layer):
    """Turns a batch's part ids into pooling weights, [tokens]."""

    def __init__(self, spec: ModelSpec, vocabulary: Vocabulary) -> None:
        super().__init__(name="part_mask")
        self._chosen = np.isin(range(len(PARTS)), spec.part_ids).astype(np.float32)
        self._random = spec.random_parts
        self._special_ids = (vocabulary.cls_id, vocabulary.sep_id)
        self.logits = None
        if spec.parts == "learned":
            self.logits = self.add_weight("logits", [len(PARTS)], initializer="zeros")

    def part_weights(self) -> tf.Tensor:
        """The weight of each part. Learned ones sum to 1."""
        if self.logits is None:
            return tf.constant(self._chosen)
        return tf.nn.softmax(PART_LOGIT_SCALE * self.logits)

    def text_tokens(self, batch: Batch) -> tf.Tensor:
        """1 for every token but [CLS] and [SEP]."""
        cls_id, sep_id = self._special_ids
        return tf.cast(
            tf.not_equal(batch.input_ids, cls_id) & tf.not_equal(batch.input_ids, sep_id),
            tf.float32,
        )

    def of(self, batch: Batch, layout: Layout) -> tuple[tf.Tensor, tf.Tensor]:
        """The weights, and whether each sequence's mask was empty, [sequences]."""
        words = self.text_tokens(batch)
        mask = words * tf.gather(self.part_weights(), batch.part_ids)
        counts = _sequence_total(mask, layout)
        if self._random:
            mask = tf.cast(_random_rank(batch, layout, words) < counts, tf.float32)
        # Equation 5 divides by zero on an empty mask. Such a sequence pools all its tokens.
        return tf.where(counts > 0, mask, words), tf.gather(counts, layout.starts) <= 0


def _sequence_total(values: tf.Tensor, layout: Layout) -> tf.Tensor:
    """For each token, the sum of `values` over its sequence."""
    totals = tf.math.unsorted_segment_sum(values, layout.sequence_ids, tf.size(layout.starts))
    return tf.gather(totals, layout.sequence_ids)


def _random_rank(batch: Batch, layout: Layout, words: tf.Tensor) -> tf.Tensor:
    """Ranks the tokens of each sequence at random, special tokens last.

    The draw is a function of the sequence, so that like a parser's mask it stays the same in
    every epoch and at prediction.
    """
    content = _sequence_total(batch.input_ids, layout) % _PRIME
    table = np.random.RandomState(0).permutation(_PRIME).astype(np.int32)  # A frozen stream.
    draws = tf.gather(table, (tf.gather(table, content) + layout.positions) % _PRIME)
    keys = layout.sequence_ids * (_PRIME + 1) + tf.where(words > 0, draws, _PRIME)
    rank = tf.argsort(tf.argsort(keys, stable=True)) - tf.gather(layout.starts, layout.sequence_ids)
    return tf.cast(rank, tf.float32)
