"""The one way from vectors to a calibrated head, for `train`, `distill` and the labelling page.

    heads = learner.fit(features, targets)              on the training rows
    calibrated = learner.calibrate(logits, targets)     on held-out rows' logits of those heads
    calibrated.merged(heads)                            the one head that a model stores

Shapes: N rows, F features, U units of output, H heads. Targets may be soft.
"""

import dataclasses
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spebert_tf.core.arrays import unit
from spebert_tf.data.questions.base import Question
from spebert_tf.learning import linear
from spebert_tf.learning.folds import ALWAYS_TRAINED
from spebert_tf.learning.linear import Linear, Prior, Scaling
from spebert_tf.models.stored.spec import HeadSpec

FEWEST_TO_WEIGH = 20  # People's labels, beside a machine's.
_STRONG_PENALTY = 15.0  # Over the usual one.


@dataclasses.dataclass(frozen=True)
class Learner:
    """Numbers are learnt as z-scores, by `mean` and `spread`.

    Attributes:
        ordinal: the labels may be in order, so an ordinal head is tried too.
        hedged: a strongly penalised head stands beside the usual one. Where labels are noisy, it
            is the better, and the calibration gives it the weight.
        biased: some heads learnt a machine's labels, so calibration may shift any label.
    """

    question: Question
    mean: float = 0.0
    spread: float = 1.0
    ordinal: bool = False
    hedged: bool = False
    biased: bool = False

    @classmethod
    def for_gold(
        cls, question: Question, gold: np.ndarray, *, ordinal: bool = False, hedged: bool = False
    ) -> "Learner":
        if not question.numeric:
            return cls(question, ordinal=ordinal, hedged=hedged)
        mean, spread = float(gold.mean(dtype=float)), float(gold.std(dtype=float)) or 1.0
        return cls(question, mean, spread, hedged=hedged)

    def standardized(self, gold: np.ndarray) -> np.ndarray:
        return np.asarray((gold - self.mean) / self.spread, np.float32)

    def targets(self, gold: np.ndarray) -> np.ndarray:
        """[N, U]."""
        return self.question.targets(self.standardized(gold))

    def fit(
        self,
        features: np.ndarray,
        targets: np.ndarray,
        weights: np.ndarray | None = None,
        *,
        named: np.ndarray | None = None,
    ) -> list[Linear]:
        """A logistic or ridge regression, and then any hedge and any ordinal head.

        `named` has the features of each label's name, which is one more example of it.
        """
        weights = np.ones(len(targets), np.float32) if weights is None else weights
        if named is not None:
            features = np.vstack([features, named])
            targets = np.vstack([targets, np.eye(len(named), dtype=np.float32)])
            weights = np.append(weights, np.ones(len(named), np.float32))
        question = self.question
        heads = [
            linear.fit_linear(question, features, targets, weights, penalty=by * question.penalty)
            for by in ((1, _STRONG_PENALTY) if self.hedged else (1,))
        ]
        if self.ordinal:
            heads.append(linear.fit_ordinal(features, targets, weights))
        return heads

    def calibrate(
        self, by_head: np.ndarray, targets: np.ndarray, weights: np.ndarray | None = None
    ) -> "CalibratedHeads":
        """Takes held-out logits, [H, N, U]. An ordinal head must clearly lower their loss."""
        weights = np.ones(len(targets), np.float32) if weights is None else weights
        question, prior = self.question, Prior.usual(self.question, targets)
        if self.biased and question.exclusive:
            prior = prior._replace(shifts=np.diag(targets.any(axis=0).astype(float)))
        every = CalibratedHeads(
            self, linear.fit_scaling(question, by_head, targets, weights, prior)
        )
        if not self.ordinal:
            return every
        scales, shift = linear.fit_scaling(question, by_head[:-1], targets, weights, prior)
        plain = CalibratedHeads(self, Scaling(np.pad(scales, [(0, 1), (0, 0)]), shift))
        losses = (each.losses(by_head, targets) * weights for each in (every, plain))
        return every if linear.clearly_lower(*losses) else plain

    def cross_validated(
        self, features: np.ndarray, targets: np.ndarray, fold_of: np.ndarray, *, share: float
    ) -> np.ndarray:
        """The calibrated outputs of the rows with a fold, each from a `share` of the others."""
        by_head = self.held_out_logits(features, targets, fold_of, share=share)
        return self.calibrate(by_head, targets[fold_of != ALWAYS_TRAINED]).outputs(by_head)

    def held_out_logits(
        self,
        features: np.ndarray,
        targets: np.ndarray,
        fold_of: np.ndarray,
        *,
        share: float = 1.0,
        weights: np.ndarray | None = None,
        named: np.ndarray | None = None,
    ) -> np.ndarray:
        """[H, rows with a fold, U], in the rows' order."""
        scored, parts = fold_of != ALWAYS_TRAINED, []
        order = np.flatnonzero(scored)[np.argsort(fold_of[scored], kind="stable")]
        for fold in np.unique(fold_of[scored]):
            others = np.random.RandomState(fold).permutation(np.flatnonzero(fold_of != fold))
            rows = others[: max(round(share * len(others)), 1)]
            own = None if weights is None else weights[rows]
            heads = self.fit(features[rows], targets[rows], own, named=named)
            parts.append(logits_of(heads, features[fold_of == fold]))
        return np.asarray(np.hstack(parts)[:, np.argsort(order)])

    def from_own_scale(self, head: Linear) -> Linear:
        """Of a head as a model stores it."""
        return Linear(head.weights / self.spread, (head.bias - self.mean) / self.spread)


