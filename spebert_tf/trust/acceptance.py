"""Which predictions can be used without a person, going by rows that the model did not see.

A model stores frontiers of those rows in `HeadSpec.held_out`. A rule turns them and a wanted
precision into thresholds. The thresholds apply to the head's raw outputs, which were fixed before
`calibrate` saw any label, as the proof of Learn then Test requires.
"""

import abc
import functools
import logging
from typing import Any, NamedTuple

import numpy as np

from spebert_tf.core.errors import SpebertError
from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.targets.base import Target
from spebert_tf.targets.label import Label
from spebert_tf.targets.label_set import LabelSet
from spebert_tf.targets.number import Number
from spebert_tf.trust import familiarity, risk_control
from spebert_tf.trust.risk_control import Frontier

_log = logging.getLogger(__name__)


class Evidence(NamedTuple):
    """What the rules know of some rows."""

    head: HeadSpec
    outputs: np.ndarray
    raw_outputs: np.ndarray  # Before any recalibration.
    familiarity: np.ndarray  # NaN if unknown.
    unreadable: np.ndarray

    @classmethod
    def of(
        cls, head: HeadSpec, outputs: np.ndarray, cosines: np.ndarray | None = None
    ) -> "Evidence":
        """For readable rows, and a head that was not recalibrated."""
        familiar = familiarity.of(head, outputs, cosines)
        return cls(head, outputs, outputs, familiar, np.zeros(len(outputs), bool))

    def take(self, rows: np.ndarray) -> "Evidence":
        return Evidence(self.head, *(column[rows] for column in self[1:]))


class Rule(abc.ABC):
    def __init__(self, head: HeadSpec, precision: float) -> None:
        frontiers = (head.held_out or {})["frontiers"]
        self.limits = np.array([risk_control.least(points, precision) for points in frontiers])

    @property
    def is_supported(self) -> bool:
        return bool(np.isfinite(self.limits).any())

    @staticmethod
    @abc.abstractmethod
    def frontiers(rows: Evidence, gold: np.ndarray) -> list[Frontier]:
        """What the model stores."""

    @abc.abstractmethod
    def fields(self, rows: Evidence) -> dict[str, list[Any]]:
        """Attributes of `Prediction`, with a value for each row."""

    @abc.abstractmethod
    def outcome(self, rows: Evidence, gold: np.ndarray) -> dict[str, Any]:
        """The share of the rows that is accepted, and the share of its claims that are right."""


class LabelRule(Rule):
    """Accepts a text that fits a label, if its score reaches one threshold.

    The score is the label's probability. For traffic of which some fits no label, it is that times
    the familiarity.
    """

    @staticmethod
    def _scores(rows: Evidence) -> np.ndarray:
        scores = _label(rows).confidence(rows.raw_outputs).astype(float)
        return scores * rows.familiarity if _is_open(rows.head) else scores

    @staticmethod
    def frontiers(rows: Evidence, gold: np.ndarray) -> list[Frontier]:
        scores, right = LabelRule._scores(rows), _label(rows).decode(rows.raw_outputs) == gold
        kept = _may_be_accepted(rows)
        if not _is_open(rows.head):
            kept &= ~familiarity.fits_none(rows.head, rows.familiarity)
            return [risk_control.precision_frontier(scores[kept], right[kept])]
        # The sample's labels set the threshold of "none", so it may not choose the rows to test.
        # No score exceeds its familiarity, so a floor keeps those rows out just as well.
        floor = (familiarity.rule_of(rows.head) or {})["threshold"]
        scores, right = scores[kept], right[kept]
        return [risk_control.precision_frontier(scores, right, floor=floor, hopeful=_hopeful(rows))]

    @staticmethod
    def strictest(rows: Evidence) -> float:
        """The first threshold that `frontiers` would test. A floor above it leaves no promise."""
        descending = np.sort(LabelRule._scores(rows)[_may_be_accepted(rows)])[::-1]
        if not len(descending):
            return 1.0
        return float(risk_control.candidates(descending, _hopeful(rows))[0][0])

    def accepted(self, rows: Evidence) -> np.ndarray:
        target = _label(rows)
        accepted = (self._scores(rows) >= self.limits[0]) & _may_be_accepted(rows)
        if rows.outputs is not rows.raw_outputs:
            accepted &= target.decode(rows.outputs) == target.decode(rows.raw_outputs)
        return np.asarray(accepted & ~familiarity.fits_none(rows.head, rows.familiarity))

    def fields(self, rows: Evidence) -> dict[str, list[Any]]:
        confidence = _label(rows).confidence(rows.outputs)
        if (fits := familiarity.chance_of_a_label(rows.head, rows.familiarity)) is not None:
            confidence = confidence * fits
        return {"confidence": confidence.tolist(), "accepted": self.accepted(rows).tolist()}

    def outcome(self, rows: Evidence, gold: np.ndarray) -> dict[str, Any]:
        accepted, predicted = self.accepted(rows), _label(rows).decode(rows.outputs)
        claimed, hits = (
            np.bincount(predicted[own], minlength=len(rows.head.labels))
            for own in (accepted, accepted & (predicted == gold))
        )
        return {"share": float(accepted.mean()), **_by_label(rows.head, claimed, hits)}


def _label(rows: Evidence) -> Label:
    assert isinstance(rows.head.target, Label)
    return rows.head.target


