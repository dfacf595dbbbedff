"""The SpeBERT recipe: fine-tune on one task, once or for each fold."""

import dataclasses
import logging
from typing import Any

import numpy as np

from spebert_tf.core.errors import SpebertError
from spebert_tf.data import splits
from spebert_tf.modeling import weights
from spebert_tf.modeling.embedder import Embedder
from spebert_tf.modeling.heads import Head
from spebert_tf.recipes import folds, results
from spebert_tf.recipes.session import Session
from spebert_tf.records.reader import RecordFile, Records
from spebert_tf.settings.papers import TaskSettings
from spebert_tf.targets.base import Scores
from spebert_tf.training import evaluation, metrics, objectives
from spebert_tf.training.stages import Stage

_log = logging.getLogger(__name__)
_Session = Session[TaskSettings]
_FEW_STEPS = 50


def run(session: _Session) -> dict[str, Any]:
    """Trains, evaluates and predicts as the --do_* flags say, and returns the metrics."""
    settings, folder = session.settings, session.folder
    ((name, records),) = session.records.items()
    cross_validates = (settings.num_folds or 1) > 1
    if session.trains:
        steps = (_cross_validate if cross_validates else _train)(
            session, session.model.heads[name], records
        )
        folder.record_training(session.training_summary(steps))
    head = session.model.heads[name]
    own = not session.plan.new_files
    scores = folder.metrics() if own else {}
    if settings.do_eval:
        for split in ("dev", "test"):
            if (file := records.splits.get(split)) and len(file.labelled_rows):
                found = session.evaluate(head, file, file.labelled_rows, split, session.global_step)
                scores[split] = found.scores
                if own:
                    results.write_examples(folder, split, [found])
    if own:
        if cross_validates and folder.writable and "cv" not in scores:
            scores["cv"] = _pooled_folds(session, head)
        results.write_metrics(folder, scores, session.global_step)
    elif scores:
        _log.info("The run's metrics.json keeps the scores on its own data")
    if settings.do_predict:
        _predict(session, head, records.splits["test"])
    return scores


def _stage(
    session: _Session,
    name: str,
    head: Head,
    records: Records,
    rows: np.ndarray,
    dev: tuple[RecordFile, np.ndarray] | None,
) -> Stage:
    settings = session.settings
    objective = objectives.through_encoder(session.model, head, records.splits["train"], rows)
    title = "dev" if name == "train" else f"{name}-dev"
    return Stage(
        name,
        [session.weighted(objective)],
        settings.train_batch_size,
        settings.num_train_epochs,
        settings.learning_rate or 0.0,
        settings.seed,
        settings.max_steps,
        (lambda step: session.evaluate(head, *dev, title, step).main_score) if dev else None,
    )


def _train(session: _Session, head: Head, records: Records) -> int:
    dev = records.splits.get("dev")
    rows = np.arange(len(records.splits["train"]))
    stage = _stage(session, "train", head, records, rows, (dev, dev.labelled_rows) if dev else None)
    if stage.total_steps < _FEW_STEPS and stage.max_steps is None:
        _log.warning(
            "This run has only %d updates. If it scores badly, raise --num_train_epochs.",
            stage.total_steps,
        )
    progress = session.train(stage, session.stepper())
    session.save_model(stage.objectives[0])
    return progress.step


def _fold_names(settings: TaskSettings) -> list[str]:
    return [f"fold-{number}" for number in range(1, (settings.num_folds or 1) + 1)][
        : settings.max_folds
    ]


def _cross_validate(session: _Session, head: Head, records: Records) -> int:
    """Trains each unfinished fold from the pretrained weights. `model/` gets the first fold's."""
    settings, model, train = session.settings, session.model, records.splits["train"]
    classes = head.spec.target.strata(train.targets)
    fold_of = splits.fold_of_each(classes, settings.num_folds or 1, settings.data_seed)
    pretrained = weights.encoder_weights(model.encoder).keys()
    initial = {key: w.get() for key, w in model.named_weights().items() if key not in pretrained}
    stepper = session.stepper()
    for index, name in enumerate(_fold_names(settings)):
        place = session.folder.checkpoints / name
        if finished := folds.load_fold(place, head.spec):
            session.stages[name] = finished[1]
            continue
        if index:
            weights.load_encoder(model.encoder, session.plan.encoder.weights())
            for key, value in initial.items():
                model.named_weights()[key].set(value)
            stepper.optimizer.reset()
        scored, rows = np.flatnonzero(fold_of == index), np.flatnonzero(fold_of != index)
        watched = scored
        if settings.keep == "best" or settings.early_stopping_patience:
            # Choosing an epoch on the fold that is scored would flatter it.
            kept, held = splits.hold_out(classes[rows], settings.dev_share, settings.data_seed)
            rows, watched = rows[kept], rows[held]
        stage = _stage(session, name, head, records, rows, (train, watched))
        progress = session.train(stage, stepper)
        found = session.evaluate(
            head, train, scored, f"{name}-dev" if watched is scored else name, progress.step
        )
        _log.info("%s of %d: %.4f", name, settings.num_folds, found.main_score)
        if index == 0:
            session.save_model(stage.objectives[0])
        if session.folder.writable:
            folds.save_fold(
                place, dataclasses.replace(found, folds=found.folds + index + 1), progress
            )
    session.devices.sum_over_workers(np.zeros(1))  # Waits for the chief to have saved.
    session.use_saved_model()
    return session.stages["fold-1"].step


def _pooled_folds(session: _Session, head: Head) -> Scores:
    parts = []
    for name in _fold_names(session.settings):
        finished = folds.load_fold(session.folder.checkpoints / name, head.spec)
        if finished is None:
            raise SpebertError(
                f"{session.folder.checkpoints / name} is gone. Train again with --overwrite."
            )
        parts.append(finished[0])
    pooled = evaluation.Evaluation.joined(parts)
    results.write_examples(session.folder, "cv", [pooled])
    scores = metrics.over_folds([part.scores for part in parts], pooled.scores)
    session.summaries.scalars("cv", scores, session.global_step)
    return scores


def _predict(session: _Session, head: Head, test: RecordFile) -> None:
    embedder = Embedder(session.model, session.settings.predict_batch_size)
    found = evaluation.evaluate(embedder, session.devices, head, test, np.arange(len(test)))
    if session.folder.writable:
        dataset = session.plan.datasets.get(head.name)
        results.write_test_predictions(
            session.folder.path, found, dataset.splits["test"].table if dataset else None
        )
        _log.info("Wrote %s", session.folder.path / "predictions.tsv")
