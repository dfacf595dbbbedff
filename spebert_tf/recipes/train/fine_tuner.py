"""Fine-tunes one Keras model again and again, each time from the pretrained weights."""

import dataclasses
import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np

from spebert_tf.data.questions.base import LOWER_IS_BETTER, gain
from spebert_tf.engine import objectives
from spebert_tf.engine.checkpoints import Snapshot
from spebert_tf.engine.objectives import Objective
from spebert_tf.engine.records.reader import RecordFile
from spebert_tf.engine.scoring import Scorer
from spebert_tf.engine.stages import Stage
from spebert_tf.engine.tensorboard import Summaries
from spebert_tf.engine.trainer import Trainer
from spebert_tf.inference.embedder import Embedder
from spebert_tf.learning.folds import Fold
from spebert_tf.learning.heads import head_features, weight_names
from spebert_tf.learning.linear import Linear
from spebert_tf.models.keras import storage
from spebert_tf.models.keras.model import SentenceModel
from spebert_tf.models.keras.weights import Weight
from spebert_tf.models.stored.model import StoredModel
from spebert_tf.models.stored.spec import QUERIES, ModelSpec
from spebert_tf.recipes import common
from spebert_tf.recipes.train import continuing, questions
from spebert_tf.recipes.train.candidates import EmbeddedRows, name_examples
from spebert_tf.recipes.train.choices import SAMPLED_ROWS
from spebert_tf.recipes.train.plan import HEAD, TrainPlan, learning_rate_of, steps_for
from spebert_tf.text.features import Featurizer, Tokens

HEAD_SPEED = 10.0  # The head's learning rate over the encoder's.
_QUERY_SPEED = 120.0  # Likewise. From zero, a query must tell tokens apart in a few dozen steps.
_SMOOTHING = 0.1
_SHARED_REACH = 0.5  # Of each head's start, where several must all move the one encoder.


class Tuned(NamedTuple):
    weights: Snapshot  # The encoder's.
    heads: dict[str, Linear]  # Those that trained with it, by name.


def _vectors(scorer: Scorer, records: RecordFile, rows: np.ndarray) -> np.ndarray:
    """[rows, sequences, size]."""
    found = scorer.embed(records, rows)[0]
    return found.reshape(len(rows), -1, found.shape[-1])


def _top_question(spec: ModelSpec, name: str) -> str:
    parent = spec.head(name).parent
    return _top_question(spec, parent) if parent else name


def tuned_weights(model: SentenceModel, plan: TrainPlan) -> dict[str, Weight]:
    fixed = tuple(model.embedding_table_names)
    if count := plan.choices.fixed_layers:  # No gradient then goes below the last of them.
        fixed = ("embeddings.", *(f"encoder.layer.{index}." for index in range(count)))
    return {name: own for name, own in model.named_weights().items() if not name.startswith(fixed)}


