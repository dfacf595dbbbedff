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
from spebert_tf.recipes.train import candidates, questions, reporting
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
    heads: list[list[Linear]]  # By question.

    def run_fold(self, plan: TrainPlan, fold: Fold) -> list[FoldResult]:
        return questions.run_fold(plan, self.embedded, self.heads, fold)


class _Trial(NamedTuple):
    """One model, tried on the folds."""

    tuner: FineTuner
    candidates: list[Candidate]
    encoders: list[Snapshot]  # The folds', if they may be averaged.
    last: dict[float, _Fitted]  # By blend, where the one fold's model is also the final one.


class _FinishedFold(NamedTuple):
    results: dict[float, list[FoldResult]]  # By blend and question.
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
    lead = next((own for own in plan.questions if own.asked_metric), plan.questions[0])
    chosen = candidates.best(tried, lead.asked_metric, can_average=can_average, has_floor=has_floor)
    metric = str(lead.settings.metric)
    _log.info(
        "Chose the %s, of %d candidates. Held-out %s: %.3f, and %.3f without fine-tuning",
        chosen.name, len(tried), f"{metric} of {lead.name}" if plan.spec.together else metric,
        chosen.score(metric), tried[0].score(metric),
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
        plan, outcome, tuner.evaluators(model, step), folder=folder, step=step
    )
    for own in held:
        summaries.evaluation(f"{own.head.name}/{name}" if plan.spec.together else name, own, step)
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
    results: dict[float, list[list[FoldResult]]] = {blend: [] for blend in (0.0, *blends)}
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
        questions.calibrated(plan, spec, blend, own, plan.folds) for blend, own in results.items()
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

    def heads(question: TrainPlan) -> list[Linear]:
        rows, own = question.own("train", trained), tuned and tuned.heads.get(question.name)
        if tuner.kept[question.name]:  # A new fit would forget what the earlier rows taught.
            first = tuner.first_head(question, trained)
            own = Linear(*map(blended, first, own)) if own else first
            if not question.learner.biased:
                return [own]
        return [*([own] if own else []), *embedded.of(question).fit(question.learner, rows)]

    weights, embedded = tuner.pretrained, tuner.frozen
    if tuned:
        weights = {name: blended(first, tuned.weights[name]) for name, first in weights.items()}
        embedded = tuner.embedded(weights)
    return _Fitted(weights, embedded, list(map(heads, plan.questions)))


def _save_fold(folder: Path, fold: _FinishedFold) -> None:
    """The questions share the vectors. The keys of all but the first one's logits are numbered."""
    vectors = {
        f"{blend} {name}": getattr(result, name)
        for blend, (result, *_) in fold.results.items()
        for name in _VECTORS
        if getattr(result, name) is not None
    }
    for name, arrays in ((_ENCODER_FILE, fold.encoder), (_VECTORS_FILE, vectors)):
        if arrays:
            with files.atomic(folder / name) as scratch:
                tensors.save_safetensors(scratch, arrays)
    logits = {
        f"{blend} {index:04}" if index else str(blend): result.logits
        for blend, results in fold.results.items()
        for index, result in enumerate(results)
    }
    checkpoints.save_fold(folder, logits, fold.progress)


def _load_fold(folder: Path) -> _FinishedFold | None:
    if not (finished := checkpoints.load_fold(folder)):
        return None
    (logits, progress), vectors = finished, _read(folder / _VECTORS_FILE)
    results: dict[float, list[FoldResult]] = {}
    for key in sorted(logits):
        blend = key.split()[0]
        result = FoldResult(logits[key], *(vectors.get(f"{blend} {name}") for name in _VECTORS))
        results.setdefault(float(blend), []).append(result)
    return _FinishedFold(results, progress, _read(folder / _ENCODER_FILE) or None)


def _read(path: Path) -> dict[str, np.ndarray]:
    if not path.is_file():
        return {}
    with tensors.open_safetensors(path) as stored:
        return {name: read() for name, read in stored.items()}
