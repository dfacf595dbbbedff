"""The default recipe, from top to bottom.

1. Fine-tune on each fold that is needed, or once beside a dev set.
2. On the held-out rows, calibrate each candidate, and choose the best.
3. After folds, fine-tune that one on every row, and perhaps average it with the folds' encoders.
4. Fold the calibration into its head, save it, and score and report what was saved.
"""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from spebert_tf.learning.folds import Fold
from spebert_tf.learning.linear import Linear
from spebert_tf.recipes import common
from spebert_tf.recipes.automatic import (
    candidates,
    explaining,
    planning,
    reporting,
    steps,
    stored_folds,
)
from spebert_tf.recipes.automatic.blending import blended, blended_head, mean_of
from spebert_tf.recipes.automatic.budget import Budget
from spebert_tf.recipes.automatic.candidates import Candidate, FoldResult
from spebert_tf.recipes.automatic.choices import SAMPLED_ROWS, Choices
from spebert_tf.recipes.automatic.fine_tuner import FineTuner, Tuned
from spebert_tf.recipes.automatic.heads import Heads
from spebert_tf.recipes.automatic.held_out import SMALL_FILE
from spebert_tf.recipes.automatic.rows import Rows
from spebert_tf.recipes.automatic.vectors import Vectors
from spebert_tf.recipes.planning.plan import Plan
from spebert_tf.runs.folder import RunFolder
from spebert_tf.settings.automatic import TrainSettings
from spebert_tf.targets.match import Match
from spebert_tf.training.checkpoints import Snapshot
from spebert_tf.training.devices import Devices
from spebert_tf.training.summaries import Summaries
from spebert_tf.training.trainer import Trainer

_log = logging.getLogger(__name__)


class _Trial(NamedTuple):
    """One way to read the rows, tried on the folds."""

    tuner: FineTuner
    heads: Heads
    candidates: list[Candidate]
    encoders: list[Snapshot]  # The folds', if they may be averaged.
    last: dict[float, "_Fitted"]  # By blend, where the one fold's model is also the final one.


class _Fitted(NamedTuple):
    weights: Snapshot
    vectors: Vectors
    heads: list[Linear]


def run(
    plan: Plan[TrainSettings],
    folder: RunFolder,
    devices: Devices,
    summaries: Summaries,
    *,
    started: float,
) -> dict[str, Any]:
    """Returns the metrics. `started` is when the time limit began, by `time.monotonic`."""
    settings, choices = plan.settings, Choices.of(plan.config)
    rows, folds = steps.rows_and_folds(plan, choices)
    trainer, refits = Trainer(settings, folder, devices, summaries), choices.num_folds > 1
    fold_steps = sum(planning.steps_for(settings, len(fold.trained)) for fold in folds)
    final_steps = planning.steps_for(settings, len(rows.every)) if refits else 0
    budget = Budget(
        settings.time_limit, started, len(choices.pair_encodings) * fold_steps + final_steps
    )

    trials = {}
    for encoding in choices.pair_encodings:
        own = dataclasses.replace(plan, spec=planning.encoded_as(plan.spec, encoding))
        tuner = FineTuner(own, trainer, summaries)
        trials[encoding] = _try(own, tuner, rows, folds, folder=folder, budget=budget)
    tried = [candidate for trial in trials.values() for candidate in trial.candidates]
    can_average = any(trial.encoders for trial in trials.values())
    chosen = candidates.best(tried, steps.asked_metric(plan), can_average=can_average)
    _log.info("Chose the %s, of %d candidates", chosen.name, len(tried))

    trial = trials[chosen.spec.pair_encoding]
    tuner, heads = trial.tuner, trial.heads
    trained = rows.every if refits else folds[0].trained
    final = _refit(trial, chosen, budget.deadline(final_steps)) if refits else None
    final = final or trial.last[chosen.blend]
    model, evidence = steps.finished_model(
        tuner.stored(final.weights, trained),
        chosen,
        final.heads,
        heads=heads,
        vectors=final.vectors,
        folds=folds,
        trained=trained,
    )
    if folder.writable:
        model.save(folder.model)
        explaining.keep_training_rows(folder.path, heads, final.vectors, trained)

    step = sum(progress.step for progress in trainer.progress.values())
    # For labelled pairs the first model is the siamese one, whose frozen embeddings say the most.
    probed = next(iter(trials.values())).heads
    outcome = reporting.Outcome(model, evidence, chosen, tried, folds, probed)
    scores, (name, held_out) = reporting.score_and_report(
        plan, outcome, tuner.evaluator(model, step), folder=folder, step=step
    )
    summaries.evaluation(name, held_out, step)
    summary = common.training_summary(tuner.model, trainer, step)
    folder.update(training=summary | {"model": chosen.name})
    if folder.writable:
        folder.remove_checkpoints()
    return scores


