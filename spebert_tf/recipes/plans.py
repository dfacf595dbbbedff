"""Turns settings into a checked plan. What can be refused without TensorFlow is refused here."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Generic, TypeVar

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError
from spebert_tf.data import tasks
from spebert_tf.data.datasets import load_dataset
from spebert_tf.data.examples import Dataset
from spebert_tf.data.table import Table
from spebert_tf.hub.encoders import Encoder, find_encoder
from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.model_folder.spec import ModelSpec, needs_parts
from spebert_tf.parts import names
from spebert_tf.parts.extractor import PartExtractor, open_extractor, reopen_extractor
from spebert_tf.recipes.given_records import check_records, given_records
from spebert_tf.recipes.trained import has_new_files, read_new_files, trained_config, with_mode
from spebert_tf.records.meta import Recipe
from spebert_tf.runs.folder import Config, default_folder
from spebert_tf.settings.commands import COMMAND_SETTINGS
from spebert_tf.settings.groups import DataSettings, EncoderSettings, RunSettings, SourceSettings
from spebert_tf.settings.options import PATH_ENDINGS
from spebert_tf.settings.papers import HEADS, MultitaskSettings, SimilaritySettings, TaskSettings
from spebert_tf.targets.label import Label
from spebert_tf.targets.number import Number

_log = logging.getLogger(__name__)
_S = TypeVar("_S", bound=RunSettings)
_HEAD_KINDS = {
    ("similarity", "cosine"): "cosine",
    ("similarity", "linear"): "regression",
    ("sentiment", "linear"): "softmax",
    ("paraphrase", "linear"): "logistic",
    ("paraphrase", "cosine"): "cosine_logistic",
}


@dataclasses.dataclass(frozen=True)
class Plan(Generic[_S]):
    settings: _S  # With every default worked out.
    spec: ModelSpec
    encoder: Encoder
    datasets: Mapping[str, Dataset]  # By head; empty with --records_dir.
    extractor: PartExtractor | None
    config: Config
    folder: Path
    new_files: bool = False  # The data is not the run's own, and its scores are not stored.


def plan_task(
    settings: TaskSettings, tables: Mapping[str, Table] | None = None
) -> Plan[TaskSettings]:
    """Plans a SpeBERT run. `tables` stand in for files."""
    if has_new_files(settings):
        return _plan_for_new_files(settings)
    settings = with_mode(settings)
    if not (
        settings.do_train or tables or settings.task or settings.train_file or settings.records_dir
    ):
        raise SpebertError("This run does not name its data. Give --dev_file or --test_file.")
    scores = isinstance(settings, SimilaritySettings)
    data: Dataset | Recipe
    if settings.records_dir:
        data = given_records(settings, scores)
        checksums = data.data
        # The records' length stands, unless the flag names another.
        length = (
            data.max_seq_length
            if settings.max_seq_length == TaskSettings.max_seq_length
            else settings.max_seq_length
        )
        settings = dataclasses.replace(settings, max_seq_length=length)
    else:
        data = load_dataset(
            settings, kind=Number if scores else Label, language=settings.language, tables=tables
        )
        checksums = data.checksums
    folds = settings.num_folds or data.num_folds
    if settings.do_predict and "test" not in checksums:
        raise SpebertError(
            "--do_predict needs a test set. Give --test_file, or use `spebert predict`."
        )
    if scores and settings.class_weight != "none":
        raise SpebertError("--class_weight is for labels, and this task has scores. Drop it.")
    if folds == 1:
        _check_choosing(settings, "dev" in checksums)
    settings = dataclasses.replace(
        settings,
        task=settings.task and tasks.find_task(settings.task).name,
        num_folds=folds,
        fusion=settings.fusion or ("concat" if scores else "wmean"),
        part_projection=settings.part_projection is not False,
    )
    command, kind = ("similarity", "bins") if scores else ("classifier", "softmax")
    head = HeadSpec(
        command,
        kind,
        data.is_pair,
        data.target.labels,
        data.target.score_range,
        dropout=settings.head_dropout,
        text_columns=data.splits["train"].text_columns if isinstance(data, Dataset) else (),
    )
    return _plan(
        settings,
        command,
        data,
        {command: data} if isinstance(data, Dataset) else {},
        (head,),
        checksums,
    )


def _plan_for_new_files(given: TaskSettings) -> Plan[TaskSettings]:
    folder = Path(str(given.output_dir))
    config, spec = trained_config(folder), ModelSpec.read(folder / "model")
    if COMMAND_SETTINGS[config.command] is not type(given):
        raise SpebertError(
            f"{folder} holds a run of `spebert {config.command}`. Use that command, or `spebert "
            "predict`."
        )
    (head,) = spec.heads
    dataset = read_new_files(given, config, head)
    settings = with_mode(given)
    extractor = None
    if spec.needs_parts and spec.parser and spec.rules:
        extractor = reopen_extractor(spec.parser, spec.rules, given.parser, given.parses)
    # Flags that contradict the run are refused as usual; its data and parser are not in question.
    config = dataclasses.replace(config, settings=dataclasses.asdict(settings))
    encoder = _trained_encoder(settings)
    return Plan(settings, spec, encoder, {head.name: dataset}, extractor, config, folder, True)


def _trained_encoder(settings: RunSettings) -> Encoder:
    """The trained model stands alone."""
    folder = Path(str(settings.output_dir)) / "model"
    return find_encoder(
        EncoderSettings(bert_model=str(folder), max_seq_length=settings.max_seq_length)
    )


def plan_multitask(settings: MultitaskSettings) -> Plan[MultitaskSettings]:
    """Plans a Speedy SBERT run."""
    settings = with_mode(settings)
    wanted = {name.strip().lower() for name in settings.heads.split(",")}
    if not wanted <= set(HEADS):
        raise SpebertError(f"--heads={settings.heads} must list some of {', '.join(HEADS)}.")
    datasets, heads = {}, []
    for name in HEADS:
        own = [getattr(settings, f"{name}_{split}_file") for split in ("train", "dev")]
        if name not in wanted:
            if any(own):
                raise SpebertError(f"A file is given for {name}, but --heads leaves it out.")
            continue
        source = {f.name: getattr(settings, f.name) for f in dataclasses.fields(SourceSettings)}
        task = None if own[0] else tasks.MULTITASK[name]
        data = load_dataset(
            DataSettings(**source, task=task, train_file=own[0], dev_file=own[1]),
            kind=Number if name == "similarity" else Label,
            pair=name != "sentiment", language=settings.language,
        )  # fmt: skip
        data = dataclasses.replace(
            data, splits={k: v for k, v in data.splits.items() if k != "test"}
        )
        if "dev" not in data.splits:
            raise SpebertError(f"{name} needs a dev set: give --{name}_dev_file or a --dev_share.")
        if name == "paraphrase" and len(data.target.labels) != 2:
            raise SpebertError(
                f"{own[0]} has {len(data.target.labels)} labels; paraphrase needs two."
            )
        kind = _HEAD_KINDS[name, getattr(settings, f"{name}_head", "linear")]
        datasets[name] = data
        heads.append(
            HeadSpec(
                name,
                kind,
                data.is_pair,
                data.target.labels,
                data.target.score_range,
                settings.pair_features,
                settings.head_dropout,
                data.splits["train"].text_columns,
            )
        )
    projection = (
        settings.pooling == "cls" if settings.part_projection is None else settings.part_projection
    )
    settings = dataclasses.replace(
        settings,
        heads=",".join(datasets),
        fusion=settings.fusion or "none",
        part_projection=projection,
    )
    if settings.schedule == "speedy" and "similarity" not in datasets:
        _check_frozen(settings)
    checksums = {
        f"{name} {split}": c
        for name, data in datasets.items()
        for split, c in data.checksums.items()
    }
    return _plan(
        settings, "multitask", next(iter(datasets.values())), datasets, tuple(heads), checksums
    )


def _plan(
    settings: _S,
    command: str,
    data: Dataset | Recipe,
    datasets: Mapping[str, Dataset],
    heads: tuple[HeadSpec, ...],
    checksums: dict[str, str],
) -> Plan[_S]:
    usual_parts = "other" if command == "classifier" else "main"
    parts = names.canonical(settings.parts or usual_parts)
    pretrained = settings.do_train or not settings.output_dir
    encoder = find_encoder(settings, data.language) if pretrained else _trained_encoder(settings)
    settings = dataclasses.replace(
        settings,
        bert_model=settings.bert_model or encoder.name,
        do_lower_case=encoder.vocabulary.do_lower_case,
        learning_rate=encoder.learning_rate
        if settings.learning_rate is None
        else settings.learning_rate,
        language=data.language,
        parts=parts,
    )
    extractor = parser = rules = None
    if isinstance(data, Recipe):
        check_records(settings, data, encoder)
    if needs_parts(settings.fusion, parts):
        if isinstance(data, Recipe):
            parser, rules = data.parser, data.rules
        else:
            extractor = open_extractor(settings, data.language)
            parser, rules = extractor.parser.info, extractor.rules
            if settings.parses:  # A missing tree must show before --overwrite removes anything.
                splits = (
                    split for dataset in datasets.values() for split in dataset.splits.values()
                )
                for example in (example for split in splits for example in split.examples):
                    extractor.extract(example.texts)
    multitask = isinstance(settings, MultitaskSettings)
    spec = ModelSpec(
        encoder.config,
        encoder.vocabulary.do_lower_case,
        settings.max_seq_length,
        heads,
        pair_encoding="separate" if multitask else "joint",
        pooling=getattr(settings, "pooling", "cls"),
        fusion=str(settings.fusion),
        parts=usual_parts if parts == "random" else parts,
        random_parts=parts == "random",
        part_projection=bool(settings.part_projection),
        parser=parser,
        rules=rules,
    )
    config = Config(
        command,
        "multitask" if multitask else data.name,
        {name: _absolute(name, value) for name, value in dataclasses.asdict(settings).items()},
        checksums,
        dataclasses.asdict(parser) if parser else None,
        files.fingerprint(rules.to_json()) if rules else None,
        _encoder_checksums(encoder),
    )
    folder = Path(settings.output_dir) if settings.output_dir else default_folder(config, settings)
    if not settings.do_train:
        trained_config(folder)
    elif folder.resolve() / "model" in encoder.weights().resolve().parents:
        raise SpebertError(
            f"The encoder lies in {folder}, which this run would replace. Choose another "
            "--output_dir."
        )
    return Plan(settings, spec, encoder, datasets, extractor, config, folder)


def _check_frozen(settings: MultitaskSettings) -> None:
    pooling_has_weights = (
        settings.part_projection or settings.fusion == "wmean" or settings.parts == "learned"
    )
    if settings.fusion != "none" and pooling_has_weights:
        raise SpebertError(
            "Without the similarity head, --schedule=speedy would leave the part pooling's weights "
            "untrained. Pass --schedule=standard."
        )
    _log.warning(
        "Without the similarity head only the heads train: --learning_rate and --num_train_epochs "
        "are unused"
    )


def _check_choosing(settings: RunSettings, has_dev: bool) -> None:
    if (settings.keep == "best" or settings.early_stopping_patience) and not has_dev:
        raise SpebertError(
            "--keep=best and --early_stopping_patience need a dev set. Give --dev_file."
        )


def _encoder_checksums(encoder: Encoder) -> dict[str, str]:
    found = {
        "architecture": encoder.config.checksum,
        "vocabulary": encoder.vocabulary.checksum,
    }
    if encoder.checkpoint or not encoder.source.hub_name:
        weights = encoder.weights()  # A checkpoint's index holds the checksums of its tensors.
        found["weights"] = files.file_sha256(
            weights if weights.is_file() else Path(f"{weights}.index")
        )
    return found


def _absolute(name: str, value: object) -> object:
    if isinstance(value, str) and name.endswith(PATH_ENDINGS) and value != "-":
        return str(Path(value).absolute())
    return value
