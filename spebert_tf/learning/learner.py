"""The linear learner: features and gold answers in, a calibrated linear head out.

Shapes: N rows, F features, U units of output, H heads.
"""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from spebert_tf.learning import linear
from spebert_tf.learning.linear import Calibration, Linear, Link
from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.targets.base import Target


@dataclasses.dataclass(frozen=True)
class Learner:
    """Numbers are learnt as z-scores, by `mean` and `spread`.

    Attributes:
        ordinal: the labels may be in order, so an ordinal head is tried too.
        penalty_scale: multiplies the usual penalty on the weights.
    """

    target: Target
    mean: float = 0.0
    spread: float = 1.0
    ordinal: bool = False
    penalty_scale: float = 1.0

    @classmethod
    def for_gold(cls, target: Target, gold: np.ndarray, *, ordinal: bool = False) -> "Learner":
        if target.labels:
            return cls(target, ordinal=ordinal)
        return cls(target, float(gold.mean(dtype=float)), float(gold.std(dtype=float)))

    @property
    def link(self) -> Link:
        return linear.LINKS[type(self.target)]

    def standardized(self, gold: np.ndarray) -> np.ndarray:
        return np.asarray((gold - self.mean) / self.spread, np.float32)

    def targets(self, gold: np.ndarray) -> np.ndarray:
        """[N, U]."""
        return self.link.targets(self.standardized(gold), len(self.target.labels))

    def fit(
        self,
        features: np.ndarray,
        gold: np.ndarray,
        weights: np.ndarray,
        named: np.ndarray | None = None,
    ) -> list[Linear]:
        """A logistic or ridge regression, and then any ordinal head.

        `named` has the features of each label's name, which is one more example of it.
        """
        targets = self.targets(gold)
        if named is not None:
            features = np.vstack([features, named])
            targets = np.vstack([targets, np.eye(len(named), dtype=np.float32)])
            weights = np.append(weights, np.ones(len(named), np.float32))
        link = self.link._replace(penalty=self.penalty_scale * self.link.penalty)
        heads = [linear.fit_linear(link, features, targets, weights)]
        if self.ordinal:
            heads.append(linear.fit_ordinal(features, targets, weights))
        return heads

    def calibrate(self, by_head: np.ndarray, gold: np.ndarray, weights: np.ndarray) -> Calibration:
        """Takes held-out logits, [H, N, U]."""
        calibrate = linear.calibrate_on_trial if self.ordinal else linear.calibrate
        return calibrate(self.link, by_head, self.targets(gold), weights)

    def outputs(self, logits: np.ndarray) -> np.ndarray:
        """Probabilities, [N, U], or numbers on their own scale, [N]."""
        outputs = self.link.outputs(logits)
        return outputs if self.target.labels else self.mean + self.spread * outputs[:, 0]

    def losses(self, logits: np.ndarray, gold: np.ndarray) -> np.ndarray:
        return self.link.losses(logits, self.targets(gold))

    def to_own_scale(self, head: Linear) -> Linear:
        """The head as a model stores it."""
        return Linear(self.spread * head.weights, self.spread * head.bias + self.mean)

    def from_own_scale(self, head: Linear) -> Linear:
        return Linear(head.weights / self.spread, (head.bias - self.mean) / self.spread)


def head_features(head: HeadSpec, vectors: np.ndarray) -> np.ndarray:
    """What a head's layer reads, as in modeling/heads.py: [N, sequences, size] -> [N, F]."""
    unit = vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-6)
    if head.kind == "cosine_regression":
        return np.asarray(unit.prod(axis=1).sum(axis=1, keepdims=True))
    blocks = list((head.input_norm * unit if head.input_norm else vectors).swapaxes(0, 1))
    if len(blocks) == 2 and head.pair_features == "rich":
        u, v = blocks
        blocks += [np.abs(u - v), u * v]
    return np.hstack(blocks)


def label_names(labels: Sequence[str]) -> list[str]:
    """Each label's name, as one more example of it, if each has words of its own."""
    names = [re.sub(r"[\W_]+", " ", label).strip() for label in labels]
    worded = {name.casefold() for name in names if name and not re.search(r"\d", name)}
    return names if len(worded) == len(names) else []
