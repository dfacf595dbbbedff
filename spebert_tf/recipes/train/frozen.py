"""`--fine_tune=false` and the recipe for long texts, from top to bottom. It needs no TensorFlow.

1. Embed the rows once, with the pretrained encoder on ONNX Runtime.
2. Fit a linear head in each fold, and calibrate it on the held-out rows. For long texts, heads on
   their n-grams stand beside it, and the calibration weighs them all.
3. After folds, fit it on every row.
4. Fold the calibration into the head, save the model, and score and report it.
"""

import dataclasses
import logging
import math
import time
from typing import Any

import numpy as np

from spebert_tf.core.progress import progress_bar
from spebert_tf.inference.embedder import Embedder
from spebert_tf.inference.loading import predictor_for, pretrained_model
from spebert_tf.learning.folds import Fold
from spebert_tf.learning.heads import Learner
from spebert_tf.learning.linear import Linear
from spebert_tf.models.outputs import Outputs
from spebert_tf.models.stored.model import StoredModel
from spebert_tf.recipes.timing import Budget
from spebert_tf.recipes.train import candidates, continuing, questions, reporting
from spebert_tf.recipes.train.candidates import EmbeddedRows, FoldResult
from spebert_tf.recipes.train.long_texts import MOST_EMBEDDED_ROWS, Ngrams
from spebert_tf.recipes.train.plan import TrainPlan
from spebert_tf.runs.folder import RunFolder

_log = logging.getLogger(__name__)

_MOST_ROWS = 100_000  # A linear head gains little from more.
_FEWEST_ROWS = 48  # They are embedded whatever the time.
_CHARACTERS_AT_ONCE = 50_000
_HELD_OUT_SHARE = 0.3  # Of the time, where one fold is held out.


def run(plan: TrainPlan, folder: RunFolder, *, started: float) -> dict[str, Any]:
    """Returns the metrics. `started` is when the time limit began, by `time.monotonic`."""
    settings, rows, spec = plan.settings, plan.rows, plan.spec
    encoder, ngrams = pretrained_model(plan.encoder, spec), None
    queries = continuing.first_queries(plan.encoder, spec)
    encoder = dataclasses.replace(encoder, weights={**encoder.weights, **queries})
    if spec.has_ngram_head:
        ngrams = Ngrams(
            encoder,
            rows,
            plan.learner,
            folds=plan.folds,
            trained=plan.trained,
            minutes=settings.time_limit,
        )
    embedder = plan.embedder or _embedder(encoder, settings.eval_batch_size)
    embedded = EmbeddedRows(spec, rows, embedder, rows.every)
    deadline = Budget(settings.time_limit, started, 1).deadline(1)
    embedded, folds = embedded_in_time(embedded, plan.folds, deadline)
    kept = [continuing.kept_head(plan.encoder, own.spec) for own in plan.questions]

    def fit(trained: np.ndarray) -> list[list[Linear]]:
        return [
            _fit(own.learner, embedded.of(own), own.own("train", trained), head)
            for own, head in zip(plan.questions, kept, strict=True)
        ]

    def with_ngrams(result: FoldResult, fold: Fold) -> FoldResult:
        own = [ngrams.logits(fold)] if ngrams else []
        return result._replace(logits=np.concatenate([*own, result.logits]))

    results = [questions.run_fold(plan, embedded, fit(fold.trained), fold) for fold in folds]
    tried = [questions.calibrated(plan, spec, 0.0, results, folds)]
    chosen = stored = tried[0]
    if ngrams:  # A head that does not help has next to no weight beside the others.
        joined = candidates.calibrated(
            plan, spec, 0.0, list(map(with_ngrams, chosen.results, folds)), folds
        )
        tried.append(chosen := dataclasses.replace(joined, title="frozen encoder and n-grams"))
        assert chosen.heads
        weights, rest = ngrams.split_off(chosen.heads)
        encoder = dataclasses.replace(encoder, weights={**encoder.weights, **weights})
        stored = dataclasses.replace(chosen, heads=rest)
    fitted = fit(plan.trained)
    model, held = candidates.finished_model(plan, encoder, stored, fitted, embedded)

    def evaluate(split: str, own: np.ndarray) -> Outputs:
        fold, (head,) = Fold(split, plan.trained, split, own), model.spec.heads
        by_head, vectors, _ = with_ngrams(embedded.run_fold(plan.learner, fitted[0], fold), fold)
        if not chosen.heads:
            return rows.outputs(head, split, own, by_head[0]).replace(losses=1 - 1 / by_head[0])
        scored = rows.outputs(head, split, own, chosen.heads.outputs(by_head))
        losses = chosen.heads.losses(by_head, plan.learner.targets(scored.gold))
        return scored.replace(losses=losses, vectors=vectors)

    evaluators: list[questions.Evaluate] = [evaluate]
    if spec.together:
        evaluators = [questions.evaluator(own, model, embedded.vectors) for own in plan.questions]
    reporting.save(plan, folder, model, embedded)
    outcome = reporting.Outcome(model, held, chosen, tried, embedded)
    scores, _ = reporting.score_and_report(plan, outcome, evaluators, folder=folder, step=0)
    parameters = sum(weight.size for weight in model.weights.values())
    summary = {"global_step": 0, "parameters": parameters, "stages": {}, "model": chosen.name}
    folder.update(training=summary | {"replicas": 1, "hardware": "CPU", "part_weights": None})
    return scores


