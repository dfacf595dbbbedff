"""`--fine_tune=false` and the recipe for long texts, from top to bottom. It needs no TensorFlow.

1. Embed the rows once, with the pretrained encoder on ONNX Runtime.
2. Fit a linear head in each fold, and calibrate it on the held-out rows. For long texts, heads on
   their n-grams stand beside it, and the calibration weighs them all.
3. After folds, fit it on every row.
4. Fold the calibration into the head, save the model, and score and report it.
"""

import dataclasses
import functools
from typing import Any

import numpy as np

from spebert_tf.core.streams import chunks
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
from spebert_tf.recipes.automatic.in_time import embedded_in_time
from spebert_tf.recipes.automatic.ngrams import Ngrams
from spebert_tf.recipes.automatic.vectors import Vectors, name_tokens
from spebert_tf.recipes.planning.plan import Plan
from spebert_tf.runs.folder import RunFolder
from spebert_tf.runs.outputs import Evaluation
from spebert_tf.settings.automatic import TrainSettings
from spebert_tf.targets.match import Match
from spebert_tf.text.features import Featurizer

_ROWS_AT_ONCE = 1024
_STRONG_PENALTY = 15.0  # Over the usual one.


def run(plan: Plan[TrainSettings], folder: RunFolder, *, started: float) -> dict[str, Any]:
    """Returns the metrics. `started` is when the time limit began, by `time.monotonic`."""
    settings, choices = plan.settings, Choices.of(plan.config)
    rows, folds = steps.rows_and_folds(plan, choices)
    encoder = pretrained_model(plan.encoder, plan.spec)
    vectors = _vectors(encoder, rows.data, settings.eval_batch_size)
    heads = steps.heads_for(plan, plan.spec, rows, vectors, sample=rows.every)
    trained = rows.every if choices.num_folds > 1 else folds[0].trained
    ngrams = None
    if plan.spec.has_ngram_head:
        ngrams = Ngrams(
            encoder, rows, heads.learner, folds=folds, trained=trained, minutes=settings.time_limit
        )
    deadline = Budget(settings.time_limit, started, 1).deadline(1)
    sample, folds = embedded_in_time(vectors, rows, folds, deadline, is_long=ngrams is not None)
    heads = dataclasses.replace(heads, sample=sample)

    fit = _fit_to_windows if plan.spec.windows else _fit
    results = [candidates.run_fold(heads, vectors, fit(heads, f.trained), f) for f in folds]
    calibrated = functools.partial(
        candidates.calibrated, plan.spec, 0.0, heads=heads, folds=folds, settings=settings
    )
    tried = [calibrated(results)]
    if ngrams:
        joined = calibrated(list(map(ngrams.held_out, folds, results)))
        tried.append(dataclasses.replace(joined, title="frozen encoder and n-grams"))
    chosen = tried[-1]  # A head that does not help has next to no weight in it.
    encoder, rest = ngrams.added_to(encoder, chosen) if ngrams else (encoder, chosen)
    fitted = fit(heads, trained)
    model, held_out = steps.finished_model(
        encoder, rest, fitted, heads=heads, vectors=vectors, folds=folds, trained=trained
    )
    if folder.writable:
        model.save(folder.model)
        explaining.keep_training_rows(folder.path, heads, vectors, trained)

    def evaluate(split: str, own: np.ndarray) -> Evaluation:
        fold = Fold(split, trained, split, own)
        result = candidates.run_fold(heads, vectors, fitted, fold)
        result = ngrams.scored(fold, result) if ngrams else result
        gold, outputs = rows.gold[split][own], result.logits[0]
        if chosen.calibration:
            logits = chosen.calibration.logits(result.logits)
            outputs, losses = heads.learner.outputs(logits), heads.learner.losses(logits, gold)
        else:
            losses = 1 - 1 / outputs
        scored = reporting.evaluation(model.spec.heads[0], rows, (split, own), outputs, losses)
        return dataclasses.replace(scored, vectors=result.held_vectors)

    outcome = reporting.Outcome(model, held_out, chosen, tried, folds, heads)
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


def _fit_to_windows(heads: Heads, trained: np.ndarray) -> list[Linear]:
    """Windows may miss a text's point. Where they often do, a strongly penalised head is better."""
    learner = dataclasses.replace(heads.learner, ordinal=False, penalty_scale=_STRONG_PENALTY)
    return [*_fit(dataclasses.replace(heads, learner=learner), trained), *_fit(heads, trained)]


def _vectors(encoder: StoredModel, data: Dataset, batch_size: int | None) -> Vectors:
    spec = dataclasses.replace(encoder.spec, ngram_buckets=0)
    headless = dataclasses.replace(encoder, spec=dataclasses.replace(spec, heads=()))
    backend = OnnxBackend.of_weights(headless, batch_size)
    featurizer = Featurizer(encoder.vocabulary, spec.max_seq_length, spec.pair_encoding, None)

    def embed_rows(split: str, rows: np.ndarray) -> np.ndarray:
        examples, parts = data.splits[split].examples, []
        for texts in chunks((examples[row].texts for row in rows), _ROWS_AT_ONCE, tuple):
            sequences = [tokens for each in featurizer.encode(texts) for tokens in each.sequences]
            parts.append(backend.embed(sequences).vectors)
        return np.concatenate(parts)

    names = name_tokens(spec, encoder.vocabulary)
    return Vectors(embed_rows, lambda tokens: backend.embed(tokens).vectors, names)
