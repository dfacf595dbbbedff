"""The model folder: `model.json`, `vocab.txt` and `model.safetensors`."""

import dataclasses
from pathlib import Path

from spebert_tf.core import files
from spebert_tf.hub.config import Vocabulary
from spebert_tf.hub.encoders import MODEL_FILE, MODEL_FORMAT_VERSION, WEIGHTS_FILE
from spebert_tf.model_folder.spec import ModelSpec
from spebert_tf.modeling import weights
from spebert_tf.modeling.model import SentenceModel


def save_model(model: SentenceModel, folder: Path) -> None:
    tensors = {name: weight.get() for name, weight in model.named_weights(tagger=True).items()}
    with files.atomic(folder / WEIGHTS_FILE) as scratch:
        weights.save_safetensors(scratch, tensors)
    files.write_text(folder / "vocab.txt", model.vocabulary.text)
    # Last, because a folder is not a model until it has this file.
    description = {"format_version": MODEL_FORMAT_VERSION, **dataclasses.asdict(model.spec)}
    files.write_json(folder / MODEL_FILE, description)


def load_model(
    folder: Path, *, padded: bool = False, matmul_dtype: str = "float32"
) -> SentenceModel:
    spec = ModelSpec.read(folder)
    vocabulary = Vocabulary.read(folder / "vocab.txt", spec.do_lower_case)
    model = SentenceModel(spec, vocabulary, padded=padded, matmul_dtype=matmul_dtype)
    with weights.open_safetensors(folder / WEIGHTS_FILE) as stored:
        weights.assign_strictly(model.named_weights(tagger=True), stored, folder / WEIGHTS_FILE)
    return model
