"""Divides rows into those that a model trains on and those that score it.

Copies of a text form a group, which stays together, since a copy in training would flatter a row.
`groups` gives each row the index of its group's first row, and `strata` its class.
"""

from typing import NamedTuple

import numpy as np

from spebert_tf.data import splits

ALWAYS_TRAINED = -1  # In place of a fold's number.
_DOMINANT_SHARE = 0.3
_FEWEST_GROUPS = 4


class Fold(NamedTuple):
    name: str
    trained: np.ndarray  # Rows of the training split.
    split: str
    held: np.ndarray  # Rows of `split`.


def dominant(groups: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Whether each row is a copy of a stock answer, such as "n/a", that is much of its class.

    Holding it out would take the class out of training, so it is never held out.
    """
    _, cell_of, copies = np.unique(
        groups * (strata.max() + 1) + strata, return_inverse=True, return_counts=True
    )
    copies = copies[cell_of]
    is_stock = (copies > 1) & (copies >= _DOMINANT_SHARE * np.bincount(strata)[strata])
    pinned = np.isin(groups, groups[is_stock])
    return pinned if len(np.unique(groups[~pinned])) >= _FEWEST_GROUPS else np.zeros_like(pinned)


def deal(groups: np.ndarray, strata: np.ndarray, folds: int, seed: int) -> np.ndarray:
    """Each row's fold, dealt like cards, class by class. Any class may have any number of rows."""
    shuffled = np.random.RandomState(seed).permutation(np.unique(groups))
    fold_of = np.full(len(groups), ALWAYS_TRAINED)
    in_order = shuffled[np.argsort(strata[shuffled], kind="stable")]
    fold_of[in_order] = np.arange(len(in_order)) % folds
    return np.asarray(fold_of[groups])


def hold_out(groups: np.ndarray, strata: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Whether each row is held out. At least one group is."""
    distinct = np.unique(groups)
    kept, held = splits.hold_out(strata[distinct], share, seed)
    return np.isin(groups, distinct[held if len(held) else kept[:1]])


def repeats(groups: np.ndarray) -> np.ndarray:
    """True for all but one row of each group of copies.

    That one is drawn at random, because a file may be sorted by its labels.
    """
    order = np.random.default_rng(0).permutation(len(groups))
    is_repeat = np.ones(len(groups), bool)
    is_repeat[order[np.unique(groups[order], return_index=True)[1]]] = False
    return is_repeat
