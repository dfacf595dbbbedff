"""A run's rows as arrays, and which of them are held out to choose, calibrate and score."""

import collections
import dataclasses
import enum
import logging
import math
import operator
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from spebert_tf.core.errors import SpebertError, excerpt, some
from spebert_tf.core.settings.commands import TrainSettings
from spebert_tf.data.examples import Dataset, Giver, first_of_each, words_of
from spebert_tf.data.questions.base import is_labelled
from spebert_tf.learning import folds
from spebert_tf.learning.folds import ALWAYS_TRAINED, Fold
from spebert_tf.learning.heads import FEWEST_TO_WEIGH
from spebert_tf.models.outputs import Outputs
from spebert_tf.models.stored.seen import Seen, unseen_rows
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.runs.config import FORMAT_VERSION

_log = logging.getLogger(__name__)

SMALL_FILE = 3000  # Rows. Up to here, folds give the held-out scores, and no row is lost.
FEWEST_DEV_ROWS = 200
_NOTHING = Seen()
_FEWEST_NEW = 2
_FOLDS = 3
_MOST_HELD_OUT = 5000
_ENOUGH_TEXTS = 600  # Held out, they give an accuracy to within four points.
_ENOUGH_OF_A_LABEL = 20


class Teaching(enum.Enum):
    """Whose labels a run has."""

    PEOPLE = enum.auto()
    WEIGHED = enum.auto()  # A machine's too. People's weigh them, and alone score the model.
    MACHINE = enum.auto()  # People's are too few for that, so a score is agreement with it.

    @classmethod
    def of(cls, data: Dataset) -> "Teaching":
        if not _given_by(data, Giver.MACHINE).any():
            return cls.PEOPLE
        most = max(_given_by(data, Giver.PERSON).sum(), len(_dev_texts(data)))
        return cls.WEIGHED if most >= FEWEST_TO_WEIGH else cls.MACHINE


def _given_by(data: Dataset, giver: Giver) -> np.ndarray:
    return np.array([example.giver is giver for example in data.splits["train"].examples])


def _dev_texts(data: Dataset) -> list[tuple[str, ...]]:
    """Rows that were drawn at random are kept for `calibrate`, so they choose nothing."""
    dev = data.splits["dev"].examples if "dev" in data.splits else ()
    return [e.texts for e in dev if e.answer is not None and not e.is_random]


class HeldOut(NamedTuple):
    num_folds: int
    scored_folds: int  # How many of them are trained and scored.
    dev_share: float  # 0 with folds, or with a dev file.


def held_out_rows(
    settings: TrainSettings, data: Dataset, seen: Seen = _NOTHING, *, quiet: bool = False
) -> HeldOut:
    level = logging.DEBUG if quiet else logging.WARNING
    rows = len(data.splits["train"].examples)
    dev_rows = 0
    if dev := _dev_texts(data):
        own = seen.adding(example.texts for example in data.splits["train"].examples)
        dev_rows = int(np.sum(~own.has(dev)))
    if not seen.is_whole:  # Any training row may be one that the model has learnt.
        if not dev_rows:
            raise SpebertError(
                f"{settings.bert_model} does not remember its training rows, so no row of this "
                "file can be held out to score the new model. Give --dev_file, with texts that "
                "it has not seen."
            )
        return HeldOut(1, 1, 0.0)
    is_learnt = seen.has([example.texts for example in data.splits["train"].examples])
    if is_learnt.any() and dev_rows > np.sum(~is_learnt):
        return HeldOut(1, 1, 0.0)
    if Teaching.of(data) is Teaching.WEIGHED:
        people = int(np.sum(_given_by(data, Giver.PERSON) & ~is_learnt))
        if dev_rows >= max(min(people, FEWEST_DEV_ROWS), 1):
            return HeldOut(1, 1, 0.0)
        if 2 * people <= rows and (settings.num_folds or 1) == 1:  # See `Rows.crossed`.
            return HeldOut(1, 1, math.ceil(1e6 * max(people, 1) / rows) / 1e6)
    keeps_all = settings.dev_share == 0 and not dev_rows
    is_small = rows <= SMALL_FILE and dev_rows < FEWEST_DEV_ROWS
    suits_folds = is_small and not settings.dev_share and not settings.watches_epochs
    folds = settings.num_folds or (_FOLDS if suits_folds else 1)
    if (folds > 1 or keeps_all) and settings.watches_epochs:
        raise SpebertError(
            "--keep=best and --early_stopping_patience need a dev set, not folds. Give --dev_file "
            "or a --dev_share."
        )
    if keeps_all and settings.num_folds == 1:
        _log.log(
            level,
            "--num_folds=1 --dev_share=0 leaves no rows to calibrate on. One fold of %d is scored "
            "first, and the model is then fitted on every row", _FOLDS,
        )  # fmt: skip
        return HeldOut(_FOLDS, 1, 0.0)
    if folds > 1 or keeps_all:
        folds = settings.num_folds or _FOLDS
        is_costly = settings.fine_tune and not settings.num_folds
        return HeldOut(folds, _folds_needed(data, folds) if is_costly else folds, 0.0)
    share = settings.dev_share or round(min(0.1, _MOST_HELD_OUT / rows), 6)
    if not dev_rows:
        return HeldOut(1, 1, share)
    if dev_rows >= min(FEWEST_DEV_ROWS, share * rows) or settings.dev_share == 0:
        return HeldOut(1, 1, 0.0)
    _log.log(
        level,
        "The %d dev rows are too few to calibrate on, so %.1f%% of the training rows are held out "
        "for that, and the dev rows are only scored. --dev_share=0 calibrates on them anyway",
        dev_rows, 100 * share,
    )  # fmt: skip
    return HeldOut(1, 1, share)


