"""Flat batches, and self-attention over them: the one step that sees any padding.

Shapes: B sequences, W tokens in the longest, T tokens in all.

Shapes: T tokens, H hidden, N heads of size D; B sequences of W queries and K keys.
ONNX Runtime's own attention operators are slower on sentences than these plain ones.
"""

import math

import numpy as np

from spebert_tf.models.hub.config import FARTHEST_OFFSET, EncoderConfig
from spebert_tf.models.onnx.graph import Graph, Value
from spebert_tf.models.onnx.weights import Weights

# Vector code adds up a row in another order when it has a tail. The last bit that this changes
# would flip int8 roundings further on, and make an answer depend on the longest text in its batch.
_KEY_MULTIPLE = 8
_MASKED = -1e9


class GraphLayout:
    """Made from an attention mask, [B, any width], with its padding on either side."""

    def __init__(self, g: Graph, attention_mask: Value) -> None:
        self._g = g
        self._given = attention_mask.astype(bool).reshape(-1)
        self.lengths = attention_mask.sum(1, keep=True)  # [B, 1]
        self.starts = g.CumSum(self.lengths, 0, exclusive=1)  # [B, 1] Each one's first token.
        self.width = g.ReduceMax(self.lengths, keepdims=0)
        self.columns = g.Range(0, self.width, 1)  # [W]
        self.present = self.columns < self.lengths  # [B, W]
        self.rows, self.positions = (g.NonZero(self.present)[axis] for axis in (0, 1))  # [T]
        key_width = (self.width + (_KEY_MULTIPLE - 1)) / _KEY_MULTIPLE * _KEY_MULTIPLE
        self.key_columns = g.Range(0, key_width, 1)
        self.tokens = self.tokens_at(self.columns)  # [B, W]

    def tokens_at(self, columns: Value) -> Value:
        """[B, columns] indexes into the flat batch. Past its end, a sequence repeats its first."""
        return self._g.Where(columns < self.lengths, columns, 0) + self.starts

    def flat(self, matrix: Value) -> Value:
        """An input of the mask's shape -> [T]."""
        return self._g.Compress(matrix, self._given)

    def mean(self, states: Value, weights: Value) -> Value:
        """[T, H] and [B, W] -> [B, H]. Weights that are all zero give zeros."""
        g = self._g
        shares = weights / g.Max(weights.sum(1, keep=True), 1e-30)
        return g.Squeeze(shares.expand(1) @ states[self.tokens], [1])

    def attended(self, states: Value, queries: np.ndarray) -> Value:
        """[T, H] and [Q, H] -> [B, Q * H]. The twin of `AttentionPooling`."""
        g, own = self._g, states[self.tokens]
        scores = g.Transpose(own @ g.constant(queries.T), perm=(0, 2, 1))  # [B, Q, W]
        shares = g.Softmax(g.Where(self.present.expand(1), scores, _MASKED))
        return (shares @ own).reshape(-1, queries.size)


class Attention:
    """The indexes and biases, computed once for all layers."""

    def __init__(
        self, g: Graph, config: EncoderConfig, weights: Weights, layout: GraphLayout
    ) -> None:
        self._g = g
        self._config = config
        count = config.num_attention_heads
        self._size = config.hidden_size // count
        # Seen as [T * 3 * N, D], one gather both lays the tokens out and moves the heads forward.
        heads = np.arange(count)
        queries, keys = layout.tokens, layout.tokens_at(layout.key_columns)
        self._to_grid = [  # [B, N, W or K]
            tokens.expand(1) * (3 * count) + (index * count + heads[:, None])
            for index, tokens in enumerate((queries, keys, keys))
        ]
        positions = layout.positions.expand(1)
        self._to_flat = (layout.rows.expand(1) * count + heads) * layout.width + positions  # [T, N]
        bias = g.Where(layout.key_columns < layout.lengths, 0.0, _MASKED).expand(1, 2)
        offsets = layout.key_columns - layout.columns.expand(1)  # [W, K]
        if config.relative_attention_num_buckets:
            table = weights["encoder.relative_attention_bias.weight"][config.relative_buckets()].T
            clipped = g.Clip(offsets, -FARTHEST_OFFSET, FARTHEST_OFFSET)
            bias += g.Gather(table, clipped + FARTHEST_OFFSET, axis=1)
        biases = {0: bias} | {
            window: bias + g.Where(g.Abs(offsets) > window, _MASKED, 0.0)
            for window in sorted(set(config.attention_windows) - {0})
        }
        # Broadcasting over short rows is slow, so it is done once, along all axes but the heads'.
        self._biases = {window: g.Expand(x, g.Shape(offsets)) for window, x in biases.items()}
        self._rotations = {
            theta: self._rotation(layout.positions, theta)
            for theta in sorted(set(config.rope_thetas))
        }

    def attend(self, layer: int, inputs: Value, wanted: Value | None) -> Value:
        """Queries, keys and values side by side, [T, 3 * H] -> [T, H], or the rows `wanted`."""
        g, config, size = self._g, self._config, self._size
        rotated = self._rotate(inputs, config.rope_thetas[layer]) if config.rope_thetas else inputs
        query, key, value = (
            x.reshape(-1, size)[index]
            for x, index in zip((rotated, rotated, inputs), self._to_grid, strict=True)
        )
        scores = g.FusedMatMul(query, key, transB=1, alpha=1 / math.sqrt(size))
        bias = self._biases[config.attention_windows[layer] if config.attention_windows else 0]
        context = (g.Softmax(scores + bias) @ value).reshape(-1, size)
        to_flat = self._to_flat if wanted is None else self._to_flat[wanted]
        return context[to_flat].reshape(-1, config.hidden_size)

    def _rotation(self, positions: Value, theta: float) -> tuple[Value, Value]:
        """The cosines and signed sines of each token's angles, [T, 1, D].

        They are looked up, since vector code rounds a sine by its place in the batch.
        """
        exponents = np.arange(0, self._size, 2, dtype=np.float32) / self._size
        steps = np.arange(self._config.max_length, dtype=np.float32)
        angles = steps[:, None, None] * (1 / np.float32(theta) ** exponents)
        cos, sin = (self._g.constant(f(angles))[positions] for f in (np.cos, np.sin))
        return self._g.Concat(cos, cos, axis=2), self._g.Concat(self._g.Neg(sin), sin, axis=2)

    def _rotate(self, inputs: Value, theta: float) -> Value:
        """Rotary positions: each head's halves (a, b) become (a cos - b sin, b cos + a sin)."""
        cos, sin = self._rotations[theta]
        heads = inputs.reshape(0, -1, self._size)
        swapped = inputs.reshape(-1, 2, self._size // 2)
        swapped = self._g.Reshape(self._g.Gather(swapped, [1, 0], axis=1), self._g.Shape(heads))
        return heads * cos + swapped * sin
