"""Fine-tunes one model again and again, and blends the result with the pretrained weights.

A blend of 0 is the frozen encoder, 1 the fine-tuned one, and 0.5 the mean of their weights, which
often beats both on few rows (Wortsman et al., 2022).
"""

import dataclasses
import functools
import math
import re
from collections.abc import Sequence

import numpy as np

from spebert_tf.learning import linear
from spebert_tf.learning.linear import Linear
from spebert_tf.recipes import common
from spebert_tf.recipes.automatic import continuing
from spebert_tf.recipes.automatic.averaging import EncoderMean
from spebert_tf.recipes.automatic.choices import Choices
from spebert_tf.recipes.automatic.planning import HEAD, learning_rate_of
from spebert_tf.recipes.automatic.rounds import Round
from spebert_tf.recipes.planning.plan import Plan
from spebert_tf.settings.automatic import TrainSettings
from spebert_tf.targets.base import LOWER_IS_BETTER, gain
from spebert_tf.targets.number import Number
from spebert_tf.text.features import Featurizer, Tokens
from spebert_tf.training import objectives
from spebert_tf.training.checkpoints import Progress
from spebert_tf.training.objectives import Objective
from spebert_tf.training.scoring import Scorer
from spebert_tf.training.stages import Stage
from spebert_tf.training.summaries import Summaries
from spebert_tf.training.trainer import Trainer

_HEAD_SPEED = 10.0  # The head's learning rate over the encoder's.
_SMOOTHING = 0.1
_PROTOTYPE_REACH = 8.0  # Of a logit, at the start.
_MANY_LABELS = 50
_SAMPLED_ROWS = (3000, 20_000)  # The least and the most that linear heads are fitted on.


