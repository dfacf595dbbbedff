"""A run's rows as arrays: their answers, their weights and their folds."""

import dataclasses
import logging
from collections.abc import Mapping

import numpy as np

from spebert_tf.core.errors import excerpt, some
from spebert_tf.data.duplicates import first_of_each
from spebert_tf.data.examples import Dataset
from spebert_tf.learning import folds
from spebert_tf.learning.folds import ALWAYS_TRAINED, Fold
from spebert_tf.targets.base import is_labelled

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Rows:
    """Arrays are by split, and a row is an index into a split's examples.

    Attributes:
        groups: each row's first copy.
        given_weights: of the training rows, where a program gave any.
        balanced: whether each class has the same total weight.
        pinned: whether each training row is kept out of every hold-out.
    """

    data: Dataset
    gold: Mapping[str, np.ndarray]
    groups: Mapping[str, np.ndarray]
    given_weights: np.ndarray | None
    balanced: bool
    pinned: np.ndarray

    @classmethod
    def of(
        cls,
        data: Dataset,
        *,
        given_weights: np.ndarray | None = None,
        balanced: bool = False,
        pin_stock_answers: bool = True,
    ) -> "Rows":
        splits = data.splits.items()
        gold = {name: data.target.encode([e.target for e in s.examples]) for name, s in splits}
        groups = {name: first_of_each(split.examples) for name, split in splits}
        pinned = np.zeros(len(gold["train"]), bool)
        if pin_stock_answers and data.target.labels:
            pinned = folds.dominant(groups["train"], data.target.strata(gold["train"]))
        return cls(data, gold, groups, given_weights, balanced, pinned)

    @property
    def every(self) -> np.ndarray:
        """The training rows."""
        return np.arange(len(self.pinned))

    def labelled(self, split: str) -> np.ndarray:
        return np.flatnonzero(is_labelled(self.gold[split]))

    def sample(self, count: int) -> np.ndarray:
        return np.sort(np.random.RandomState(0).permutation(len(self.pinned))[:count])

    def class_weights(self, split: str, rows: np.ndarray) -> np.ndarray:
        if not self.balanced:
            return np.ones(len(rows), np.float32)
        labels = self.gold[split][rows].astype(int)
        weights = 1 / np.bincount(labels)[labels]
        return np.asarray(weights / weights.mean(), np.float32)

    def training_weights(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.class_weights("train", rows) * self._given("train", rows))

    def evidence_weights(self, split: str, rows: np.ndarray) -> np.ndarray:
        """Of held-out rows. The copies of a text share one row's weight."""
        groups = self.groups[split][rows]
        return np.asarray(self._given(split, rows) / np.bincount(groups)[groups], np.float32)

    def _given(self, split: str, rows: np.ndarray) -> np.ndarray:
        if self.given_weights is None or split != "train":
            return np.ones(len(rows), np.float32)
        return np.asarray(self.given_weights[rows], np.float32)

    def fold_of(self, count: int, seed: int) -> np.ndarray:
        """Each training row's fold, or `ALWAYS_TRAINED`."""
        dealt = folds.deal(self.groups["train"], self._strata, count, seed)
        return np.where(self.pinned, ALWAYS_TRAINED, dealt)

    def folds(self, *, num_folds: int, dev_share: float, seed: int) -> list[Fold]:
        """Those of cross-validation; or one, which holds out a share, or else the dev file."""
        every = self.every
        if num_folds > 1:
            fold_of = self.fold_of(num_folds, seed)
            return [
                Fold(f"fold-{fold + 1}", every[fold_of != fold], "train", every[fold_of == fold])
                for fold in np.unique(fold_of[fold_of != ALWAYS_TRAINED])
            ]
        if not dev_share:
            return [Fold("train", every, "dev", self.labelled("dev"))]
        free = every[~self.pinned]
        groups = np.searchsorted(free, self.groups["train"][free])
        held = free[folds.hold_out(groups, self._strata[free], dev_share, seed)]
        return [Fold("train", np.setdiff1d(every, held), "train", held)]

    @property
    def _strata(self) -> np.ndarray:
        return self.data.target.strata(self.gold["train"])

    def warn_of_pinned(self) -> None:
        if self.pinned.any():
            examples = self.data.splits["train"].examples
            firsts = np.unique(self.groups["train"][self.pinned])
            _log.warning(
                "%s rows repeat %s, and are much of their label. The model learns them, but they "
                "are left out of the scores, since no model can be tested on its own rows",
                f"{self.pinned.sum():,}", some(excerpt(examples[i].texts[0]) for i in firsts),
            )  # fmt: skip
