"""The encoder's weights under the hub's names, and strict loading of pretrained ones."""

import contextlib
import logging
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors
import safetensors.numpy
import tensorflow as tf

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError, some
from spebert_tf.modeling.encoder import Block, Encoder

_log = logging.getLogger(__name__)
_BLOCK_NAMES = Block(
    "attention.self.query",
    "attention.self.key",
    "attention.self.value",
    "attention.output.dense",
    "attention.output.LayerNorm",
    "intermediate.dense",
    "output.dense",
    "output.LayerNorm",
)
_ENCODER_PREFIXES = ("embeddings.", "encoder.", "pooler.")
# Buffers and optimiser state that published checkpoints carry beside the weights.
_NOT_WEIGHTS = re.compile(
    r"\.(position_ids|token_type_ids|adam_[mv]|AdamWeightDecayOptimizer(_1)?)$"
)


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


def encoder_weights(encoder: Encoder) -> dict[str, Weight]:
    tables = encoder.embeddings
    named = {
        "embeddings.word_embeddings.weight": Weight.as_is(tables.words),
        "embeddings.position_embeddings.weight": Weight.as_is(tables.positions),
        "embeddings.token_type_embeddings.weight": Weight.as_is(tables.segments),
        **layer_weights("embeddings.LayerNorm", tables.norm),
    }
    for index, block in enumerate(encoder.blocks):
        for name, layer in zip(_BLOCK_NAMES, block, strict=True):
            named |= layer_weights(f"encoder.layer.{index}.{name}", layer)
    return named | layer_weights("pooler.dense", encoder.pooler)


Stored = Mapping[str, Callable[[], np.ndarray]]  # Tensors are read one at a time, to save memory.


@contextlib.contextmanager
def open_safetensors(path: Path) -> Iterator[Stored]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            yield {name: (lambda name=name: file.get_tensor(name)) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, OSError) as error:
        raise SpebertError(
            f"{path} is missing or damaged ({error}). Restore it, or delete it if it is a download."
        ) from error


def save_safetensors(path: Path, tensors: dict[str, np.ndarray]) -> None:
    try:
        safetensors.numpy.save_file(tensors, path)
    except safetensors.SafetensorError as error:
        raise files.write_error(path, error) from error
    path.chmod(path.parent.stat().st_mode & 0o666)  # The library makes it private to its owner.


def assign_strictly(weights: Mapping[str, Weight], stored: Stored, path: Path) -> None:
    """Refuses a missing name, a surplus name and a wrong shape."""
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
        weight.set(value)


def load_encoder(encoder: Encoder, path: Path) -> None:
    """Loads a safetensors file or one of Google's checkpoints. Their task heads are left out."""
    is_checkpoint = Path(f"{path}.index").is_file()
    with (_open_checkpoint if is_checkpoint else open_safetensors)(path) as raw:
        stored = {
            name: read
            for name, read in ((_usual_name(name), read) for name, read in raw.items())
            if name.startswith(_ENCODER_PREFIXES) and not _NOT_WEIGHTS.search(name)
        }
        if stored and not any(name.startswith("pooler.") for name in stored):
            _log.warning("%s has no pooler for [CLS]; it starts from random weights", path)
            size = encoder.config.hidden_size
            stored["pooler.dense.weight"] = lambda: np.random.default_rng(0).normal(
                0, 0.02, (size, size)
            )
            stored["pooler.dense.bias"] = lambda: np.zeros(size)
        assign_strictly(encoder_weights(encoder), stored, path)


def _usual_name(name: str) -> str:
    name = re.sub(r"layer_(\d+)", r"layer.\1", name.replace("/", ".").removeprefix("bert."))
    name = re.sub(r"_embeddings$", "_embeddings.weight", name)
    return re.sub(r"\.beta$", ".bias", re.sub(r"\.(gamma|kernel)$", ".weight", name))


@contextlib.contextmanager
def _open_checkpoint(prefix: Path) -> Iterator[Stored]:
    def reading(name: str) -> Callable[[], np.ndarray]:
        return lambda: (
            reader.get_tensor(name).T if name.endswith("/kernel") else reader.get_tensor(name)
        )

    try:
        reader = tf.train.load_checkpoint(str(prefix))
        yield {name: reading(name) for name in reader.get_variable_to_shape_map()}
    except (tf.errors.OpError, IndexError) as error:
        raise SpebertError(f"The checkpoint {prefix} is damaged or incomplete: {error}") from error
