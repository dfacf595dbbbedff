"""A model's weights as the layers of a graph, in float32 or in int8.

Stock int8 models take one scale from each batch, so a text's answer depends on its neighbours.
Here a scale is either fixed at export or taken from the one token that it applies to.
"""

from collections.abc import Callable, Iterator, Mapping

import numpy as np

from spebert_tf.models.onnx.graph import Value

Layer = tuple[np.ndarray, np.ndarray | None]  # A kernel, [inputs, outputs], and any bias.
_HEADROOM = 1.25  # Of a fixed range, over the largest value that calibration saw.
_ALPHA = 0.65  # How much of the channels' spread the kernel takes over, from 0 to 1.
_GELU_LOW = 0.17  # Neither GELU nor ReLU goes below minus this.
_GELU_ZERO = 32


class Float32:
    """It notes the inputs of `dense`, for `Int8` to be fitted to."""

    def __init__(self) -> None:
        self.dense_inputs: list[Value] = []

    def lookup(self, table: np.ndarray, ids: Value) -> Value:
        return ids.graph.constant(table)[ids]

    def dense(self, x: Value, layer: Layer) -> Value:
        """For inputs whose range varies little: norms' outputs, and attention's averages."""
        self.dense_inputs.append(x)
        return x.graph.Gemm(x, *layer)

    def attention(
        self, x: Value, inputs: Layer, attend: Callable[[Value], Value], output: Layer
    ) -> Value:
        """`inputs` makes the queries, keys and values, side by side."""
        return self.dense(attend(self.dense(x, inputs)), output)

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
        return int8_lookup(table, ids)

    def dense(self, x: Value, layer: Layer) -> Value:
        return _smoothed_dense(x, next(self._ranges), layer)

    def attention(
        self, x: Value, inputs: Layer, attend: Callable[[Value], Value], output: Layer
    ) -> Value:
        """Attention only averages values, so their layer can divide them by their steps."""
        ranges, steps = next(self._ranges), _steps(next(self._ranges), output[0])
        divisors = np.concatenate([np.ones(2 * len(steps)), steps])
        kernel, bias = inputs
        divided = kernel / divisors, None if bias is None else bias / divisors
        return _in_steps(attend(_smoothed_dense(x, ranges, divided)), steps, output)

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


def int8_lookup(table: np.ndarray, ids: Value) -> Value:
    """Each row of the table has its own scale."""
    g, scales = ids.graph, np.maximum(np.abs(table).max(1, keepdims=True), 1e-12) / 127
    rows = g.constant(np.round(table / scales).astype(np.int8))[ids]
    return rows.astype(np.float32) * g.constant(scales)[ids]


def _steps(ranges: np.ndarray, kernel: np.ndarray) -> np.ndarray:
    """What one code is worth in each channel.

    A few channels are far larger than the rest. As in SmoothQuant (Xiao et al. 2023), the
    activations and the kernel share that spread between them.
    """
    ranges, sizes = np.maximum([ranges, np.linalg.norm(kernel, axis=1)], 1e-6)
    factors = ranges**_ALPHA / sizes ** (1 - _ALPHA)
    return np.asarray(factors * (ranges / factors).max() * _HEADROOM / 127)


def _smoothed_dense(x: Value, ranges: np.ndarray, layer: Layer) -> Value:
    steps = _steps(ranges, layer[0])
    return _in_steps(x * (1 / steps), steps, layer)


def _in_steps(x: Value, steps: np.ndarray, layer: Layer) -> Value:
    """The layer, on inputs that have been divided by their steps."""
    g, zero, (kernel, bias) = x.graph, np.uint8(128), layer
    weights, scales = quantized(kernel * steps[:, None])
    codes = g.QuantizeLinear(x, 1.0, zero)
    return g.MatMulIntegerToFloat(codes, weights, 1.0, scales, zero, None, bias)


def quantized(kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """int8 weights, and the scale of each column.

    Without VNNI, x86 adds the products of rows 2k and 2k + 1 in 16 bits, which saturate. Codes go
    up to 255, so no such pair of weights may add up to more than 128.
    """
    pairs = np.add.reduceat(kernel, np.arange(0, len(kernel), 2))
    scales = np.maximum(np.abs(np.concatenate([kernel, pairs])).max(0), 1e-12) / 127
    return np.round(kernel / scales).astype(np.int8), scales.astype(np.float32)


def unit(vectors: Value) -> Value:
    g = vectors.graph
    return vectors / g.Max(g.ReduceL2(vectors, [-1]), 1e-6)


ACTIVATIONS: dict[str, Callable[[Value], Value]] = {
    "gelu": lambda x: x.graph.Gelu(x),
    "gelu_new": lambda x: x.graph.Gelu(x, approximate="tanh"),
    "gelu_pytorch_tanh": lambda x: x.graph.Gelu(x, approximate="tanh"),
    "relu": lambda x: x.graph.Relu(x),
    "tanh": lambda x: x.graph.Tanh(x),
    "linear": lambda x: x,
    "unit": unit,
}


class Weights:
    """By their stored names."""

    def __init__(self, named: Mapping[str, np.ndarray]) -> None:
        self._named = named

    def __contains__(self, name: str) -> bool:
        return name in self._named

    def __getitem__(self, name: str) -> np.ndarray:
        return self._named[name]

    def layer(self, *names: str) -> tuple[np.ndarray, np.ndarray | None]:
        """A norm's scale or a kernel, [inputs, outputs], and any bias. Several lie side by side."""
        kernel = np.concatenate([self[f"{name}.weight"] for name in names]).T
        biases = [self[f"{name}.bias"] for name in names if f"{name}.bias" in self]
        return kernel, np.concatenate(biases) if biases else None

    def dense(self, name: str, x: Value) -> Value:
        """Always in float32, for the layers that are small or see one vector of each text."""
        return x.graph.Gemm(x, *self.layer(name))
