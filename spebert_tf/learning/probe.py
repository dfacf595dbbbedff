"""A linear model on frozen embeddings: cheap enough to cross-validate many times."""

from typing import NamedTuple

import numpy as np

from spebert_tf.learning.folds import ALWAYS_TRAINED
from spebert_tf.learning.learner import Learner

_FEWEST_ROWS = 6


class Probe(NamedTuple):
    learner: Learner
    features: np.ndarray
    gold: np.ndarray
    fold_of: np.ndarray

    @property
    def scored(self) -> np.ndarray:
        """Whether each row is held out in some fold."""
        return np.asarray(self.fold_of != ALWAYS_TRAINED)

    def outputs(self, share: float = 1.0) -> np.ndarray:
        """The scored rows' calibrated outputs, each from a `share` of the other folds' rows."""
        learner, scored = self.learner, self.scored
        logits = np.empty((len(self.gold), len(learner.target.labels) or 1), np.float32)
        ones = np.ones(len(logits), np.float32)
        for fold in np.unique(self.fold_of[scored]):
            held = self.fold_of == fold
            others = np.random.RandomState(fold).permutation(np.flatnonzero(~held))
            rows = others[: max(round(share * len(others)), 1)]
            (head,) = learner.fit(self.features[rows], self.gold[rows], ones[rows])
            logits[held] = head.logits(self.features[held])
        by_head = logits[None, scored]
        calibration = learner.calibrate(by_head, self.gold[scored], ones[scored])
        return learner.outputs(calibration.logits(by_head))

    def sizes(self) -> dict[float, int]:
        """The shares that make a learning curve, each with its number of training rows."""
        most = len(self.fold_of) - self.scored.sum() / len(np.unique(self.fold_of[self.scored]))
        shares = (0.125, 0.25, 0.5, 1.0)
        return {s: round(s * most) for s in shares if s * most >= _FEWEST_ROWS or s == 1}
