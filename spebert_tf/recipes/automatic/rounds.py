"""Divides the rows into those that a model trains on and those that score it."""

from typing import NamedTuple

import numpy as np

from spebert_tf.data import splits
from spebert_tf.data.duplicates import first_of_each
from spebert_tf.data.examples import Dataset
from spebert_tf.settings.automatic import TrainSettings
from spebert_tf.targets.base import is_labelled


class Round(NamedTuple):
    name: str
    trained: np.ndarray  # Rows of the training split.
    split: str
    held: np.ndarray  # Rows of `split`.


def make_rounds(data: Dataset, settings: TrainSettings) -> list[Round]:
    """Rows with the same words stay together, since a twin in training would flatter a row."""
    every = np.arange(len(data.splits["train"].examples))
    folds = settings.num_folds or 1
    if folds == 1 and not settings.dev_share:
        gold = data.target.encode([example.target for example in data.splits["dev"].examples])
        return [Round("train", every, "dev", np.flatnonzero(is_labelled(gold)))]
    if folds > 1:
        fold_of = deal(data, folds, settings.data_seed)
        return [
            Round(f"fold-{fold + 1}", every[fold_of != fold], "train", every[fold_of == fold])
            for fold in np.unique(fold_of)
        ]
    first, strata = _groups(data)
    distinct = np.unique(first)
    kept, held = splits.hold_out(strata[distinct], settings.dev_share, settings.data_seed)
    is_held = np.isin(first, distinct[held if len(held) else kept[:1]])
    return [Round("train", every[~is_held], "train", every[is_held])]


def deal(data: Dataset, folds: int, seed: int) -> np.ndarray:
    """Each row's fold, dealt like cards, class by class. Any class may have any number of rows."""
    first, strata = _groups(data)
    shuffled = np.random.RandomState(seed).permutation(np.unique(first))
    fold_of = np.empty(len(first), np.int64)
    fold_of[shuffled[np.argsort(strata[shuffled], kind="stable")]] = (
        np.arange(len(shuffled)) % folds
    )
    return np.asarray(fold_of[first])


def _groups(data: Dataset) -> tuple[np.ndarray, np.ndarray]:
    examples = data.splits["train"].examples
    gold = data.target.encode([example.target for example in examples])
    return first_of_each(examples), data.target.strata(gold)
