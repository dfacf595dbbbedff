"""The default recipe, from top to bottom.

1. Fine-tune on each fold that is needed, or once beside a dev set.
2. On the held-out rows, calibrate each candidate, and choose the best.
3. After folds, fine-tune that one on every row, and perhaps average it with the folds' encoders.
4. Fold the calibration into its head, save it, and score and report what was saved.
"""

import logging
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spebert_tf.core import files
from spebert_tf.engine import checkpoints
from spebert_tf.engine.checkpoints import Progress, Snapshot
from spebert_tf.engine.devices import Devices
from spebert_tf.engine.tensorboard import Summaries
from spebert_tf.engine.trainer import Trainer
from spebert_tf.learning.folds import Fold
from spebert_tf.learning.linear import Linear
from spebert_tf.models.hub import tensors
from spebert_tf.recipes import common
from spebert_tf.recipes.timing import Budget
from spebert_tf.recipes.train import candidates, reporting
from spebert_tf.recipes.train.candidates import Candidate, EmbeddedRows, FoldResult
from spebert_tf.recipes.train.fine_tuner import FineTuner, Tuned
from spebert_tf.recipes.train.plan import TrainPlan, steps_for
from spebert_tf.recipes.train.rows import SMALL_FILE
from spebert_tf.runs.folder import RECORDS_FOLDER, RunFolder

_log = logging.getLogger(__name__)

# What a finished fold leaves beside its `outputs.json`, which has the version and is written last.
_ENCODER_FILE = "encoder.safetensors"
_VECTORS_FILE = "vectors.safetensors"
_VECTORS = ("held_vectors", "trained_vectors")


class _Fitted(NamedTuple):
    weights: Snapshot
    embedded: EmbeddedRows
    heads: list[Linear]

    def run_fold(self, plan: TrainPlan, fold: Fold) -> FoldResult:
        return self.embedded.run_fold(plan.learner, self.heads, fold)


class _Trial(NamedTuple):
    """One model, tried on the folds."""

    tuner: FineTuner
    candidates: list[Candidate]
    encoders: list[Snapshot]  # The folds', if they may be averaged.
    last: dict[float, _Fitted]  # By blend, where the one fold's model is also the final one.


class _FinishedFold(NamedTuple):
    results: dict[float, FoldResult]  # By blend.
    progress: Progress
    encoder: Snapshot | None  # The fine-tuned weights, if they may be averaged.


def run(
    plan: TrainPlan, folder: RunFolder, devices: Devices, summaries: Summaries, *, started: float
) -> dict[str, Any]:
    """Returns the metrics. `started` is when the time limit began, by `time.monotonic`."""
    settings, trainer = plan.settings, Trainer(plan.settings, folder, devices, summaries)
    fold_steps = sum(steps_for(settings, len(fold.trained)) for fold in plan.folds)
    final_steps = steps_for(settings, len(plan.trained)) if plan.refits else 0
    budget = Budget(settings.time_limit, started, len(plan.specs) * fold_steps + final_steps)

    # The records hold the texts, so they last only as long as the run's checkpoints.
    scratch = tempfile.TemporaryDirectory()
    records = folder.path / RECORDS_FOLDER if folder.writable else Path(scratch.name)
    trials = [
        _try(plan, FineTuner(plan, spec, trainer, summaries, records), folder, budget)
        for spec in plan.specs
    ]
    tried = [candidate for trial in trials for candidate in trial.candidates]
    can_average = any(trial.encoders for trial in trials)
    has_floor = plan.choices.began_in_format >= 4
    chosen = candidates.best(tried, plan.asked_metric, can_average=can_average, has_floor=has_floor)
    metric = str(settings.metric)
    _log.info(
        "Chose the %s, of %d candidates. Held-out %s: %.3f, and %.3f without fine-tuning",
        chosen.name, len(tried), metric, chosen.score(metric), tried[0].score(metric),
    )  # fmt: skip

    trial = trials[plan.specs.index(chosen.spec)]
    tuner = trial.tuner
    final = trial.last.get(chosen.blend) or _refit(
        plan, trial, chosen, budget.deadline(final_steps)
    )
    encoder = tuner.stored(final.weights, plan.trained)
    model, held = candidates.finished_model(plan, encoder, chosen, final.heads, final.embedded)

    reporting.save(plan, folder, model, final.embedded)
    step = sum(progress.step for progress in trainer.progress.values())
    # For labelled pairs the first model is the siamese one, whose frozen embeddings say the most.
    outcome = reporting.Outcome(model, held, chosen, tried, trials[0].tuner.frozen)
    scores, name = reporting.score_and_report(
        plan, outcome, tuner.evaluator(model, step), folder=folder, step=step
    )
    summaries.evaluation(name, held, step)
    summary = common.training_summary(tuner.model, trainer, step)
    folder.update(training=summary | {"model": chosen.name})
    if folder.writable:
        folder.remove_checkpoints()
    scratch.cleanup()
    return scores


