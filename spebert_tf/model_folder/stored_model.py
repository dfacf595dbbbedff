"""A whole model as NumPy arrays: what a folder holds, and what each back end is built from."""

import dataclasses
import functools
import hashlib
import shutil
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError
from spebert_tf.hub import tensors
from spebert_tf.hub.stored import MODEL_FILE, WEIGHTS_FILE
from spebert_tf.hub.tokenizer_files import TOKENIZER_FILE, VOCAB_FILE
from spebert_tf.hub.vocabulary import Vocabulary
from spebert_tf.model_folder.folder import read_folder, write_folder
from spebert_tf.model_folder.references import REFERENCES_FILE, read_references, write_references
from spebert_tf.model_folder.shapes import weight_shapes
from spebert_tf.model_folder.spec import ModelSpec


@dataclasses.dataclass(frozen=True, eq=False)
class StoredModel:
    spec: ModelSpec
    vocabulary: Vocabulary
    weights: Mapping[str, np.ndarray]  # By their stored names. A kernel is [outputs, inputs].
    references: np.ndarray | None = None  # See trust/familiarity.py.

    @classmethod
    def read(cls, folder: Path) -> "StoredModel":
        spec, vocabulary = read_folder(folder)
        path = folder / WEIGHTS_FILE
        with tensors.open_safetensors(path) as stored:
            weights = dict(tensors.read_strictly(weight_shapes(spec), stored, path))
        return cls(spec, vocabulary, weights, read_references(folder, spec))

    def save(self, folder: Path) -> None:
        """Replaces the folder as a whole, since its files must match their checksums."""
        for name, tensor in self.weights.items():
            if not tensors.is_sound(tensor):
                raise SpebertError(
                    f"Training diverged: {name} reached {np.abs(tensor).max():.3g}, so no model "
                    "was saved. Lower --learning_rate, and start again with --overwrite."
                )
        with files.atomic(folder.absolute()) as scratch:
            if folder.is_dir():  # Keeps what the user put there.
                ours = shutil.ignore_patterns(
                    MODEL_FILE, WEIGHTS_FILE, TOKENIZER_FILE, VOCAB_FILE, REFERENCES_FILE
                )
                shutil.copytree(folder, scratch, symlinks=True, ignore=ours)
            scratch.mkdir(exist_ok=True)
            tensors.save_safetensors(scratch / WEIGHTS_FILE, self.weights)
            names = [WEIGHTS_FILE, *write_references(scratch, self.references)]
            write_folder(scratch, self.spec, self.vocabulary, names)

    @functools.cached_property
    def checksums(self) -> dict[str, str]:
        """Of each weight."""
        return {
            name: hashlib.sha256(np.ascontiguousarray(value).data).hexdigest()
            for name, value in self.weights.items()
        }
