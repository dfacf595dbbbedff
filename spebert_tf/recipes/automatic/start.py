"""Starts, resumes or reads back a `train` run. TensorFlow loads only if there is work for it."""

import contextlib
import functools
import logging
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from spebert_tf.core.errors import SpebertError
from spebert_tf.inference.loading import has_tensorflow
from spebert_tf.recipes.automatic import frozen, planning
from spebert_tf.recipes.automatic.choices import Machine, frozen_machine
from spebert_tf.recipes.planning.earlier import resumed_plan
from spebert_tf.runs.folder import Run, claim
from spebert_tf.settings.automatic import TrainSettings
from spebert_tf.tables.table import Table
from spebert_tf.training.cluster import find_cluster

if TYPE_CHECKING:
    from spebert_tf.training.devices import Devices

_log = logging.getLogger(__name__)


def train_automatically(
    settings: TrainSettings, tables: Mapping[str, Table], sample_weight: np.ndarray | None = None
) -> Run:
    started, cluster = time.monotonic(), find_cluster(settings)

    @functools.cache
    def devices() -> "Devices":
        if not has_tensorflow():
            raise SpebertError(
                "Fine-tuning needs the full install, with TensorFlow. --fine_tune=false trains a "
                "linear head without it."
            )
        from spebert_tf.training.devices import Devices

        return Devices(settings)

    def machine() -> Machine:
        if not settings.fine_tune:
            return frozen_machine()
        with devices().in_use():
            from spebert_tf.training import speed

            precision = settings.mixed_precision or speed.fastest_precision(devices())
            return Machine(devices().on_gpu, precision, speed.flops(devices(), precision))

    plan = resumed_plan(
        settings, lambda own: planning.plan_automatic(own, tables, machine, sample_weight)
    )
    with claim(plan.folder, plan.config, plan.settings, is_chief=cluster.is_chief) as folder:
        if folder.config.training and not plan.wants_tagger(folder):
            _log.warning("This run is finished; pass --overwrite to train it again")
            return Run(folder.path, folder.metrics())
        if not folder.config.training:
            planning.announce(plan)
        if not plan.settings.fine_tune:
            return Run(folder.path, frozen.run(plan, folder, started=started))
        devices()
        from spebert_tf.recipes import common
        from spebert_tf.recipes.automatic import fine_tuned
        from spebert_tf.training.summaries import Summaries
        from spebert_tf.training.trainer import Trainer

        logs = folder.path / "tensorboard" if folder.writable else None
        with devices().in_use(), contextlib.closing(Summaries(logs)) as summaries:
            if folder.config.training:
                common.add_tagger(
                    plan, folder, Trainer(plan.settings, folder, devices(), summaries)
                )
                return Run(folder.path, folder.metrics())
            return Run(
                folder.path, fine_tuned.run(plan, folder, devices(), summaries, started=started)
            )
