"""`spebert_tf.train`: the one entry to all the recipes."""

import contextlib
import dataclasses
import logging
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from spebert_tf.core.errors import SpebertError
from spebert_tf.data.projects import is_project
from spebert_tf.inference.lists import table_of
from spebert_tf.recipes.automatic.projects import from_project
from spebert_tf.recipes.automatic.start import train_automatically
from spebert_tf.recipes.planning.earlier import resumed_plan, with_stored_labels
from spebert_tf.recipes.planning.plan import Plan
from spebert_tf.recipes.planning.spebert import plan_task
from spebert_tf.recipes.planning.speedy import plan_multitask
from spebert_tf.runs.folder import Run, RunFolder, claim
from spebert_tf.settings.automatic import TrainSettings
from spebert_tf.settings.groups import RunSettings
from spebert_tf.settings.papers import MultitaskSettings, TaskSettings
from spebert_tf.tables.table import Table
from spebert_tf.training.cluster import find_cluster

_log = logging.getLogger(__name__)
_Texts = Iterable[str | Sequence[str]]
_SHOWN = (
    "bert_model", "fusion", "parts", "part_projection", "learning_rate", "train_batch_size",
    "num_train_epochs", "warmup_proportion", "max_seq_length", "seed", "schedule", "pooling",
    "pair_features", "head_epochs",
)  # fmt: skip


def train(
    settings: RunSettings,
    texts: _Texts | None = None,
    labels: Iterable[object] | None = None,
    *,
    dev_texts: _Texts | None = None,
    dev_labels: Iterable[object] | None = None,
    sample_weight: Iterable[float] | None = None,
) -> Run:
    """Trains and evaluates a model, as the command with the same flags would.

    An interrupted run resumes, and a finished one is only read back.

    Args:
        settings: a `TrainSettings`, or a paper's: `ClassifierSettings`, `SimilaritySettings` or
            `MultitaskSettings`.
        texts: strings or pairs of strings, in place of `task` or `train_file`.
        labels: their labels, lists of labels or numbers. Matching pairs have none.
        dev_texts: the dev set. Without one, a share of the training set is held out.
        dev_labels: its labels or scores.
        sample_weight: with `TrainSettings`, how much each of `texts` counts in training and in
            calibration. The scores count every row alike.

    Raises:
        SpebertError: for a fault in the settings, the data or the environment.
    """
    given = {"train": (texts, labels), "dev": (dev_texts, dev_labels)}
    tables = {
        split: table_of(
            *both,
            prefix="" if split == "train" else "dev_",
            needs_labels=not isinstance(settings, TrainSettings),
        )
        for split, both in given.items()
        if any(x is not None for x in both)
    }
    settings = dataclasses.replace(settings, given=settings.asked())
    weights = None if sample_weight is None else _checked_weights(sample_weight, settings, tables)
    if isinstance(settings, TrainSettings):
        if settings.train_file and not tables and is_project(settings.train_file):
            settings, tables = from_project(settings)
        return train_automatically(settings, tables, weights)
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


def _checked_weights(
    sample_weight: Iterable[float], settings: RunSettings, tables: Mapping[str, Table]
) -> np.ndarray:
    if not isinstance(settings, TrainSettings) or "train" not in tables:
        raise SpebertError("sample_weight needs TrainSettings, and the texts as a list.")
    try:
        weights = np.array(list(sample_weight), float)
    except (TypeError, ValueError) as error:
        raise SpebertError(f"sample_weight must be a list of numbers: {error}.") from error
    rows = sum(1 for _ in tables["train"].rows())
    if weights.shape != (rows,) or not np.isfinite(weights).all() or (weights < 0).any():
        raise SpebertError(f"sample_weight must be {rows} numbers, none of them negative.")
    return weights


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
    from spebert_tf.recipes import common, spebert, speedy
    from spebert_tf.training.devices import Devices
    from spebert_tf.training.summaries import Summaries
    from spebert_tf.training.trainer import Trainer

    recipe = speedy.run if isinstance(plan.settings, MultitaskSettings) else spebert.run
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
