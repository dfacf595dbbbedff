"""The linear heads of a run: where training starts, and what is fitted to each encoder."""

import dataclasses
import functools

import numpy as np

from spebert_tf.learning import linear
from spebert_tf.learning.learner import Learner, head_features
from spebert_tf.learning.linear import Linear
from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.recipes.automatic.rows import Rows
from spebert_tf.recipes.automatic.vectors import Vectors

_PROTOTYPE_REACH = 8.0  # Of a logit, at the start.
_MANY_LABELS = 50


@dataclasses.dataclass(frozen=True)
class Heads:
    """Heads are on the learner's scale.

    Attributes:
        sample: the training rows that heads are fitted on.
        frozen: the pretrained encoder's embeddings.
        kept: the head of the run that this one continues.
    """

    spec: HeadSpec
    learner: Learner
    rows: Rows
    sample: np.ndarray
    frozen: Vectors
    kept: Linear | None = None

    def features(self, vectors: Vectors, split: str, rows: np.ndarray) -> np.ndarray:
        return head_features(self.spec, vectors.of(split, rows))

    def sampled(self, trained: np.ndarray) -> np.ndarray:
        return np.intersect1d(trained, self.sample)

    def fit(self, vectors: Vectors, trained: np.ndarray) -> list[Linear]:
        rows, names = self.sampled(trained), vectors.of_names
        return self.learner.fit(
            self.features(vectors, "train", rows),
            self.rows.gold["train"][rows],
            self.rows.training_weights(rows),
            None if names is None else head_features(self.spec, names),
        )

    def first(self, trained: np.ndarray, noise: np.ndarray | float = 0.0) -> Linear:
        """The head that training starts from. `noise` is a new layer's random weights."""
        rows, learner, kept = self.sampled(trained), self.learner, self.kept
        if kept is not None and not self.spec.labels:
            return learner.from_own_scale(kept)
        features = self.features(self.frozen, "train", rows)
        targets = learner.targets(self.rows.gold["train"][rows])
        weights = self.rows.training_weights(rows)
        if not self.spec.labels:
            return linear.fit_linear(learner.link, features, targets, weights)
        start = noise + _prototypes(features, targets)
        prior = linear.prior_logits(learner.link, targets * weights[:, None])
        head = Linear(start, prior - start @ features.mean(axis=0))
        if kept is not None:
            head.weights[: len(kept.bias)], head.bias[: len(kept.bias)] = kept
        return head

    @functools.cached_property
    def label_counts(self) -> np.ndarray:
        """For one label a row."""
        return np.bincount(self.rows.gold["train"].astype(int), minlength=len(self.spec.labels))


def _prototypes(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Points each label's weights at the mean of its rows.

    With many labels, each gets too few steps to find that direction. With few, a good start leaves
    the encoder less to learn from, and ends worse.
    """
    toward = targets.T @ (features - features.mean(axis=0))
    toward /= np.maximum(np.linalg.norm(toward, axis=1, keepdims=True), 1e-6)
    reach = _PROTOTYPE_REACH * min(len(toward) / _MANY_LABELS, 1)
    return np.asarray(toward * reach / np.linalg.norm(features, axis=1).mean())
