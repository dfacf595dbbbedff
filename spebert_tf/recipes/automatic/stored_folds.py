"""What a finished fold leaves in the run's checkpoints, so that the run resumes after it."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from spebert_tf.core import files
from spebert_tf.hub import tensors
from spebert_tf.recipes.automatic.candidates import FoldResult
from spebert_tf.training import folds
from spebert_tf.training.checkpoints import Progress, Snapshot

# The `outputs.json` beside them holds the format's version, and is written last.
_ENCODER_FILE = "encoder.safetensors"
_VECTORS_FILE = "vectors.safetensors"
_VECTORS = ("held_vectors", "trained_vectors")


class FinishedFold(NamedTuple):
    results: dict[float, FoldResult]  # By blend.
    progress: Progress
    encoder: Snapshot | None  # The fine-tuned weights, if they may be averaged.


def save(folder: Path, fold: FinishedFold) -> None:
    vectors = {
        f"{blend} {name}": getattr(result, name)
        for blend, result in fold.results.items()
        for name in _VECTORS
        if getattr(result, name) is not None
    }
    for name, arrays in ((_ENCODER_FILE, fold.encoder), (_VECTORS_FILE, vectors)):
        if arrays:
            with files.atomic(folder / name) as scratch:
                tensors.save_safetensors(scratch, arrays)
    logits = {str(blend): result.logits for blend, result in fold.results.items()}
    folds.save_fold(folder, logits, fold.progress)


def load(folder: Path) -> FinishedFold | None:
    if not (finished := folds.load_fold(folder)):
        return None
    (logits, progress), vectors = finished, _read(folder / _VECTORS_FILE)
    results = {
        float(blend): FoldResult(values, *(vectors.get(f"{blend} {name}") for name in _VECTORS))
        for blend, values in logits.items()
    }
    return FinishedFold(results, progress, _read(folder / _ENCODER_FILE) or None)


def _read(path: Path) -> dict[str, np.ndarray]:
    if not path.is_file():
        return {}
    with tensors.open_safetensors(path) as stored:
        return {name: read() for name, read in stored.items()}
