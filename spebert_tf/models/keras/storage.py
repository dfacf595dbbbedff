"""Between a Keras model and stored weights: our own, the hub's and Google's checkpoints."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf

from spebert_tf.core.errors import SpebertError
from spebert_tf.models.hub import pretrained, tensors
from spebert_tf.models.hub.encoders import Encoder
from spebert_tf.models.keras.model import SentenceModel
from spebert_tf.models.stored.model import StoredModel
from spebert_tf.models.stored.spec import ModelSpec, sentence_spec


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
    if stored.spec.aspects:
        raise SpebertError(
            "This model gives topics with their sentiments, and has no Keras form. `spebert "
            "predict` and `spebert evaluate` run it."
        )
    model = SentenceModel(stored.spec, stored.vocabulary, padded=padded, matmul_dtype=matmul_dtype)
    for name, weight in model.named_weights(tagger=True).items():
        weight.set(stored.weights[name])
    return model


def load_model(
    folder: Path, fusion: str | None = None, *, padded: bool = False, matmul_dtype: str = "float32"
) -> SentenceModel:
    stored = StoredModel.read(folder).with_fusion(fusion)
    return keras_model(stored, padded=padded, matmul_dtype=matmul_dtype)


def pretrained_model(encoder: Encoder) -> SentenceModel:
    """The encoder as a sentence encoder, ready to embed."""
    model = SentenceModel(sentence_spec(encoder), encoder.vocabulary)
    load_pretrained(model, encoder)
    return model


def load_pretrained(model: SentenceModel, encoder: Encoder) -> None:
    """Fills all of `model.pretrained_names`."""
    weights = model.named_weights()
    for name, value in read_weights(encoder, model.spec):
        weights[name].set(value)


def read_weights(encoder: Encoder, spec: ModelSpec) -> Iterator[tuple[str, np.ndarray]]:
    opener = _open_checkpoint if pretrained.is_checkpoint(encoder) else tensors.open_safetensors
    return pretrained.read_pretrained(
        encoder, spec.dense, needs_pooler=spec.pooling == "cls", opener=opener
    )


@contextlib.contextmanager
def _open_checkpoint(prefix: Path) -> Iterator[tensors.Stored]:
    def reading(name: str) -> tensors.Read:
        return lambda: (
            reader.get_tensor(name).T if name.endswith("/kernel") else reader.get_tensor(name)
        )

    try:
        reader = tf.train.load_checkpoint(str(prefix))
        yield {name: reading(name) for name in reader.get_variable_to_shape_map()}
    except (tf.errors.OpError, IndexError) as error:
        raise SpebertError(f"The checkpoint {prefix} is damaged or incomplete: {error}") from error
