"""Where each token of a flat batch belongs."""

from typing import NamedTuple

import tensorflow as tf

from spebert_tf.text.batches import Batch

BATCH_SPEC = Batch(*[tf.TensorSpec([None], tf.int32)] * len(Batch._fields))


class Layout(NamedTuple):
    starts: tf.Tensor  # [sequences] The index of each [CLS].
    sequence_ids: tf.Tensor  # [tokens] The sequence that each token is in.
    positions: tf.Tensor  # [tokens] Its position in that sequence.

    @classmethod
    def of(cls, batch: Batch) -> "Layout":
        ends = tf.cumsum(batch.lengths)
        tokens = tf.range(tf.size(batch.input_ids))
        sequence_ids = tf.searchsorted(ends, tokens, side="right")
        starts = ends - batch.lengths
        return cls(starts, sequence_ids, tokens - tf.gather(starts, sequence_ids))


def unpacked(*fields: tf.Tensor) -> Batch:
    """A batch that gives each sequence its own row of attention's grid."""
    ids, segments, parts, lengths = fields
    return Batch(ids, segments, parts, lengths, tf.range(tf.size(lengths)) * tf.reduce_max(lengths))
