"""Starts, resumes or reads back a `train` run. TensorFlow loads only if there is work for it."""

import contextlib
import dataclasses
import functools
import logging
import time
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.commands import TrainSettings
from spebert_tf.data.project_view import training_settings
from spebert_tf.data.projects import is_project
from spebert_tf.data.tables.table import Table
from spebert_tf.engine.cluster import find_cluster
from spebert_tf.inference.loading import has_tensorflow
from spebert_tf.recipes.plan import resumed_plan
from spebert_tf.recipes.timing import Machine
from spebert_tf.recipes.train import aspects, frozen
from spebert_tf.recipes.train.plan import plan_training
from spebert_tf.recipes.train.wording import announce
from spebert_tf.runs.folder import Run, claim

if TYPE_CHECKING:
    from spebert_tf.engine.devices import Devices

_log = logging.getLogger(__name__)


def train_automatically(
    settings: TrainSettings,
    tables: Mapping[str, Table],
    sample_weight: Iterable[float] | None = None,
) -> Run:
    settings = dataclasses.replace(settings, given=settings.asked())
    started, cluster = time.monotonic(), find_cluster(settings)
    weights = None if sample_weight is None else _checked_weights(sample_weight, tables)
    if settings.train_file and is_project(settings.train_file):
        settings = _with_project_settings(settings)

    @functools.cache
    def devices() -> "Devices":
        if not has_tensorflow():
            raise SpebertError(
                "Fine-tuning needs the full install, with TensorFlow. --fine_tune=false trains a "
                "linear head without it."
            )
        from spebert_tf.engine.devices import Devices

        return Devices(settings)

    def machine() -> Machine:
        with devices().in_use():
            from spebert_tf.engine.devices import fastest_precision, flops

            precision = settings.mixed_precision or fastest_precision(devices())
            return Machine(devices().on_gpu, precision, flops(devices(), precision))

    plan = resumed_plan(settings, lambda own: plan_training(own, tables, machine, weights))
    assert plan.folds  # What cannot be scored is refused before --overwrite removes anything.
    with claim(plan.folder, plan.config, plan.settings, is_chief=cluster.is_chief) as folder:
        if folder.config.training and not plan.wants_tagger(folder):
            _log.warning("This run is finished; pass --overwrite to train it again")
            return Run(folder.path, folder.metrics())
        if not folder.config.training:
            announce(plan)
        if not plan.settings.fine_tune:
            recipe = aspects if plan.spec.aspects else frozen
            return Run(folder.path, recipe.run(plan, folder, started=started))
        devices()
        from spebert_tf.engine.tensorboard import Summaries
        from spebert_tf.engine.trainer import Trainer
        from spebert_tf.recipes import common
        from spebert_tf.recipes.train import aspect_tuner, fine_tuned

        logs = folder.path / "tensorboard" if folder.writable else None
        with devices().in_use(), contextlib.closing(Summaries(logs)) as summaries:
            if folder.config.training:
                common.add_tagger(
                    plan, folder, Trainer(plan.settings, folder, devices(), summaries)
                )
                return Run(folder.path, folder.metrics())
            if plan.spec.aspects:
                trainer = Trainer(plan.settings, folder, devices(), summaries)
                tuner = aspect_tuner.AspectTuner(plan, trainer)
                return Run(folder.path, aspects.run(plan, folder, tuner, started=started))
            return Run(
                folder.path, fine_tuned.run(plan, folder, devices(), summaries, started=started)
            )


def _with_project_settings(settings: TrainSettings) -> TrainSettings:
    """Flags that were given stand."""
    usual = training_settings(str(settings.train_file), settings.label_column)
    asked = settings.asked() | ({"bert_model"} if settings.init_checkpoint else set())
    return dataclasses.replace(settings, **{k: v for k, v in usual.items() if k not in asked})


def _checked_weights(sample_weight: Iterable[float], tables: Mapping[str, Table]) -> np.ndarray:
    if "train" not in tables:
        raise SpebertError("sample_weight needs the texts as a list.")
    try:
        weights = np.array(list(sample_weight), float)
    except (TypeError, ValueError) as error:
        raise SpebertError(f"sample_weight must be a list of numbers: {error}.") from error
    rows = sum(1 for _ in tables["train"].rows())
    if weights.shape != (rows,) or not np.isfinite(weights).all() or (weights < 0).any():
        raise SpebertError(f"sample_weight must be {rows} numbers, none of them negative.")
    return weights
