"""The models that `train` chooses among, each scored on rows that it did not train on.

A candidate is a description, an encoder's vectors and heads that were fitted to them, so nothing
about the encoder is fixed until `best` has chosen. A fine-tuned encoder is a blend of weights: 0 is
the frozen one, 1 the fine-tuned one, and 0.5 their mean, which often beats both on few rows
(Wortsman et al., 2022). Heads are on the learner's scale.
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spebert_tf.data.questions import match
from spebert_tf.data.questions.base import Tuning, gain
from spebert_tf.inference.embedder import Embedder
from spebert_tf.learning import linear
from spebert_tf.learning.folds import Fold
from spebert_tf.learning.heads import (
    CalibratedHeads,
    Learner,
    head_features,
    label_names,
    logits_of,
)
from spebert_tf.learning.linear import Linear
from spebert_tf.models.outputs import Outputs
from spebert_tf.models.stored.model import StoredModel
from spebert_tf.models.stored.seen import Seen
from spebert_tf.models.stored.spec import HeadSpec, ModelSpec
from spebert_tf.recipes.train import continuing
from spebert_tf.recipes.train.plan import TrainPlan
from spebert_tf.recipes.train.rows import Rows, Teaching
from spebert_tf.trust import familiarity, held_out

_NAMES = {0.0: "frozen encoder", 0.5: "half-tuned encoder", 1.0: "fine-tuned encoder"}
_INNER_FOLDS = 5


class FoldResult(NamedTuple):
    """What one encoder made of one fold. Ranked texts keep no vectors."""

    logits: np.ndarray  # [heads, held rows, units]; for ranked texts, [1, held rows] ranks.
    held_vectors: np.ndarray | None = None  # [held rows, sequences, size]
    trained_vectors: np.ndarray | None = None  # Of `EmbeddedRows.sampled(fold.trained)`.


@dataclasses.dataclass(frozen=True)
class EmbeddedRows:
    """A run's rows, as one encoder sees them. Heads are fitted on the training rows of `sample`."""

    spec: ModelSpec
    rows: Rows
    embedder: Embedder
    sample: np.ndarray

    @property
    def head(self) -> HeadSpec:
        return self.spec.heads[0]

    def sampled(self, trained: np.ndarray) -> np.ndarray:
        return np.intersect1d(trained, self.sample)

    def of(self, question: TrainPlan) -> "EmbeddedRows":
        """Those that answer one of the run's questions."""
        spec = self.spec.alone(self.spec.head(question.name))
        return EmbeddedRows(spec, question.rows, self.embedder, question.own("train", self.sample))

    def vectors(self, split: str, rows: np.ndarray) -> np.ndarray:
        return self.embedder(self.rows.texts(split, rows))

    def features(self, split: str, rows: np.ndarray) -> np.ndarray:
        return head_features(self.head, self.vectors(split, rows))

    def _lesson(
        self, learner: Learner, trained: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The features, targets and weights to fit."""
        rows = self.sampled(trained)
        targets = learner.targets(self.rows.gold["train"][rows])
        return self.features("train", rows), targets, self.rows.training_weights(rows)

    def fit(self, learner: Learner, trained: np.ndarray) -> list[Linear]:
        if self.head.question.ranked:
            return []
        return [
            head
            for own in self.rows.lessons(trained)
            for head in learner.fit(*self._lesson(learner, own), named=self._named())
        ]

    def _named(self) -> np.ndarray | None:
        names = name_examples(self.spec)
        return head_features(self.head, self.embedder(names)) if names else None

    def first_head(
        self,
        learner: Learner,
        trained: np.ndarray,
        *,
        kept: Linear | None,
        noise: np.ndarray | float = 0.0,
        reach: float = 1.0,
    ) -> Linear:
        return continuing.first_head(
            learner, *self._lesson(learner, trained), kept=kept, noise=noise, reach=reach
        )

    def run_fold(self, learner: Learner, heads: Sequence[Linear], fold: Fold) -> FoldResult:
        """`heads` are those that the fold's training rows gave."""
        held = self.vectors(fold.split, fold.held)
        if not heads:
            gold = self.rows.gold[fold.split][fold.held]
            return FoldResult(match.ranks(gold, held[:, 0], held[:, 1])[None])
        logits = logits_of(heads, head_features(self.head, held))
        if self.rows.crossed and fold.split == "train":  # The last heads have learnt these rows.
            theirs = self.sampled(self.rows.lessons(fold.trained)[-1])
            features, targets, weights = self._lesson(learner, theirs)
            fold_of = self.rows.fold_of(_INNER_FOLDS, 0)[theirs]
            own = learner.held_out_logits(
                features, targets, fold_of, weights=weights, named=self._named()
            )
            logits[-len(own) :] = own
        return FoldResult(logits, held, self.vectors("train", self.sampled(fold.trained)))

    def references(self, vectors: np.ndarray, trained: np.ndarray) -> np.ndarray:
        """`vectors` are those of `sampled(trained)`. Copies of a text count once."""
        rows = self.sampled(trained)
        own = self.rows.distinct("train", rows)
        strata = self.rows.data.question.strata(self.rows.gold["train"][rows[own]])
        return familiarity.references(vectors[own], strata)


def name_examples(spec: ModelSpec) -> list[tuple[str, ...]]:
    """The labels' names, for a model that can read a name as it reads a row."""
    (head,) = spec.heads
    return [] if head.is_pair or spec.needs_parts else list(zip(label_names(head.labels)))


@dataclasses.dataclass(frozen=True)
class Candidate:
    spec: ModelSpec
    blend: float
    folds: Sequence[Fold]
    results: Sequence[FoldResult]
    heads: CalibratedHeads | None  # Ranked texts have none.
    held: Outputs  # In the folds' order. Its head has the thresholds.
    averaged: bool = False  # The model will be the mean of the folds' encoders and the final one.
    title: str | None = None  # In place of the name that its encoder would give it.
    parts: Sequence["Candidate"] = ()  # Each question's, if there are several. See questions.py.

    @property
    def each(self) -> list["Candidate"]:
        return [dataclasses.replace(own, averaged=self.averaged) for own in self.parts] or [self]

    @property
    def name(self) -> str:
        if self.title:
            return self.title
        if self.averaged:
            return "mean of the fine-tuned encoders"
        pairs = "siamese, " if self.spec.pair_encoding == "separate" else "joint, "
        return (pairs if self.held.head.is_pair else "") + _NAMES[self.blend]

    def score(self, metric: str) -> float:
        return float(self.held.scores[metric])


def held_rows(folds: Sequence[Fold]) -> tuple[str, np.ndarray]:
    return folds[0].split, np.concatenate([fold.held for fold in folds])


def calibrated(
    plan: TrainPlan,
    spec: ModelSpec,
    blend: float,
    results: Sequence[FoldResult],
    folds: Sequence[Fold],
) -> Candidate:
    """Calibrates an encoder's held-out logits, and tunes its thresholds."""
    (head,), rows, learner, settings = spec.heads, plan.rows, plan.learner, plan.settings
    (split, own), by_head = held_rows(folds), np.hstack([result.logits for result in results])
    if head.question.ranked:
        held = rows.outputs(head, split, own, by_head[0]).replace(losses=1 - 1 / by_head[0])
        return Candidate(spec, blend, folds, results, None, held)
    targets = learner.targets(rows.gold[split][own])
    evidence, class_weights = rows.evidence_weights(split, own), rows.class_weights(split, own)
    weights = evidence * class_weights
    if head.question.exclusive:  # A class's only row is never in training when it is scored.
        counts = np.bincount(rows.gold["train"].astype(int), minlength=len(head.labels))
        weights *= counts[rows.gold[split][own].astype(int)] > 1
    heads = learner.calibrate(by_head, targets, weights)
    values, losses = heads.outputs(by_head), heads.losses(by_head, targets)
    if learner.biased:  # So many numbers were fitted to these rows that they would be flattered.
        fold_of = np.unique(rows.groups[split][own], return_inverse=True)[1] % _INNER_FOLDS
        for is_held in (fold_of == fold for fold in np.unique(fold_of)):
            others = learner.calibrate(by_head[:, ~is_held], targets[~is_held], weights[~is_held])
            values[is_held] = others.outputs(by_head[:, is_held])
            losses[is_held] = others.losses(by_head[:, is_held], targets[is_held])
    tuned = head.question.tuned_thresholds(
        Tuning(str(settings.metric), targets, values, evidence, class_weights)
    )
    if head.positive_label is not None and settings.threshold is not None:
        tuned[head.positive_label] = settings.threshold
    held = rows.outputs(dataclasses.replace(head, thresholds=tuned), split, own, values)
    held = held.replace(losses=losses * weights)
    return Candidate(spec, blend, folds, results, heads, held)


def best(
    candidates: Sequence[Candidate],
    metric: str | None,
    *,
    can_average: bool,
    has_floor: bool = True,
) -> Candidate:
    """By the user's metric if one is named, and else by the loss, which is far less noisy.

    A default stands unless another's loss is lower by a standard error. It is the half-tuned
    encoder, or for matching pairs the frozen one, which was trained for that very task. Where the
    folds' encoders can be averaged, their mean is the better default. It has seen every row, so it
    takes the scores and the calibration that they have one by one. No default stands if its loss
    is above the frozen encoder's, but in a run that began before there was that floor.
    """
    if metric:
        return max(candidates, key=lambda c: (gain(metric, c.score(metric)), -c.held.losses.mean()))
    lowest = min(candidates, key=lambda c: float(c.held.losses.mean()))
    by_blend = {c.blend: c for c in candidates if c.spec.pair_encoding == lowest.spec.pair_encoding}
    default = by_blend.get(0.5 if lowest.heads else 0.0, lowest)
    chosen = lowest if linear.clearly_lower(lowest.held.losses, default.held.losses) else default
    preferred = [chosen]
    if chosen.blend == 0.5 and can_average:
        preferred.insert(0, dataclasses.replace(by_blend[1.0], averaged=True))
    floor = by_blend[0.0].held.losses.mean() if has_floor else np.inf
    return next((c for c in preferred if c.held.losses.mean() <= floor), lowest)


def finished_model(
    plan: TrainPlan,
    encoder: StoredModel,
    chosen: Candidate,
    fitted: Sequence[Sequence[Linear]],
    embedded: EmbeddedRows,
) -> tuple[StoredModel, list[Outputs]]:
    """The chosen encoder, with a calibrated head and held-out figures for each question; and
    each one's held-out rows.

    `fitted` are each one's heads to merge, and `embedded` has this encoder's vectors.
    """
    cosines, references = _held_out_cosines(chosen, embedded), None
    if cosines is not None:
        vectors = embedded.vectors("train", embedded.sampled(plan.trained))
        references = embedded.references(vectors, plan.trained)
    weights, held = dict(encoder.weights), []
    for question, own, heads in zip(plan.questions, chosen.each, fitted, strict=True):
        near = None if cosines is None else cosines[question.has(*held_rows(chosen.folds))]
        source = "folds" if plan.refits else "dev"
        held.append(held_out.after_training(own.held, cosines=near, source=source))
        weights |= own.heads.merged(heads) if own.heads else {}
    if plan.rows.teaching is Teaching.MACHINE:  # Agreeing with it promises nothing.
        held, references = [own.held for own in chosen.each], None
    spec = dataclasses.replace(encoder.spec, heads=tuple(own.head for own in held))
    seen = Seen.read(plan.encoder.source.folder).adding(
        plan.rows.texts("train", plan.trained), plan.rows.texts(*held_rows(chosen.folds))
    )
    return StoredModel(spec, encoder.vocabulary, weights, references, seen), held


def _held_out_cosines(chosen: Candidate, embedded: EmbeddedRows) -> np.ndarray | None:
    """Of each held-out row to the nearest reference of its own fold, if the folds have vectors."""
    cosines = []
    for fold, (_, held, trained) in zip(chosen.folds, chosen.results, strict=True):
        if held is None or trained is None:
            return None
        cosines.append(
            familiarity.nearest_cosines(held, embedded.references(trained, fold.trained))
        )
    return np.concatenate(cosines)
