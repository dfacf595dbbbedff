"""Lets a sample of the training rows choose the encoder, before anything else is planned.

The dev and test files have no say, nor has any row that was drawn at random. The rows that will
score the model have none either, wherever enough others remain.
"""

import dataclasses
import logging
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spebert_tf.core.settings.commands import TrainSettings
from spebert_tf.data.examples import Dataset
from spebert_tf.data.questions.base import Tuning
from spebert_tf.inference.embedder import Embedder, fetched_encoders
from spebert_tf.learning.contest import FEWEST_ROWS_TO_CHOOSE, choose_encoder, presumed, suits_hedge
from spebert_tf.learning.folds import ALWAYS_TRAINED
from spebert_tf.learning.heads import Learner, head_features, label_names
from spebert_tf.models.hub.presets import encoders_for, pair_encoder
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.recipes.train.rows import Rows, Teaching, held_out_rows

_log = logging.getLogger(__name__)

LENGTH = 128  # Tokens of each text.
_CHARACTERS = 50_000  # Of the sample.
_CHARACTERS_OF_A_TEXT = 5 * LENGTH
_CHARACTERS_IN_A_MINUTE = 20_000  # Of --time_limit. They take two cores about a tenth of it.
_MOST_ROWS = 1000
_ENOUGH_ROWS = 300  # To choose by, without those that will score the model.
_FEWEST_SCORED = 6
_FOLDS = 3
_TIE = 1.01  # Times the lowest loss, over several questions.
_FEW_ERRORS = 0.02  # Of the rows. With a tenth wrong, fine-tuning still pays, even on 32 rows.


class Standings(NamedTuple):
    """What a run stores of the contest. With few rows, only one encoder takes part."""

    winner: str
    metric: str
    rows: int  # Held out, in turn.
    scores: dict[str, float]  # By encoder, the fastest first.
    losses: dict[str, float]
    # The winner's head is right on nearly all of the file, so fine-tuning has little to learn from.
    suffices: bool
    missed: Sequence[str] = ()  # Candidates that could not be fetched.

    def in_words(self) -> str:
        winner, own = self.winner, f"{self.metric} on {self.rows:,} held-out training rows"
        if len(self.scores) == 1:
            few = ", since so few rows cannot choose one" * (self.rows < FEWEST_ROWS_TO_CHOOSE)
            words = f"Took the encoder {winner}{few}. "
            words += f"Frozen, its {own} is {self.scores[winner]:.3f}."
        else:
            words = (
                f"Chose the encoder {winner}. Frozen, its {own} is {self._against(self.scores)}. "
                f"The loss decides, and its own is {self._against(self.losses)}."
            )
            if self.losses[winner] > min(self.losses.values()):
                words += " That is a tie, which goes to the faster."
        if self.missed:
            words += f" {' and '.join(self.missed)} could not be fetched, and may do better."
        return words

    def _against(self, values: dict[str, float]) -> str:
        others = (f"{own:.3f} for {name}" for name, own in values.items() if name != self.winner)
        return f"{values[self.winner]:.3f}, against {' and '.join(others)}"


class Pick(NamedTuple):
    name: str
    standings: Standings | None = None
    embedder: Embedder | None = None  # It knows the sample, as read to `LENGTH` tokens at most.


def pick_encoder(settings: TrainSettings, data: Dataset, weights: np.ndarray | None) -> Pick:
    """`weights` are the training rows'."""
    own = settings.bert_model, settings.init_checkpoint, settings.vocab_file
    # Each worker plans alone, and all must come to the same encoder.
    if any(own) or data.is_pair or settings.distribution_strategy == "multi_worker_mirrored":
        return Pick(settings.bert_model or pair_encoder(data.language))
    rows, table = _sample(settings, data, weights), encoders_for(data.language)
    scored = len(rows.distinct("train", rows.every[~rows.pinned]))
    if scored < FEWEST_ROWS_TO_CHOOSE:
        table = presumed(table, len(data.question.labels))
        names = fetched_encoders(table, most=1)
        missed = table[: table.index(names[0])]
    else:
        names = fetched_encoders(table)
        missed = [name for name in table if name not in names]
    if scored < _FEWEST_SCORED:
        return Pick(names[0])
    _log.info("Trying %s on %d rows", ", ".join(names), len(rows.every))
    length = min(settings.max_seq_length or LENGTH, LENGTH)
    embedders = {
        name: Embedder.named(name, max_seq_length=length, batch_size=settings.eval_batch_size)
        for name in names
    }
    is_whole = len(rows.every) == len(data.splits["train"].examples)
    each = [
        Rows.of(dataclasses.replace(own, splits={"train": own.splits["train"]}))
        for own in data.with_training_rows(rows.data.splits["train"].examples).each.values()
        if len(own.splits["train"].examples) >= 3 * _FEWEST_SCORED
    ]
    each = [own for own in each if np.sum(~own.pinned) >= _FEWEST_SCORED] or [rows]
    is_whole &= len(each) >= len(data.each)
    found = [_standings(own, embedders, seed=settings.data_seed, is_whole=is_whole) for own in each]
    standings = (_overall(found) if data.each else found[0])._replace(missed=missed)
    return Pick(standings.winner, standings, embedders[standings.winner])


