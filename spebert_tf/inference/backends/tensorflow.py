"""Runs a Keras model."""

from collections.abc import Sequence

import numpy as np

from spebert_tf.modeling.dropout import Dropout
from spebert_tf.modeling.embedder import Embedder
from spebert_tf.modeling.model import SentenceModel
from spebert_tf.text.batches import Embeddings
from spebert_tf.text.features import Tokens


class TensorFlowBackend:
    """With `tag`, the model's own tagger supplies the sentence parts."""

    def __init__(self, model: SentenceModel, batch_size: int | None, *, tag: bool) -> None:
        self._model = model
        self._embedder = Embedder(model, batch_size, tag=tag)

    def embed(self, sequences: Sequence[Tokens]) -> Embeddings:
        return self._embedder(sequences)

    def outputs(self, head: str, vectors: np.ndarray) -> np.ndarray:
        layer = self._model.heads[head]
        return np.asarray(layer.predictions(layer.logits(vectors, Dropout())))