def _folds_needed(data: Dataset, folds: int) -> int:
    """The fewest that hold enough texts, and enough of every label. Each costs a fine-tuning."""
    distinct = {example.key: example for example in data.splits["train"].examples}.values()
    share = _ENOUGH_TEXTS / len(distinct)
    if data.question.labels and not data.question.by_topic:  # Topics share their sentiments.
        counts = collections.Counter(label for example in distinct for label in example.labels)
        share = max(share, _ENOUGH_OF_A_LABEL / min(counts.values()))
    return min(math.ceil(share * folds), folds)


@dataclasses.dataclass(frozen=True)
class Rows:
    """Arrays are by split, and a row is an index into a split's examples.

    Attributes:
        groups: each row's first copy.
        given_weights: of the training rows, where a program gave any.
        balanced: whether each class has the same total weight.
        pinned: whether each training row is kept out of every hold-out.
        stock: whether that is for what it says, and not because a continued model has learnt it.
        scored: the rows of the other files that may be scored.
        crossed: the encoder learns from the machine's rows alone, once, and all people's rows are
            held out from it. Their own head learns them all the same, and is scored in folds.
    """

    data: Dataset
    gold: Mapping[str, np.ndarray]
    groups: Mapping[str, np.ndarray]
    given_weights: np.ndarray | None
    balanced: bool
    pinned: np.ndarray
    stock: np.ndarray
    scored: Mapping[str, np.ndarray]
    teaching: Teaching = Teaching.PEOPLE
    crossed: bool = False

    @classmethod
    def of(
        cls,
        data: Dataset,
        *,
        given_weights: np.ndarray | None = None,
        balanced: bool = False,
        seen: Seen = _NOTHING,
        began_in_format: int = FORMAT_VERSION,
        dev_share: float = 0.0,
    ) -> "Rows":
        splits = data.splits.items()
        gold = {name: data.question.encode([e.answer for e in s.examples]) for name, s in splits}
        # A run that an earlier release began has finished some of the folds that it dealt then.
        key = operator.attrgetter("key") if began_in_format >= 4 else words_of
        groups = {name: first_of_each(map(key, split.examples)) for name, split in splits}
        pinned = np.zeros(len(gold["train"]), bool)
        if began_in_format >= 3 and data.question.labels:
            pinned = folds.dominant(groups["train"], data.question.strata(gold["train"]))
        teaching, is_machines = Teaching.of(data), _given_by(data, Giver.MACHINE)
        pinned |= ~(is_machines if teaching is Teaching.MACHINE else _given_by(data, Giver.PERSON))
        rows = cls(data, gold, groups, given_weights, balanced, pinned, pinned, {}, teaching)
        rows = rows._without(seen) if began_in_format >= 4 else rows
        crossed = teaching is Teaching.WEIGHED and 0 < np.mean(~rows.pinned) <= dev_share
        return dataclasses.replace(rows, crossed=bool(crossed))

    def _without(self, seen: Seen) -> "Rows":
        """The texts that a continued model has learnt, and training's own, score nothing."""
        texts, files = self.texts("train", self.every), self.gold.keys() - {"train"}
        learnt = seen.has(texts)
        seen = seen.adding(texts) if files else seen
        scored = {
            name: unseen_rows(self.data.splits[name], self.labelled(name), seen) for name in files
        }
        return dataclasses.replace(self, pinned=self.pinned | learnt, scored=scored)

    def part(self, data: Dataset, places: Mapping[str, np.ndarray], *, balanced: bool) -> "Rows":
        """Of one question among several, whose rows have these `places` here."""
        splits, train = data.splits.items(), places["train"]
        gold = {name: data.question.encode([e.answer for e in s.examples]) for name, s in splits}
        return dataclasses.replace(
            self,
            data=data,
            gold=gold,
            groups={name: first_of_each(self.groups[name][own]) for name, own in places.items()},
            given_weights=None if self.given_weights is None else self.given_weights[train],
            balanced=balanced,
            pinned=self.pinned[train],
            stock=self.stock[train],
            scored={
                name: np.flatnonzero(np.isin(places[name], own) & is_labelled(gold[name]))
                for name, own in self.scored.items()
            },
        )

    @property
    def every(self) -> np.ndarray:
        """The training rows."""
        return np.arange(len(self.pinned))

    def labelled(self, split: str) -> np.ndarray:
        return self.scored.get(split, np.flatnonzero(is_labelled(self.gold[split])))

    def texts(self, split: str, rows: np.ndarray) -> list[tuple[str, ...]]:
        examples = self.data.splits[split].examples
        return [examples[row].texts for row in rows.tolist()]

    def outputs(self, head: HeadSpec, split: str, rows: np.ndarray, values: np.ndarray) -> Outputs:
        ids = np.array([self.data.splits[split].examples[row].id for row in rows.tolist()])
        return Outputs.of(
            head,
            values,
            ids=ids,
            gold=self.gold[split][rows],
            repeats=folds.repeats(self.groups[split][rows]),
        )

    def distinct(self, split: str, rows: np.ndarray) -> np.ndarray:
        """Indexes of `rows`: one for each text."""
        return np.flatnonzero(~folds.repeats(self.groups[split][rows]))

    def sample(self, count: int) -> np.ndarray:
        """It has all people's rows, where they weigh a machine's."""
        drawn = np.random.RandomState(0).permutation(len(self.pinned))[:count]
        return np.union1d(drawn, self.every[~self.pinned]) if self.crossed else np.sort(drawn)

    def lessons(self, trained: np.ndarray) -> list[np.ndarray]:
        """The rows of each set of heads: a machine's, and then people's, if they are enough."""
        if self.teaching is not Teaching.WEIGHED:
            return [trained]
        is_persons = _given_by(self.data, Giver.PERSON)
        if is_persons.sum() < FEWEST_TO_WEIGH:
            return [trained]
        theirs = trained[~_given_by(self.data, Giver.MACHINE)[trained]]
        theirs = np.union1d(theirs, self.every[~self.pinned]) if self.crossed else theirs
        return [trained[~is_persons[trained]], theirs]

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
        groups = self.groups["train"]
        # The rows that a continued model has learnt are dealt last, so that they unbalance no fold.
        strata = np.where(self.pinned & ~self.stock, self._strata.max() + 1, self._strata)
        dealt = folds.deal(groups, strata, count, seed)
        return np.where(self.pinned, ALWAYS_TRAINED, dealt)

    def folds(self, *, num_folds: int, dev_share: float, seed: int) -> list[Fold]:
        """Those of cross-validation; or one, which holds out a share, or else the dev file."""
        every, is_corrected = self.every, _given_by(self.data, Giver.CORRECTION).any()
        if (num_folds > 1 or dev_share) and is_corrected and np.sum(~self.stock) < _FEWEST_NEW:
            raise SpebertError(
                "Nearly all of these labels are corrections, which cannot score a model. Set "
                "label_source to person in every row that was read, whether it was right or not."
            )
        if (num_folds > 1 or dev_share) and len(
            np.unique(self.groups["train"][~self.pinned])
        ) < _FEWEST_NEW:
            raise SpebertError(
                f"The model has already learnt all but {np.sum(~self.pinned)} of these rows, which "
                "leaves too few to score the new one. Add new rows, or give a --dev_file of texts "
                "that it has not seen."
            )
        if num_folds > 1:
            fold_of = self.fold_of(num_folds, seed)
            return [
                Fold(f"fold-{fold + 1}", every[fold_of != fold], "train", every[fold_of == fold])
                for fold in np.unique(fold_of[fold_of != ALWAYS_TRAINED])
            ]
        if not dev_share:
            return [Fold("train", every, "dev", self.labelled("dev"))]
        free = every[~self.pinned]
        if self.crossed:
            return [Fold("train", every[self.pinned], "train", free)]
        groups = np.searchsorted(free, self.groups["train"][free])
        held = free[folds.hold_out(groups, self._strata[free], dev_share, seed)]
        return [Fold("train", np.setdiff1d(every, held), "train", held)]

    @property
    def _strata(self) -> np.ndarray:
        return self.data.question.strata(self.gold["train"])

    def warn_of_pinned(self) -> None:
        examples = self.data.splits["train"].examples
        stock = [
            row
            for row in np.flatnonzero(self.stock).tolist()
            if examples[row].giver is Giver.PERSON and self.teaching is not Teaching.MACHINE
        ]
        if stock:
            firsts = np.unique(self.groups["train"][stock])
            _log.warning(
                "%s rows repeat %s, and are much of their label. The model learns them, but they "
                "are left out of the scores, since no model can be tested on its own rows",
                f"{len(stock):,}", some(excerpt(examples[i].texts[0]) for i in firsts),
            )  # fmt: skip
