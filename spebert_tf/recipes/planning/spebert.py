"""Plans a SpeBERT run."""

import dataclasses
import logging
from collections.abc import Mapping

from spebert_tf.core.errors import SpebertError
from spebert_tf.data import tasks
from spebert_tf.data.datasets import load_dataset
from spebert_tf.data.examples import Dataset
from spebert_tf.hub.presets import find_preset
from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.model_folder.spec import ModelSpec
from spebert_tf.parts import names
from spebert_tf.recipes.planning import plan as planning
from spebert_tf.recipes.planning.given_records import check_records, given_records
from spebert_tf.recipes.planning.new_files import has_new_files, plan_new_files
from spebert_tf.recipes.planning.plan import Plan
from spebert_tf.recipes.planning.trained import with_mode
from spebert_tf.records.meta import Recipe
from spebert_tf.settings.papers import SimilaritySettings, TaskSettings
from spebert_tf.tables.table import Table
from spebert_tf.targets.label import Label
from spebert_tf.targets.number import Number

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
    _check(settings, checksums, has_labels=kind is Label)

    head = HeadSpec(
        command,
        head_kind,
        data.is_pair,
        data.target.labels,
        data.target.score_range,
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
