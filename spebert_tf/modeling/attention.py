"""Self-attention over a flat batch: the one step that needs tokens laid out by sentence.

Shapes: T tokens, H hidden, N heads of size D; the grid has R rows of W slots. Several short
sentences share a row, and a mask keeps them apart.
"""

import math

import tensorflow as tf

from spebert_tf.modeling.dropout import Dropout
from spebert_tf.modeling.layout import Layout
from spebert_tf.text.batches import Batch


class AttentionGrid:
    """The indexes between a batch's tokens and its grid, computed once for all layers."""

    def __init__(self, batch: Batch, layout: Layout, num_heads: int) -> None:
        width = tf.reduce_max(batch.lengths)
        slots = tf.gather(batch.slots, layout.sequence_ids) + layout.positions
        cells = tf.stack([slots // width, slots % width], axis=1)
        shape = [tf.reduce_max(slots) // width + 1, width]
        token = tf.scatter_nd(cells, tf.range(tf.size(slots)), shape)
        sequence = tf.scatter_nd(cells, layout.sequence_ids + 1, shape)  # 0 marks an empty slot.
        apart = tf.not_equal(sequence[:, None, :, None], sequence[:, None, None, :])
        self._bias = tf.cast(apart, tf.float32) * -1e9  # [R, 1, W, W]
        # Seen as [T * N, D], one gather both lays the tokens out and moves the heads forward.
        heads = tf.range(num_heads)
        self._to_grid = token[:, None, :] * num_heads + heads[:, None]  # [R, N, W]
        self._to_flat = (cells[:, :1] * num_heads + heads) * width + cells[:, 1:]  # [T, N]
        self._num_heads = num_heads

    def attend(
        self,
        query: tf.Tensor,
        key: tf.Tensor,
        value: tf.Tensor,
        dropout: Dropout,
        dropout_rate: float,
        wanted: tf.Tensor | None,
    ) -> tf.Tensor:
        """[T, H] three times -> [T, H], or only the rows `wanted`."""
        hidden = query.shape[-1]
        size = hidden // self._num_heads
        query, key, value = (
            tf.gather(tf.reshape(x, [-1, size]), self._to_grid) for x in (query, key, value)
        )
        scores = tf.cast(tf.matmul(query, key, transpose_b=True), tf.float32)
        weights = dropout.apply(
            tf.nn.softmax(scores * (1 / math.sqrt(size)) + self._bias), dropout_rate
        )
        context = tf.reshape(tf.matmul(tf.cast(weights, value.dtype), value), [-1, size])
        to_flat = self._to_flat if wanted is None else tf.gather(self._to_flat, wanted)
        return tf.reshape(tf.gather(context, to_flat), [-1, hidden])
