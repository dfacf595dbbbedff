"""Fits the tagger to the parser's parts, on the fine-tuned encoder's frozen states."""

import logging

import numpy as np
import tensorflow as tf

from spebert_tf.core.settings.groups import RunSettings
from spebert_tf.engine.objectives import TARGETS_SPEC, Objective
from spebert_tf.engine.records.reader import RecordFile
from spebert_tf.engine.stages import Stage
from spebert_tf.engine.trainer import Trainer
from spebert_tf.models.keras.dropout import Dropout
from spebert_tf.models.keras.layout import BATCH_SPEC, Layout
from spebert_tf.models.keras.model import SentenceModel, tokens_in_a_batch
from spebert_tf.models.keras.tagger import PartTagger
from spebert_tf.models.keras.weights import layer_weights
from spebert_tf.models.stored.model import TAGGER_WINDOW
from spebert_tf.text.batches import Batch, by_length, make_batch
from spebert_tf.text.parts.names import PARTS

_log = logging.getLogger(__name__)
_UNITS = 256
_MOST_BYTES = 400 * 2**20
_FEWEST_ROWS = 64
_BATCH_SIZE = 256
_EPOCHS = 3
_LEARNING_RATE = 3e-3


def fit_tagger(
    model: SentenceModel,
    trainer: Trainer,
    records: RecordFile,
    *,
    rows: np.ndarray,
    examples_seen: int,
    settings: RunSettings,
) -> None:
    """Gives the model a new tagger, trained on a bounded sample of `rows`."""
    with trainer.devices.strategy.scope():
        tagger = PartTagger(model.spec, _UNITS, settings.seed % 2**30)
    budget = min(settings.tagger_tokens, _MOST_BYTES // (2 * tagger.feature_size))
    # A short trial run gets a short fit too.
    sample = _sample(records.lengths, rows, budget, settings.seed)[
        : max(examples_seen, _FEWEST_ROWS)
    ]
    _log.info("Fitting the built-in tagger to the parser's parts on %s rows", f"{len(sample):,}")
    features, windows, parts = _frozen_features(model, tagger, records, sample)

    def losses(inputs: tf.Tensor, targets: tf.Tensor, dropout: Dropout) -> tf.Tensor:
        logits = tagger.logits(tf.cast(inputs, tf.float32), dropout)
        return -tf.reduce_sum(
            tf.one_hot(tf.cast(targets, tf.int32), len(PARTS)) * tf.nn.log_softmax(logits), -1
        )

    spec = tf.TensorSpec([None, len(TAGGER_WINDOW), tagger.feature_size], tf.float16)
    objective = Objective(
        "tagger",
        np.arange(len(parts)),
        lambda own, _: (features[windows[own]], parts[own]),
        (spec, TARGETS_SPEC),
        losses,
    )
    stage = Stage("tagger", [objective], _BATCH_SIZE, _EPOCHS, _LEARNING_RATE, settings.seed)
    weights = layer_weights("hidden", tagger.hidden) | layer_weights("output", tagger.classifier)
    trainer.train(stage, trainer.head_stepper(weights), counted=False)
    model.attach(tagger)


def _sample(lengths: np.ndarray, rows: np.ndarray, tokens: int, seed: int) -> np.ndarray:
    """Draws rows up to a number of tokens, favouring long ones.

    SST-2's short rows are fragments, whose parts say little about a whole sentence's.
    """
    waits = (
        np.random.RandomState(seed).exponential(size=len(rows)) / lengths[rows].astype(float) ** 2
    )
    drawn: np.ndarray = rows[np.argsort(waits)]
    return drawn[: max(int(np.searchsorted(np.cumsum(lengths[drawn]), tokens, side="right")), 1)]


def _frozen_features(
    model: SentenceModel, tagger: PartTagger, records: RecordFile, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each token's features, the tokens of its window, and its part."""

    @tf.function(input_signature=[BATCH_SPEC], autograph=False)
    def features_of(batch: Batch) -> tuple[tf.Tensor, tf.Tensor]:
        encoder, layout = model.encoder, Layout.of(batch)
        states = [encoder.embedded(batch, layout), *encoder.flat(batch, layout, Dropout())]
        return tf.cast(tagger.features(states), tf.float16), tagger.windows(layout)

    sequences = records.sequences(rows)
    lengths = [len(tokens.input_ids) for tokens in sequences]
    features = np.empty((sum(lengths), tagger.feature_size), np.float16)
    windows = np.empty((sum(lengths), len(TAGGER_WINDOW)), np.int32)
    parts = np.empty(sum(lengths), np.float32)
    done = 0
    for group in by_length(lengths, tokens_in_a_batch(model), None):
        batch = make_batch([sequences[i] for i in group])
        own = slice(done, done := done + len(batch.input_ids))
        features[own], windows[own] = (tensor.numpy() for tensor in features_of(batch))
        windows[own] += own.start
        parts[own] = batch.part_ids
    return features, windows, parts
