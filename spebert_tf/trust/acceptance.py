"""Which predictions can be used without a person, going by rows that the model did not see.

A model stores a few figures about those rows, as `HeadSpec.held_out`. A rule turns them and a
wanted precision into thresholds.
"""

import abc
import functools
import logging
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from spebert_tf.core.errors import SpebertError
from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.targets.base import Target
from spebert_tf.targets.label import Label
from spebert_tf.targets.label_set import LabelSet
from spebert_tf.targets.number import Number

_log = logging.getLogger(__name__)
DOUBT = 0.05  # The chance that the held-out rows flatter a threshold.
_MOST_STORED = 200


class Verdict(NamedTuple):
    accepted: bool
    confidence: float | None = None
    interval: tuple[float, float] | None = None


def rows_needed(precision: float) -> int:
    """The fewest rows that support a precision, if none of them is wrong."""
    return math.ceil(math.log(DOUBT) / math.log(precision))


def _lower_bound(right: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Clopper and Pearson's, one-sided."""
    import scipy.special

    return np.asarray(np.nan_to_num(scipy.special.betaincinv(right, rows - right + 1, DOUBT)))


def _frontier(confidence: np.ndarray, right: np.ndarray) -> list[list[float]]:
    """[threshold, supported precision] pairs: the lower the threshold, the lower the precision."""
    order = np.argsort(-confidence, kind="stable")
    confidence = confidence[order]
    ends = np.flatnonzero(np.diff(confidence, append=-1))  # Equal confidences go together.
    bounds = _lower_bound(np.cumsum(right[order])[ends], ends + 1)
    best_below = np.append(np.maximum.accumulate(bounds[::-1])[-2::-1], 0)
    kept = np.flatnonzero(bounds > best_below[: len(bounds)])
    return _thinned(np.column_stack([confidence[ends[kept]], bounds[kept]]))


def _thinned(points: np.ndarray) -> list[list[float]]:
    chosen = np.linspace(0, len(points) - 1, min(len(points), _MOST_STORED)).round().astype(int)
    return list(points[chosen].tolist())


def _least(points: Sequence[Sequence[float]], precision: float) -> float:
    """The least value that supports the precision, or infinity."""
    return min((value for value, bound in points if bound >= precision), default=math.inf)


class Rule(abc.ABC):
    def __init__(self, target: Any, held_out: dict[str, Any], precision: float) -> None:
        self.target = target
        self.limits = np.array([_least(points, precision) for points in held_out["frontiers"]])

    @property
    def is_supported(self) -> bool:
        return bool(np.isfinite(self.limits).any())

    @staticmethod
    @abc.abstractmethod
    def frontiers(target: Any, gold: np.ndarray, outputs: np.ndarray) -> list[list[list[float]]]:
        """What the model stores."""

    @abc.abstractmethod
    def verdicts(self, outputs: np.ndarray) -> list[Verdict]: ...

    @abc.abstractmethod
    def right(self, gold: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """For each row, the share of the promise that it keeps."""


class LabelRule(Rule):
    """Accepts a label whose probability reaches one threshold."""

    @staticmethod
    def frontiers(target: Any, gold: np.ndarray, outputs: np.ndarray) -> list[list[list[float]]]:
        return [_frontier(target.confidence(outputs), target.decode(outputs) == gold)]

    def verdicts(self, outputs: np.ndarray) -> list[Verdict]:
        least = float(self.limits[0])
        return [Verdict(c >= least, c) for c in self.target.confidence(outputs).tolist()]

    def right(self, gold: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return np.asarray(self.target.decode(outputs) == gold)


class LabelSetRule(Rule):
    """Accepts a row that has labels, if each reaches its own threshold. More may be missing."""

    @staticmethod
    def frontiers(target: Any, gold: np.ndarray, outputs: np.ndarray) -> list[list[list[float]]]:
        columns = zip(outputs.T, gold.T, target.decode(outputs).T, strict=True)
        return [_frontier(chances[given], true[given]) for chances, true, given in columns]

    def verdicts(self, outputs: np.ndarray) -> list[Verdict]:
        given = self.target.decode(outputs)
        accepted = given.any(axis=1) & (~given | (outputs >= self.limits)).all(axis=1)
        weakest = np.where(given, outputs, 1).min(axis=1)
        confidence = np.where(given.any(axis=1), weakest, 1 - outputs.max(axis=1))
        return list(map(Verdict, accepted.tolist(), confidence.tolist()))

    def right(self, gold: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        given = self.target.decode(outputs)
        return np.asarray((given * gold).sum(axis=1) / np.maximum(given.sum(axis=1), 1))


class NumberRule(Rule):
    """Gives every number an interval of one width, which holds the true value that often."""

    @staticmethod
    def frontiers(target: Any, gold: np.ndarray, outputs: np.ndarray) -> list[list[list[float]]]:
        errors = np.sort(np.abs(gold - outputs))
        within = np.arange(1, len(errors) + 1)
        bounds = _lower_bound(within, np.full(len(errors), len(errors)))
        return [_thinned(np.column_stack([errors, bounds]))]

    def verdicts(self, outputs: np.ndarray) -> list[Verdict]:
        if not self.is_supported:
            return [Verdict(False)] * len(outputs)
        reach = float(self.limits[0])
        return [Verdict(True, interval=(v - reach, v + reach)) for v in outputs.tolist()]

    def right(self, gold: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return np.asarray(np.abs(gold - outputs) <= self.limits[0])


RULES: dict[type[Target], type[Rule]] = {
    Label: LabelRule,
    LabelSet: LabelSetRule,
    Number: NumberRule,
}


def summarise(target: Target, gold: np.ndarray, outputs: np.ndarray) -> dict[str, Any] | None:
    """`HeadSpec.held_out`, for a kind of answer that has a rule."""
    rule = RULES.get(type(target))
    return {"rows": len(gold), "frontiers": rule.frontiers(target, gold, outputs)} if rule else None


def rule_of(head: HeadSpec, precision: float) -> Rule:
    if not 0 < precision < 1:
        raise SpebertError(f"--min_precision={precision} must lie between 0 and 1, such as 0.9.")
    if head.held_out is None:
        raise SpebertError(
            "--min_precision needs a model for labels or numbers that `spebert train` made, since "
            "only those store how they did on held-out rows."
        )
    rule = RULES[type(head.target)](head.target, head.held_out, precision)
    if not rule.is_supported:
        _warn_once(shortfall(head.held_out["rows"], precision))
    return rule


def shortfall(rows: int, precision: float) -> str:
    return (
        f"Nothing is accepted at a precision of {100 * precision:g}%: that takes "
        f"{rows_needed(precision):,} confident held-out rows without an error, or more with some, "
        f"and the model's {rows:,} do not show it."
    )


@functools.cache
def _warn_once(message: str) -> None:
    _log.warning("%s", message)


def outcome(head: HeadSpec, gold: np.ndarray, outputs: np.ndarray) -> dict[str, dict[str, Any]]:
    """For metrics.json: at the usual precisions, the share accepted and the share of that right."""
    if head.held_out is None:
        return {}
    table = {}
    for precision in (0.9, 0.95):
        rule = RULES[type(head.target)](head.target, head.held_out, precision)
        accepted = np.array([verdict.accepted for verdict in rule.verdicts(outputs)])
        kept = float(rule.right(gold, outputs)[accepted].mean()) if accepted.any() else None
        table[str(precision)] = {"share": float(accepted.mean()), "precision": kept}
        if isinstance(rule, NumberRule) and rule.is_supported:
            table[str(precision)]["reach"] = float(rule.limits[0])
    return table