def _fit(
    learner: Learner, embedded: EmbeddedRows, trained: np.ndarray, kept: Linear | None
) -> list[Linear]:
    """A continued run's head stands beside the new one."""
    heads = [embedded.first_head(learner, trained, kept=kept)] if kept else []
    return heads + embedded.fit(learner, trained)


def _embedder(encoder: StoredModel, batch_size: int | None) -> Embedder:
    headless = dataclasses.replace(
        encoder, spec=dataclasses.replace(encoder.spec, heads=(), ngram_buckets=0)
    )
    return Embedder.of(
        predictor_for(headless, "builtin", batch_size=batch_size, on_tensorflow=False)
    )


def embedded_in_time(
    embedded: EmbeddedRows, folds: list[Fold], deadline: float | None
) -> tuple[EmbeddedRows, list[Fold]]:
    """The training rows that were reached, and the folds with the held-out rows that were.

    The other files are scored whole, so their time is set aside.
    """
    rows, deadline, first = embedded.rows, deadline or math.inf, folds[0]
    others = sum(len(rows.labelled(s)) for s in rows.gold if s not in ("train", first.split))
    most = MOST_EMBEDDED_ROWS if embedded.spec.has_ngram_head else _MOST_ROWS
    if len(folds) == 1:
        now = time.monotonic()
        share = _HELD_OUT_SHARE * (deadline - now)
        own_deadline = now + share if first.split == "train" else math.inf
        held = _embed(embedded, (first.split, _shuffled(first.held)), own_deadline, 0)
        order = _shuffled(first.trained)[:most]
        sample = _embed(embedded, ("train", order), deadline, others)
        sample = np.union1d(sample, held) if first.split == "train" else sample
        folds = [first._replace(held=held)]
    else:
        order = _shuffled(rows.every)[:_MOST_ROWS]
        sample = _embed(embedded, ("train", order), deadline, others)
        folds = [fold._replace(held=np.intersect1d(fold.held, sample)) for fold in folds]
    if len(sample) < len(rows.every):
        _log.info("The embedding's head has a sample of %s rows", f"{len(sample):,}")
    return dataclasses.replace(embedded, sample=sample), [fold for fold in folds if len(fold.held)]


def _shuffled(rows: np.ndarray) -> np.ndarray:
    return np.random.RandomState(0).permutation(rows)


def _embed(
    embedded: EmbeddedRows, source: tuple[str, np.ndarray], deadline: float, reserved: int
) -> np.ndarray:
    """Goes on until only the time for `reserved` more rows is left. Returns the rows it reached."""
    split, order = source
    characters = np.mean([sum(map(len, own)) for own in embedded.rows.texts(split, order[:1000])])
    at_once = max(int(_CHARACTERS_AT_ONCE / max(float(characters), 1)), _FEWEST_ROWS)
    started, done = time.monotonic(), 0
    with progress_bar("Embedding", len(order), "rows") as bar:
        while done < len(order):
            count = len(embedded.vectors(split, order[done : done + at_once]))
            bar.update(count)
            done, now = done + count, time.monotonic()
            if now + (reserved + at_once) * (now - started) / done > deadline:
                break
    return np.sort(order[:done])