class Tuner:
    """One model, its records and its optimiser.

    Attributes:
        link: how the head predicts, or None for matching pairs, which have no linear head.
        gold: by split, with numbers as z-scores.
        sample: the training rows that linear heads are fitted on.
        tuned: the encoder's weights at a blend of 1.
        encoders: gathers the folds' encoders, if they learn by the contrastive loss.
    """

    def __init__(self, plan: Plan[TrainSettings], trainer: Trainer, summaries: Summaries) -> None:
        self.plan = plan
        self.records = common.records_for(plan, HEAD).splits
        self.model = common.pretrained_model(plan, trainer.devices)
        self.head = self.model.heads[HEAD]
        self.scorer = Scorer(self.model, trainer.devices, summaries, plan.settings.eval_batch_size)
        self.link = linear.LINKS.get(type(self.head.spec.target))
        train = self.records["train"]
        is_number = isinstance(self.head.spec.target, Number)
        exact = train.targets.astype(float)
        self.mean, self.spread = (
            (float(exact.mean()), float(exact.std())) if is_number else (0.0, 1.0)
        )
        self.gold = {
            name: ((file.targets - self.mean) / self.spread).astype(np.float32)
            for name, file in self.records.items()
        }
        count = int(
            np.clip(self.steps(len(train)) * plan.settings.train_batch_size / 3, *_SAMPLED_ROWS)
        )
        self.sample = np.sort(np.random.RandomState(0).permutation(len(train))[:count])

        self._trainer = trainer
        choices = Choices(**plan.config.recipe or {})
        self.contrastive, self.ordinal = choices.contrastive, choices.ordinal
        self.encoders = EncoderMean()
        frozen = self.model.embedding_table_names
        weights = {k: w for k, w in self.model.named_weights().items() if k not in frozen}
        self._head = {k: w for k, w in weights.items() if k.startswith("heads.")}
        self._body = {k: w for k, w in weights.items() if k not in self._head}
        self._pretrained = self.tuned = {name: w.get() for name, w in self._body.items()}
        self._stepper = trainer.encoder_stepper(weights, dict.fromkeys(self._head, _HEAD_SPEED))
        self.kept = None
        if self.link:
            self._random_head, self._names = self._current_head().weights, _name_tokens(plan)
            self._frozen = self._features("train", self.sample)
            self.kept = continuing.kept_head(plan.encoder, self.head.spec, self._frozen.shape[1])

    def steps(self, rows: int) -> int:
        settings = self.plan.settings
        if settings.max_steps is not None:
            return settings.max_steps
        return math.ceil(settings.num_train_epochs * math.ceil(rows / settings.train_batch_size))

    def tune(self, name: str, own: Round, deadline: float | None) -> Progress:
        """Trains from the pretrained weights, or resumes."""
        settings, train = self.plan.settings, self.records["train"]
        self.blend(0)
        self._stepper.optimizer.reset()
        if self.link:
            self.set_head(self._first_head(np.intersect1d(own.trained, self.sample)))
        objective = self._objective(own.trained)
        metric = str(settings.metric)
        stage = Stage(
            name,
            [common.class_weighted(objective, train, self.model, settings.class_weight)],
            batch_size=settings.train_batch_size,
            epochs=settings.num_train_epochs,
            learning_rate=learning_rate_of(self.plan.spec, settings.learning_rate or 0.0),
            seed=settings.seed,
            max_steps=self.steps(len(own.trained)),
            evaluate=functools.partial(self._dev_score, own) if settings.watches_epochs else None,
            metric=f"minus {metric}" if metric in LOWER_IS_BETTER else metric,
            deadline=deadline,
        )
        progress = self._trainer.train(stage, self._stepper)
        self.tuned = {name: weight.get() for name, weight in self._body.items()}
        return progress

    def _objective(self, rows: np.ndarray) -> Objective:
        model, head, train = self.model, self.head, self.records["train"]
        if self.contrastive:
            return objectives.contrastive(model, head, train, rows, self._names)
        return objectives.through_encoder(
            model, head, train, rows, targets=self.gold["train"], smoothing=_SMOOTHING
        )

    def _dev_score(self, own: Round, step: int) -> float:
        evaluation = self.scorer.evaluate(HEAD, self.records[own.split], own.held)
        scores = dataclasses.replace(evaluation, targets=self.gold[own.split][own.held]).scores
        self.scorer.summaries.scalars("epochs", scores, step)
        metric = str(self.plan.settings.metric)
        return gain(metric, scores[metric])

    def blend(self, share: float) -> None:
        for name, weight in self._body.items():
            weight.set((1 - share) * self._pretrained[name] + share * self.tuned[name])
        self._blend = share

    def set_head(self, head: Linear) -> None:
        self._head[f"heads.{HEAD}.weight"].set(head.weights)
        self._head[f"heads.{HEAD}.bias"].set(head.bias)

    def features(self, split: str, rows: np.ndarray) -> np.ndarray:
        """What the head reads, with the current blend."""
        if self._blend == 0 and split == "train" and np.isin(rows, self.sample).all():
            return self.frozen_features(rows)
        return self._features(split, rows)

    def frozen_features(self, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self._frozen[np.searchsorted(self.sample, rows)])

    def _features(self, split: str, rows: np.ndarray) -> np.ndarray:
        return np.asarray(self.head.features(self.scorer.embed(self.records[split], rows)[0]))

    def targets(self, split: str, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """[rows, units] for the link, and each row's weight."""
        assert self.link
        targets = self.link.targets(self.gold[split][rows], len(self.head.spec.labels))
        weights = np.ones(len(rows), np.float32)
        if self.plan.settings.class_weight == "balanced":
            weights = 1 / (targets @ targets.sum(axis=0))
        return targets, weights / weights.mean()

    def heads(self, trained: np.ndarray) -> list[Linear]:
        """The head that trained with the encoder, if one did, and those fitted to the blend.

        The ordinal one, if any, comes last.
        """
        assert self.link
        own, rows = self._current_head(), np.intersect1d(trained, self.sample)
        if self.kept is not None:  # A new fit would forget what the earlier rows taught.
            first = self._first_head(rows)
            return [Linear(*(a + self._blend * (b - a) for a, b in zip(first, own, strict=True)))]
        features, (targets, weights) = self.features("train", rows), self.targets("train", rows)
        if self._names:
            named = self.head.features(self.scorer.embedder(self._names).vectors)
            features = np.vstack([features, named])
            targets = np.vstack([targets, np.eye(len(named), dtype=np.float32)])
            weights = np.append(weights, np.ones(len(named), np.float32))
        fitted = [linear.fit_linear(self.link, features, targets, weights)]
        if self.ordinal:
            fitted.append(linear.fit_ordinal(features, targets, weights))
        return fitted if self.contrastive else [own, *fitted]

    def _current_head(self) -> Linear:
        return Linear(*(self._head[f"heads.{HEAD}.{name}"].get() for name in ("weight", "bias")))

    def _first_head(self, rows: np.ndarray) -> Linear:
        assert self.link
        features, (targets, weights) = self.frozen_features(rows), self.targets("train", rows)
        kept = self.kept
        if not self.head.spec.labels:
            if kept is None:
                return linear.fit_linear(self.link, features, targets, weights)
            return Linear(kept.weights / self.spread, (kept.bias - self.mean) / self.spread)
        mean = features.mean(axis=0)
        start = self._random_head + _prototypes(features, targets)
        prior = linear.prior_logits(self.link, targets * weights[:, None])
        head = Linear(start, prior - start @ mean)
        if kept is not None:
            head.weights[: len(kept.bias)], head.bias[: len(kept.bias)] = kept
        return head


def _prototypes(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Points each label's weights at the mean of its rows.

    With many labels, each gets too few steps to find that direction. With few, a good start leaves
    the encoder less to learn from, and ends worse.
    """
    toward = targets.T @ (features - features.mean(axis=0))
    toward /= np.maximum(np.linalg.norm(toward, axis=1, keepdims=True), 1e-6)
    reach = _PROTOTYPE_REACH * min(len(toward) / _MANY_LABELS, 1)
    return np.asarray(toward * reach / np.linalg.norm(features, axis=1).mean())


def label_names(labels: Sequence[str]) -> list[str]:
    """Each label's name, as one more example of it, if each has words of its own."""
    names = [re.sub(r"[\W_]+", " ", label).strip() for label in labels]
    worded = {name.casefold() for name in names if name and not re.search(r"\d", name)}
    return names if len(worded) == len(names) else []


def _name_tokens(plan: Plan[TrainSettings]) -> list[Tokens]:
    (head,) = plan.spec.heads
    if head.is_pair or plan.spec.needs_parts:
        return []
    featurizer = Featurizer(plan.encoder.vocabulary, plan.spec.max_seq_length, "joint", None)
    encoded = featurizer.encode([(name,) for name in label_names(head.labels)])
    return [each.sequences[0] for each in encoded]
