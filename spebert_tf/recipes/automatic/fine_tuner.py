"""Fine-tunes one Keras model again and again, each time from the pretrained weights."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from spebert_tf.learning.folds import Fold
from spebert_tf.learning.linear import Linear
from spebert_tf.model_folder.stored_model import StoredModel
from spebert_tf.modeling import storage
from spebert_tf.recipes import common
from spebert_tf.recipes.automatic.choices import Choices
from spebert_tf.recipes.automatic.heads import Heads
from spebert_tf.recipes.automatic.planning import HEAD, learning_rate_of, steps_for
from spebert_tf.recipes.automatic.vectors import Vectors, name_tokens
from spebert_tf.recipes.planning.plan import Plan
from spebert_tf.runs.outputs import Evaluation
from spebert_tf.settings.automatic import TrainSettings
from spebert_tf.targets.base import LOWER_IS_BETTER, gain
from spebert_tf.text.features import Tokens
from spebert_tf.training import objectives
from spebert_tf.training.checkpoints import Snapshot
from spebert_tf.training.objectives import Objective
from spebert_tf.training.scoring import Scorer
from spebert_tf.training.stages import Stage
from spebert_tf.training.summaries import Summaries
from spebert_tf.training.trainer import Trainer

_HEAD_SPEED = 10.0  # The head's learning rate over the encoder's.
_SMOOTHING = 0.1
_HEAD_WEIGHTS = (f"heads.{HEAD}.weight", f"heads.{HEAD}.bias")


class Tuned(NamedTuple):
    weights: Snapshot  # The encoder's.
    head: Linear | None  # If one trained with it.


class FineTuner:
    """One model, its records and its optimiser.

    Attributes:
        pretrained: the encoder's first weights, without the embedding tables, which never change.
    """

    def __init__(self, plan: Plan[TrainSettings], trainer: Trainer, summaries: Summaries) -> None:
        self.model = common.pretrained_model(plan, trainer.devices)
        self.trainer = trainer
        self._plan = plan
        self._records = common.records_for(plan, HEAD).splits
        self._scorer = Scorer(self.model, trainer.devices, summaries, plan.settings.eval_batch_size)
        self._names = name_tokens(plan.spec, plan.encoder.vocabulary)
        frozen = self.model.embedding_table_names
        weights = {k: w for k, w in self.model.named_weights().items() if k not in frozen}
        self._head = {name: weights[name] for name in _HEAD_WEIGHTS if name in weights}
        self._body = {name: weight for name, weight in weights.items() if name not in self._head}
        self._stepper = trainer.encoder_stepper(weights, dict.fromkeys(self._head, _HEAD_SPEED))
        self._noise = self._current_head().weights if self._head else 0.0
        self.pretrained: Snapshot = {name: weight.get() for name, weight in self._body.items()}
        self._loaded: Snapshot | None = self.pretrained

    def first_head(self, heads: Heads, trained: np.ndarray) -> Linear:
        return heads.first(trained, self._noise)

    def tune(self, name: str, fold: Fold, heads: Heads, deadline: float | None) -> Tuned:
        """Trains from the pretrained weights, or resumes."""
        settings, contrastive = self._plan.settings, Choices.of(self._plan.config).contrastive
        if self._head:
            first = self.first_head(heads, fold.trained)
            for weight, value in zip(self._head.values(), first, strict=True):
                weight.set(value)
        self._load(self.pretrained)
        self._loaded = None
        self._stepper.optimizer.reset()
        metric, dev_score = str(settings.metric), functools.partial(self._dev_score, fold, heads)
        stage = Stage(
            name,
            [self._objective(fold.trained, heads, contrastive=contrastive)],
            batch_size=settings.train_batch_size,
            epochs=settings.num_train_epochs,
            learning_rate=learning_rate_of(self._plan.spec, settings.learning_rate or 0.0),
            seed=settings.seed,
            max_steps=steps_for(settings, len(fold.trained)),
            evaluate=dev_score if settings.watches_epochs else None,
            metric=f"minus {metric}" if metric in LOWER_IS_BETTER else metric,
            deadline=deadline,
        )
        self.trainer.train(stage, self._stepper)
        weights = {name: weight.get() for name, weight in self._body.items()}
        return Tuned(weights, self._current_head() if self._head and not contrastive else None)

    def vectors(self, weights: Snapshot) -> Vectors:
        """The embeddings that the encoder gives with these weights."""

        def embed_rows(split: str, rows: np.ndarray) -> np.ndarray:
            self._load(weights)
            return self._scorer.embed(self._records[split], rows)[0]

        def embed_tokens(sequences: list[Tokens]) -> np.ndarray:
            self._load(weights)
            return self._scorer.embedder(sequences).vectors

        return Vectors(embed_rows, embed_tokens, self._names)

    def stored(self, weights: Snapshot, trained: np.ndarray) -> StoredModel:
        """The model with these weights, and with a tagger fitted on `trained` if it needs one."""
        self._load(weights)
        common.prepare_to_save(
            self._scorer,
            self.trainer,
            settings=self._plan.settings,
            records=self._records["train"],
            rows=trained,
        )
        return storage.stored_model(self.model)

    def evaluator(self, model: StoredModel, step: int) -> Callable[[str, np.ndarray], Evaluation]:
        """Scores rows of a split in float32, as `model` will be served."""

        @functools.cache
        def scorer() -> Scorer:
            return Scorer(
                storage.keras_model(model),
                self.trainer.devices,
                self._scorer.summaries,
                self._plan.settings.eval_batch_size,
            )

        return lambda split, rows: scorer().report(
            HEAD, self._records[split], rows, title=split, step=step, keep_vectors=True
        )

    def _load(self, weights: Snapshot) -> None:
        if weights is not self._loaded:
            for name, weight in self._body.items():
                weight.set(weights[name])
            self._loaded = weights

    def _current_head(self) -> Linear:
        return Linear(*(weight.get() for weight in self._head.values()))

    def _objective(self, rows: np.ndarray, heads: Heads, *, contrastive: bool) -> Objective:
        model, head, train = self.model, self.model.heads[HEAD], self._records["train"]
        if contrastive:
            objective = objectives.contrastive(model, head, train, rows, self._names)
        else:
            targets = heads.learner.standardized(heads.rows.gold["train"])
            objective = objectives.through_encoder(
                model, head, train, rows, targets=targets, smoothing=_SMOOTHING
            )
        weights = np.zeros(len(train), np.float32)
        weights[rows] = heads.rows.training_weights(rows)
        return dataclasses.replace(objective, row_weights=weights)

    def _dev_score(self, fold: Fold, heads: Heads, step: int) -> float:
        evaluation = self._scorer.evaluate(HEAD, self._records[fold.split], fold.held)
        if self._head:
            gold = heads.learner.standardized(heads.rows.gold[fold.split][fold.held])
            evaluation = dataclasses.replace(evaluation, targets=gold)
        self._scorer.summaries.scalars("epochs", evaluation.scores, step)
        metric = str(self._plan.settings.metric)
        return gain(metric, evaluation.scores[metric])
