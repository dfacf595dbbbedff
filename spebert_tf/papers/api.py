"""Starts, resumes or reads back a run of either paper."""

import contextlib
import dataclasses
import logging
import textwrap
from collections.abc import Mapping
from typing import Any

from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.commands import MultitaskSettings, TaskSettings
from spebert_tf.core.settings.groups import RunSettings
from spebert_tf.data.tables.table import Table
from spebert_tf.engine.cluster import find_cluster
from spebert_tf.papers.spebert.plan import plan_task
from spebert_tf.papers.speedy.plan import plan_multitask
from spebert_tf.recipes.plan import Plan, resumed_plan, with_stored_labels
from spebert_tf.runs import outcome
from spebert_tf.runs.config import read_config
from spebert_tf.runs.folder import Run, RunFolder, claim

_log = logging.getLogger(__name__)
_SHOWN = (
    "bert_model", "fusion", "parts", "part_projection", "learning_rate", "train_batch_size",
    "num_train_epochs", "warmup_proportion", "max_seq_length", "seed", "schedule", "pooling",
    "pair_features", "head_epochs",
)  # fmt: skip


def train_as_in_paper(settings: RunSettings, tables: Mapping[str, Table] | None = None) -> Run:
    settings = dataclasses.replace(settings, given=settings.asked())
    cluster, plan = find_cluster(settings), make_plan(settings, tables)
    _announce(plan)
    with claim(plan.folder, plan.config, plan.settings, is_chief=cluster.is_chief) as folder:
        plan = with_stored_labels(plan, folder.config)
        wants_tagger = plan.wants_tagger(folder)
        if plan.settings.do_train and folder.config.training and not wants_tagger:
            _log.warning("This run is finished; pass --overwrite to train it again")
            predicts = isinstance(plan.settings, TaskSettings) and plan.settings.do_predict
            if not predicts and (folder.metrics() or not plan.settings.do_eval):
                return Run(folder.path, folder.metrics())
        return Run(folder.path, _run(plan, folder, add_tagger=wants_tagger))


def warn_if_failed(run: Run) -> None:
    config = read_config(run.folder)
    if config and (reason := outcome.failure(config.command, config.training)):
        _log.warning(
            "This run did not learn: %s. Its scores are no result, and `compare` and `reproduce` "
            "leave it out. %s",
            reason, outcome.REMEDY,
        )  # fmt: skip


def make_plan(settings: RunSettings, tables: Mapping[str, Table] | None = None) -> Plan[Any]:
    if isinstance(settings, TaskSettings):
        return resumed_plan(settings, lambda own: plan_task(own, tables))
    assert isinstance(settings, MultitaskSettings)
    if tables:
        raise SpebertError(
            "A multitask run takes its data from files, such as sentiment_train_file."
        )
    return resumed_plan(settings, plan_multitask)


def _run(plan: Plan[Any], folder: RunFolder, *, add_tagger: bool) -> dict[str, Any]:
    # Only now is TensorFlow worth its seconds.
    from spebert_tf.engine.devices import Devices
    from spebert_tf.engine.tensorboard import Summaries
    from spebert_tf.engine.trainer import Trainer
    from spebert_tf.papers.spebert.recipe import run as spebert
    from spebert_tf.papers.speedy.recipe import run as speedy
    from spebert_tf.recipes import common

    recipe = speedy if isinstance(plan.settings, MultitaskSettings) else spebert
    devices = Devices(plan.settings)
    logs = folder.path / "tensorboard" if folder.writable and not plan.new_files else None
    with devices.in_use(), contextlib.closing(Summaries(logs)) as summaries:
        if add_tagger:
            common.add_tagger(plan, folder, Trainer(plan.settings, folder, devices, summaries))
        return recipe(plan, folder, devices, summaries)


def _announce(plan: Plan[Any]) -> None:
    shown = [
        f"{o.name}={getattr(plan.settings, o.name)}"
        for o in plan.settings.options()
        if o.name in _SHOWN
        or (o.rules.affects_result and getattr(plan.settings, o.name) != o.default)
    ]
    _log.info(
        "%s",
        textwrap.fill(
            "Settings: " + " ".join(shown), 100, subsequent_indent="  ", break_on_hyphens=False
        ),
    )
    _log.info("Run folder: %s", plan.folder)
