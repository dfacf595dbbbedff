"""The mean of a run's fine-tuned encoders: one for each fold, and the final one.

On a few rows, much of what a fine-tuning learns is chance, which the mean cancels.
"""

from pathlib import Path

from spebert_tf.core import files
from spebert_tf.hub import tensors as stored
from spebert_tf.training.checkpoints import Snapshot

_FILE = "encoder.safetensors"  # The `outputs.json` beside it holds the format's version.


class EncoderMean:
    def __init__(self) -> None:
        self.count = 0
        self._sum: Snapshot = {}

    def add(self, weights: Snapshot, store_in: Path | None = None) -> None:
        """`store_in` is a fold's folder, from which `add_stored` resumes."""
        if store_in:
            with files.atomic(store_in / _FILE) as scratch:
                stored.save_safetensors(scratch, weights)
        self._sum = {name: self._sum.get(name, 0) + value for name, value in weights.items()}
        self.count += 1

    def add_stored(self, fold: Path) -> None:
        """A fold may have none: it trained through the head, or under an earlier release."""
        if (fold / _FILE).is_file():
            with stored.open_safetensors(fold / _FILE) as tensors:
                self.add({name: read() for name, read in tensors.items()})

    def weights(self) -> Snapshot:
        return {name: value / self.count for name, value in self._sum.items()}
