"""Saves a model as a model folder, and loads it."""

import shutil
from pathlib import Path

import numpy as np

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError
from spebert_tf.hub.stored import MODEL_FILE, WEIGHTS_FILE
from spebert_tf.hub.tokenizer_files import TOKENIZER_FILE, VOCAB_FILE
from spebert_tf.model_folder.folder import read_folder, write_folder
from spebert_tf.modeling import weights
from spebert_tf.modeling.model import SentenceModel


def save_model(model: SentenceModel, folder: Path) -> None:
    """Replaces the folder as a whole, since its files must match their checksums."""
    tensors = {name: weight.get() for name, weight in model.named_weights(tagger=True).items()}
    for name, tensor in tensors.items():
        if not weights.is_sound(tensor):
            raise SpebertError(
                f"Training diverged: {name} reached {np.abs(tensor).max():.3g}, so no model was "
                "saved. Lower --learning_rate, and start again with --overwrite."
            )
    with files.atomic(folder.absolute()) as scratch:
        if folder.is_dir():  # Keeps what the user put there.
            ours = shutil.ignore_patterns(MODEL_FILE, WEIGHTS_FILE, TOKENIZER_FILE, VOCAB_FILE)
            shutil.copytree(folder, scratch, symlinks=True, ignore=ours)
        scratch.mkdir(exist_ok=True)
        weights.save_safetensors(scratch / WEIGHTS_FILE, tensors)
        write_folder(scratch, model.spec, model.vocabulary, [WEIGHTS_FILE])


def load_model(
    folder: Path, *, padded: bool = False, matmul_dtype: str = "float32"
) -> SentenceModel:
    model = SentenceModel(*read_folder(folder), padded=padded, matmul_dtype=matmul_dtype)
    with weights.open_safetensors(folder / WEIGHTS_FILE) as stored:
        weights.assign_strictly(model.named_weights(tagger=True), stored, folder / WEIGHTS_FILE)
    return model