class CalibratedHeads(NamedTuple):
    """How the logits of some heads, [H, N, U], become one answer."""

    learner: Learner
    scaling: Scaling

    def outputs(self, by_head: np.ndarray) -> np.ndarray:
        """Probabilities, [N, U], or numbers on their own scale, [N]."""
        learner = self.learner
        outputs = learner.question.activated(self.scaling.logits(by_head))
        return (
            learner.mean + learner.spread * outputs[:, 0] if learner.question.numeric else outputs
        )

    def losses(self, by_head: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return self.learner.question.losses(self.scaling.logits(by_head), targets)

    def merged(self, heads: Sequence[Linear]) -> dict[str, np.ndarray]:
        """The one head that gives those outputs, by the names that a model stores it under."""
        learner, (weights, bias) = self.learner, self.scaling.merged(heads)
        own = learner.spread * weights, learner.spread * bias + learner.mean
        names = weight_names(learner.question.name)
        return {name: value.astype(np.float32) for name, value in zip(names, own, strict=True)}


def weight_names(head: str) -> tuple[str, str]:
    return f"heads.{head}.weight", f"heads.{head}.bias"


def logits_of(heads: Sequence[Linear], features: np.ndarray) -> np.ndarray:
    """[H, N, U]."""
    return np.stack([head.logits(features) for head in heads])


def head_features(head: HeadSpec, vectors: np.ndarray) -> np.ndarray:
    """What a head's layer reads, as in models/keras/heads.py: [N, sequences, size] -> [N, F]."""
    if head.kind == "cosine_regression":
        return np.asarray(unit(vectors).prod(axis=1).sum(axis=1, keepdims=True))
    vectors = head.view(vectors)
    blocks = list((head.input_norm * unit(vectors) if head.input_norm else vectors).swapaxes(0, 1))
    if len(blocks) == 2 and head.pair_features == "rich":
        u, v = blocks
        blocks += [np.abs(u - v), u * v]
    return np.hstack(blocks)


def label_names(labels: Sequence[str]) -> list[str]:
    """Each label's name, as one more example of it, if each has words of its own."""
    names = [re.sub(r"[\W_]+", " ", label).strip() for label in labels]
    worded = {name.casefold() for name in names if name and not re.search(r"\d", name)}
    return names if len(worded) == len(names) else []
