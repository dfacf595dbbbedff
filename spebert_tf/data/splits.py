"""Seeded samples, hold-outs and folds."""

import warnings

import numpy as np
from numpy.typing import ArrayLike, NDArray

from spebert_tf.core.errors import SpebertError

Rows = NDArray[np.int64]


def stratified_split(classes: Rows, count: int, seed: int) -> tuple[Rows, Rows]:
    """Draws `count` rows with every class in proportion; returns them and the rest, in order.

    scikit-learn's splitter refuses a class of one row, which users' files do have. Here each
    class is shuffled and spread evenly over the unit interval, and the lowest positions are
    drawn. One row of each class comes first, so that a sample misses no class.
    """
    random = np.random.default_rng(seed)
    position = np.empty(len(classes))
    for value in np.unique(classes):
        members = random.permutation(np.flatnonzero(classes == value))
        position[members] = (np.arange(len(members)) + 0.5) / len(members)
        position[members[0]] = -1
    order = np.argsort(position, kind="stable")
    return np.sort(order[:count]), np.sort(order[count:])


def hold_out(classes: Rows, share: float, seed: int) -> tuple[Rows, Rows]:
    """Returns the rows to train on and the rows held out. Every class stays in training."""
    held = max(1, round(len(classes) * share))
    return stratified_split(classes, max(len(classes) - held, len(np.unique(classes))), seed)


def fold_of_each(classes: ArrayLike, num_folds: int, seed: int) -> Rows:
    """Stratified folds, numbered from 0."""
    from sklearn.model_selection import StratifiedKFold

    classes = np.asarray(classes)
    if num_folds > np.bincount(classes).max():
        raise SpebertError(f"--num_folds={num_folds} is more than any class has rows. Lower it.")
    folds = np.empty(len(classes), np.int64)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # A rare class simply misses some folds.
        splitter = StratifiedKFold(num_folds, shuffle=True, random_state=seed)
        for fold, (_, rows) in enumerate(splitter.split(classes, classes)):
            folds[rows] = fold
    return folds