def _try(
    plan: Plan[TrainSettings],
    tuner: FineTuner,
    rows: Rows,
    folds: Sequence[Fold],
    *,
    folder: RunFolder,
    budget: Budget,
) -> _Trial:
    """Fine-tunes for each fold, and makes a candidate of each blend."""
    settings, choices = plan.settings, Choices.of(plan.config)
    seen = planning.steps_for(settings, len(rows.every)) * settings.train_batch_size
    sample = rows.sample(int(np.clip(seen / 3, *SAMPLED_ROWS)))
    heads = steps.heads_for(plan, plan.spec, rows, tuner.vectors(tuner.pretrained), sample=sample)
    refits, matches = choices.num_folds > 1, isinstance(heads.spec.target, Match)
    # On many rows a half-tuned encoder does not repay embedding them all again.
    blends = (0.5, 1.0) if refits or matches or len(sample) <= SMALL_FILE else (1.0,)
    prefix = f"{plan.spec.pair_encoding}-" if len(choices.pair_encodings) > 1 else ""

    results: dict[float, list[FoldResult]] = {blend: [] for blend in (0.0, *blends)}
    encoders = []
    for fold in folds:
        name = prefix + fold.name
        deadline = budget.deadline(planning.steps_for(settings, len(fold.trained)))
        fitted = {0.0: _fit(tuner, heads, None, 0.0, fold.trained)}
        if done := stored_folds.load(folder.checkpoints / name):
            tuner.trainer.progress[name] = done.progress
        else:
            tuned = tuner.tune(name, fold, heads, deadline)
            fitted |= {blend: _fit(tuner, heads, tuned, blend, fold.trained) for blend in blends}
            by_blend = {blend: _run_fold(heads, fitted[blend], fold) for blend in blends}
            kept = tuned.weights if refits and choices.contrastive else None
            done = stored_folds.FinishedFold(by_blend, tuner.trainer.progress[name], kept)
            if refits and folder.writable:
                stored_folds.save(folder.checkpoints / name, done)
        results[0.0].append(_run_fold(heads, fitted[0.0], fold))
        for blend in blends:
            results[blend].append(done.results[blend])
        if done.encoder:
            encoders.append(done.encoder)
    tried = [
        candidates.calibrated(plan.spec, blend, own, heads=heads, folds=folds, settings=settings)
        for blend, own in results.items()
    ]
    return _Trial(tuner, heads, tried, encoders, {} if refits else fitted)


def _refit(trial: _Trial, chosen: Candidate, deadline: float | None) -> _Fitted:
    """The chosen candidate, on every row. The frozen encoder needs no fine-tuning."""
    every, tuned = trial.heads.rows.every, None
    if chosen.blend:
        final = Fold("train", every, "train", every[:0])
        tuned = trial.tuner.tune(final.name, final, trial.heads, deadline)
        if chosen.averaged:
            tuned = tuned._replace(weights=mean_of([*trial.encoders, tuned.weights]))
    return _fit(trial.tuner, trial.heads, tuned, chosen.blend, every)


def _fit(
    tuner: FineTuner, heads: Heads, tuned: Tuned | None, blend: float, trained: np.ndarray
) -> _Fitted:
    """A blend's encoder, with the head that trained with it, if one did, and those fitted to it."""
    weights = blended(tuner.pretrained, tuned.weights, blend) if tuned else tuner.pretrained
    vectors = tuner.vectors(weights) if tuned else heads.frozen
    own = tuned.head if tuned else None
    if isinstance(heads.spec.target, Match):
        return _Fitted(weights, vectors, [])
    if heads.kept is not None:  # A new fit would forget what the earlier rows taught.
        first = tuner.first_head(heads, trained)
        return _Fitted(weights, vectors, [blended_head(first, own, blend) if own else first])
    return _Fitted(weights, vectors, [*([own] if own else []), *heads.fit(vectors, trained)])


def _run_fold(heads: Heads, fitted: _Fitted, fold: Fold) -> FoldResult:
    return candidates.run_fold(heads, fitted.vectors, fitted.heads, fold)
