"""Plans a SpeBERT run: on a task, on given records, or on files that are new to a trained run."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path

from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.commands import COMMAND_SETTINGS, SimilaritySettings, TaskSettings
from spebert_tf.core.settings.groups import DataSettings, RunSettings
from spebert_tf.data import conforming, tasks
from spebert_tf.data.columns.finding import Schema
from spebert_tf.data.columns.layout import FileLayout
from spebert_tf.data.datasets import COMMANDS, load_dataset
from spebert_tf.data.examples import Dataset
from spebert_tf.data.opening import open_table
from spebert_tf.data.questions.base import Question
from spebert_tf.data.questions.label import Label
from spebert_tf.data.questions.number import Number
from spebert_tf.data.reading import read_split
from spebert_tf.data.tables.table import Table
from spebert_tf.engine.records.meta import Meta, Recipe
from spebert_tf.models.hub.encoders import Encoder
from spebert_tf.models.hub.presets import find_preset
from spebert_tf.models.stored.spec import HeadSpec, ModelSpec, needs_parts
from spebert_tf.recipes import plan as planning
from spebert_tf.recipes.plan import Plan, trained_config, trained_encoder, with_mode
from spebert_tf.runs.config import Config
from spebert_tf.text.parts import names
from spebert_tf.text.parts.extractor import reopen_extractor

_log = logging.getLogger(__name__)
_SMALL_FILE = 3000
# The command, the kind of answer, the head, and the paper's fusion and parts.
_LABELS = ("classifier", Label, "softmax", "wmean", "other")
_SCORES = ("similarity", Number, "bins", "concat", "main")


def plan_task(
    settings: TaskSettings, tables: Mapping[str, Table] | None = None
) -> Plan[TaskSettings]:
    """`tables` stand in for files."""
    if has_new_files(settings):
        return plan_new_files(settings)
    settings = with_mode(settings)
    command, kind, head_kind, fusion, parts = (
        _SCORES if isinstance(settings, SimilaritySettings) else _LABELS
    )
    if not (
        settings.do_train or tables or settings.task or settings.train_file or settings.records_dir
    ):
        raise SpebertError("This run does not name its data. Give --dev_file or --test_file.")
    data: Dataset | Recipe
    if settings.records_dir:
        data = given_records(settings, kind)
        checksums, datasets = data.data, {}
        if "max_seq_length" not in settings.asked():
            settings = dataclasses.replace(settings, max_seq_length=data.max_seq_length)
    else:
        data = load_dataset(settings, kind=kind, language=settings.language, tables=tables)
        checksums, datasets = data.checksums, {command: data}

    rows = len(data.splits["train"].examples) if isinstance(data, Dataset) else None
    if settings.train_file and settings.do_train and rows and rows < _SMALL_FILE:
        _log.warning(
            "This is the paper's recipe, which needs thousands of rows. `spebert train FILE` does "
            "far better on a small file."
        )
    settings, encoder = planning.with_encoder(settings, data.language)
    preset, corrected = find_preset(encoder.name), settings.adam_bias_correction
    settings = dataclasses.replace(
        settings,
        task=settings.task and tasks.find_task(settings.task).name,
        num_folds=settings.num_folds or data.num_folds,
        fusion=settings.fusion or fusion,
        parts=names.canonical(settings.parts or parts),
        part_projection=settings.part_projection is not False,
        adam_bias_correction=not (preset and preset.in_paper) if corrected is None else corrected,
    )
    _check(settings, checksums, has_labels=kind.exclusive)

    head = HeadSpec(
        command,
        head_kind,
        data.is_pair,
        data.question.labels,
        data.question.score_range,
        dropout=settings.head_dropout,
        text_columns=data.splits["train"].text_columns if isinstance(data, Dataset) else (),
        file_layout=data.file_layout if isinstance(data, Dataset) else None,
    )
    spec = ModelSpec(
        encoder.config, encoder.vocabulary.do_lower_case, settings.max_seq_length, (head,)
    )
    extractor = planning.extractor_for(settings, datasets.values()) if datasets else None
    spec = planning.with_parts(spec, settings, parts, extractor)
    if isinstance(data, Recipe):
        check_records(settings, data, encoder)
        if spec.needs_parts:
            spec = dataclasses.replace(spec, parser=data.parser, rules=data.rules)
    config = planning.new_config(
        command,
        settings,
        name=data.name,
        data=checksums,
        parser=spec.parser,
        rules=spec.rules,
        encoder=encoder,
    )
    config = planning.with_model(config, spec, encoder)
    folder = planning.folder_for(config, settings, encoder)
    return Plan(settings, spec, encoder, datasets, extractor, config, folder)


def _check(settings: TaskSettings, splits: Mapping[str, str], *, has_labels: bool) -> None:
    if settings.do_predict and "test" not in splits:
        raise SpebertError(
            "--do_predict needs a test set. Give --test_file, or use `spebert predict`."
        )
    if not has_labels and settings.class_weight != "none":
        raise SpebertError("--class_weight is for labels, and this task has scores. Drop it.")
    chooses = settings.keep == "best" or settings.early_stopping_patience
    if chooses and settings.num_folds == 1 and "dev" not in splits:
        raise SpebertError(
            "--keep=best and --early_stopping_patience need a dev set. Give --dev_file."
        )


def given_records(settings: TaskSettings, kind: type[Question]) -> Recipe:
    recipe = Meta.read(Path(str(settings.records_dir))).recipe
    decided = {field.name for field in dataclasses.fields(DataSettings)} - {"num_folds"} | {
        "parses",
        "part_rules",
    }
    if (settings.num_folds or recipe.num_folds) > 1:
        decided -= {"data_seed", "dev_share"}  # Folds are drawn from the records.
    for option in settings.options():
        if option.name in decided and getattr(settings, option.name) != option.default:
            raise SpebertError(
                f"--records_dir already decides --{option.name}. Give that to `spebert records`."
            )
    if not isinstance(recipe.question, kind):
        command = COMMANDS.get(type(recipe.question), "train")
        raise SpebertError(
            f"The records in {settings.records_dir} have {recipe.question.noun}s: use `spebert "
            f"{command}`."
        )
    return recipe


def check_records(settings: RunSettings, recipe: Recipe, encoder: Encoder) -> None:
    parser = recipe.parser.name if recipe.parser else None
    for differs, what in (
        (
            recipe.vocabulary
            not in (encoder.vocabulary.checksum, encoder.vocabulary.full_checksum),
            f"another vocabulary than {encoder.name}'s",
        ),
        (
            recipe.do_lower_case != encoder.vocabulary.do_lower_case,
            f"--do_lower_case={recipe.do_lower_case}",
        ),
        (
            recipe.max_seq_length != settings.max_seq_length,
            f"--max_seq_length={recipe.max_seq_length}",
        ),
        (recipe.pair_encoding != "joint", "separately encoded pairs"),
        (needs_parts(settings.fusion, settings.parts) and not parser, "no parts (--fusion=none)"),
        (parser and settings.parser not in ("auto", parser), f"the parser {parser}"),
    ):
        if differs:
            raise SpebertError(
                f"The records in {getattr(settings, 'records_dir', '')} were written with {what}. "
                "Match their settings, or write them again with `spebert records`."
            )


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
                type(head.question),
                label,
                trained_on=head.text_columns,
                layout=layout,
                answer_optional=name == "test",
                labels=head.labels,
            )
            splits[name] = read_split(table, settings, schema)
    splits = conforming.conform(splits, head.question)
    if settings.do_eval and all(e.answer is None for s in splits.values() for e in s.examples):
        raise SpebertError(
            f"--do_eval needs labels, and {settings.test_file} has none. Pass --label_column."
        )
    return Dataset(config.name, splits, head.question, config.settings["language"], 1)
