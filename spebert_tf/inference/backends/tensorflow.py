"""Runs a Keras model."""

import contextlib
import functools
import hashlib
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from spebert_tf.inference.forks import refuse_forked_tensorflow
from spebert_tf.modeling.dropout import Dropout
from spebert_tf.modeling.embedder import Embedder
from spebert_tf.modeling.model import SentenceModel
from spebert_tf.text.batches import Embeddings
from spebert_tf.text.features import Tokens


def share_gpus() -> None:
    """TensorFlow would otherwise take all of a card's memory for a model that needs little."""
    # A program that has started or configured its GPUs has chosen.
    with contextlib.suppress(RuntimeError, ValueError):
        for gpu in tf.config.list_physical_devices("GPU"):
            tf.config.experimental.set_memory_growth(gpu, True)


class TensorFlowBackend:
    """With `tag`, the model's own tagger supplies the sentence parts."""

    dtype = "float32"

    def __init__(self, model: SentenceModel, batch_size: int | None, *, tag: bool) -> None:
        self._model = model
        self._embedder = Embedder(model, batch_size, tag=tag)

    @functools.cached_property
    def fingerprint(self) -> str:
        refuse_forked_tensorflow()
        digest = hashlib.sha256()
        for weight in self._model.named_weights(tagger=True).values():
            digest.update(weight.variable.numpy().tobytes())
        return digest.hexdigest()

    def embed(self, sequences: Sequence[Tokens]) -> Embeddings:
        refuse_forked_tensorflow()
        return self._embedder(sequences)

    def outputs(self, head: str, vectors: np.ndarray) -> np.ndarray:
        layer = self._model.heads[head]
        return np.asarray(layer.predictions(layer.logits(vectors, Dropout())))
