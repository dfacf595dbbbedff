"""A model's weights, as the layers of a graph."""

from collections.abc import Callable, Mapping

import numpy as np

from spebert_tf.onnx_graph.graph import Value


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
