"""Bounds that hold at any stopping time, for a sample that grows while someone watches it.

They are confidence sequences, by Robbins's (1970) method of mixtures. If a share is at most p, the
likelihood ratio against p is a supermartingale. By Ville's inequality, its chance of ever
reaching 1 / doubt is at most that doubt.
"""

import functools
import itertools
import math

import numpy as np
from numpy.typing import ArrayLike

from spebert_tf.models.stored.calibration import Frontier
from spebert_tf.trust import risk_control
from spebert_tf.trust.risk_control import DOUBT, LEVELS, as_frontier

# The proof is for one model, and a model that is refitted gets further chances to be lucky. So each
# end of an interval has half of the usual doubt, which simulation shows to be enough.
_DOUBT_OF_AN_END = DOUBT / 4
# The thresholds to test pass 1/27 of the rows and more, in this many steps for each tripling.
_STEPS = 12
# Where a sequence of tests starts, in steps from all of the rows, and its share of `DOUBT`.
_STARTS = {-3 * _STEPS: 0.05, -2 * _STEPS: 0.1, -_STEPS: 0.2, -_STEPS // 2: 0.25, 0: 0.4}


def log_evidence(hits: ArrayLike, rows: ArrayLike, level: ArrayLike) -> np.ndarray:
    """Against a share of at most `level`: the likelihood ratio, averaged over all higher ones."""
    import scipy.special

    hits, rows, level = np.asarray(hits), np.asarray(rows), np.asarray(level)
    misses = rows - hits
    with np.errstate(divide="ignore"):
        above = np.log(scipy.special.betainc(misses + 1, hits + 1, 1 - level))
    at_level = hits * np.log(level) + (misses + 1) * np.log1p(-level)
    return np.asarray(scipy.special.betaln(hits + 1, misses + 1) + above - at_level)


def interval(hits: int, rows: int, *, unanswered: int = 0) -> tuple[float, float]:
    """The 95% interval of a share.

    People skip the hard rows, so one of the `rows` that is `unanswered` counts as wrong for the
    low end, and as right for the high end.
    """
    low, rest = _least_share([hits, rows - hits - unanswered], rows, _DOUBT_OF_AN_END).tolist()
    return low, 1 - rest


def _least_share(hits: ArrayLike, rows: int, doubt: float = DOUBT) -> np.ndarray:
    """The highest share that the evidence rules out, by bisection."""
    low = np.zeros(np.shape(hits))
    for step in 0.5 ** np.arange(1, 31):
        low += step * (log_evidence(hits, rows, low + step) >= -math.log(doubt))
    return low


coverage_frontier = functools.partial(risk_control.coverage_frontier, least_share=_least_share)


@functools.cache
def rows_needed(level: float) -> int:
    """The fewest rows that support a precision, if none of them is wrong."""
    bar = -math.log(DOUBT * _STARTS[0])
    return next(rows for rows in itertools.count(1) if log_evidence(rows, rows, level) >= bar)


def precision_frontier(
    scores: np.ndarray,
    right: np.ndarray,
    *,
    floor: float = -math.inf,
    hopeful: int | None = None,
    repeats: np.ndarray | None = None,
    traffic: np.ndarray | None = None,
) -> Frontier:
    """As `risk_control.precision_frontier`, however the size of the sample was chosen.

    It is Learn then Test under the fallback procedure, with tests that hold at any time. Neither
    the order of the tests nor their shares of `DOUBT` may then change as the sample grows. So the
    thresholds are fixed quantiles of `traffic`, the scores of all rows. Without it, the sample's
    own quantiles stand in.
    """
    if not len(scores):
        return []
    part = 1.0 if hopeful is None else min(max(hopeful, 1) / len(scores), 1.0)
    steps = np.arange(min(_STARTS), math.ceil(-_STEPS * math.log(part, 3)) + 1)
    passed = np.minimum(part * 3.0 ** (steps / _STEPS), 1)
    thresholds = np.quantile(scores if traffic is None else traffic, 1 - passed, method="lower")
    counted = [np.ones(len(scores), bool)]
    if repeats is not None and repeats.any():
        counted.append(~repeats)

    lowest, doubt = np.full(len(LEVELS), np.inf), np.zeros(len(LEVELS))
    for step, threshold in zip(steps.tolist(), thresholds, strict=True):
        doubt += DOUBT * _STARTS.get(step, 0)
        if not doubt.any():
            continue
        for own in counted:  # A test that fails hands nothing on.
            tested, alive = own & (scores >= threshold), doubt > 0
            evidence = log_evidence(np.sum(right[tested] > 0), tested.sum(), LEVELS[alive])
            doubt[alive] *= evidence >= -np.log(doubt[alive])
        if threshold >= floor:
            lowest[doubt > 0] = threshold
    # A promise is never easier to keep than a lower one.
    return as_frontier(np.maximum.accumulate(lowest), LEVELS)
