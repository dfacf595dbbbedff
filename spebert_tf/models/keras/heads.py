"""Task heads: sentence embeddings to logits, and logits to a loss or a prediction.

Shapes: B examples, each of K embeddings (2 for a separately encoded pair, else 1) of size E.
Targets are rows of a target's `gold`. Outputs are [B, labels] probabilities or [B] scores.
"""

import abc
import functools
from typing import Any

import numpy as np
import tensorflow as tf
import tf_keras

from spebert_tf.data.questions import match
from spebert_tf.models.keras.dropout import Dropout
from spebert_tf.models.stored.model import score_bins
from spebert_tf.models.stored.spec import HeadSpec


def scores_to_distributions(scores: tf.Tensor, bins: np.ndarray) -> tf.Tensor:
    """[batch] -> [batch, bins]. A score's two neighbours share its mass: 3.6 gives 0.4 and 0.6."""
    return tf.nn.relu(1 - tf.abs(scores[:, None] - bins) / (bins[1] - bins[0]))


def distributions_to_scores(distributions: tf.Tensor, bins: np.ndarray) -> tf.Tensor:
    """[batch, bins] -> [batch], the expectation."""
    return tf.reduce_sum(distributions * bins, axis=-1)


def new_dense(
    inputs: int, units: int, seed: int, activation: str | None = None
) -> tf_keras.layers.Dense:
    """A built dense layer, initialised as BERT initialises its new layers."""
    initializer = tf_keras.initializers.TruncatedNormal(stddev=0.02, seed=seed)
    function = (
        functools.partial(tf.math.l2_normalize, axis=-1) if activation == "unit" else activation
    )
    layer = tf_keras.layers.Dense(units, function, kernel_initializer=initializer)
    layer.build([None, inputs])
    return layer


def cosine(embeddings: tf.Tensor) -> tf.Tensor:
    """[B, 2, E] -> [B]."""
    u, v = tf.unstack(tf.math.l2_normalize(embeddings, axis=-1), 2, axis=1)
    return tf.reduce_sum(u * v, axis=-1)


