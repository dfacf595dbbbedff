"""Shares and means from a labelled random sample, and whether two sets of rows differ.

This is prediction-powered inference with power tuning (Angelopoulos, Duchi and Zrnic 2023):

    estimate = mean(gold) + slope * (mean(outputs, whole file) - mean(outputs, sample))

The slope is that of the sample's gold on its outputs, so a useless model gets none and does no
harm. The paper's normal intervals have no width for a label on which the sample shows no error.
Ours come from the Bayesian bootstrap (Rubin 1981), with a fraction of an imagined row for each way
of being right or wrong. With no model, that is close to Jeffreys' interval.

A row of a sample that was drawn by group has a weight: the rows that it stands for. A skipped row
has NaN for its gold, and each end of an interval takes the worst that it could have been.

Shapes: n labelled rows, K columns (labels, or one number), D draws.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

Z = 1.959964
_DRAWS = 2000
_ROWS_AT_ONCE = 2000
# An imagined row's weight, if its gold lies towards the end that is being found, or away from it.
_TOWARDS, _AWAY = 0.5, 0.25
DOUBT = 0.05  # The chance that anything at all is marked, where nothing differs.


class Estimate(NamedTuple):
    """Values with their 95% intervals."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray


class Moments(NamedTuple):
    """Of a model's outputs on all the rows that the sample was drawn from."""

    rows: int
    mean: np.ndarray  # [K]
    variance: np.ndarray  # [K]


def wilson(share: np.ndarray, rows: np.ndarray | float) -> Estimate:
    """Wilson's interval. Unlike SciPy's, it takes arrays, and an effective number of rows."""
    weight = Z**2 / np.maximum(rows, 1e-9)
    middle, reach = share + weight / 2, np.sqrt(weight * share * (1 - share) + weight**2 / 4)
    low, high = ((middle + sign * reach) / (1 + weight) for sign in (-1, 1))
    return Estimate(share, np.clip(low, 0, share), np.clip(high, share, 1))


def powered(
    gold: np.ndarray,
    outputs: np.ndarray,
    whole: Moments,
    *,
    weights: np.ndarray | None = None,
    ends: tuple[float, float] | None = None,
) -> Estimate:
    """`gold` is [n, K] zeros and ones, and `outputs` the model's probabilities for those rows.

    Or both are a number, [n, 1], and `ends` are the least and the greatest that it can be.
    """
    # An imagined row weighs as much as the heaviest real one.
    own = np.ones(len(gold)) if weights is None else weights / weights.max(initial=1e-9)

    def estimate(gold: np.ndarray, rows: np.ndarray | slice) -> Estimate:
        known = gold[rows], outputs[rows], own[rows], whole
        return _powered_mean(*known, ends) if ends else _powered_shares(*known)

    skipped = np.isnan(gold).any(axis=1)
    found = estimate(gold, ~skipped)
    if not skipped.any():
        return found
    least, most = (estimate(np.nan_to_num(gold, nan=end), slice(None)) for end in ends or (0, 1))
    return Estimate(np.clip(found.value, least.low, most.high), least.low, most.high)


