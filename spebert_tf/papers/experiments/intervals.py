"""A 95% interval for the difference between two settings, over both examples and seeds."""

import warnings
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.stats

from spebert_tf.data.questions.base import Question

RESAMPLES = 1000
_VALUES_AT_ONCE = 2_000_000
# Gold and predicted values, [..., examples], to a score, [...].
Metric = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Resampled(NamedTuple):
    """One run's score, and how it moves when the examples are drawn again."""

    score: float
    deviations: np.ndarray  # [RESAMPLES]


def resample(
    gold: np.ndarray, predicted: np.ndarray, metric: Metric, stream: int = 0
) -> np.ndarray:
    """The deviations of a score. Runs on the same examples get the same draws, which pairs them.

    Sets of examples that are unrelated, such as those of different tasks, take different streams.
    """
    bootstrap = scipy.stats.bootstrap(
        (gold, predicted),
        lambda gold, predicted, axis: metric(gold, predicted),
        paired=True,
        vectorized=True,
        n_resamples=RESAMPLES,
        batch=max(_VALUES_AT_ONCE // len(gold), 1),
        method="percentile",
        rng=np.random.default_rng(stream),
    )
    return np.asarray(bootstrap.bootstrap_distribution - metric(gold, predicted))


def resample_score(
    question: Question, name: str, gold: np.ndarray, predicted: np.ndarray, stream: int = 0
) -> np.ndarray:
    """The deviations of one of a target's scores."""

    def correlation(*sides: np.ndarray) -> np.ndarray:  # scipy takes many resamples at once.
        ranked = (scipy.stats.rankdata(s, axis=-1) if name == "spearman" else s for s in sides)
        with warnings.catch_warnings(action="ignore"):  # A constant side counts as 0.
            return np.asarray(np.nan_to_num(scipy.stats.pearsonr(*ranked, axis=-1).statistic))

    def of_rows(rows: np.ndarray, _: np.ndarray) -> np.ndarray:
        return np.apply_along_axis(
            lambda own: question.score(gold[own], predicted[own])[name], -1, rows.astype(int)
        )

    if name in ("pearson", "spearman"):
        return resample(gold, predicted, correlation, stream)
    return resample(np.arange(len(gold)), np.arange(len(gold)), of_rows, stream)


def difference_interval(
    baseline: Sequence[Resampled], other: Sequence[Resampled], *, same_seeds: bool
) -> tuple[float, float]:
    """The interval around the mean of `other` minus the mean of `baseline`.

    The variance is the paired bootstrap's, plus the variance between seeds. Each of the two
    already holds the luck of single runs on single examples, so that share is counted only once.
    Student's t allows for how little a few seeds say about their own spread; resampling the seeds
    would not, and calls too many ties gains. With one seed, only the examples' share is known.

    Args:
        baseline: a run for each seed.
        other: likewise.
        same_seeds: the runs match one by one, and so share their data order and dropout.
    """
    first, second = (
        np.array([[run.score, *run.deviations] for run in runs]) for runs in (baseline, other)
    )
    groups = [second - first] if same_seeds else [second, -first]
    mean = np.sum([group.mean(axis=0) for group in groups], axis=0)
    variance = float(np.var(mean[1:], ddof=1))
    doubt = 0.0  # About the variance itself, after Welch and Satterthwaite.
    for group in groups:
        if (seeds := len(group)) > 1:
            between = np.var(group, axis=0, ddof=1) / seeds
            variance += max(between[0] - between[1:].mean(), 0)
            doubt += between[0] ** 2 / (seeds - 1)
    if variance == 0:
        return float(mean[0]), float(mean[0])
    freedom = variance**2 / doubt if doubt else np.inf
    low, high = scipy.stats.t.interval(0.95, freedom, mean[0], np.sqrt(variance))
    return float(low), float(high)
