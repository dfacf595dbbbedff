"""Weights under their stored names, and the safetensors files that hold them."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors
import safetensors.numpy
import tensorflow as tf

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError, some

_LARGEST_WEIGHT = 1e9  # Far above any trained weight. Beyond it, a norm's squares overflow.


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


def is_sound(tensor: np.ndarray) -> bool:
    """False for NaN too."""
    return bool(-_LARGEST_WEIGHT < float(tensor.min()) <= float(tensor.max()) < _LARGEST_WEIGHT)


Read = Callable[[], np.ndarray]  # Tensors are read one at a time, to save memory.
Stored = Mapping[str, Read]


@contextlib.contextmanager
def open_safetensors(path: Path) -> Iterator[Stored]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            yield {name: (lambda name=name: file.get_tensor(name)) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, OSError) as error:
        raise SpebertError(
            f"{path} is missing or damaged ({error}). Restore it, or delete it if it is a download."
        ) from error


def save_safetensors(
    path: Path, tensors: dict[str, np.ndarray], metadata: dict[str, str] | None = None
) -> None:
    try:
        safetensors.numpy.save_file(tensors, path, metadata)
    except safetensors.SafetensorError as error:
        raise files.write_error(path, error) from error
    path.chmod(path.parent.stat().st_mode & 0o666)  # The library makes it private to its owner.


def assign_strictly(
    weights: Mapping[str, Weight], stored: Stored, path: Path, *, any_values: bool = False
) -> None:
    """Refuses a missing or surplus name, a wrong shape and, unless told not to, unsound values."""
    for problem, names in (
        ("lacks", weights.keys() - stored.keys()),
        ("has no place for", stored.keys() - weights.keys()),
    ):
        if names:
            subject = path if problem == "lacks" else f"The configuration of {path}"
            raise SpebertError(
                f"{subject} {problem} the weights {some(sorted(names), 3)}. Check that the weights "
                "and the configuration belong together."
            )
    for name, weight in weights.items():
        value = stored[name]()
        if value.shape != weight.shape:
            raise SpebertError(
                f"{path}: {name} has the shape {value.shape}, where the configuration needs "
                f"{weight.shape}. Check that the two belong together."
            )
        if not (any_values or is_sound(value)):
            raise SpebertError(
                f"{path}: {name} is not finite, or is absurdly large. The file is damaged, or its "
                "training diverged."
            )
        weight.set(value)
