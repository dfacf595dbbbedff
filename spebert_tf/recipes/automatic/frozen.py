"""`--fine_tune=false`, from top to bottom. It needs no TensorFlow.

1. Embed the rows once, with the pretrained encoder on ONNX Runtime.
2. Fit a linear head in each fold, and calibrate it on the held-out rows.
3. After folds, fit it on every row.
4. Fold the calibration into the head, save the model, and score and report it.
"""

import dataclasses
import logging
import time
from typing import Any

import numpy as np

from spebert_tf.core.progress import progress_bar
from spebert_tf.data.examples import Dataset
from spebert_tf.inference.backends.onnx import OnnxBackend
from spebert_tf.inference.loading import pretrained_model
from spebert_tf.learning.folds import Fold
from spebert_tf.learning.linear import Linear
from spebert_tf.model_folder.stored_model import StoredModel
from spebert_tf.recipes.automatic import candidates, explaining, reporting, steps
from spebert_tf.recipes.automatic.budget import Budget
from spebert_tf.recipes.automatic.choices import Choices
from spebert_tf.recipes.automatic.heads import Heads
from spebert_tf.recipes.automatic.rows import Rows
from spebert_tf.recipes.automatic.vectors import Vectors, name_tokens
from spebert_tf.recipes.planning.plan import Plan
from spebert_tf.runs.folder import RunFolder
from spebert_tf.runs.outputs import Evaluation
from spebert_tf.settings.automatic import TrainSettings
from spebert_tf.targets.match import Match
from spebert_tf.text.features import Featurizer

_log = logging.getLogger(__name__)
_MOST_ROWS = 100_000  # A linear head gains little from more.
_ROWS_AT_ONCE = 1024


def run(plan: Plan[TrainSettings], folder: RunFolder, *, started: float) -> dict[str, Any]:
    """Returns the metrics. `started` is when the time limit began, by `time.monotonic`."""
    settings, choices = plan.settings, Choices.of(plan.config)
    rows, folds = steps.rows_and_folds(plan, choices)
    encoder = pretrained_model(plan.encoder, plan.spec)
    vectors = _vectors(encoder, rows.data, settings.eval_batch_size)
    sample = _embedded_in_time(vectors, rows, folds, Budget(settings.time_limit, started, 1))
    heads = steps.heads_for(plan, plan.spec, rows, vectors, sample=sample)

    results = [candidates.run_fold(heads, vectors, _fit(heads, f.trained), f) for f in folds]
    chosen = candidates.calibrated(
        plan.spec, 0.0, results, heads=heads, folds=folds, settings=settings
    )
    trained = rows.every if choices.num_folds > 1 else folds[0].trained
    fitted = _fit(heads, trained)
    model, held_out = steps.finished_model(
        encoder, chosen, fitted, heads=heads, vectors=vectors, folds=folds, trained=trained
    )
    if folder.writable:
        model.save(folder.model)
        explaining.keep_training_rows(folder.path, heads, vectors, trained)

    def evaluate(split: str, own: np.ndarray) -> Evaluation:
        result = candidates.run_fold(heads, vectors, fitted, Fold(split, trained, split, own))
        gold, outputs = rows.gold[split][own], result.logits[0]
        if chosen.calibration:
            logits = chosen.calibration.logits(result.logits)
            outputs, losses = heads.learner.outputs(logits), heads.learner.losses(logits, gold)
        else:
            losses = 1 - 1 / outputs
        scored = reporting.evaluation(model.spec.heads[0], rows, (split, own), outputs, losses)
        return dataclasses.replace(scored, vectors=result.held_vectors)

    outcome = reporting.Outcome(model, held_out, chosen, [chosen], folds, heads)
    scores, _ = reporting.score_and_report(plan, outcome, evaluate, folder=folder, step=0)
    parameters = sum(weight.size for weight in model.weights.values())
    summary = {"global_step": 0, "parameters": parameters, "stages": {}, "model": chosen.name}
    folder.update(training=summary | {"replicas": 1, "hardware": "CPU", "part_weights": None})
    return scores


def _fit(heads: Heads, trained: np.ndarray) -> list[Linear]:
    """A continued run's head stands beside the new one. Matching pairs have no head."""
    if isinstance(heads.spec.target, Match):
        return []
    earlier = [] if heads.kept is None else [heads.first(trained)]
    return [*earlier, *heads.fit(heads.frozen, trained)]


def _vectors(encoder: StoredModel, data: Dataset, batch_size: int | None) -> Vectors:
    spec = encoder.spec
    headless = dataclasses.replace(encoder, spec=dataclasses.replace(spec, heads=()))
    backend = OnnxBackend.of_weights(headless, batch_size)
    featurizer = Featurizer(encoder.vocabulary, spec.max_seq_length, spec.pair_encoding, None)

    def embed_rows(split: str, rows: np.ndarray) -> np.ndarray:
        examples, parts = data.splits[split].examples, []
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            texts = [examples[row].texts for row in rows[start : start + _ROWS_AT_ONCE]]
            sequences = [tokens for each in featurizer.encode(texts) for tokens in each.sequences]
            parts.append(backend.embed(sequences).vectors)
        return np.concatenate(parts)

    names = name_tokens(spec, encoder.vocabulary)
    return Vectors(embed_rows, lambda tokens: backend.embed(tokens).vectors, names)


def _embedded_in_time(
    vectors: Vectors, rows: Rows, folds: list[Fold], budget: Budget
) -> np.ndarray:
    """Embeds the held-out rows, then the others in a random order. Returns those it reached."""
    deadline = budget.deadline(1)
    order = np.random.RandomState(0).permutation(rows.every)[:_MOST_ROWS]
    with progress_bar("Embedding", len(order), "rows") as bar:
        if len(folds) == 1:
            vectors.of(folds[0].split, folds[0].held)
        for end in range(_ROWS_AT_ONCE, len(order) + _ROWS_AT_ONCE, _ROWS_AT_ONCE):
            bar.update(len(vectors.of("train", order[end - _ROWS_AT_ONCE : end])))
            if deadline and time.monotonic() > deadline:
                order = order[:end]
                break
    if len(order) < len(rows.every):
        _log.info("The head is fitted on a sample of %s rows", f"{len(order):,}")
    return np.sort(order)
