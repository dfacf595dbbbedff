"""Plans a Speedy SBERT run."""

import dataclasses
import logging

from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.commands import HEADS, MultitaskSettings
from spebert_tf.core.settings.groups import DataSettings, SourceSettings
from spebert_tf.data import tasks
from spebert_tf.data.datasets import load_dataset
from spebert_tf.data.examples import Dataset
from spebert_tf.data.questions.label import Label
from spebert_tf.data.questions.number import Number
from spebert_tf.models.stored.fusions import BUILT_IN
from spebert_tf.models.stored.spec import HeadSpec, ModelSpec
from spebert_tf.recipes import plan as planning
from spebert_tf.recipes.plan import Plan, with_mode
from spebert_tf.text.parts import names

_log = logging.getLogger(__name__)


def plan_multitask(settings: MultitaskSettings) -> Plan[MultitaskSettings]:
    settings = with_mode(settings)
    datasets = {name: _read(name, settings) for name in _wanted_heads(settings)}
    settings, encoder = planning.with_encoder(settings, next(iter(datasets.values())).language)
    projection = settings.part_projection
    settings = dataclasses.replace(
        settings,
        heads=",".join(datasets),
        fusion=settings.fusion or "none",
        parts=names.canonical(settings.parts or "main"),
        part_projection=settings.pooling == "cls" if projection is None else projection,
        adam_bias_correction=settings.adam_bias_correction is not False,
    )
    if settings.schedule == "speedy" and "similarity" not in datasets:
        _check_frozen(settings)

    spec = ModelSpec(
        encoder.config,
        encoder.vocabulary.do_lower_case,
        settings.max_seq_length,
        tuple(_head(name, data, settings) for name, data in datasets.items()),
        pair_encoding="separate",
        pooling=settings.pooling,
    )
    extractor = planning.extractor_for(settings, datasets.values())
    spec = planning.with_parts(spec, settings, "main", extractor)
    checksums = {
        f"{name} {split}": checksum
        for name, data in datasets.items()
        for split, checksum in data.checksums.items()
    }
    config = planning.new_config(
        "multitask",
        settings,
        name="multitask",
        data=checksums,
        parser=spec.parser,
        rules=spec.rules,
        encoder=encoder,
    )
    config = planning.with_model(config, spec, encoder)
    folder = planning.folder_for(config, settings, encoder)
    return Plan(settings, spec, encoder, datasets, extractor, config, folder)


def _own_files(name: str, settings: MultitaskSettings) -> list[str | None]:
    return [getattr(settings, f"{name}_{split}_file") for split in ("train", "dev")]


def _wanted_heads(settings: MultitaskSettings) -> list[str]:
    wanted = {name.strip().lower() for name in settings.heads.split(",")}
    if not wanted <= set(HEADS):
        raise SpebertError(f"--heads={settings.heads} must list some of {', '.join(HEADS)}.")
    for name in HEADS:
        if name not in wanted and any(_own_files(name, settings)):
            raise SpebertError(f"A file is given for {name}, but --heads leaves it out.")
    return [name for name in HEADS if name in wanted]


def _read(name: str, settings: MultitaskSettings) -> Dataset:
    train_file, dev_file = _own_files(name, settings)
    source = {f.name: getattr(settings, f.name) for f in dataclasses.fields(SourceSettings)}
    task = None if train_file else tasks.MULTITASK[name]
    data = load_dataset(
        DataSettings(**source, task=task, train_file=train_file, dev_file=dev_file),
        kind=Number if name == "similarity" else Label,
        pair=name != "sentiment",
        language=settings.language,
    )
    if "dev" not in data.splits:
        raise SpebertError(f"{name} needs a dev set: give --{name}_dev_file or a --dev_share.")
    if name == "paraphrase" and (count := len(data.question.labels)) != 2:
        raise SpebertError(f"{train_file} has {count} labels; paraphrase needs two.")
    return dataclasses.replace(data, splits={k: v for k, v in data.splits.items() if k != "test"})


def _head(name: str, data: Dataset, settings: MultitaskSettings) -> HeadSpec:
    kinds = {
        "similarity": "cosine" if settings.similarity_head == "cosine" else "regression",
        "sentiment": "softmax",
        "paraphrase": "cosine_logistic" if settings.paraphrase_head == "cosine" else "logistic",
    }
    return HeadSpec(
        name,
        kinds[name],
        data.is_pair,
        data.question.labels,
        data.question.score_range,
        pair_features=settings.pair_features,
        dropout=settings.head_dropout,
        text_columns=data.splits["train"].text_columns,
        file_layout=data.file_layout,
    )


def _check_frozen(settings: MultitaskSettings) -> None:
    built_in = BUILT_IN.get(str(settings.fusion))
    fusion_may_learn = not built_in or built_in.weights(1)
    pooling_has_weights = (
        settings.part_projection or fusion_may_learn or settings.parts == "learned"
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
