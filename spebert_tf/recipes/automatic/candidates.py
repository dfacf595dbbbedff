"""The models that `train` chooses among, each scored on rows that it did not train on.

A candidate's encoder is a blend of weights: 0 is the frozen encoder, 1 the fine-tuned one, and 0.5
their mean, which often beats both on few rows (Wortsman et al., 2022).
"""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spebert_tf.learning import linear, thresholds
from spebert_tf.learning.folds import Fold
from spebert_tf.learning.linear import Calibration, Linear
from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.model_folder.spec import ModelSpec
from spebert_tf.recipes.automatic.heads import Heads
from spebert_tf.recipes.automatic.vectors import Vectors
from spebert_tf.settings.automatic import TrainSettings
from spebert_tf.targets import match
from spebert_tf.targets.base import gain
from spebert_tf.targets.label_set import LabelSet

_NAMES = {0.0: "frozen encoder", 0.5: "half-tuned encoder", 1.0: "fine-tuned encoder"}


class FoldResult(NamedTuple):
    """What one encoder made of one fold. A fold that release 0.2 finished has no vectors."""

    logits: np.ndarray  # [heads, held rows, units]; for matching pairs, [1, held rows] ranks.
    held_vectors: np.ndarray | None = None  # [held rows, sequences, size]
    trained_vectors: np.ndarray | None = None  # Of `Heads.sampled(fold.trained)`.


@dataclasses.dataclass(frozen=True)
class Candidate:
    """`gold`, `outputs` and `losses` are those of the folds' held-out rows, in the folds' order."""

    spec: ModelSpec  # Its head has its thresholds.
    blend: float
    results: Sequence[FoldResult]
    calibration: Calibration | None  # None for matching pairs.
    gold: np.ndarray
    outputs: np.ndarray
    losses: np.ndarray
    averaged: bool = False  # The model will be the mean of the folds' encoders and the final one.
    title: str | None = None  # In place of the name that its encoder would give it.

    @property
    def head(self) -> HeadSpec:
        return self.spec.heads[0]

    @property
    def name(self) -> str:
        if self.title:
            return self.title
        if self.averaged:
            return "mean of the fine-tuned encoders"
        pairs = "siamese, " if self.spec.pair_encoding == "separate" else "joint, "
        return (pairs if self.head.is_pair else "") + _NAMES[self.blend]

    def score(self, metric: str) -> float:
        target = self.head.target
        return float(target.score(self.gold, target.decode(self.outputs))[metric])


def run_fold(heads: Heads, vectors: Vectors, fitted: Sequence[Linear], fold: Fold) -> FoldResult:
    """`fitted` are the heads that the fold's training rows gave; matching pairs have none."""
    held = vectors.of(fold.split, fold.held)
    if not fitted:
        gold = heads.rows.gold[fold.split][fold.held]
        return FoldResult(match.ranks(gold, held[:, 0], held[:, 1])[None])
    features = heads.features(vectors, fold.split, fold.held)
    logits = np.stack([head.logits(features) for head in fitted])
    return FoldResult(logits, held, vectors.of("train", heads.sampled(fold.trained)))


def calibrated(
    spec: ModelSpec,
    blend: float,
    results: Sequence[FoldResult],
    *,
    heads: Heads,
    folds: Sequence[Fold],
    settings: TrainSettings,
) -> Candidate:
    """Calibrates an encoder's held-out logits, and tunes its thresholds."""
    split, held = folds[0].split, np.concatenate([fold.held for fold in folds])
    by_head, gold = np.hstack([result.logits for result in results]), heads.rows.gold[split][held]
    if isinstance(heads.spec.target, match.Match):
        return Candidate(spec, blend, results, None, gold, by_head[0], 1 - 1 / by_head[0])
    learner = heads.learner
    evidence = heads.rows.evidence_weights(split, held)
    class_weights = heads.rows.class_weights(split, held)
    weights = evidence * class_weights
    if learner.link.coupled:  # A class's only row is never in training when it is scored.
        weights *= heads.label_counts[gold.astype(int)] > 1
    calibration = learner.calibrate(by_head, gold, weights)
    logits = calibration.logits(by_head)
    outputs = learner.outputs(logits)
    tuned = _thresholds(
        heads.spec, settings, learner.targets(gold), outputs, weights=(evidence, class_weights)
    )
    spec = dataclasses.replace(spec, heads=(dataclasses.replace(heads.spec, thresholds=tuned),))
    losses = learner.losses(logits, gold) * weights
    return Candidate(spec, blend, results, calibration, gold, outputs, losses)


def _thresholds(
    head: HeadSpec,
    settings: TrainSettings,
    targets: np.ndarray,
    outputs: np.ndarray,
    *,
    weights: tuple[np.ndarray, np.ndarray],
) -> dict[str, float]:
    (evidence, class_weights), tuned = weights, {}
    positive = getattr(head.target, "positive", None)
    if isinstance(head.target, LabelSet):
        values = thresholds.for_label_set(targets, outputs, str(settings.metric), evidence)
        tuned = dict(zip(head.labels, values, strict=True))
    elif settings.metric == "f1" and positive is not None:
        true = targets[:, positive]
        best = thresholds.best_threshold(true, outputs[:, positive], evidence)
        tuned[head.labels[positive]] = thresholds.under_class_weights(best, true, class_weights)
    if head.positive_label is not None and settings.threshold is not None:
        tuned[head.positive_label] = settings.threshold
    return tuned


def best(candidates: Sequence[Candidate], metric: str | None, *, can_average: bool) -> Candidate:
    """By the user's metric if one is named, and else by the loss, which is far less noisy.

    A default stands unless another's loss is lower by a standard error. It is the half-tuned
    encoder, or for matching pairs the frozen one, which was trained for that very task. Where the
    folds' encoders can be averaged, their mean is the better default. It has seen every row, so it
    takes the scores and the calibration that they have one by one.
    """
    if metric:
        return max(candidates, key=lambda c: (gain(metric, c.score(metric)), -c.losses.mean()))
    lowest = min(candidates, key=lambda c: float(c.losses.mean()))
    by_blend = {c.blend: c for c in candidates if c.spec.pair_encoding == lowest.spec.pair_encoding}
    default = by_blend.get(0.5 if lowest.calibration else 0.0, lowest)
    chosen = lowest if linear.clearly_lower(lowest.losses, default.losses) else default
    if chosen.blend == 0.5 and can_average:
        return dataclasses.replace(by_blend[1.0], averaged=True)
    return chosen
