"""What the random sample says about the model. No figure here comes from a chosen row."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.special

from spebert_tf.labelling.model import Guesses
from spebert_tf.labelling.project import Answer
from spebert_tf.trust import risk_control

PRECISIONS = (0.7, 0.8, 0.9, 0.95, 0.99)
FEWEST_ROWS = 5  # Below this, an interval says nothing.
_DOUBT = 0.05
Sample = Sequence[Answer | None]  # Each drawn row's answer, or None if it has none.


def are_right(guesses: Guesses, sample: Sample) -> np.ndarray:
    return np.array([a == b for a, b in zip(guesses.answers, sample, strict=True)], bool)


def accuracy(right: np.ndarray, unanswered: int) -> dict[str, float] | None:
    """With Clopper and Pearson's 95% interval, which covers at least as often as it says.

    People skip the hard rows, so an unanswered one counts as wrong for the low end, and as right
    for the high end.
    """
    rows, hits = len(right), int(right.sum())
    if rows - unanswered < FEWEST_ROWS:
        return None
    most = hits + unanswered
    low = scipy.special.betaincinv(hits, rows - hits + 1, _DOUBT / 2) if hits else 0
    high = scipy.special.betaincinv(most + 1, rows - most, 1 - _DOUBT / 2) if most < rows else 1
    return {"value": hits / (rows - unanswered), "low": float(low), "high": float(high)}


def acceptance(
    confidence: np.ndarray, right: np.ndarray, file_confidence: np.ndarray
) -> list[dict[str, Any]]:
    """At each precision, the share of the file that the model could label alone."""
    frontier = risk_control.precision_frontier(confidence, right)
    return [
        {
            "precision": precision,
            "share": float(np.mean(file_confidence >= risk_control.least(frontier, precision))),
            "rows_needed": risk_control.rows_needed(precision),
        }
        for precision in PRECISIONS
    ]


def checkpoints(count: int) -> list[int]:
    """The sizes of the curve's earlier training sets: 0, 8, 16, 24, 32, 48, 64, 96 and so on."""
    sizes = sorted({0, 8, *(start * 2**power for start in (16, 24) for power in range(20))})
    return [size for size in sizes if size < count]
