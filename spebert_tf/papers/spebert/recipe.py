"""The SpeBERT recipe: fine-tune on one task, once or for each fold."""

import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.commands import TaskSettings
from spebert_tf.data import splits
from spebert_tf.data.questions.base import Scores
from spebert_tf.data.questions.spelling import is_blank
from spebert_tf.engine import checkpoints, objectives
from spebert_tf.engine.devices import Devices
from spebert_tf.engine.records.reader import RecordFile, Records
from spebert_tf.engine.scoring import Scorer
from spebert_tf.engine.stages import Stage
from spebert_tf.engine.tensorboard import Summaries
from spebert_tf.engine.trainer import Trainer
from spebert_tf.inference.answers import Answers
from spebert_tf.inference.prediction_file import write_predictions
from spebert_tf.models.keras.storage import load_pretrained
from spebert_tf.models.outputs import Outputs
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.recipes import common
from spebert_tf.recipes.plan import Plan
from spebert_tf.runs import results
from spebert_tf.runs.folder import RunFolder

_log = logging.getLogger(__name__)
_FEW_STEPS = 50
# The arrays of a finished fold, and the fields of `Outputs` that they hold.
_STORED = {"targets": "gold", "outputs": "values"} | {
    n: n for n in ("ids", "losses", "gates", "folds")
}


def run(
    plan: Plan[TaskSettings], folder: RunFolder, devices: Devices, summaries: Summaries
) -> dict[str, Any]:
    """Trains, evaluates and predicts as the --do_* flags say, and returns the metrics."""
    settings, (head,) = plan.settings, plan.spec.heads
    records = common.records_for(plan, head.name)
    cross_validates = (settings.num_folds or 1) > 1
    trains = settings.do_train and not folder.config.training
    if trains:
        common.describe_records(records, plan.spec)
        model = common.pretrained_model(plan, devices)
        _log.info("Model: %s parameters", f"{model.parameter_count():,}")
        scorer = Scorer(model, devices, summaries, settings.eval_batch_size)
        trainer = Trainer(settings, folder, devices, summaries)
        fit = _cross_validate if cross_validates else _train
        steps = fit(plan, folder, records=records, trainer=trainer, scorer=scorer)
        losses = {name: p.final_loss for name, p in trainer.progress.items() if p.final_loss}
        summary = common.training_summary(model, trainer, steps)
        folder.update(training=summary | {"final_loss": losses})
    if cross_validates or not trains:
        model = common.trained_model(folder, settings)
        scorer = Scorer(model, devices, summaries, settings.eval_batch_size)

    step = folder.global_step
    scores = {} if plan.new_files else folder.metrics()
    for split in ("dev", "test") if settings.do_eval else ():
        file = records.splits.get(split)
        if file and len(rows := common.scored_rows(plan, head.name, split, records)):
            evaluation = scorer.report(head.name, file, rows, title=split, step=step)
            scores[split] = evaluation.scores
            if not plan.new_files:
                results.write_examples(folder, split, [evaluation])
            if split == "dev":
                scorer.project(head.name, file, rows)
    if not plan.new_files:
        if cross_validates and folder.writable and "cv" not in scores:
            scores["cv"] = _pooled_folds(settings, folder, head)
            summaries.scalars("cv", scores["cv"], step)
        results.write_metrics(folder, scores, step)
    elif scores:
        _log.info("The run's metrics.json keeps the scores on its own data")
    if settings.do_predict:
        scorer = Scorer(model, devices, summaries, settings.predict_batch_size)
        predict_test_set(plan, folder, scorer, records.splits["test"])
    return scores


def _stage(
    name: str,
    settings: TaskSettings,
    scorer: Scorer,
    *,
    train: RecordFile,
    rows: np.ndarray,
    dev: tuple[RecordFile, np.ndarray] | None,
) -> Stage:
    (head,) = scorer.model.heads.values()
    objective = objectives.through_encoder(scorer.model, head, train, rows)
    title = "dev" if name == "train" else f"{name}-dev"
    evaluate: Callable[[int], float] | None = dev and (
        lambda step: scorer.report(head.name, *dev, title=title, step=step).main_score
    )
    glances = dev and scorer.cheap_glances(
        trained=train.lengths[rows].sum(), scored=dev[0].lengths[dev[1]].sum()
    )
    return Stage(
        name,
        [common.class_weighted(objective, train, scorer.model, settings.class_weight)],
        batch_size=settings.train_batch_size,
        epochs=settings.num_train_epochs,
        learning_rate=settings.learning_rate or 0.0,
        seed=settings.seed,
        max_steps=settings.max_steps,
        evaluate=evaluate,
        metric=head.spec.question.metrics[0],
        glance=dev and (lambda step: scorer.glance(head.name, *dev, title=title, step=step)),
        glances=glances or 0,
    )


