"""The rows that a person must read, so as to catch a wanted share of one label."""

import math

import numpy as np

from spebert_tf.core.errors import SpebertError, excerpt, some
from spebert_tf.data.questions.spelling import spelled_as
from spebert_tf.models.outputs import Outputs
from spebert_tf.models.stored.calibration import Frontier
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.trust import risk_control
from spebert_tf.trust.acceptance import bounds_for, for_question, percent, true_labels, warn_once


def frontiers(rows: Outputs) -> list[Frontier]:
    """For each label, minus the thresholds that each share of its rows reaches."""
    frontier = bounds_for(rows.head.calibration).coverage_frontier
    return [
        frontier(-chances[true], lowest_level=0.5, repeats=rows.repeats[true])
        for chances, true in zip(rows.raw.T.astype(float), true_labels(rows).T, strict=True)
    ]


class Queue:
    """Flags the rows whose probability of the label reaches a threshold, and uncovered ones.

    With too few held-out rows of the label, only flagging every row keeps the promise.
    """

    def __init__(self, head: HeadSpec, recall: float, label: str | None) -> None:
        if not 0 < recall < 1:
            raise SpebertError(f"--min_recall={recall} must lie between 0 and 1, such as 0.95.")
        if not head.labels:
            raise SpebertError("--min_recall needs a model for labels, and this one gives numbers.")
        held_out = head.calibration
        if not (held_out and held_out.recall and held_out.label_rows):
            raise SpebertError(
                "--min_recall needs figures on held-out rows that this model does not hold. Give "
                "it some with `spebert calibrate`."
            )
        self.label = _label_of(head, label)
        self._index = head.labels.index(self.label)
        self._threshold = -risk_control.least(held_out.recall[self._index], recall)
        if math.isinf(self._threshold):
            has, needed = held_out.label_rows[self._index], bounds_for(held_out).rows_needed(recall)
            said = _shortfall(self.label, recall, has=has, needed=needed, rows=held_out.rows)
            warn_once(for_question(head) + said)

    def flagged(self, rows: Outputs) -> np.ndarray:
        reaches = rows.raw[:, self._index] >= self._threshold
        return np.asarray((reaches | rows.uncovered) & ~rows.blank)

    def outcome(self, rows: Outputs) -> dict[str, str | float | None]:
        flagged, true = self.flagged(rows), true_labels(rows)[:, self._index]
        return {
            "label": self.label,
            "share": float(flagged.mean()),
            "recall": float(flagged[true].mean()) if true.any() else None,
        }


def _label_of(head: HeadSpec, label: str | None) -> str:
    wanted = head.positive_label if label is None else spelled_as(head.labels, str(label))
    if wanted not in head.labels:
        raise SpebertError(
            "--min_recall needs --positive_label, the label to catch, as one of "
            f"{some(map(excerpt, head.labels))}."
        )
    return wanted


def _shortfall(label: str, recall: float, *, has: int, needed: int, rows: int) -> str:
    more = max(needed - has, 1)
    in_all = f", or about {math.ceil(more * rows / has):,} more random rows" if has else ""
    return (
        f"Every row is flagged: a recall of {percent(recall)} takes {needed:,} held-out rows of "
        f"{excerpt(label)}, and the model has {has:,}. It needs {more:,} more labelled rows of it"
        f"{in_all}. Give `spebert calibrate` a sample that holds all {needed:,}."
    )