def powered_splits(
    gold: np.ndarray, outputs: np.ndarray, whole: Moments, *, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The ends of the intervals of K ratios, part / (part + rest). The parts' columns come first.

    Each draw of the bootstrap gives a ratio. A low one sets a low part against a high rest.
    """
    size, own = gold.shape[1] // 2, weights / weights.max()

    def lowest(is_part: np.ndarray) -> np.ndarray:
        worst = np.where(np.isnan(gold), ~is_part, gold)
        kinds = _kinds_of_row(whole)
        _, (lows, highs) = _drawn(worst, outputs, own, whole, (0.0, 1.0), kinds, apart=True)
        part, rest = np.maximum(lows[:, is_part], 0), np.maximum(highs[:, ~is_part], 1e-9)
        ratios = np.quantile(part / (part + rest), 0.025, axis=0)
        return np.where(worst[:, is_part].any(axis=0), ratios, 0)

    is_first = np.arange(2 * size) < size
    return lowest(is_first), 1 - lowest(~is_first)


def _kinds_of_row(whole: Moments) -> list[tuple[np.ndarray, np.ndarray]]:
    """The mean output of the rows that the model takes to lack a label, and to have it."""
    lacks = whole.mean - whole.variance / np.maximum(1 - whole.mean, 1e-6)
    has = np.maximum(whole.mean + whole.variance / np.maximum(whole.mean, 1e-6), 1e-3)
    # Where the two are alike they are one kind of row, which must not be imagined twice.
    return [(lacks, np.ones_like(has)), (has, (1 + has - lacks) / 2)]


def _powered_shares(
    gold: np.ndarray, outputs: np.ndarray, weights: np.ndarray, whole: Moments
) -> Estimate:
    if not len(gold):
        return Estimate(whole.mean, np.zeros_like(whole.mean), np.ones_like(whole.mean))
    drawn = _drawn(gold, outputs, weights, whole, (0.0, 1.0), _kinds_of_row(whole))
    value, low, high = np.clip(_with_ends(*drawn), 0, 1)
    low = np.where(gold.any(axis=0), low, 0)
    high = np.where(gold.all(axis=0), 1, high)
    return Estimate(value, np.minimum(low, value), np.maximum(high, value))


def _powered_mean(
    gold: np.ndarray,
    outputs: np.ndarray,
    weights: np.ndarray,
    whole: Moments,
    ends: tuple[float, float],
) -> Estimate:
    lowest, highest = (np.full(1, end) for end in ends)
    if len(gold) < 2:
        return Estimate(np.clip(whole.mean, *ends), lowest, highest)
    # The more rows there are, the more their own spread says about those that were not drawn.
    centre, spread, doubt = gold.mean(), 2 * gold.std(), min(1.0, 10 / weights.sum())
    imagined = (
        centre - max(spread, doubt * (centre - ends[0])),
        centre + max(spread, doubt * (ends[1] - centre)),
    )
    kinds = [(whole.mean + sign * np.sqrt(whole.variance), np.ones(1)) for sign in (-1, 1)]
    drawn = _drawn(gold, outputs, weights, whole, imagined, kinds)
    return Estimate(*np.clip(_with_ends(*drawn), *ends))


def _with_ends(value: np.ndarray, draws: list[np.ndarray]) -> np.ndarray:
    lows, highs = draws
    return np.array([value, np.quantile(lows, 0.025, axis=0), np.quantile(highs, 0.975, axis=0)])


def _drawn(
    gold: np.ndarray,
    outputs: np.ndarray,
    weights: np.ndarray,
    whole: Moments,
    imagined_gold: tuple[float, float],
    imagined_outputs: list[tuple[np.ndarray, np.ndarray]],
    *,
    apart: bool = False,
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The value, [K], and the draws for each end, [D, K]. Each imagined output has a weight.

    With `apart`, the errors of the columns' mean outputs are independent, and cannot cancel.
    """
    random, sampled = np.random.default_rng(0), min(weights.sum() / whole.rows, 1.0)
    centred = outputs - whole.mean
    plain, drawn = np.zeros((5, gold.shape[1])), np.zeros((5, _DRAWS, gold.shape[1]))
    for start in range(0, len(gold), _ROWS_AT_ONCE):
        some = slice(start, start + _ROWS_AT_ONCE)
        terms = weights[some, None] * _terms(gold[some], centred[some])
        plain += terms.sum(axis=1)
        drawn += random.standard_exponential((_DRAWS, terms.shape[1])) @ terms
    rows = [w * _terms(y, f - whole.mean) for y in imagined_gold for f, w in imagined_outputs]
    imagined = np.stack(rows, axis=1)  # [5, 4, K]
    # The imagined rows steady the value's slope, but do not count towards its means.
    mean, offset = plain[1:3] / plain[0]
    value = mean - _slope(plain + _AWAY * imagined.sum(axis=1)) * offset
    # The file's mean output is uncertain too: by its unlabelled rows, and by the sample's weights.
    unlabelled = np.sqrt(whole.variance * (1 - sampled) / whole.rows)
    noise = unlabelled * random.standard_normal((_DRAWS, len(value) if apart else 1))
    ends = []
    for sizes in ((_TOWARDS, _AWAY), (_AWAY, _TOWARDS)):
        sums = drawn + random.gamma(np.repeat(sizes, 2), size=(_DRAWS, 4)) @ imagined
        y, f = sums[1:3] / sums[0]
        in_file = noise + sampled * (f - offset)
        ends.append(y + _slope(sums) * (in_file - f))
    return value, ends


def _terms(y: np.ndarray | float, f: np.ndarray) -> np.ndarray:
    """What a regression of gold y on outputs f sums over rows."""
    return np.stack(np.broadcast_arrays(1.0, y, f, y * f, f * f))


def _slope(sums: np.ndarray) -> np.ndarray:
    y, f, yf, ff = sums[1:] / sums[0]
    return np.asarray(np.maximum(yf - y * f, 0) / (ff - f * f + 1e-9 * ff + 1e-30))


def rows_for_margin(
    margin: float, variance: np.ndarray, unexplained: np.ndarray, *, rows: int, step: float
) -> int:
    """About how many of a file's `rows` to label, for every interval to be within ±`margin`.

    `variance` is that of each column's gold, and `unexplained` the part that the model misses. The
    imagined rows, which are `step` away from the others, add (step / n)² to a mean's variance.
    """
    room = np.maximum((margin / Z) ** 2 - (variance - unexplained) / rows, 1e-30)
    needed = (unexplained + np.sqrt(unexplained**2 + 4 * room * step**2)) / (2 * room)
    return int(min(np.ceil(needed.max()), rows))


def differences(
    counts: ArrayLike, rows: ArrayLike, others: ArrayLike, other_rows: ArrayLike, doubt: ArrayLike
) -> np.ndarray:
    """+1 where `counts` of `rows` is clearly above `others` of `other_rows`, -1 below, or else 0.

    Each cell gets Fisher's exact test, which holds for the rarest label and the smallest group.
    `doubt` is shared among all the cells and both directions (Bonferroni). An array of them
    gives some cells a larger part, and its mean is the whole.
    """
    counts, rows, others, other_rows, doubt = np.broadcast_arrays(
        counts, rows, others, other_rows, doubt
    )
    counts, others = np.minimum(counts, rows), np.minimum(others, other_rows)  # Weights round.
    total, with_it = rows + other_rows, counts + others
    share = with_it / np.maximum(total, 1)
    excess = counts - rows * share
    spread = np.sqrt(share * (1 - share) * rows * other_rows / np.maximum(total, 1))
    signs = np.zeros(counts.shape, int)
    likely = np.abs(excess) > 1.5 * spread + 1e-9  # The exact test is slow, and the rest fail it.
    if likely.any():
        import scipy.stats

        # As many or more, of those that have it or of those that lack it.
        above = (excess > 0)[likely]
        seen = np.where(above, counts[likely], (rows - counts)[likely])
        marked = np.where(above, with_it[likely], (total - with_it)[likely])
        chance = scipy.stats.hypergeom.sf(seen - 1, total[likely], marked, rows[likely])
        signs[likely] = np.where(above, 1, -1) * (chance <= doubt[likely] / (2 * counts.size))
    return signs
