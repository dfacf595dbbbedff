"""The stored result of a finished fold, which lets cross-validation resume after it."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from spebert_tf.core import files
from spebert_tf.training.checkpoints import FORMAT_VERSION, Progress

_FILE = "outputs.json"


def save_fold(folder: Path, outputs: Mapping[str, np.ndarray], progress: Progress) -> None:
    """Stores the fold's outputs, and then drops its checkpoints."""
    arrays = {
        name: {"dtype": str(array.dtype), "values": np.where(np.isnan(array), None, array).tolist()}  # type: ignore[call-overload]
        for name, array in outputs.items()
    }
    stored = {
        "format_version": FORMAT_VERSION,
        "progress": dataclasses.asdict(progress),
        "arrays": arrays,
    }
    files.write_json(folder / _FILE, stored)
    for checkpoint in list(folder.glob("step-*")):
        files.remove(checkpoint)


def load_fold(folder: Path) -> tuple[dict[str, np.ndarray], Progress] | None:
    if not (folder / _FILE).is_file():
        return None
    stored = files.read_versioned(folder / _FILE, FORMAT_VERSION)
    arrays = {name: np.array(a["values"], a["dtype"]) for name, a in stored["arrays"].items()}
    return arrays, Progress(**stored["progress"])