class FineTuner:
    """One model, its records and its optimiser.

    Attributes:
        pretrained: the encoder's first weights, without those that never change.
        frozen: the rows as those weights embed them.
        kept: by name, each head of the run that this one continues.
    """

    def __init__(
        self,
        plan: TrainPlan,
        spec: ModelSpec,
        trainer: Trainer,
        summaries: Summaries,
        records: Path,
    ) -> None:
        own = dataclasses.replace(plan, spec=spec)
        self.model = common.pretrained_model(own, trainer.devices)
        self.trainer = trainer
        self._plan = plan
        self._records = common.records_for(own, HEAD, records / spec.pair_encoding).splits
        self._scorer = Scorer(self.model, trainer.devices, summaries, plan.settings.eval_batch_size)
        self._places = {
            example.texts: (name, row)
            for name, split in reversed(list(plan.rows.data.splits.items()))
            for row, example in enumerate(split.examples)
        }
        self._featurizer = Featurizer(plan.encoder.vocabulary, spec.max_seq_length, "joint", None)
        weights = tuned_weights(self.model, plan)
        for name, value in continuing.first_queries(plan.encoder, spec).items():
            weights[name].set(value)
        self._heads = {
            head.name: [weights[name] for name in weight_names(head.name)]
            for head in spec.heads
            if not head.question.ranked
        }
        self._noise = {name: self._current_head(name).weights for name in self._heads}
        self._body = {name: w for name, w in weights.items() if not name.startswith("heads.")}
        tuned = plan.settings.tuned_question
        self._taught = [own for own in plan.questions if tuned in (None, own.name)]
        speeds = {name: HEAD_SPEED for own in self._taught for name in weight_names(own.name)}
        speeds |= {QUERIES: _QUERY_SPEED} if spec.queries else {}
        weights = {name: w for name, w in weights.items() if name in self._body or name in speeds}
        self._stepper = trainer.encoder_stepper(weights, speeds)
        self.pretrained: Snapshot = {name: weight.get() for name, weight in self._body.items()}
        self._loaded: Snapshot | None = self.pretrained
        alone = map(self.model.spec.alone, spec.heads)
        self.kept = {own.heads[0].name: continuing.kept_head(plan.encoder, own) for own in alone}
        seen = steps_for(plan.settings, len(plan.rows.every)) * plan.settings.train_batch_size
        self._sample = plan.sample(int(np.clip(seen / 3, *SAMPLED_ROWS)))
        self.frozen = self.embedded(self.pretrained)

    def first_head(self, question: TrainPlan, trained: np.ndarray) -> Linear:
        name, rows = question.name, question.own("train", trained)
        reach = _SHARED_REACH if len(self._taught) > 1 else 1.0
        return self.frozen.of(question).first_head(
            question.learner, rows, kept=self.kept[name], noise=self._noise[name], reach=reach
        )

    def tune(self, name: str, fold: Fold, deadline: float | None) -> Tuned:
        """Trains from the pretrained weights, or resumes."""
        settings, contrastive = self._plan.settings, self._plan.choices.contrastive
        with_heads = [own for own in self._taught if own.name in self._heads]
        for question in with_heads:
            first = self.first_head(question, fold.trained)
            for weight, value in zip(self._heads[question.name], first, strict=True):
                weight.set(value)
        self._load(self.pretrained)
        self._loaded = None
        self._stepper.optimizer.reset()
        metric, dev_score = str(settings.metric), functools.partial(self._dev_score, fold)
        if self.model.spec.together:
            metric, dev_score = "minus the loss", functools.partial(self._dev_gain, fold)
        stage = Stage(
            name,
            [self._objective(fold.trained, contrastive=contrastive)],
            batch_size=settings.train_batch_size,
            epochs=settings.num_train_epochs,
            learning_rate=learning_rate_of(self.model.spec, settings.learning_rate or 0.0),
            seed=settings.seed,
            max_steps=steps_for(settings, len(fold.trained)),
            evaluate=dev_score if settings.watches_epochs else None,
            metric=f"minus {metric}" if metric in LOWER_IS_BETTER else metric,
            deadline=deadline,
        )
        self.trainer.train(stage, self._stepper)
        weights = {name: weight.get() for name, weight in self._body.items()}
        heads = {own.name: self._current_head(own.name) for own in with_heads if not contrastive}
        return Tuned(weights, heads)

    def embedded(self, weights: Snapshot) -> EmbeddedRows:
        """The rows as the encoder sees them with these weights."""
        embedder = Embedder(functools.partial(self._embed, weights))
        return EmbeddedRows(self.model.spec, self._plan.rows, embedder, self._sample)

    def _embed(self, weights: Snapshot, examples: list[tuple[str, ...]]) -> np.ndarray:
        """A row is read from its record, which has its sentence parts. A label's name has none."""
        self._load(weights)
        places = [self._places.get(example, ("", 0)) for example in examples]
        vectors: dict[int, np.ndarray] = {}
        for split in sorted({split for split, _ in places}):
            own = [index for index, place in enumerate(places) if place[0] == split]
            if split:
                found = self._scorer.embed(
                    self._records[split], np.array([places[i][1] for i in own])
                )[0]
            else:
                found = self._scorer.embedder(self._tokens([examples[i] for i in own])).vectors
            vectors.update(zip(own, found.reshape(len(own), -1, found.shape[-1]), strict=True))
        return np.array([vectors[index] for index in range(len(examples))])

    def _tokens(self, names: list[tuple[str, ...]]) -> list[Tokens]:
        return [each.sequences[0] for each in self._featurizer.encode(names)]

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

    def evaluators(self, model: StoredModel, step: int) -> list[questions.Evaluate]:
        """Each question's. They score in float32, as `model` will be served."""

        @functools.cache
        def scorer() -> Scorer:
            return Scorer(
                storage.keras_model(model),
                self.trainer.devices,
                self._scorer.summaries,
                self._plan.settings.eval_batch_size,
            )

        @functools.cache
        def vectors(split: str) -> np.ndarray:
            return _vectors(scorer(), self._records[split], np.arange(len(self._records[split])))

        if model.spec.together:
            return [
                questions.evaluator(own, model, lambda split, rows: vectors(split)[rows])
                for own in self._plan.questions
            ]
        return [
            lambda split, rows: scorer().report(
                HEAD, self._records[split], rows, title=split, step=step, keep_vectors=True
            )
        ]

    def _load(self, weights: Snapshot) -> None:
        if weights is not self._loaded:
            for name, weight in self._body.items():
                weight.set(weights[name])
            self._loaded = weights

    def _current_head(self, name: str) -> Linear:
        return Linear(*(weight.get() for weight in self._heads[name]))

    def _objective(self, rows: np.ndarray, *, contrastive: bool) -> Objective:
        model, train = self.model, self._records["train"]
        if model.spec.together:
            lessons = {own.name: self._lesson(own, rows) for own in self._taught}
            return objectives.together(model, lessons, train, rows, smoothing=_SMOOTHING)
        head = model.heads[HEAD]
        if contrastive:
            objective = objectives.contrastive(
                model, head, train, rows, self._tokens(name_examples(model.spec))
            )
        else:
            targets = self._plan.learner.standardized(self._plan.rows.gold["train"])
            objective = objectives.through_encoder(
                model, head, train, rows, targets=targets, smoothing=_SMOOTHING
            )
        weights = np.zeros(len(train), np.float32)
        weights[rows] = self._plan.rows.training_weights(rows)
        return dataclasses.replace(objective, row_weights=weights)

    def _lesson(self, question: TrainPlan, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every row's target and weight. One that does not answer the question weighs nothing.

        The n questions of a hierarchy pull one way, where unrelated ones add up to sqrt(n).
        """
        gold = question.learner.standardized(question.rows.gold["train"])
        count, own = len(self._plan.rows.every), question.own("train", rows)
        targets, weights = (
            np.zeros((count, *gold.shape[1:]), np.float32),
            np.zeros(count, np.float32),
        )
        targets[question.places("train")] = gold
        weights[question.places("train")[own]] = question.rows.training_weights(own)
        tops = {own.name: _top_question(self.model.spec, own.name) for own in self._taught}
        return targets, weights / np.float32([*tops.values()].count(tops[question.name]) ** 0.5)

    def _dev_gain(self, fold: Fold, step: int) -> float:
        vectors, loss = _vectors(self._scorer, self._records[fold.split], fold.held), 0.0
        for own in self._taught:
            features = head_features(
                self.model.spec.head(own.name), vectors[own.has(fold.split, fold.held)]
            )
            targets = own.learner.targets(own.rows.gold[fold.split][own.own_fold(fold).held])
            loss += own.learner.question.losses(
                self._current_head(own.name).logits(features), targets
            ).mean()
        return -float(loss)

    def _dev_score(self, fold: Fold, step: int) -> float:
        evaluation = self._scorer.evaluate(HEAD, self._records[fold.split], fold.held)
        if self._heads:
            gold = self._plan.learner.standardized(self._plan.rows.gold[fold.split][fold.held])
            evaluation = evaluation.replace(gold=gold)
        self._scorer.summaries.scalars("epochs", evaluation.scores, step)
        metric = str(self._plan.settings.metric)
        return gain(metric, evaluation.scores[metric])
