"""Runs a Keras model."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import tensorflow as tf

from spebert_tf.core import files
from spebert_tf.core.processes import keep_threads_within_quota, refuse_forked_tensorflow
from spebert_tf.models.keras.model import BatchEmbedder, SentenceModel
from spebert_tf.models.keras.storage import keras_model, stored_model
from spebert_tf.models.stored.model import StoredModel
from spebert_tf.text.batches import Embeddings
from spebert_tf.text.features import Tokens


def share_gpus() -> None:
    """TensorFlow would otherwise take all of a card's memory for a model that needs little."""
    # A program that has started or configured its GPUs has chosen.
    with contextlib.suppress(RuntimeError, ValueError):
        for gpu in tf.config.list_physical_devices("GPU"):
            tf.config.experimental.set_memory_growth(gpu, True)


@contextlib.contextmanager
def full_precision() -> Iterator[None]:
    """Recent GPUs multiply in TF32, which is too coarse to check an export against."""
    was_on = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(was_on)


class TensorFlowBackend:
    """With `tag`, the model's own tagger supplies the sentence parts."""

    dtype = "float32"

    def __init__(self, model: SentenceModel, batch_size: int | None, *, tag: bool) -> None:
        self._model = model
        self._embedder = BatchEmbedder(model, batch_size, tag=tag)

    @classmethod
    def of_weights(cls, model: StoredModel, batch_size: int | None, *, tag: bool) -> Self:
        keep_threads_within_quota()
        share_gpus()
        return cls(keras_model(model), batch_size, tag=tag)

    @functools.cached_property
    def fingerprint(self) -> str:
        refuse_forked_tensorflow()
        return files.fingerprint(stored_model(self._model).checksums)

    def embed(self, sequences: Sequence[Tokens]) -> Embeddings:
        refuse_forked_tensorflow()
        return self._embedder(sequences)

    def outputs(self, head: str, embeddings: Embeddings) -> np.ndarray:
        return np.asarray(self._model.heads[head].predictions(self.logits(head, embeddings)))

    def logits(self, head: str, embeddings: Embeddings) -> np.ndarray:
        return np.asarray(self._model.logits(head, embeddings.vectors))
