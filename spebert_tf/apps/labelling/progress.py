"""What the spot checks say of the page's model. Every bound holds whenever people stop."""

import collections
import itertools
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from spebert_tf.apps.labelling.project import Answer
from spebert_tf.apps.reports import verdict
from spebert_tf.data.questions.label import Label
from spebert_tf.data.questions.label_set import LabelSet
from spebert_tf.trust import risk_control, sequential

PRECISIONS = (0.7, 0.8, 0.9, 0.95, 0.99)
FEWEST_ROWS = 5  # Below this, an interval says nothing.
_MARGIN = 0.05  # By which a figure must pass a bar of the report's.
# "better" is clearly better than the baseline. The last two say whether it is good enough.
Stage = Literal["unclear", "better", "errs", "good"]
Sample = Sequence[Answer | None]  # Each drawn row's answer, or None if it has none.
Accuracy = dict[str, float]  # Its `value`, `low` and `high`.


def are_right(guesses: Sequence[Answer], sample: Sample) -> np.ndarray:
    return np.array([a == b for a, b in zip(guesses, sample, strict=True)], bool)


def accuracy(right: np.ndarray, unanswered: int) -> Accuracy | None:
    rows, hits = len(right), int(right.sum())
    if rows - unanswered < FEWEST_ROWS:
        return None
    low, high = sequential.interval(hits, rows, unanswered=unanswered)
    return {"value": hits / (rows - unanswered), "low": low, "high": high}


def baseline(sample: Sample) -> float:
    """The accuracy of always giving the commonest answer."""
    counts = collections.Counter(answer for answer in sample if answer is not None)
    return max(counts.values()) / counts.total()


def acceptance(
    confidence: np.ndarray, right: np.ndarray, file_confidence: np.ndarray
) -> list[dict[str, Any]]:
    """At each precision, the share of the file that the model could label alone."""
    frontier = sequential.precision_frontier(confidence, right, traffic=file_confidence)
    return [
        {
            "precision": precision,
            "share": float(np.mean(file_confidence >= risk_control.least(frontier, precision))),
            "rows_needed": sequential.rows_needed(precision),
        }
        for precision in PRECISIONS
    ]


def stage(guesses: Sequence[Answer], sample: Sample, found: Accuracy, *, before: Stage) -> Stage:
    """It goes by the training report's own bars, and so claims nothing that the report would deny.

    A stage is reached with a margin, and kept without one, so that the advice is steady.
    """
    if found["low"] - _MARGIN * (before == "unclear") <= baseline(sample):
        return "unclear"
    scores, trivial = _graded_scores(guesses, sample)

    def is_good(shift: float) -> bool:
        shifted = {name: score + shift for name, score in scores.items()}
        return verdict.grade(shifted, trivial)[0] == "good"

    width, margin = found["high"] - found["low"], _MARGIN * (before != "good")
    if width + margin <= verdict.WIDE and is_good(-margin):
        return "good"
    doubt = width / 2 if width > verdict.WIDE else _MARGIN
    return "better" if is_good(doubt * (before != "errs")) else "errs"


def _graded_scores(
    guesses: Sequence[Answer], sample: Sample
) -> tuple[dict[str, float], dict[str, float]]:
    """The model's, and the best of a trivial one."""
    pairs = ((own, guess) for own, guess in zip(sample, guesses, strict=True) if own is not None)
    answers = list(itertools.chain(*pairs))
    several = max(map(len, answers)) > 1
    values = [tuple(map(str, answer)) if several else str(answer) for answer in answers]
    labels = {label for own in values for label in (own if isinstance(own, tuple) else [own])}
    question = (LabelSet if several else Label)(tuple(sorted(labels)))
    gold, predicted = question.encode(values[::2]), question.encode(values[1::2]).astype(int)
    scores = question.score(gold, predicted)
    trivial = [question.score(gold, each) for each in question.trivial(gold)]
    return (
        {name: scores[name] for name in question.graded_by},
        {name: max(each[name] for each in trivial) for name in question.graded_by},
    )
