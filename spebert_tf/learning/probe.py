"""A linear model on frozen embeddings: cheap enough to cross-validate many times."""

from typing import NamedTuple

import numpy as np

from spebert_tf.learning import linear
from spebert_tf.learning.linear import Link

_FEWEST_ROWS = 6


class Probe(NamedTuple):
    link: Link
    features: np.ndarray
    targets: np.ndarray
    fold_of: np.ndarray

    def outputs(self, share: float = 1.0) -> np.ndarray:
        """Each row's calibrated outputs, [rows, units], from a `share` of the other folds' rows."""
        logits = np.empty(self.targets.shape, np.float32)
        ones = np.ones(len(logits), np.float32)
        for fold in np.unique(self.fold_of):
            held = self.fold_of == fold
            others = np.random.RandomState(fold).permutation(np.flatnonzero(~held))
            rows = others[: max(round(share * len(others)), 1)]
            head = linear.fit_linear(self.link, self.features[rows], self.targets[rows], ones[rows])
            logits[held] = head.logits(self.features[held])
        calibration = linear.calibrate(self.link, logits[None], self.targets, ones)
        return self.link.outputs(calibration.logits(logits[None]))

    def sizes(self) -> dict[float, int]:
        """The shares that make a learning curve, each with its number of training rows."""
        most = len(self.fold_of) * (1 - 1 / len(np.unique(self.fold_of)))
        shares = (0.125, 0.25, 0.5, 1.0)
        return {s: round(s * most) for s in shares if s * most >= _FEWEST_ROWS or s == 1}
