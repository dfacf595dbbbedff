"""What the training loop minimises: rows of examples, and the loss of a batch of them."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from spebert_tf.data.questions.match import other_matches
from spebert_tf.engine.records.reader import RecordFile
from spebert_tf.models.keras.dropout import Dropout
from spebert_tf.models.keras.heads import Head, MatchHead
from spebert_tf.models.keras.layout import BATCH_SPEC
from spebert_tf.models.keras.model import SentenceModel
from spebert_tf.text.batches import Batch, make_batch
from spebert_tf.text.features import Tokens

TARGETS_SPEC = tf.TensorSpec([None])


@dataclasses.dataclass(frozen=True)
class Objective:
    """Objectives of one name must have the same `losses`, because they share a traced graph."""

    name: str
    rows: np.ndarray  # Those to train on.
    # A micro-batch's rows and its whole batch's -> inputs and targets that fit `spec`.
    read: Callable[[np.ndarray, np.ndarray], tuple[Any, np.ndarray]]
    spec: tuple[Any, tf.TensorSpec]
    losses: Callable[[Any, tf.Tensor, Dropout], tf.Tensor]  # Inputs, targets -> [rows].
    row_weights: np.ndarray | None = None  # Of every row.

    def balanced(self, labels: np.ndarray) -> "Objective":
        """Gives each class the same total weight, and the average row a weight of 1."""
        labels = labels.astype(int)
        counts = np.bincount(labels[self.rows], minlength=labels.max() + 1)
        weights = len(self.rows) / (np.count_nonzero(counts) * np.maximum(counts, 1))
        return dataclasses.replace(self, row_weights=weights[labels])


def through_encoder(
    model: SentenceModel,
    head: Head,
    records: RecordFile,
    rows: np.ndarray,
    *,
    targets: np.ndarray | None = None,
    smoothing: float = 0.0,
) -> Objective:
    """Trains the whole model. `targets` stand in for those of the records."""
    if isinstance(head, MatchHead):
        return _in_batch(model, head, records, rows)
    gold = records.targets if targets is None else targets

    def losses(batch: Batch, targets: tf.Tensor, dropout: Dropout) -> tf.Tensor:
        logits = head.logits(model.embed(batch, dropout).vectors, dropout)
        return head.smoothed_losses(logits, targets, smoothing) + model.penalty()

    return Objective(
        head.name,
        rows,
        lambda own, _: (make_batch(records.sequences(own)), gold[own]),
        (BATCH_SPEC, tf.TensorSpec([None, *gold.shape[1:]])),
        losses,
    )


def together(
    model: SentenceModel,
    lessons: Mapping[str, tuple[np.ndarray, np.ndarray]],
    records: RecordFile,
    rows: np.ndarray,
    *,
    smoothing: float,
) -> Objective:
    """Trains several heads on one pass of the encoder. Each has every row's target and weight."""
    packed = np.column_stack([array for lesson in lessons.values() for array in lesson])

    def losses(batch: Batch, wanted: tf.Tensor, dropout: Dropout) -> tf.Tensor:
        vectors, start, each = model.embed(batch, dropout).vectors, 0, []
        for name, (gold, _) in lessons.items():
            head, end = model.heads[name], start + gold[0].size
            targets = tf.reshape(wanted[:, start:end], [-1, *gold.shape[1:]])
            own = head.smoothed_losses(head.logits(vectors, dropout), targets, smoothing)
            each.append(own * wanted[:, end])
            start = end + 1
        return tf.add_n(each) / len(each)

    return Objective(
        "together",
        rows,
        lambda own, _: (make_batch(records.sequences(own)), packed[own]),
        (BATCH_SPEC, tf.TensorSpec([None, packed.shape[1]])),
        losses,
    )


def _in_batch(
    model: SentenceModel, head: MatchHead, records: RecordFile, rows: np.ndarray
) -> Objective:
    """Each micro-batch reads all the batch's answers, so that devices do not change the loss."""

    def read(own: np.ndarray, batch: np.ndarray) -> tuple[Batch, np.ndarray]:
        sequences = records.sequences(own)[::2] + records.sequences(batch)[1::2]
        also_right = other_matches(records.targets[own], records.targets[batch])
        roles = np.where(own[:, None] == batch, 1, np.where(also_right, -1, 0))
        return make_batch(sequences), roles.astype(np.float32)

    def losses(batch: Batch, roles: tf.Tensor, dropout: Dropout) -> tf.Tensor:
        return head.in_batch_losses(model.embed(batch, dropout).vectors, roles) + model.penalty()

    return Objective(head.name, rows, read, (BATCH_SPEC, tf.TensorSpec([None, None])), losses)


def contrastive(
    model: SentenceModel, head: Head, records: RecordFile, rows: np.ndarray, names: list[Tokens]
) -> Objective:
    """Trains the encoder alone, to give texts of one label a cosine of 1, and others one of 0.

    It is SetFit's loss (Tunstall et al., 2022), on every pair in a batch, so that a text is encoded
    once for all its pairs. A row's like and unlike pairs count half each. `names` has a sequence
    for each label, which joins every batch, or is empty.
    """

    def read(own: np.ndarray, batch: np.ndarray) -> tuple[Batch, np.ndarray]:
        order = np.concatenate([own, np.setdiff1d(batch, own)])
        labels = np.concatenate([records.targets[order], np.arange(len(names))])
        roles = np.where(labels[: len(own), None] == labels, 1, -1).astype(np.float32)
        np.fill_diagonal(roles, 0)
        return make_batch(records.sequences(order) + names), roles

    def losses(batch: Batch, roles: tf.Tensor, dropout: Dropout) -> tf.Tensor:
        unit = tf.math.l2_normalize(model.embed(batch, dropout).vectors, axis=-1)
        cosines = tf.matmul(unit[: tf.shape(roles)[0]], unit, transpose_b=True)
        like, unlike = tf.nn.relu(roles), tf.nn.relu(-roles)
        weights = sum(w / tf.maximum(tf.reduce_sum(w, 1, keepdims=True), 1) for w in (like, unlike))
        return tf.reduce_sum(weights * tf.square(cosines - like), axis=1) / 2 + model.penalty()

    return Objective(head.name, rows, read, (BATCH_SPEC, tf.TensorSpec([None, None])), losses)


def on_embeddings(
    head: Head, embeddings: np.ndarray, index: np.ndarray, targets: np.ndarray
) -> Objective:
    """Trains a head alone. `index[row]` lists the rows of `embeddings` that make an example."""
    return Objective(
        head.name,
        np.arange(len(targets)),
        lambda own, _: (embeddings[index[own].ravel()], targets[own]),
        (tf.TensorSpec([None, embeddings.shape[1]]), TARGETS_SPEC),
        lambda vectors, gold, dropout: head.example_losses(head.logits(vectors, dropout), gold),
    )
