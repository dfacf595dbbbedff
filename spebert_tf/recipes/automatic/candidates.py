"""The models that `train` chooses among, each judged on rows that it did not train on."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from spebert_tf.learning import linear, thresholds
from spebert_tf.learning.linear import Calibration
from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.recipes.automatic.planning import HEAD
from spebert_tf.recipes.automatic.rounds import Round
from spebert_tf.recipes.automatic.tuner import Tuner
from spebert_tf.targets.base import gain
from spebert_tf.targets.label_set import LabelSet

_NAMES = {0.0: "frozen encoder", 0.5: "half-tuned encoder", 1.0: "fine-tuned encoder"}


@dataclasses.dataclass(frozen=True)
class Candidate:
    tuner: Tuner
    blend: float
    calibration: Calibration | None
    head: HeadSpec  # With its thresholds.
    gold: np.ndarray
    outputs: np.ndarray
    losses: np.ndarray
    averaged: bool = False  # The model will be the mean of the folds' encoders and the final one.

    @property
    def name(self) -> str:
        if self.averaged:
            return "mean of the fine-tuned encoders"
        spec = self.tuner.model.spec
        pairs = "siamese, " if spec.pair_encoding == "separate" else "joint, "
        return (pairs if self.head.is_pair else "") + _NAMES[self.blend]

    def score(self, metric: str) -> float:
        target = self.head.target
        return float(target.score(self.gold, target.decode(self.outputs))[metric])


def held_out_logits(tuner: Tuner, own: Round, blend: float) -> np.ndarray:
    """[heads, rows, units] of the model that was just tuned; for matching pairs, ranks."""
    tuner.blend(blend)
    if tuner.link is None:
        return tuner.scorer.evaluate(HEAD, tuner.records[own.split], own.held).outputs[None]
    features = tuner.features(own.split, own.held)
    return np.stack([head.logits(features) for head in tuner.heads(own.trained)])


def judge(
    tuner: Tuner, blend: float, by_head: np.ndarray, split: str, rows: np.ndarray
) -> Candidate:
    """Calibrates a blend's held-out logits, and tunes its thresholds."""
    head, gold = tuner.head.spec, tuner.records[split].targets[rows]
    if tuner.link is None:
        return Candidate(tuner, blend, None, head, gold, by_head[0], 1 - 1 / by_head[0])
    targets, weights = tuner.targets(split, rows)
    if tuner.link.coupled:  # A class's only row is never in training when it is scored.
        counts = np.bincount(tuner.gold["train"].astype(int), minlength=len(head.labels))
        weights = weights * (counts[gold.astype(int)] > 1)
    calibrate = linear.calibrate_on_trial if tuner.ordinal else linear.calibrate
    calibration = calibrate(tuner.link, by_head, targets, weights)
    logits = calibration.logits(by_head)
    outputs = tuner.link.outputs(logits)
    if not head.labels:
        outputs = tuner.mean + tuner.spread * outputs[:, 0]
    head = dataclasses.replace(head, thresholds=_thresholds(tuner, targets, outputs))
    losses = tuner.link.losses(logits, targets) * weights
    return Candidate(tuner, blend, calibration, head, gold, outputs, losses)


def _thresholds(tuner: Tuner, targets: np.ndarray, outputs: np.ndarray) -> dict[str, float]:
    settings, head, tuned = tuner.plan.settings, tuner.head.spec, {}
    if isinstance(head.target, LabelSet):
        values = thresholds.for_label_set(targets, outputs, str(settings.metric))
        tuned = dict(zip(head.labels, values, strict=True))
    elif (
        settings.metric == "f1" and (positive := getattr(head.target, "positive", None)) is not None
    ):
        best = thresholds.best_threshold(targets[:, positive], outputs[:, positive])
        tuned[head.labels[positive]] = best
    if head.positive_label is not None and settings.threshold is not None:
        tuned[head.positive_label] = settings.threshold
    return tuned


def best(candidates: Sequence[Candidate], metric: str | None) -> Candidate:
    """By the user's metric if one is named, and else by the loss, which is far less noisy.

    A hedge stands unless another's loss is lower by a standard error. It is the half-tuned
    encoder, or for matching pairs the frozen one, which was trained for that very task. Where the
    folds' encoders were gathered, their mean is the better hedge. It has seen every row, so it
    takes the scores and the calibration that they have one by one.
    """
    if metric:
        return max(candidates, key=lambda c: (gain(metric, c.score(metric)), -c.losses.mean()))
    lowest = min(candidates, key=lambda c: float(c.losses.mean()))
    safe = 0.5 if lowest.calibration else 0.0
    hedge = next((c for c in candidates if c.tuner is lowest.tuner and c.blend == safe), lowest)
    chosen = lowest if linear.clearly_lower(lowest.losses, hedge.losses) else hedge
    if chosen.blend == 0.5 and chosen.tuner.encoders.count:
        tuned = next(c for c in candidates if c.tuner is chosen.tuner and c.blend == 1)
        return dataclasses.replace(tuned, averaged=True)
    return chosen
