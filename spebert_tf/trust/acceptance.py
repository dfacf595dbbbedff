"""Which predictions can be used without a person, going by rows that the model did not see.

A head's `Calibration` has frontiers of those rows. A rule turns them and a wanted precision into
thresholds. The thresholds apply to the head's raw outputs, which were fixed before `calibrate` saw
any label, as the proof of Learn then Test requires.
"""

import abc
import functools
import itertools
import logging
import types
from typing import Any

import numpy as np

from spebert_tf.core.errors import SpebertError, excerpt
from spebert_tf.data.questions.base import Question
from spebert_tf.models.outputs import Outputs
from spebert_tf.models.stored.calibration import Calibration, FamiliarityRule, Frontier
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.trust import familiarity, risk_control, sequential

_log = logging.getLogger(__name__)


def bounds_for(calibration: Calibration | None) -> types.ModuleType:
    """Each has `precision_frontier`, `coverage_frontier` and `rows_needed`."""
    return sequential if calibration and calibration.watched else risk_control


class Rule(abc.ABC):
    def __init__(self, calibration: Calibration, precision: float) -> None:
        self.limits = np.array(
            [risk_control.least(own, precision) for own in calibration.frontiers]
        )

    @property
    def is_supported(self) -> bool:
        return bool(np.isfinite(self.limits).any())

    @staticmethod
    @abc.abstractmethod
    def frontiers(rows: Outputs) -> list[Frontier]:
        """What the model stores about labelled rows."""

    @abc.abstractmethod
    def fields(self, rows: Outputs) -> dict[str, list[Any]]:
        """Attributes of `Prediction`, with a value for each row."""

    @abc.abstractmethod
    def outcome(self, rows: Outputs) -> dict[str, Any]:
        """The share of the rows that is accepted, and the share of its claims that are right."""


class LabelRule(Rule):
    """Accepts each given label whose score reaches a threshold, and a row if all its labels do.

    Labels that compete share one threshold, and others each have their own. The score is the
    label's probability. For traffic of which some fits no label, it is that times the familiarity.
    """

    @staticmethod
    def frontiers(rows: Outputs) -> list[Frontier]:
        scores, made, true = _scores(rows), _claims(rows), true_labels(rows)
        repeats = np.broadcast_to(rows.repeats[:, None], made.shape)
        frontier = bounds_for(rows.head.calibration).precision_frontier
        if rule := _open_rule(rows.head):
            # The sample's labels set the threshold of "none", so it may not choose the rows to
            # test. No score exceeds its familiarity, so a floor keeps those rows out just as well.
            limits: dict[str, Any] = {"floor": rule.threshold, "hopeful": _hopeful(rows)}
            return [frontier(scores[made], true[made], repeats=repeats[made], **limits)]
        made &= ~rows.fits_none[:, None]
        groups = zip(scores.T, true.T, repeats.T, made.T, strict=True)
        return [
            frontier(own[tested], right[tested], repeats=again[tested])
            for own, right, again, tested in (
                [(scores, true, repeats, made)] if rows.question.exclusive else groups
            )
        ]

    @staticmethod
    def strictest(rows: Outputs) -> float:
        """The first threshold that `frontiers` would test. A floor above it leaves no promise."""
        descending = np.sort(_scores(rows)[_claims(rows)])[::-1]
        if not len(descending):
            return 1.0
        return float(risk_control.candidates(descending, _hopeful(rows))[0][0])

    def accepted(self, rows: Outputs) -> tuple[np.ndarray, np.ndarray]:
        """The labels, [rows, labels], and the whole rows."""
        given = rows.question.targets(rows.predicted) > 0
        labels = given & _claims(rows) & (_scores(rows) >= self.limits) & ~rows.fits_none[:, None]
        return labels, given.any(axis=1) & (labels == given).all(axis=1)

    def fields(self, rows: Outputs) -> dict[str, list[Any]]:
        (labels, whole), confidence = self.accepted(rows), rows.question.confidence(rows.values)
        if (fits := rows.chance_of_a_label) is not None:
            confidence = confidence * fits
        fields = {"confidence": confidence.tolist(), "accepted": whole.tolist()}
        if rows.question.several:
            names = (itertools.compress(rows.head.labels, own) for own in labels.tolist())
            fields["accepted_labels"] = list(map(tuple, names))
        return fields

    def outcome(self, rows: Outputs) -> dict[str, Any]:
        labels, whole = self.accepted(rows)
        shares = {"share": float(whole.mean())}
        if rows.question.several:
            shares["share_with_a_label"] = float(labels.any(axis=1).mean())
        hits = labels & true_labels(rows)
        return shares | _by_label(rows.head, labels.sum(axis=0), hits.sum(axis=0))


