"""Thresholds that keep a promise with 95% confidence.

Each function takes independent random rows of the traffic, with scores from a model that has not
seen their labels. It returns a frontier: [value, level] pairs, each of which says that this
threshold or width keeps a promise at that level.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from spebert_tf.models.stored.calibration import Frontier

DOUBT = 0.05  # The chance that the rows flatter a threshold.
# A promise between two levels is kept by the threshold of the higher one.
LEVELS = np.r_[np.arange(5, 980, 5), np.arange(980, 1000), 999.5, 999.9].astype(float) / 1000
_FEWEST_AT_A_START = 30


def rows_needed(level: float) -> int:
    """The fewest rows that support a level, if none of them is wrong."""
    return math.ceil(math.log(DOUBT) / math.log(level))


def least(frontier: Sequence[Sequence[float]], level: float) -> float:
    """The least value that supports the level, or infinity."""
    return min((value for value, bound in frontier if bound >= level), default=math.inf)


def highest(frontier: Sequence[Sequence[float]]) -> float:
    """The highest level that can be promised, or 0."""
    return max((bound for _, bound in frontier), default=0.0)


def precision_frontier(
    scores: np.ndarray,
    right: np.ndarray,
    *,
    floor: float = -math.inf,
    hopeful: int | None = None,
    repeats: np.ndarray | None = None,
) -> Frontier:
    """The lowest threshold, of `floor` or more, that Learn then Test certifies at each precision.

    The method is that of Angelopoulos et al. (2021). Since every certified threshold holds at
    once, the `floor` may depend on the labels. `hopeful` may not: it is the number of rows that
    could be right, where that is far from all.

    Copies of a text may be the traffic's own, or have been pasted in, and then are no independent
    trials. So each threshold must pass its test both with the `repeats` and without them.
    """
    if not len(scores):
        return []
    order = np.argsort(-scores, kind="stable")
    thresholds, rows, shares = candidates(
        scores[order], len(scores) if hopeful is None else hopeful
    )
    counted = np.ones((1, len(scores)), bool)
    if repeats is not None and repeats.any():
        counted = np.vstack([counted, ~repeats[order]])
    trials, hits = (
        np.cumsum(own, axis=1)[:, rows - 1].T for own in (counted, counted & (right[order] > 0))
    )
    valid = certified(trials, hits, shares, LEVELS)
    lowest = np.where(valid & (thresholds >= floor), thresholds, np.inf).min(axis=1)
    # A promise is never easier to keep than a lower one.
    return as_frontier(np.maximum.accumulate(lowest), LEVELS)


def candidates(descending: np.ndarray, hopeful: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The thresholds to test, strictest first, with the rows that reach each and its share of
    `DOUBT`. They depend on the scores alone.

    A sequence of tests ends at its first failure, and a test on few rows fails at its first error.
    So a sequence starts at the top third of the hopeful rows, another at the top ninth, and so on,
    for as long as that leaves rows enough.
    """
    total = len(descending)
    starts = [hopeful // 3**n for n in range(1, 20) if hopeful // 3**n >= _FEWEST_AT_A_START]
    starts = starts or [min(max(hopeful, 1), _FEWEST_AT_A_START)]
    counts = [starts[-1]]
    while counts[-1] < total:
        step = min(math.ceil(counts[-1] / 10), max(5, total // 50))
        counts.append(min(n for n in (counts[-1] + step, total, *starts) if n > counts[-1]))
    reaching = np.searchsorted(-descending, -descending[np.array(counts) - 1], side="right")
    rows, place = np.unique(reaching, return_inverse=True)  # Equal scores go together.
    return descending[rows - 1], rows, np.bincount(place, np.isin(counts, starts)) / len(starts)


def certified(
    rows: np.ndarray, right: np.ndarray, shares: np.ndarray, precisions: np.ndarray
) -> np.ndarray:
    """Whether each threshold holds at each precision, [precisions, thresholds].

    Exact binomial tests, under the fallback procedure (Wiens, 2003): a test that passes hands its
    significance level on to the next. So does one whose rows are too few to pass it at all. With
    one start, this is fixed-sequence testing. `rows` and `right` are [thresholds, ways to count].
    """
    import scipy.special

    valid = np.zeros((len(precisions), len(rows)), bool)
    level = np.zeros(len(precisions))
    for index, (count, hits, share) in enumerate(zip(rows, right, shares, strict=True)):
        level += share * DOUBT
        (alive,) = level.nonzero()
        p_values = scipy.special.bdtrc(hits - 1, np.maximum(count, 1), precisions[alive, None]).max(
            axis=1
        )
        valid[alive, index] = p_values <= level[alive]
        level *= valid[:, index] | (precisions ** count.min() > level)
    return valid


def _least_share(hits: np.ndarray, rows: int) -> np.ndarray:
    import scipy.special

    return np.asarray(scipy.special.betaincinv(hits, rows - hits + 1, DOUBT))


def coverage_frontier(
    values: np.ndarray,
    *,
    lowest_level: float = 0.0,
    repeats: np.ndarray | None = None,
    least_share: Callable[[np.ndarray, int], np.ndarray] = _least_share,
) -> Frontier:
    """The least bound that each share of new values stays within: Wilks's (1941) tolerance limit.

    A wider bound can only cover more, so trying many needs no correction. It must hold both with
    the `repeats` and without them.
    """
    bounds, shares = np.sort(values), np.ones(len(values))
    for own in (bounds, *([] if repeats is None else [np.sort(values[~repeats])])):
        within = (
            np.searchsorted(own, bounds, side="right")
            if own is not bounds
            else np.arange(len(own)) + 1
        )
        covered = least_share(np.maximum(within, 1), len(own))
        shares = np.minimum(shares, np.where(within > 0, covered, 0))
    chosen = np.unique(np.searchsorted(shares, LEVELS[lowest_level <= LEVELS]))
    chosen = np.union1d(chosen[chosen < len(values)], np.arange(len(values))[-1:])
    return as_frontier(bounds[chosen], shares[chosen])


def as_frontier(values: np.ndarray, levels: np.ndarray) -> Frontier:
    """Both ascend. Keeps the highest level of each finite value."""
    kept = np.isfinite(values) & (values != np.append(values[1:], np.inf))
    return list(np.column_stack([values[kept], levels[kept]]).tolist())
