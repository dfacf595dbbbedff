"""Keras variables under their stored names."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from spebert_tf.models.hub import tensors


class Weight(NamedTuple):
    """A variable and its stored form: a kernel is stored as [outputs, inputs], as torch has it."""

    variable: tf.Variable
    shape: tuple[int, ...]
    is_kernel: bool = False

    @classmethod
    def as_is(cls, variable: tf.Variable) -> "Weight":
        return cls(variable, tuple(variable.shape))

    @property
    def decays(self) -> bool:
        """Weight decay is for matrices, not for biases and norms, whatever they are called."""
        return len(self.shape) > 1

    def get(self) -> np.ndarray:
        value: np.ndarray = self.variable.numpy()
        if self.is_kernel:
            return np.ascontiguousarray(value.reshape(self.shape[::-1]).T)
        return value.reshape(self.shape)

    def set(self, value: np.ndarray) -> None:
        value = value.T if self.is_kernel else value
        self.variable.assign(value.astype(np.float32, copy=False).reshape(self.variable.shape))


def layer_weights(name: str, layer: tf.Module) -> dict[str, Weight]:
    """The two weights of a dense layer or a layer norm."""
    if hasattr(layer, "gamma"):
        return {
            f"{name}.weight": Weight.as_is(layer.gamma),
            f"{name}.bias": Weight.as_is(layer.beta),
        }
    outputs = layer.bias.shape.num_elements()
    shape = (outputs, layer.kernel.shape.num_elements() // outputs)
    return {
        f"{name}.weight": Weight(layer.kernel, shape, is_kernel=True),
        f"{name}.bias": Weight(layer.bias, (outputs,)),
    }


def assign_strictly(
    weights: Mapping[str, Weight], stored: tensors.Stored, path: Path, *, any_values: bool = False
) -> None:
    shapes = {name: weight.shape for name, weight in weights.items()}
    for name, value in tensors.read_strictly(shapes, stored, path, any_values=any_values):
        weights[name].set(value)
