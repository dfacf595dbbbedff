"""Plans scoring or predicting a file that is not a trained run's own."""

import dataclasses
from pathlib import Path

from spebert_tf.core.errors import SpebertError
from spebert_tf.data import targets
from spebert_tf.data.columns import Schema
from spebert_tf.data.examples import Dataset
from spebert_tf.data.files import open_table
from spebert_tf.data.layout import FileLayout
from spebert_tf.data.reading import read_split
from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.model_folder.spec import ModelSpec
from spebert_tf.parts.extractor import reopen_extractor
from spebert_tf.recipes.planning.plan import Plan
from spebert_tf.recipes.planning.trained import trained_config, trained_encoder, with_mode
from spebert_tf.runs.config import Config
from spebert_tf.settings.commands import COMMAND_SETTINGS
from spebert_tf.settings.papers import TaskSettings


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


def plan_new_files(given: TaskSettings) -> Plan[TaskSettings]:
    folder = Path(str(given.output_dir))
    config, spec = trained_config(folder), ModelSpec.read(folder / "model")
    if COMMAND_SETTINGS[config.command] is not type(given):
        raise SpebertError(
            f"{folder} holds a run of `spebert {config.command}`. Use that command, or `spebert "
            "predict`."
        )
    (head,) = spec.heads
    dataset = _read(given, config, head)
    settings = with_mode(given)
    extractor = None
    if spec.needs_parts and spec.parser and spec.rules:
        extractor = reopen_extractor(spec.parser, spec.rules, given.parser, given.parses)
    # Flags that contradict the run are refused as usual; its data and parser are not in question.
    config = dataclasses.replace(config, settings=dataclasses.asdict(settings))
    encoder = trained_encoder(settings)
    return Plan(settings, spec, encoder, {head.name: dataset}, extractor, config, folder, True)


def _read(settings: TaskSettings, config: Config, head: HeadSpec) -> Dataset:
    """Reads them as they are: how the training file was laid out says nothing about them."""
    if settings.do_predict and not settings.test_file:
        raise SpebertError("--do_predict needs a test set. Give --test_file.")
    splits, layout = {}, FileLayout.from_json(head.file_layout)
    for name, path in (("dev", settings.dev_file), ("test", settings.test_file)):
        if path:
            table = open_table(path, settings, trained_on=head.text_columns, layout=layout)
            trained_label = config.settings.get("label_column")
            label = settings.label_column or (
                trained_label if trained_label in table.columns else None
            )
            schema = Schema(
                head.is_pair,
                type(head.target),
                label,
                trained_on=head.text_columns,
                layout=layout,
                target_optional=name == "test",
                labels=head.labels,
            )
            splits[name] = read_split(table, settings, schema)
    splits = targets.conform(splits, head.target)
    if settings.do_eval and all(e.target is None for s in splits.values() for e in s.examples):
        raise SpebertError(
            f"--do_eval needs labels, and {settings.test_file} has none. Pass --label_column."
        )
    return Dataset(config.name, splits, head.target, config.settings["language"], 1)
