"""`--do_eval` and `--do_predict` alone: the settings and data for a run that is already trained."""

import dataclasses
from pathlib import Path
from typing import Any, TypeVar

from spebert_tf.core.errors import SpebertError
from spebert_tf.data import settling
from spebert_tf.data.columns import Wanted
from spebert_tf.data.datasets import read_own
from spebert_tf.data.examples import Dataset
from spebert_tf.data.table import open_table
from spebert_tf.hub.encoders import MODEL_FILE
from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.runs.folder import Config, read_config
from spebert_tf.settings.groups import RunSettings
from spebert_tf.settings.papers import TaskSettings

_S = TypeVar("_S", bound=RunSettings)
_OF_THIS_START = (
    "do_train",
    "do_eval",
    "do_predict",
    "overwrite",
    "output_dir",
    "distribution_strategy",
    "num_gpus",
)


def with_mode(settings: _S) -> _S:
    """Settles the --do_* flags. Without training, what is not given is the trained run's."""
    if not (settings.do_train or settings.do_eval or getattr(settings, "do_predict", False)):
        return dataclasses.replace(settings, do_train=True, do_eval=True)
    if settings.do_train or not settings.output_dir:
        return settings
    config = trained_config(Path(settings.output_dir))
    saved = config.settings | (
        {"parser": config.parser["name"]}
        if config.parser and config.parser["name"] != "conllu"
        else {}
    )
    inherited: dict[str, Any] = {
        o.name: saved[o.name]
        for o in settings.options()
        if o.name in saved
        and o.name not in _OF_THIS_START
        and getattr(settings, o.name) == o.default
    }
    return dataclasses.replace(settings, **inherited)


def trained_config(folder: Path) -> Config:
    config = read_config(folder)
    if config is None or config.training is None or not (folder / "model" / MODEL_FILE).is_file():
        raise SpebertError(
            f"{folder} holds no trained model. Add --do_train, or give the --output_dir of a "
            "finished run."
        )
    return config


def has_new_files(settings: TaskSettings) -> bool:
    """Whether a trained run is given a dev or test file, and no training data to go with it."""
    alone = (settings.do_eval or settings.do_predict) and not settings.do_train
    trains_on = settings.task or settings.train_file or settings.records_dir
    return bool(
        alone
        and settings.output_dir
        and not trains_on
        and (settings.dev_file or settings.test_file)
    )


def read_new_files(settings: TaskSettings, config: Config, head: HeadSpec) -> Dataset:
    """Reads them as they are: how the training file was laid out says nothing about them."""
    if settings.do_predict and not settings.test_file:
        raise SpebertError("--do_predict needs a test set. Give --test_file.")
    splits = {}
    for name, path in (("dev", settings.dev_file), ("test", settings.test_file)):
        if path:
            table = open_table(path, settings, trained_on=head.text_columns)
            trained_label = config.settings.get("label_column")
            label = settings.label_column or (
                trained_label if trained_label in table.columns else None
            )
            wanted = Wanted(
                head.is_pair,
                type(head.target),
                label,
                trained_on=head.text_columns,
            )
            splits[name] = read_own(table, name, settings, wanted)
    splits = settling.conform(splits, head.target)
    if settings.do_eval and all(e.target is None for s in splits.values() for e in s.examples):
        raise SpebertError(
            f"--do_eval needs labels, and {settings.test_file} has none. Pass --label_column."
        )
    return Dataset(config.name, splits, head.target, config.settings["language"], 1)
