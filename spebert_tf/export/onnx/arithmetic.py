"""The encoder's large tables and matrix multiplications, in float32 or in int8.

Stock int8 models take one scale from each batch, so a text's answer depends on its neighbours.
Here a scale is either fixed at export or taken from the one token that it applies to.
"""

from collections.abc import Iterator

import numpy as np

from spebert_tf.export.onnx.graph import Value

_HEADROOM = 1.25  # Of a fixed range, over the largest value that calibration saw.
_ALPHA = 0.65  # How much of the channels' spread the kernel takes over, from 0 to 1.
_GELU_LOW = 0.17  # Neither GELU nor ReLU goes below minus this.
_GELU_ZERO = 32


class Float32:
    """Kernels are [inputs, outputs]. It notes the inputs of `dense`, for `Int8` to be fitted to."""

    def __init__(self) -> None:
        self.dense_inputs: list[Value] = []

    def lookup(self, table: np.ndarray, ids: Value) -> Value:
        return ids.graph.constant(table)[ids]

    def dense(
        self, x: Value, kernel: np.ndarray, bias: np.ndarray | None, *, smooth: bool = True
    ) -> Value:
        """For inputs whose range varies little: norms' outputs, and attention's averages."""
        self.dense_inputs.append(x)
        return x.graph.Gemm(x, kernel, bias)

    def dense_after_activation(
        self, x: Value, kernel: np.ndarray, tokens: Value, *, gated: bool
    ) -> Value:
        """For the feed-forward layer's activations, of which a few tokens' are huge.

        `tokens` is any vector with an entry for each row of `x`.
        """
        return x @ kernel


class Int8(Float32):
    """`ranges` gives, for each call of `dense` in turn, the largest size of each input channel."""

    def __init__(self, ranges: Iterator[np.ndarray]) -> None:
        self._ranges = ranges

    def lookup(self, table: np.ndarray, ids: Value) -> Value:
        g, scales = ids.graph, np.maximum(np.abs(table).max(1, keepdims=True), 1e-12) / 127
        rows = g.constant(np.round(table / scales).astype(np.int8))[ids]
        return rows.astype(np.float32) * g.constant(scales)[ids]

    def dense(
        self, x: Value, kernel: np.ndarray, bias: np.ndarray | None, *, smooth: bool = True
    ) -> Value:
        """A few of a norm's channels are far larger than the rest. With `smooth`, as in SmoothQuant
        (Xiao et al. 2023), each is divided by a factor that its row of the kernel takes over.
        """
        g, ranges, zero = x.graph, np.maximum(next(self._ranges), 1e-6), np.uint8(128)
        if smooth:
            sizes = np.maximum(np.linalg.norm(kernel, axis=1), 1e-6)
            factors = ranges**_ALPHA / sizes ** (1 - _ALPHA)
            x, kernel, ranges = x * (1 / factors), kernel * factors[:, None], ranges / factors
        step = ranges.max() * _HEADROOM / 127
        codes = g.QuantizeLinear(x, step, zero)
        weights, scales = quantized(kernel * step)
        return g.MatMulIntegerToFloat(codes, weights, 1.0, scales, zero, None, bias)

    def dense_after_activation(
        self, x: Value, kernel: np.ndarray, tokens: Value, *, gated: bool
    ) -> Value:
        """Each token has its own scale. Without a gate, few codes are spent below zero."""
        g, zero = x.graph, np.uint8(128 if gated else _GELU_ZERO)
        above = 255 - int(zero)
        largest = g.ReduceMax(g.Abs(x) if gated else x, [1], keepdims=0)
        steps = g.Max(largest / float(above), 1e-12 if gated else _GELU_LOW / _GELU_ZERO)
        codes = g.QuantizeLinear(x, steps, g.Expand(zero, g.Shape(tokens)), axis=0)
        weights, scales = quantized(kernel)
        return g.MatMulIntegerToFloat(codes, weights, 1.0, scales, zero) * steps.expand(1)


def quantized(kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """int8 weights, and the scale of each column.

    Without VNNI, x86 adds the products of rows 2k and 2k + 1 in 16 bits, which saturate. Codes go
    up to 255, so no such pair of weights may add up to more than 128.
    """
    pairs = np.add.reduceat(kernel, np.arange(0, len(kernel), 2))
    scales = np.maximum(np.abs(np.concatenate([kernel, pairs])).max(0), 1e-12) / 127
    return np.round(kernel / scales).astype(np.int8), scales.astype(np.float32)
