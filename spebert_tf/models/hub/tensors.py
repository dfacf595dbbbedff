"""Arrays by name, and the safetensors files that hold them."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError, some

_LARGEST_WEIGHT = 1e9  # Far above any trained weight. Beyond it, a norm's squares overflow.
Read = Callable[[], np.ndarray]  # Tensors are read one at a time, to save memory.
Stored = Mapping[str, Read]
Shapes = Mapping[str, tuple[int, ...]]


def is_sound(tensor: np.ndarray) -> bool:
    """False for NaN too."""
    return bool(-_LARGEST_WEIGHT < float(tensor.min()) <= float(tensor.max()) < _LARGEST_WEIGHT)


@contextlib.contextmanager
def open_safetensors(path: Path) -> Iterator[Stored]:
    import ml_dtypes  # noqa: F401 - It teaches NumPy bfloat16, which some encoders are stored in.

    try:
        with safetensors.safe_open(path, "numpy") as file:
            yield {name: (lambda name=name: file.get_tensor(name)) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, OSError) as error:
        raise SpebertError(
            f"{path} is missing or damaged ({error}). Restore it, or delete it if it is a download."
        ) from error


def save_safetensors(
    path: Path, tensors: Mapping[str, np.ndarray], metadata: dict[str, str] | None = None
) -> None:
    contiguous = {name: np.asarray(tensor, order="C") for name, tensor in tensors.items()}
    try:
        safetensors.numpy.save_file(contiguous, path, metadata)
    except safetensors.SafetensorError as error:
        raise files.write_error(path, error) from error
    path.chmod(path.parent.stat().st_mode & 0o666)  # The library makes it private to its owner.


def read_strictly(
    shapes: Shapes, stored: Stored, path: Path, *, any_values: bool = False
) -> Iterator[tuple[str, np.ndarray]]:
    """Each tensor in float32, with its name.

    It refuses a missing or surplus name, a wrong shape and, unless told not to, unsound values.
    """
    for problem, names in (
        ("lacks", shapes.keys() - stored.keys()),
        ("has no place for", stored.keys() - shapes.keys()),
    ):
        if names:
            subject = path if problem == "lacks" else f"The configuration of {path}"
            raise SpebertError(
                f"{subject} {problem} the weights {some(sorted(names), 3)}. Check that the weights "
                "and the configuration belong together."
            )
    for name, shape in shapes.items():
        value = stored[name]().astype(np.float32, copy=False)
        if value.shape != shape:
            raise SpebertError(
                f"{path}: {name} has the shape {value.shape}, where the configuration needs "
                f"{shape}. Check that the two belong together."
            )
        if not (any_values or is_sound(value)):
            raise SpebertError(
                f"{path}: {name} is not finite, or is absurdly large. The file is damaged, or its "
                "training diverged."
            )
        yield name, value


def dense_shapes(name: str, inputs: int, units: int) -> dict[str, tuple[int, ...]]:
    return {f"{name}.weight": (units, inputs), f"{name}.bias": (units,)}
