"""What the training loop minimises: rows of examples, and the loss of a batch of them."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from spebert_tf.modeling.dropout import Dropout
from spebert_tf.modeling.heads import Head
from spebert_tf.modeling.layout import BATCH_SPEC
from spebert_tf.modeling.model import SentenceModel
from spebert_tf.records.reader import RecordFile
from spebert_tf.text.batches import Batch, make_batch


@dataclasses.dataclass(frozen=True)
class Objective:
    """Objectives of one name must have the same `losses`, because they share a traced graph."""

    name: str
    rows: np.ndarray  # Those to train on.
    targets: np.ndarray  # Of every row.
    inputs: Callable[[np.ndarray], Any]  # Rows -> arrays that fit `input_spec`.
    input_spec: Any
    losses: Callable[[Any, tf.Tensor, Dropout], tf.Tensor]  # Inputs, targets -> [rows].
    class_weights: np.ndarray | None = None

    def balanced(self, classes: int) -> "Objective":
        """Gives each class the same total weight, and the average row a weight of 1."""
        counts = np.bincount(self.targets[self.rows].astype(int), minlength=classes)
        weights = len(self.rows) / (np.count_nonzero(counts) * np.maximum(counts, 1))
        return dataclasses.replace(self, class_weights=weights)


def through_encoder(
    model: SentenceModel, head: Head, records: RecordFile, rows: np.ndarray
) -> Objective:
    def losses(batch: Batch, targets: tf.Tensor, dropout: Dropout) -> tf.Tensor:
        return head.example_losses(
            head.logits(model.embed(batch, dropout).vectors, dropout), targets
        )

    return Objective(
        head.name,
        rows,
        records.targets,
        lambda r: make_batch(records.sequences(r)),
        BATCH_SPEC,
        losses,
    )


def on_embeddings(
    head: Head, embeddings: np.ndarray, index: np.ndarray, targets: np.ndarray
) -> Objective:
    """Trains a head alone. `index[row]` lists the rows of `embeddings` that make an example."""
    return Objective(
        head.name,
        np.arange(len(targets)),
        targets,
        lambda rows: embeddings[index[rows].ravel()],
        tf.TensorSpec([None, embeddings.shape[1]]),
        lambda vectors, gold, dropout: head.example_losses(head.logits(vectors, dropout), gold),
    )
