"""The file of reference vectors, by which a model tells how familiar a text is."""

from pathlib import Path

import numpy as np

from spebert_tf.hub.stored import damaged
from spebert_tf.model_folder.spec import ModelSpec

REFERENCES_FILE = "references.npy"  # The `model.json` beside it holds its version and checksum.


def read_references(folder: Path, spec: ModelSpec) -> np.ndarray | None:
    """Of a folder whose checksums were checked. Only the models of `train` have any."""
    if not any("familiarity" in (head.held_out or {}) for head in spec.heads):
        return None
    if not (folder / REFERENCES_FILE).is_file():
        raise damaged(folder, f"it has no {REFERENCES_FILE}")
    return np.asarray(np.load(folder / REFERENCES_FILE), np.float32)


def write_references(folder: Path, references: np.ndarray | None) -> list[str]:
    """Returns the names of the files written."""
    if references is None:
        return []
    np.save(folder / REFERENCES_FILE, references.astype(np.float32))
    return [REFERENCES_FILE]
