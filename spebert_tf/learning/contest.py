"""Chooses among encoders, by how well heads on each one's vectors do on held-out rows."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from spebert_tf.learning import linear
from spebert_tf.learning.folds import ALWAYS_TRAINED
from spebert_tf.learning.heads import Learner

# Fewer rows choose hardly better than `presumed` does, and their score flatters their choice.
FEWEST_ROWS_TO_CHOOSE = 100
_FEW_LABELS = 8
_TIE = 0.5  # Standard errors of the loss.


class Contest(NamedTuple):
    """Arrays are by encoder, for the rows that have a fold."""

    winner: str
    outputs: dict[str, np.ndarray]  # Calibrated.
    losses: dict[str, np.ndarray]  # Weighted.


def presumed(encoders: Sequence[str], labels: int) -> list[str]:
    """The encoders, which come the fastest first, in order of preference where no rows can say.

    Many labels are topics or intents, on which the fastest does as well as any.
    """
    return list(encoders if labels > _FEW_LABELS else reversed(encoders))


def suits_hedge(rows: int, labels: int) -> bool:
    """For `Learner.hedged`. On few rows or many labels it gains nothing."""
    return rows >= FEWEST_ROWS_TO_CHOOSE and labels <= _FEW_LABELS


def choose_encoder(
    learner: Learner,
    features: Mapping[str, np.ndarray],
    targets: np.ndarray,
    fold_of: np.ndarray,
    *,
    weights: np.ndarray | None = None,
    named: Mapping[str, np.ndarray] | None = None,
) -> Contest:
    """The fastest encoder whose loss ties with the lowest.

    `features` are each encoder's, [rows, size], the fastest first, and `named` are those of the
    labels' names. `fold_of` is from `folds.deal`, with two folds or more. Rows that were drawn at
    random must be left out, since they could certify nothing that they had chosen.
    """
    scored, outputs, losses = fold_of != ALWAYS_TRAINED, {}, {}
    counted = np.ones(scored.sum(), np.float32) if weights is None else weights[scored]
    for name, own in features.items():
        names = named[name] if named else None
        by_head = learner.held_out_logits(own, targets, fold_of, weights=weights, named=names)
        heads = learner.calibrate(by_head, targets[scored], counted)
        outputs[name] = heads.outputs(by_head)
        losses[name] = heads.losses(by_head, targets[scored]) * counted
    lowest = min(losses.values(), key=lambda own: float(own.mean()))
    tied = (name for name, own in losses.items() if not linear.clearly_lower(lowest, own, _TIE))
    return Contest(next(tied), outputs, losses)
