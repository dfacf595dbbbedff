"""Between the padded rows that callers give and the flat batch that the encoder reads.

Shapes: B sequences, W tokens in the longest, T tokens in all.
"""

from spebert_tf.onnx_graph.graph import Graph, Value

# Vector code adds up a row in another order when it has a tail. The last bit that this changes
# would flip int8 roundings further on, and make an answer depend on the longest text in its batch.
_KEY_MULTIPLE = 8


class Layout:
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