def true_labels(rows: Outputs) -> np.ndarray:
    """[rows, the head's labels]. Gold may have more, which the head lacks."""
    gold = rows.gold if rows.gold.ndim == 1 else rows.gold[:, : rows.question.units]
    return rows.question.targets(gold) > 0


def _scores(rows: Outputs) -> np.ndarray:
    scores = rows.raw.astype(float)
    return scores * rows.familiarity[:, None] if _open_rule(rows.head) else scores


def _claims(rows: Outputs) -> np.ndarray:
    """The labels that the raw outputs give to covered rows, but for a class that means "none"."""
    question, calibration = rows.question, rows.head.calibration
    made = (question.targets(question.decode(rows.raw)) > 0) & ~rows.uncovered[:, None]
    if calibration and calibration.none_label in question.label_ids:
        made[:, question.label_ids[calibration.none_label]] = False
    return np.asarray(made)


def _hopeful(rows: Outputs) -> int:
    return int(np.sum(rows.familiarity[_claims(rows).any(axis=1)] >= familiarity.USUAL_THRESHOLD))


def _open_rule(head: HeadSpec) -> FamiliarityRule | None:
    """The head's rule, if it was fitted to traffic of which some may fit no label."""
    return head.familiarity if head.familiarity and head.familiarity.curve else None


class IntervalRule(Rule):
    """Gives every number an interval of one width, which holds the true value that often."""

    @staticmethod
    def frontiers(rows: Outputs) -> list[Frontier]:
        own = rows.take(~rows.uncovered)
        errors = np.nan_to_num(np.abs(own.gold - own.values), nan=np.inf)
        return [bounds_for(rows.head.calibration).coverage_frontier(errors, repeats=own.repeats)]

    def fields(self, rows: Outputs) -> dict[str, list[Any]]:
        reach, accepted = float(self.limits[0]), ~rows.uncovered & self.is_supported
        given = (accepted | (rows.blank & self.is_supported)).tolist()
        intervals = [
            (value - reach, value + reach) if has_one else None
            for value, has_one in zip(rows.values.tolist(), given, strict=True)
        ]
        return {"accepted": accepted.tolist(), "interval": intervals}

    def outcome(self, rows: Outputs) -> dict[str, Any]:
        accepted, reach = ~rows.uncovered, float(self.limits[0])
        if not (self.is_supported and accepted.any()):
            return {"share": 0.0, "precision": None}
        held = np.abs(rows.gold - rows.values)[accepted] <= reach
        return {"share": float(accepted.mean()), "precision": float(held.mean()), "reach": reach}


def kind_of_rule(question: Question) -> type[Rule]:
    return IntervalRule if question.numeric else LabelRule


def rule_of(head: HeadSpec, precision: float) -> Rule:
    if not 0 < precision < 1:
        raise SpebertError(f"--min_precision={precision} must lie between 0 and 1, such as 0.9.")
    if not (calibration := head.calibration):
        raise SpebertError(
            "--min_precision needs a model for labels or numbers that `spebert train` or `spebert "
            "calibrate` made, since only those store how they did on people's labels of "
            "held-out rows."
        )
    rule = kind_of_rule(head.question)(calibration, precision)
    if not rule.is_supported:
        needed = bounds_for(calibration).rows_needed(precision)
        warn_once(
            f"{for_question(head)}Nothing is accepted at a precision of {percent(precision)}: "
            f"that takes {needed:,} confident held-out rows without an error, or "
            f"more with some. The most that the model's {calibration.rows:,} rows can promise "
            f"is {percent(highest_precision(calibration))}; `spebert calibrate` takes more of them."
        )
    return rule


def highest_precision(calibration: Calibration) -> float:
    """The highest at which anything is accepted, rounded down so that it can be typed back."""
    highest = max(map(risk_control.highest, calibration.frontiers), default=0)
    return int(highest * 10_000 + 1e-9) / 10_000


def _by_label(head: HeadSpec, claimed: np.ndarray, hits: np.ndarray) -> dict[str, Any]:
    return {
        "precision": float(hits.sum() / claimed.sum()) if claimed.any() else None,
        "per_class": {
            label: {"accepted": int(count), "precision": float(right / count)}
            for label, count, right in zip(head.labels, claimed, hits, strict=True)
            if count
        },
    }


def percent(share: float) -> str:
    return f"{100 * share:g}%"


def for_question(head: HeadSpec) -> str:
    """What a message starts with, if the head answers one question of several."""
    name = (head.file_layout or {}).get("question")
    return f"For the question {excerpt(name)}: " if name else ""


@functools.cache
def warn_once(message: str) -> None:
    _log.warning("%s", message)