class Head(tf_keras.layers.Layer, abc.ABC):
    """By default the logits are a linear function of the embeddings, after dropout."""

    def __init__(self, spec: HeadSpec, sequences: int, size: int, seed: int) -> None:
        super().__init__(name=spec.name)
        self.spec = spec
        self.sequences = sequences
        self._size = size
        self.dense: Any = self._new_dense(seed)  # None for a head without weights.

    def _units(self) -> int:
        return 1

    def _new_dense(self, seed: int) -> tf_keras.layers.Dense | None:
        blocks = 4 if self.sequences == 2 and self.spec.pair_features == "rich" else self.sequences
        return new_dense(blocks * self._size, self._units(), seed)

    def by_example(self, embeddings: tf.Tensor) -> tf.Tensor:
        """[B * K, E] -> [B, K, E]."""
        return tf.reshape(embeddings, [-1, self.sequences, self._size])

    def features(self, embeddings: tf.Tensor) -> tf.Tensor:
        """[B * K, E] -> [B, features], what the dense layer reads."""
        embeddings = self.spec.view(embeddings)
        if self.spec.input_norm:
            embeddings = self.spec.input_norm * tf.math.l2_normalize(embeddings, axis=-1)
        features = tf.unstack(self.by_example(embeddings), axis=1)
        if len(features) == 2 and self.spec.pair_features == "rich":
            u, v = features
            features += [tf.abs(u - v), u * v]
        return tf.concat(features, axis=-1)

    def logits(self, embeddings: tf.Tensor, dropout: Dropout) -> tf.Tensor:
        """[B * K, E] -> [B, units]."""
        return self.dense(dropout.apply(self.features(embeddings), self.spec.dropout))

    @abc.abstractmethod
    def example_losses(self, logits: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        """[B], the loss of each example."""

    @abc.abstractmethod
    def predictions(self, logits: tf.Tensor) -> tf.Tensor:
        """Probabilities or scores."""

    def smoothed_losses(self, logits: tf.Tensor, targets: tf.Tensor, share: float) -> tf.Tensor:
        """With `share` of each target spread over all classes, for heads that have classes."""
        return self.example_losses(logits, targets)

    def scored(
        self, embeddings: np.ndarray, logits: tf.Tensor, targets: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The outputs that a whole split is scored by, and each example's loss."""
        return self.predictions(logits).numpy(), self.example_losses(logits, targets).numpy()


class SoftmaxHead(Head):
    """Equations 3 and 10: softmax(W C), trained with cross-entropy."""

    def _units(self) -> int:
        return len(self.spec.labels)

    def example_losses(self, logits: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        return self.smoothed_losses(logits, targets, 0.0)

    def smoothed_losses(self, logits: tf.Tensor, targets: tf.Tensor, share: float) -> tf.Tensor:
        floor = share / self._units()
        gold = tf.one_hot(tf.cast(targets, tf.int32), self._units(), 1 - share + floor, floor)
        return -tf.reduce_sum(gold * tf.nn.log_softmax(logits), axis=-1)

    def predictions(self, logits: tf.Tensor) -> tf.Tensor:
        return tf.nn.softmax(logits)


class SigmoidHead(Head):
    """Several labels: sigmoid(W C), trained with binary cross-entropy, summed over the labels."""

    def _units(self) -> int:
        return len(self.spec.labels)

    def example_losses(self, logits: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        return tf.reduce_sum(tf.nn.sigmoid_cross_entropy_with_logits(targets, logits), axis=-1)

    def predictions(self, logits: tf.Tensor) -> tf.Tensor:
        return tf.sigmoid(logits)


class BinsHead(Head):
    """SpeBERT's similarity: cross-entropy against the score's distribution over bins."""

    @property
    def _bins(self) -> np.ndarray:
        return score_bins(self.spec.score_range or (0, 1))

    def _units(self) -> int:
        return len(self._bins)

    def example_losses(self, logits: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        gold = scores_to_distributions(targets, self._bins)
        return -tf.reduce_sum(gold * tf.nn.log_softmax(logits), axis=-1)

    def predictions(self, logits: tf.Tensor) -> tf.Tensor:
        return distributions_to_scores(tf.nn.softmax(logits), self._bins)


class LogisticHead(Head):
    """Speedy SBERT's paraphrase head: one logit, trained with binary cross-entropy."""

    def example_losses(self, logits: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        return tf.nn.sigmoid_cross_entropy_with_logits(targets, logits[:, 0])

    def predictions(self, logits: tf.Tensor) -> tf.Tensor:
        return tf.sigmoid(tf.concat([-logits, logits], axis=-1))


class CosineLogisticHead(LogisticHead):
    """Paraphrase by cosine: the logit is 10 * (w * cos + b), from w = 1 and b = -0.75.

    A bare cosine as the logit would call nearly every pair a paraphrase, since sentence
    embeddings seldom point apart.
    """

    def _new_dense(self, seed: int) -> tf_keras.layers.Dense:
        layer = tf_keras.layers.Dense(
            1, kernel_initializer="ones", bias_initializer=tf_keras.initializers.Constant(-0.75)
        )
        layer.build([None, 1])
        return layer

    def logits(self, embeddings: tf.Tensor, dropout: Dropout) -> tf.Tensor:
        return 10 * self.dense(cosine(self.by_example(embeddings))[:, None])


class RegressionHead(Head):
    """The score as a linear function, trained with squared error."""

    def example_losses(self, logits: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        return tf.square(self.predictions(logits) - targets)

    def predictions(self, logits: tf.Tensor) -> tf.Tensor:
        return logits[:, 0]


class ProbabilityHead(RegressionHead):
    """A cross-encoder's score from 0 to 1: the sigmoid of one logit."""

    def predictions(self, logits: tf.Tensor) -> tf.Tensor:
        return tf.sigmoid(logits[:, 0])


class CosineHead(RegressionHead):
    """Speedy SBERT's similarity: low + (high - low) * cos, which is 5 * cos on STS. No weights."""

    def _new_dense(self, seed: int) -> None:
        return None

    def logits(self, embeddings: tf.Tensor, dropout: Dropout) -> tf.Tensor:
        low, high = self.spec.score_range or (0, 1)
        return low + (high - low) * cosine(self.by_example(embeddings))[:, None]


class CosineRegressionHead(RegressionHead):
    """A siamese model's score on any scale: w * cos + b."""

    def _new_dense(self, seed: int) -> tf_keras.layers.Dense:
        layer = tf_keras.layers.Dense(1, kernel_initializer="ones")
        layer.build([None, 1])
        return layer

    def features(self, embeddings: tf.Tensor) -> tf.Tensor:
        return cosine(self.by_example(embeddings))[:, None]

    def logits(self, embeddings: tf.Tensor, dropout: Dropout) -> tf.Tensor:
        return self.dense(self.features(embeddings))


class MatchHead(CosineHead):
    """A question and an answer: their cosine. It is trained with in-batch negatives."""

    def in_batch_losses(self, embeddings: tf.Tensor, roles: tf.Tensor) -> tf.Tensor:
        """Cross-entropy of softmax(20 * cos) over a whole batch's answers, for each question.

        Args:
            embeddings: [B + A, E], some questions and then all the answers of their batch.
            roles: [B, A], 1 for a question's own answer, -1 for another right one, else 0.
        """
        unit, count = tf.math.l2_normalize(embeddings, axis=-1), tf.shape(roles)[0]
        logits = 20 * tf.matmul(unit[:count], unit[count:], transpose_b=True)
        chances = tf.nn.log_softmax(logits + 1e4 * tf.minimum(roles, 0))
        return -tf.reduce_sum(tf.maximum(roles, 0) * chances, axis=-1)

    def scored(
        self, embeddings: np.ndarray, logits: tf.Tensor, targets: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        ranks = match.ranks(targets, embeddings[::2], embeddings[1::2])
        return ranks, 1 - 1 / ranks


HEAD_KINDS: dict[str, type[Head]] = {
    "softmax": SoftmaxHead,
    "bins": BinsHead,
    "logistic": LogisticHead,
    "cosine_logistic": CosineLogisticHead,
    "regression": RegressionHead,
    "probability": ProbabilityHead,
    "cosine": CosineHead,
    "sigmoid": SigmoidHead,
    "cosine_regression": CosineRegressionHead,
    "match": MatchHead,
}