def _train(
    plan: Plan[TaskSettings],
    folder: RunFolder,
    *,
    records: Records,
    trainer: Trainer,
    scorer: Scorer,
) -> int:
    settings, train, dev = plan.settings, records.splits["train"], records.splits.get("dev")
    rows, watched = np.arange(len(train)), (dev, dev.labelled_rows) if dev else None
    stage = _stage("train", settings, scorer, train=train, rows=rows, dev=watched)
    if stage.total_steps < _FEW_STEPS and stage.max_steps is None:
        _log.warning(
            "This run has only %d updates. If it scores badly, raise --num_train_epochs.",
            stage.total_steps,
        )
    progress = trainer.train(stage, trainer.encoder_stepper(scorer.model.named_weights()))
    common.save_model(scorer, trainer, folder, plan=plan, records=train, rows=rows)
    progress.final_loss = scorer.final_loss(stage.objectives[0], train)._asdict()
    return progress.step


def _fold_names(settings: TaskSettings) -> list[str]:
    names = [f"fold-{number}" for number in range(1, (settings.num_folds or 1) + 1)]
    return names[: settings.max_folds]


def _cross_validate(
    plan: Plan[TaskSettings],
    folder: RunFolder,
    *,
    records: Records,
    trainer: Trainer,
    scorer: Scorer,
) -> int:
    """Trains each unfinished fold from the pretrained weights. `model/` gets the first fold's."""
    settings, (head,), model = plan.settings, plan.spec.heads, scorer.model
    train = records.splits["train"]
    classes = head.question.strata(train.targets)
    fold_of = splits.fold_of_each(classes, settings.num_folds or 1, settings.data_seed)
    pretrained = set(model.pretrained_names)
    initial = {key: w.get() for key, w in model.named_weights().items() if key not in pretrained}
    stepper = trainer.encoder_stepper(model.named_weights())
    for index, name in enumerate(_fold_names(settings)):
        if finished := checkpoints.load_fold(folder.checkpoints / name):
            trainer.progress[name] = finished[1]
            continue
        if index:
            load_pretrained(model, plan.encoder)
            for key, value in initial.items():
                model.named_weights()[key].set(value)
            stepper.optimizer.reset()
        scored, rows = np.flatnonzero(fold_of == index), np.flatnonzero(fold_of != index)
        watched = scored
        if settings.keep == "best" or settings.early_stopping_patience:
            # Choosing an epoch on the fold that is scored would flatter it.
            kept, held = splits.hold_out(classes[rows], settings.dev_share, settings.data_seed)
            rows, watched = rows[kept], rows[held]
        stage = _stage(name, settings, scorer, train=train, rows=rows, dev=(train, watched))
        progress = trainer.train(stage, stepper)
        title = f"{name}-dev" if watched is scored else name
        evaluation = scorer.report(head.name, train, scored, title=title, step=progress.step)
        _log.info(
            "%s of %d: %s %.4f", name, settings.num_folds, stage.metric, evaluation.main_score
        )
        progress.final_loss = scorer.final_loss(stage.objectives[0], train)._asdict()
        if index == 0:
            scorer.project(head.name, train, scored)
            common.save_model(scorer, trainer, folder, plan=plan, records=train, rows=rows)
        if folder.writable:
            numbered = evaluation.replace(folds=evaluation.folds + index + 1)
            arrays = {key: getattr(numbered, field) for key, field in _STORED.items()}
            checkpoints.save_fold(folder.checkpoints / name, arrays, progress)
    trainer.devices.wait_for_workers()  # The chief has then saved.
    return trainer.progress["fold-1"].step


def _pooled_folds(settings: TaskSettings, folder: RunFolder, head: HeadSpec) -> Scores:
    parts = []
    for name in _fold_names(settings):
        finished = checkpoints.load_fold(folder.checkpoints / name)
        if finished is None:
            raise SpebertError(
                f"{folder.checkpoints / name} is gone. Train again with --overwrite."
            )
        parts.append(Outputs.of(head, **{_STORED[key]: own for key, own in finished[0].items()}))
    pooled = Outputs.joined(parts)
    results.write_examples(folder, "cv", [pooled])
    return results.over_folds([part.scores for part in parts], pooled.scores)


def predict_test_set(plan: Plan[Any], folder: RunFolder, scorer: Scorer, test: RecordFile) -> None:
    """Writes BERT's bare `test_results.tsv`, and `predictions.tsv` with the input's columns."""
    (head,) = scorer.model.spec.heads
    outputs = scorer.evaluate(head.name, test, np.arange(len(test))).values
    if not folder.writable:
        return
    with files.atomic(folder.path / "test_results.tsv") as scratch:
        np.savetxt(scratch, outputs, fmt="%.8g", delimiter="\t")
    split = plan.datasets[head.name].splits["test"] if plan.datasets else None
    blank = [any(map(is_blank, e.texts)) for e in split.examples] if split else [False] * len(test)
    answers = Answers.of(Outputs.of(head, outputs, blank=np.array(blank), truncated=test.truncated))
    names, rows = (split.table.columns, split.table.rows()) if split else ((), iter(()))
    own = list(zip(*(row.values for row in rows), strict=True))
    path = folder.path / "predictions.tsv"
    write_predictions(path, [(head, ["truncated"])], names, [(own, [answers])])
    _log.info("Wrote %s", path)