def _may_be_accepted(rows: Evidence) -> np.ndarray:
    """Not an unreadable text, nor one given a class that `calibrate` was told means "none"."""
    none_id = rows.head.target.label_ids.get((rows.head.held_out or {}).get("none_label"))
    if none_id is None:
        return ~rows.unreadable
    return np.asarray(~rows.unreadable & (_label(rows).decode(rows.raw_outputs) != none_id))


def _hopeful(rows: Evidence) -> int:
    return int(np.sum(rows.familiarity[_may_be_accepted(rows)] >= familiarity.USUAL_THRESHOLD))


def _is_open(head: HeadSpec) -> bool:
    return "curve" in (familiarity.rule_of(head) or {})


class LabelSetRule(Rule):
    """Accepts each given label that reaches its own threshold, and a row if all of them do."""

    @staticmethod
    def frontiers(rows: Evidence, gold: np.ndarray) -> list[Frontier]:
        given = rows.head.target.decode(rows.raw_outputs) & ~rows.unreadable[:, None]
        return [
            risk_control.precision_frontier(chances[own], true[own] > 0)
            for chances, true, own in zip(rows.raw_outputs.T, gold.T, given.T, strict=False)
        ]

    def _accepted(self, rows: Evidence) -> tuple[np.ndarray, np.ndarray]:
        """The labels, [rows, labels], and the whole rows."""
        given = rows.head.target.decode(rows.outputs)
        labels = given & (rows.raw_outputs >= self.limits) & ~rows.unreadable[:, None]
        return labels, given.any(axis=1) & (labels == given).all(axis=1)

    def fields(self, rows: Evidence) -> dict[str, list[Any]]:
        given, (labels, whole) = rows.head.target.decode(rows.outputs), self._accepted(rows)
        weakest = np.where(given, rows.outputs, 1).min(axis=1)
        confidence = np.where(given.any(axis=1), weakest, 1 - rows.outputs.max(axis=1))
        names = [tuple(rows.head.labels[index] for index in np.flatnonzero(own)) for own in labels]
        return {
            "confidence": confidence.tolist(),
            "accepted": whole.tolist(),
            "accepted_labels": names,
        }

    def outcome(self, rows: Evidence, gold: np.ndarray) -> dict[str, Any]:
        labels, whole = self._accepted(rows)
        hits = (labels * gold[:, : labels.shape[1]]).sum(axis=0)
        return {
            "share": float(whole.mean()),
            "share_with_a_label": float(labels.any(axis=1).mean()),
            **_by_label(rows.head, labels.sum(axis=0), hits),
        }


def _by_label(head: HeadSpec, claimed: np.ndarray, hits: np.ndarray) -> dict[str, Any]:
    return {
        "precision": float(hits.sum() / claimed.sum()) if claimed.any() else None,
        "per_class": {
            label: {"accepted": int(count), "precision": float(right / count)}
            for label, count, right in zip(head.labels, claimed, hits, strict=True)
            if count
        },
    }


class NumberRule(Rule):
    """Gives every number an interval of one width, which holds the true value that often."""

    @staticmethod
    def frontiers(rows: Evidence, gold: np.ndarray) -> list[Frontier]:
        return [risk_control.coverage_frontier(np.abs(gold - rows.outputs)[~rows.unreadable])]

    def fields(self, rows: Evidence) -> dict[str, list[Any]]:
        reach, has_one = float(self.limits[0]), self.is_supported
        intervals = [(v - reach, v + reach) if has_one else None for v in rows.outputs.tolist()]
        return {"accepted": (~rows.unreadable & has_one).tolist(), "interval": intervals}

    def outcome(self, rows: Evidence, gold: np.ndarray) -> dict[str, Any]:
        accepted, reach = ~rows.unreadable, float(self.limits[0])
        if not (self.is_supported and accepted.any()):
            return {"share": 0.0, "precision": None}
        held = np.abs(gold - rows.outputs)[accepted] <= reach
        return {"share": float(accepted.mean()), "precision": float(held.mean()), "reach": reach}


RULES: dict[type[Target], type[Rule]] = {
    Label: LabelRule,
    LabelSet: LabelSetRule,
    Number: NumberRule,
}


def rule_of(head: HeadSpec, precision: float) -> Rule:
    if not 0 < precision < 1:
        raise SpebertError(f"--min_precision={precision} must lie between 0 and 1, such as 0.9.")
    if head.held_out is None:
        raise SpebertError(
            "--min_precision needs a model for labels or numbers that `spebert train` or `spebert "
            "calibrate` made, since only those store how they did on held-out rows."
        )
    rule = RULES[type(head.target)](head, precision)
    if not rule.is_supported:
        warn_once(
            f"Nothing is accepted at a precision of {percent(precision)}: that takes "
            f"{risk_control.rows_needed(precision):,} confident held-out rows without an error, or "
            f"more with some. The most that the model's {head.held_out['rows']:,} rows can promise "
            f"is {percent(highest_precision(head))}; `spebert calibrate` takes more of them."
        )
    return rule


def highest_precision(head: HeadSpec) -> float:
    """The highest at which anything is accepted, rounded down so that it can be typed back."""
    highest = max(map(risk_control.highest, (head.held_out or {})["frontiers"]))
    return int(highest * 10_000 + 1e-9) / 10_000


def percent(share: float) -> str:
    return f"{100 * share:g}%"


@functools.cache
def warn_once(message: str) -> None:
    _log.warning("%s", message)
