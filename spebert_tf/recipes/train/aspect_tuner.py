"""Fine-tunes an encoder through an `AspectsHead`, each time from the pretrained weights."""

import dataclasses
import functools

import numpy as np
import tensorflow as tf

from spebert_tf.engine.checkpoints import Snapshot
from spebert_tf.engine.objectives import Objective
from spebert_tf.engine.stages import Stage
from spebert_tf.engine.trainer import Trainer
from spebert_tf.learning.folds import Fold
from spebert_tf.models.keras.aspects import AspectsHead
from spebert_tf.models.keras.dropout import Dropout
from spebert_tf.models.keras.layout import BATCH_SPEC, Layout
from spebert_tf.models.stored.aspects import AspectWeights
from spebert_tf.recipes import common
from spebert_tf.recipes.train.aspects import ClauseReader
from spebert_tf.recipes.train.fine_tuner import HEAD_SPEED, tuned_weights
from spebert_tf.recipes.train.plan import TrainPlan, steps_for
from spebert_tf.text.batches import Batch, make_batch

# Of the frozen fit's sentiments. A head that knows its rows leaves the encoder little to learn.
_FIRST_SCALE = 0.5
_Inputs = tuple[Batch, np.ndarray]  # Sentences, and the text of each.
_INPUTS_SPEC = (BATCH_SPEC, tf.TensorSpec([None], tf.int32))


class AspectTuner:
    def __init__(self, plan: TrainPlan, trainer: Trainer) -> None:
        assert plan.spec.aspects
        self.trainer = trainer
        self._plan, self._question, self._read = plan, plan.spec.aspects, ClauseReader(plan)
        headless = dataclasses.replace(plan, spec=dataclasses.replace(plan.spec, heads=()))
        self._model = common.pretrained_model(headless, trainer.devices)
        with trainer.devices.strategy.scope():
            self._head = AspectsHead(
                self._question,
                plan.spec.encoder.hidden_size,
                first=self._read.first,
                rate=plan.settings.head_dropout,
            )
        self._body, own = tuned_weights(self._model, plan), self._head.named_weights()
        self._pretrained = {name: weight.get() for name, weight in self._body.items()}
        self._stepper = trainer.encoder_stepper(self._body | own, dict.fromkeys(own, HEAD_SPEED))
        self._held_logits = tf.function(
            functools.partial(self._logits, dropout=Dropout()), [_INPUTS_SPEC], autograph=False
        )

    def tune(self, fold: Fold, first: AspectWeights, deadline: float | None) -> Snapshot:
        """Trains or resumes, with a head that starts from `first`. Gives the encoder's weights."""
        settings = self._plan.settings
        first = first._replace(
            sentiments=_FIRST_SCALE * first.sentiments,
            sentiment_bias=_FIRST_SCALE * first.sentiment_bias,
        )
        start = self._pretrained | first.named()
        for name, weight in (self._body | self._head.named_weights()).items():
            weight.set(start[name])
        self._stepper.optimizer.reset()
        stage = Stage(
            fold.name,
            [self._objective(fold.trained)],
            batch_size=settings.train_batch_size,
            epochs=settings.num_train_epochs,
            learning_rate=settings.learning_rate or 0.0,
            seed=settings.seed,
            max_steps=steps_for(settings, len(fold.trained)),
            evaluate=functools.partial(self._dev_score, fold) if settings.watches_epochs else None,
            metric=str(settings.metric),
            deadline=deadline,
        )
        self.trainer.train(stage, self._stepper)
        return {name: weight.get() for name, weight in self._body.items()}

    def _batch(self, split: str, rows: np.ndarray) -> _Inputs:
        texts = self._read(self._plan.rows.texts(split, rows))
        of_sentence = np.arange(len(texts), dtype=np.int32).repeat(list(map(len, texts)))
        return make_batch([own for text in texts for own in text]), of_sentence

    def _logits(self, inputs: _Inputs, dropout: Dropout) -> tf.Tensor:
        batch, texts = inputs
        states = self._model.states(batch, Layout.of(batch), dropout)[-1]
        return self._head.logits(states, batch, texts, dropout)

    def _objective(self, trained: np.ndarray) -> Objective:
        rows = self._plan.rows
        targets = self._question.targets(rows.gold["train"])

        def losses(inputs: _Inputs, wanted: tf.Tensor, dropout: Dropout) -> tf.Tensor:
            return self._head.example_losses(self._logits(inputs, dropout), wanted)

        return Objective(
            self._head.name,
            trained,
            lambda own, _: (self._batch("train", own), targets[own]),
            (_INPUTS_SPEC, tf.TensorSpec([None, self._question.units])),
            losses,
            rows.training_weights(rows.every),
        )

    def _dev_score(self, fold: Fold, step: int) -> float:
        question, settings = self._question, self._plan.settings
        parts = np.array_split(fold.held, -(-len(fold.held) // settings.train_batch_size))
        logits = np.vstack([self._held_logits(self._batch(fold.split, own)) for own in parts])
        gold = self._plan.rows.gold[fold.split][fold.held]
        return float(question.score_outputs(gold, question.activated(logits))[str(settings.metric)])