def _sample(settings: TrainSettings, data: Dataset, weights: np.ndarray | None) -> Rows:
    """The rows that can be scored come first."""
    train, whole = data.splits["train"], Rows.of(data)
    may_choose = np.array([not example.is_random for example in train.examples])
    may_choose &= True if weights is None else weights > 0
    count, scored, share = held_out_rows(settings, data, quiet=True)
    planned = whole.folds(num_folds=count, dev_share=share, seed=settings.data_seed)[:scored]
    unscored = may_choose.copy()
    for fold in planned:
        unscored[fold.held if fold.split == "train" else []] = False
    if np.sum(unscored & ~whole.pinned) >= _ENOUGH_ROWS:
        may_choose = unscored
    order = np.random.RandomState(0).permutation(np.flatnonzero(may_choose))
    order = order[np.argsort(whole.pinned[order], kind="stable")][:_MOST_ROWS]
    sizes = [min(len(text), _CHARACTERS_OF_A_TEXT) for (text,) in whole.texts("train", order)]
    room = min(_CHARACTERS, _CHARACTERS_IN_A_MINUTE * (settings.time_limit or math.inf))
    fitting = int(np.sum(np.cumsum(sizes) <= room))
    own = np.sort(order[: max(fitting, 3 * FEWEST_ROWS_TO_CHOOSE // 2)])
    split = train._replace(examples=[train.examples[row] for row in own.tolist()])
    return Rows.of(
        dataclasses.replace(data, splits={"train": split}),
        given_weights=None if weights is None else weights[own],
        balanced=settings.class_weight == "balanced",
    )


def _overall(each: Sequence[Standings]) -> Standings:
    """Of several questions, which count alike: each one's loss is taken over its lowest."""
    scores, losses = {}, {}
    for name in each[0].scores:
        scores[name] = float(np.mean([own.scores[name] for own in each]))
        ratios = [own.losses[name] / max(min(own.losses.values()), 1e-9) for own in each]
        losses[name] = float(np.mean(ratios))
    winner = next(name for name, loss in losses.items() if loss <= _TIE * min(losses.values()))
    rows, suffices = max(own.rows for own in each), all(own.suffices for own in each)
    return Standings(winner, "mean score", rows, scores, losses, suffices)


def _standings(
    rows: Rows, embedders: dict[str, Embedder], *, seed: int, is_whole: bool
) -> Standings:
    question, gold = rows.data.question, rows.gold["train"]
    head = HeadSpec(
        "", question.head_kinds[0], False, question.labels, question.score_range, input_norm=1.0
    )

    def features(texts: Sequence[tuple[str, ...]]) -> dict[str, np.ndarray]:
        return {name: head_features(head, embed(texts)) for name, embed in embedders.items()}

    learner = Learner.for_gold(question, gold, hedged=suits_hedge(len(gold), len(question.labels)))
    names, targets = list(zip(label_names(question.labels))), learner.targets(gold)
    # Not the run's own folds, whose luck the winner would carry into its score.
    fold_of = rows.fold_of(_FOLDS, seed ^ 1)
    contest = choose_encoder(
        learner,
        features(rows.texts("train", rows.every)),
        targets,
        fold_of,
        weights=rows.training_weights(rows.every),
        named=features(names) if names else None,
    )
    held, metric = rows.every[fold_of != ALWAYS_TRAINED], question.usual_metric(is_pair=False)
    scores, ones = {}, np.ones(len(held))
    for name, values in contest.outputs.items():
        if question.several:
            tuning = Tuning(metric, targets[held], values, ones, ones)
            head = dataclasses.replace(head, thresholds=question.tuned_thresholds(tuning))
        scores[name] = float(rows.outputs(head, "train", held, values).scores[metric])
    suffices = False
    if is_whole and question.exclusive:
        wrong = contest.outputs[contest.winner].argmax(axis=1) != gold[held]
        suffices = bool(wrong.mean() <= _FEW_ERRORS)
    losses = {name: float(own.mean()) for name, own in contest.losses.items()}
    if rows.teaching is Teaching.MACHINE:
        metric = "agreement with the machine"
    return Standings(contest.winner, metric, len(held), scores, losses, suffices)