def _try(plan: TrainPlan, tuner: FineTuner, folder: RunFolder, budget: Budget) -> _Trial:
    """Fine-tunes for each fold, and makes a candidate of each blend."""
    spec = tuner.model.spec
    # On many rows a half-tuned encoder does not repay embedding them all again.
    is_cheap = plan.refits or spec.questions[0].ranked or len(tuner.frozen.sample) <= SMALL_FILE
    blends = (0.5, 1.0) if is_cheap else (1.0,)
    results: dict[float, list[FoldResult]] = {blend: [] for blend in (0.0, *blends)}
    encoders = []
    for fold in plan.folds:
        name = f"{spec.pair_encoding}-{fold.name}" if len(plan.specs) > 1 else fold.name
        deadline = budget.deadline(steps_for(plan.settings, len(fold.trained)))
        fitted = {0.0: _fit(plan, tuner, None, 0.0, fold.trained)}
        if done := _load_fold(folder.checkpoints / name):
            tuner.trainer.progress[name] = done.progress
        else:
            tuned = tuner.tune(name, fold, deadline)
            fitted |= {blend: _fit(plan, tuner, tuned, blend, fold.trained) for blend in blends}
            by_blend = {blend: fitted[blend].run_fold(plan, fold) for blend in blends}
            kept = tuned.weights if plan.refits and plan.choices.contrastive else None
            done = _FinishedFold(by_blend, tuner.trainer.progress[name], kept)
            if plan.refits and folder.writable:
                _save_fold(folder.checkpoints / name, done)
        results[0.0].append(fitted[0.0].run_fold(plan, fold))
        for blend in blends:
            results[blend].append(done.results[blend])
        if done.encoder:
            encoders.append(done.encoder)
    tried = [
        candidates.calibrated(plan, spec, blend, own, plan.folds) for blend, own in results.items()
    ]
    return _Trial(tuner, tried, encoders, {} if plan.refits else fitted)


def _refit(plan: TrainPlan, trial: _Trial, chosen: Candidate, deadline: float | None) -> _Fitted:
    """The chosen candidate, on every row. The frozen encoder needs no fine-tuning."""
    every, tuned = plan.trained, None
    if chosen.blend:
        tuned = trial.tuner.tune("train", Fold("train", every, "train", every[:0]), deadline)
        if chosen.averaged:  # Much of what a fine-tuning learns from few rows is chance.
            encoders = [*trial.encoders, tuned.weights]
            mean = {
                name: np.mean([own[name] for own in encoders], axis=0) for name in tuned.weights
            }
            tuned = tuned._replace(weights=mean)
    return _fit(plan, trial.tuner, tuned, chosen.blend, every)


def _fit(
    plan: TrainPlan, tuner: FineTuner, tuned: Tuned | None, blend: float, trained: np.ndarray
) -> _Fitted:
    """A blend's encoder, with the head that trained with it, if one did, and those fitted to it."""

    def blended(first: np.ndarray, last: np.ndarray) -> np.ndarray:
        return np.asarray((1 - blend) * first + blend * last)

    weights, embedded, own = tuner.pretrained, tuner.frozen, tuned.head if tuned else None
    if tuned:
        weights = {name: blended(first, tuned.weights[name]) for name, first in weights.items()}
        embedded = tuner.embedded(weights)
    if tuner.kept:  # A new fit would forget what the earlier rows taught.
        first = tuner.first_head(trained)
        own = Linear(*map(blended, first, own)) if own else first
        if not plan.learner.biased:
            return _Fitted(weights, embedded, [own])
    return _Fitted(
        weights, embedded, [*([own] if own else []), *embedded.fit(plan.learner, trained)]
    )


def _save_fold(folder: Path, fold: _FinishedFold) -> None:
    vectors = {
        f"{blend} {name}": getattr(result, name)
        for blend, result in fold.results.items()
        for name in _VECTORS
        if getattr(result, name) is not None
    }
    for name, arrays in ((_ENCODER_FILE, fold.encoder), (_VECTORS_FILE, vectors)):
        if arrays:
            with files.atomic(folder / name) as scratch:
                tensors.save_safetensors(scratch, arrays)
    logits = {str(blend): result.logits for blend, result in fold.results.items()}
    checkpoints.save_fold(folder, logits, fold.progress)


def _load_fold(folder: Path) -> _FinishedFold | None:
    if not (finished := checkpoints.load_fold(folder)):
        return None
    (logits, progress), vectors = finished, _read(folder / _VECTORS_FILE)
    results = {
        float(blend): FoldResult(values, *(vectors.get(f"{blend} {name}") for name in _VECTORS))
        for blend, values in logits.items()
    }
    return _FinishedFold(results, progress, _read(folder / _ENCODER_FILE) or None)


def _read(path: Path) -> dict[str, np.ndarray]:
    if not path.is_file():
        return {}
    with tensors.open_safetensors(path) as stored:
        return {name: read() for name, read in stored.items()}
