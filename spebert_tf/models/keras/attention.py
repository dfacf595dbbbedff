"""Self-attention over a flat batch: the one step that needs tokens laid out by sentence.

Shapes: T tokens, H hidden, N heads of size D; the grid has R rows of W slots. Several short
sentences share a row, and a mask keeps them apart.
"""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from spebert_tf.models.hub.config import FARTHEST_OFFSET, EncoderConfig
from spebert_tf.models.keras.dropout import Dropout
from spebert_tf.models.keras.layout import Layout
from spebert_tf.models.keras.operations import rearrange
from spebert_tf.text.batches import Batch


class AttentionGrid:
    """The indexes between a batch's tokens and its grid, computed once for all layers.

    Args:
        relative_bias: MPNet's [buckets, N] table, which every layer adds to its scores.
    """

    def __init__(
        self, batch: Batch, layout: Layout, config: EncoderConfig, relative_bias: tf.Variable | None
    ) -> None:
        self._config = config
        num_heads = config.num_attention_heads
        self._size = config.hidden_size // num_heads
        width = tf.reduce_max(batch.lengths)
        slots = tf.gather(batch.slots, layout.sequence_ids) + layout.positions
        cells = tf.stack([slots // width, slots % width], axis=1)
        shape = [tf.reduce_max(slots) // width + 1, width]
        token = tf.scatter_nd(cells, tf.range(tf.size(slots)), shape)
        sequence = tf.scatter_nd(cells, layout.sequence_ids + 1, shape)  # 0 marks an empty slot.
        apart = tf.not_equal(sequence[:, None, :, None], sequence[:, None, None, :])
        bias = tf.cast(apart, tf.float32) * -1e9  # [R, 1, W, W]
        # A sentence's slots are adjacent, so two tokens are as far apart as their slots.
        offsets = tf.range(width)[None, :] - tf.range(width)[:, None]  # [W, W] Key minus query.
        if relative_bias is not None:
            clipped = tf.clip_by_value(offsets, -FARTHEST_OFFSET, FARTHEST_OFFSET)
            buckets = tf.gather(config.relative_buckets(), clipped + FARTHEST_OFFSET)
            bias += tf.gather(tf.transpose(relative_bias), buckets, axis=1)
        self._biases = {0: bias} | {
            window: bias + tf.cast(tf.abs(offsets) > window, tf.float32) * -1e9
            for window in set(config.attention_windows) - {0}
        }
        self._rotations = {
            theta: _rotation(layout.positions, theta, self._size)
            for theta in set(config.rope_thetas)
        }
        # Seen as [T * N, D], one gather both lays the tokens out and moves the heads forward.
        heads = tf.range(num_heads)
        self._to_grid = token[:, None, :] * num_heads + heads[:, None]  # [R, N, W]
        self._to_flat = (cells[:, :1] * num_heads + heads) * width + cells[:, 1:]  # [T, N]

    def attend(
        self, layer: int, inputs: Sequence[tf.Tensor], dropout: Dropout, wanted: tf.Tensor | None
    ) -> tf.Tensor:
        """Queries, keys and values, each [T, H] -> [T, H], or only the rows `wanted`."""
        config, size = self._config, self._size
        query, key, value = inputs
        if config.rope_thetas:
            query, key = (self._rotate(x, config.rope_thetas[layer]) for x in (query, key))
        query, key, value = (  # An empty slot repeats a token, but no token attends to it.
            rearrange(tf.reshape(x, [-1, size]), self._to_grid, inverse=self._to_flat)
            for x in (query, key, value)
        )
        scores = tf.cast(tf.matmul(query, key, transpose_b=True), tf.float32)
        bias = self._biases[config.attention_windows[layer] if config.attention_windows else 0]
        weights = dropout.apply(
            tf.nn.softmax(scores * (1 / math.sqrt(size)) + bias),
            config.attention_probs_dropout_prob,
        )
        context = tf.reshape(tf.matmul(tf.cast(weights, value.dtype), value), [-1, size])
        to_flat = self._to_flat if wanted is None else tf.gather(self._to_flat, wanted)
        return tf.reshape(tf.gather(context, to_flat), [-1, config.hidden_size])

    def _rotate(self, vectors: tf.Tensor, theta: float) -> tf.Tensor:
        """Rotary positions: each head's halves (a, b) become (a cos - b sin, b cos + a sin)."""
        cos, sin = (tf.cast(x, vectors.dtype) for x in self._rotations[theta])
        halves = tf.reshape(vectors, [-1, self._config.num_attention_heads, 2, self._size // 2])
        return halves * cos + tf.reverse(halves, [2]) * sin


def _rotation(positions: tf.Tensor, theta: float, size: int) -> tuple[tf.Tensor, tf.Tensor]:
    """The cosines and signed sines of each token's angles, [T, 1, 2, D / 2]."""
    frequencies = 1 / np.float32(theta) ** (np.arange(0, size, 2, dtype=np.float32) / size)
    angles = tf.cast(positions, tf.float32)[:, None, None] * frequencies
    cos, sin = tf.cos(angles), tf.sin(angles)
    return tf.stack([cos, cos], axis=2), tf.stack([-sin, sin], axis=2)
