"""Tests whether two sets of rows differ by more than chance."""

import numpy as np
from numpy.typing import ArrayLike

DOUBT = 0.05  # The chance that anything at all is marked, where nothing differs.


def differences(
    counts: ArrayLike, rows: ArrayLike, others: ArrayLike, other_rows: ArrayLike, doubt: float
) -> np.ndarray:
    """+1 where `counts` of `rows` is clearly above `others` of `other_rows`, -1 below, or else 0.

    Each cell gets Fisher's exact test, which holds for the rarest label and the smallest group.
    `doubt` is shared among all the cells and both directions (Bonferroni).
    """
    counts, rows, others, other_rows = np.broadcast_arrays(counts, rows, others, other_rows)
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
        signs[likely] = np.where(above, 1, -1) * (chance <= doubt / (2 * counts.size))
    return signs
