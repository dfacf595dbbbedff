"""Steps that every recipe takes: getting records, building the model, and saving it."""

import dataclasses
import logging
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import tf_keras

from spebert_tf.core.settings.groups import RunSettings
from spebert_tf.data import tasks
from spebert_tf.engine import tagging
from spebert_tf.engine.devices import Devices
from spebert_tf.engine.objectives import Objective
from spebert_tf.engine.records.reader import RecordFile, Records
from spebert_tf.engine.records.writer import RecordWriter
from spebert_tf.engine.scoring import Scorer, learned_part_weights
from spebert_tf.engine.trainer import Trainer
from spebert_tf.models.keras import storage
from spebert_tf.models.keras.model import SentenceModel
from spebert_tf.models.keras.storage import load_pretrained
from spebert_tf.models.stored.folder import read_references
from spebert_tf.models.stored.model import StoredModel
from spebert_tf.models.stored.seen import SEEN_FILE, Seen, unseen_rows, without_seen
from spebert_tf.models.stored.spec import ModelSpec
from spebert_tf.recipes.plan import Plan
from spebert_tf.runs.folder import RunFolder
from spebert_tf.trust import recalibration

_log = logging.getLogger(__name__)


def records_for(plan: Plan[Any], head: str, folder: Path | None = None) -> Records:
    """From the cache, which later runs share, or else in a `folder` of their own."""
    if head not in plan.datasets:
        return Records(Path(plan.config.settings["records_dir"]))
    writer = RecordWriter(
        plan.datasets[head],
        plan.encoder.vocabulary,
        plan.extractor,
        max_seq_length=plan.settings.max_seq_length,
        padding=plan.settings.padding,
        pair_encoding=plan.spec.pair_encoding,
    )
    return writer.into(folder, overwrite=True) if folder else writer.cached()


def scored_rows(plan: Plan[Any], head: str, split: str, records: Records) -> np.ndarray:
    """The labelled rows, without those of a user's file that the model has learnt.

    A benchmark is scored as it was published.
    """
    rows, data = records.splits[split].labelled_rows, plan.datasets.get(head)
    if data.is_benchmark if data else tasks.is_benchmark(records.recipe.name):
        return rows
    if not data:
        train = records.splits["train"]
        is_seen = np.isin(records.splits[split].marks(rows), train.marks(range(len(train))))
        return without_seen(f"{split}.tfrecord", rows, is_seen)
    seen = Seen.read(plan.encoder.source.folder)
    if "train" in data.splits:
        seen = seen.adding(example.texts for example in data.splits["train"].examples)
    return unseen_rows(data.splits[split], rows, seen)


def describe_records(records: Records, spec: ModelSpec) -> None:
    counts, empty = records.meta.counts["train"], ""
    if spec.needs_parts:
        share = records.splits["train"].share_without(spec.part_ids)
        empty = f", {share:.1%} with an empty mask (these pool all their tokens)"
    _log.info(
        "Records: %s to train on, %s truncated%s",
        f"{counts.rows:,}", f"{counts.truncated:,}", empty,
    )  # fmt: skip


def _arithmetic(settings: RunSettings) -> dict[str, Any]:
    return {
        "padded": settings.padding == "max_length",
        "matmul_dtype": settings.mixed_precision.replace("none", "float32"),
    }


def pretrained_model(plan: Plan[Any], devices: Devices) -> SentenceModel:
    if plan.spec.own_layer:  # Its initialisers take no seed from us.
        tf_keras.utils.set_random_seed(plan.settings.seed)
    with devices.strategy.scope():
        model = SentenceModel(
            plan.spec, plan.encoder.vocabulary, plan.settings.seed, **_arithmetic(plan.settings)
        )
    load_pretrained(model, plan.encoder)
    return model


def trained_model(folder: RunFolder, settings: RunSettings) -> SentenceModel:
    """For scoring, so any calibration is in its weights. It must not be saved."""
    stored = StoredModel.read(folder.model).with_fusion(settings.named_fusion)
    calibrated = recalibration.in_weights(stored)
    return storage.keras_model(calibrated, **_arithmetic(settings))


def class_weighted(
    objective: Objective, records: RecordFile, model: SentenceModel, class_weight: str
) -> Objective:
    has_classes = model.heads[objective.name].spec.labels
    balanced = has_classes and class_weight == "balanced"
    return objective.balanced(records.targets) if balanced else objective


def prepare_to_save(
    scorer: Scorer,
    trainer: Trainer,
    *,
    settings: RunSettings,
    records: RecordFile,
    rows: np.ndarray,
) -> None:
    """Checks the model, and if it needs parts, fits its tagger on `rows` of `records`."""
    model = scorer.model
    scorer.embed(records, rows[:8])  # The loop cannot see that its last step diverged.
    if model.spec.needs_parts and settings.tagger_tokens:
        seen = sum(progress.examples for progress in trainer.progress.values())
        tagging.fit_tagger(
            model, trainer, records, rows=rows, examples_seen=seen, settings=settings
        )


def save_model(
    scorer: Scorer,
    trainer: Trainer,
    folder: RunFolder,
    *,
    plan: Plan[Any],
    records: RecordFile,
    rows: np.ndarray,
) -> None:
    prepare_to_save(scorer, trainer, settings=plan.settings, records=records, rows=rows)
    if folder.writable:
        seen = Seen.read(plan.encoder.source.folder)
        for own in list(map(Seen.of_data, plan.datasets.values())) or [_seen_in_records(plan)]:
            seen = seen.joined(own if plan.settings.keep == "best" else own.untuned())
        dataclasses.replace(storage.stored_model(scorer.model), seen=seen).save(folder.model)


def _seen_in_records(plan: Plan[Any]) -> Seen:
    folder = Path(plan.config.settings["records_dir"])
    return Seen.read(folder) if (folder / SEEN_FILE).is_file() else Seen(is_whole=False)


def training_summary(model: SentenceModel, trainer: Trainer, global_step: int) -> dict[str, Any]:
    """What `config.json` says about a run that has finished training."""
    return {
        "global_step": global_step,
        "parameters": model.parameter_count(),
        **trainer.summary(),
        "part_weights": learned_part_weights(model),
    }


def add_tagger(plan: Plan[Any], folder: RunFolder, trainer: Trainer) -> None:
    """Gives a finished run the tagger that it was trained without."""
    model = storage.load_model(
        folder.model, plan.settings.named_fusion, **_arithmetic(plan.settings)
    )
    references, seen = read_references(folder.model, model.spec), Seen.read(folder.model)
    plan = dataclasses.replace(plan, spec=model.spec)
    scratch = tempfile.TemporaryDirectory()
    records = records_for(plan, plan.spec.heads[0].name, Path(scratch.name)).splits["train"]
    tagging.fit_tagger(
        model,
        trainer,
        records,
        rows=np.arange(len(records)),
        examples_seen=len(records),
        settings=plan.settings,
    )
    scratch.cleanup()
    if folder.writable:
        dataclasses.replace(storage.stored_model(model), references=references, seen=seen).save(
            folder.model
        )
