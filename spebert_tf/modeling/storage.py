"""Between a Keras model and its stored form."""

from pathlib import Path

from spebert_tf.core.errors import SpebertError
from spebert_tf.model_folder.stored_model import StoredModel
from spebert_tf.modeling.model import SentenceModel


def stored_model(model: SentenceModel) -> StoredModel:
    weights = {name: weight.get() for name, weight in model.named_weights(tagger=True).items()}
    return StoredModel(model.spec, model.vocabulary, weights)


def keras_model(
    stored: StoredModel, *, padded: bool = False, matmul_dtype: str = "float32"
) -> SentenceModel:
    if stored.spec.windows:
        raise SpebertError(
            "This model reads long texts in windows, and has no Keras form. `spebert predict` and "
            "`spebert evaluate` run it."
        )
    model = SentenceModel(stored.spec, stored.vocabulary, padded=padded, matmul_dtype=matmul_dtype)
    for name, weight in model.named_weights(tagger=True).items():
        weight.set(stored.weights[name])
    return model


def save_model(model: SentenceModel, folder: Path) -> None:
    stored_model(model).save(folder)


def load_model(
    folder: Path, *, padded: bool = False, matmul_dtype: str = "float32"
) -> SentenceModel:
    return keras_model(StoredModel.read(folder), padded=padded, matmul_dtype=matmul_dtype)
