"""Fills a Keras model with pretrained weights, those of Google's checkpoints among them."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf

from spebert_tf.core.errors import SpebertError
from spebert_tf.hub import pretrained, tensors
from spebert_tf.hub.encoders import Encoder
from spebert_tf.model_folder.spec import ModelSpec, sentence_spec
from spebert_tf.modeling.model import SentenceModel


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
