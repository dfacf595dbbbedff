"""A plan, and the steps of planning that the recipes share. It needs no TensorFlow."""

import dataclasses
import glob
import logging
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, Generic, TypeVar

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.groups import EncoderSettings, OptimizerSettings, RunSettings
from spebert_tf.data.examples import Dataset
from spebert_tf.models.hub.encoders import Encoder, find_encoder
from spebert_tf.models.hub.stored import MODEL_FILE
from spebert_tf.models.stored.fusions import BUILT_IN, OwnLayer, unnamed
from spebert_tf.models.stored.spec import ModelSpec, needs_parts
from spebert_tf.runs import identity
from spebert_tf.runs.config import Config, read_config, stored_settings
from spebert_tf.runs.folder import RunFolder, has_begun
from spebert_tf.runs.identity import default_folder
from spebert_tf.text.parts.extractor import PartExtractor, open_extractor
from spebert_tf.text.parts.rules import Rules
from spebert_tf.text.parts.tree import ParserInfo

_S = TypeVar("_S", bound=RunSettings)
_P = TypeVar("_P", bound="Plan[Any]")
_OF_THIS_START = (
    "do_train",
    "do_eval",
    "do_predict",
    "overwrite",
    "output_dir",
    "distribution_strategy",
    "num_gpus",
)
_log = logging.getLogger(__name__)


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

    def wants_tagger(self, folder: RunFolder) -> bool:
        """Whether a finished run without a tagger is asked to train again with one."""
        asks = self.settings.do_train and self.spec.needs_parts and self.settings.tagger_tokens
        if not (asks and folder.config.training and folder.model.is_dir()):
            return False
        return ModelSpec.read(folder.model).tagger_units is None


def with_encoder(settings: _S, language: str) -> tuple[_S, Encoder]:
    """Finds the encoder, and fills in the settings that follow from it and from each other."""
    pretrained = settings.do_train or not settings.output_dir
    encoder = find_encoder(settings, language) if pretrained else trained_encoder(settings)
    if settings.padding != "none" and encoder.config.model_type != "bert":
        raise SpebertError(
            f"--padding=max_length is for BERT, which {encoder.name} is not. Drop it."
        )
    given_rate = settings.learning_rate
    resolved = dataclasses.replace(
        settings,
        bert_model=settings.bert_model or encoder.name,
        do_lower_case=encoder.vocabulary.do_lower_case,
        learning_rate=encoder.learning_rate if given_rate is None else given_rate,
        language=language,
        keep=settings.keep or ("best" if settings.early_stopping_patience else "last"),
    )
    return resolved, encoder


def extractor_for(settings: RunSettings, datasets: Iterable[Dataset]) -> PartExtractor | None:
    if not needs_parts(settings.fusion, settings.parts):
        return None
    extractor = open_extractor(settings, str(settings.language))
    if settings.parses:  # A missing tree must show before --overwrite removes anything.
        for split in (split for dataset in datasets for split in dataset.splits.values()):
            for example in split.examples:
                extractor.extract(example.texts)
    return extractor


def _own_layer(settings: RunSettings) -> OwnLayer | None:
    if settings.fusion in BUILT_IN:
        return None
    if not settings.named_fusion:
        raise unnamed(str(settings.fusion))
    return OwnLayer.named(settings.named_fusion)


def with_parts(
    spec: ModelSpec, settings: RunSettings, usual_parts: str, extractor: PartExtractor | None
) -> ModelSpec:
    random = settings.parts == "random"
    return dataclasses.replace(
        spec,
        fusion=str(settings.fusion),
        own_layer=_own_layer(settings),
        parts=usual_parts if random else str(settings.parts),
        random_parts=random,
        part_projection=bool(settings.part_projection),
        parser=extractor.parser.info if extractor else None,
        rules=extractor.rules if extractor else None,
    )


def new_config(
    command: str,
    settings: RunSettings,
    *,
    name: str,
    data: dict[str, str],
    parser: ParserInfo | None,
    rules: Rules | None,
    encoder: Encoder | None,
) -> Config:
    """There is no `encoder` where the recipe has yet to choose one."""
    optimizer = OptimizerSettings(bias_correction=settings.adam_bias_correction is not False)
    own = _own_layer(settings)
    return Config(
        command,
        name,
        stored_settings(settings),
        data,
        dataclasses.asdict(parser) if parser else None,
        files.fingerprint(rules.to_json()) if rules else None,
        _encoder_checksums(encoder) if encoder else {},
        given=sorted(settings.spelled_out),
        optimizer=optimizer._asdict(),
        fusion_code=own.checksum if own else None,
    )


def with_model(config: Config, spec: ModelSpec, encoder: Encoder) -> Config:
    """Adds what a run records about its model, beside its identity."""
    labels = {head.name: list(head.labels) for head in spec.heads}
    return dataclasses.replace(config, labels=labels, encoder_commit=encoder.commit)


def _encoder_checksums(encoder: Encoder) -> dict[str, str]:
    checksums = {"architecture": encoder.config.checksum, "vocabulary": encoder.vocabulary.checksum}
    if encoder.checkpoint or not encoder.source.hub_name:
        weights = encoder.weights()  # A checkpoint's index holds the checksums of its tensors.
        checksums["weights"] = files.file_sha256(
            weights if weights.is_file() else Path(f"{weights}.index")
        )
    return checksums


def folder_for(config: Config, settings: RunSettings, encoder: Encoder) -> Path:
    folder = Path(settings.output_dir) if settings.output_dir else default_folder(config)
    if not settings.do_train:
        trained_config(folder)
    elif folder.resolve() / "model" in encoder.weights().resolve().parents:
        raise SpebertError(
            f"The encoder lies in {folder}, which this run would replace. Choose another "
            "--output_dir."
        )
    return folder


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
    own = {*_OF_THIS_START, *settings.asked()}
    inherited: dict[str, Any] = {
        o.name: saved[o.name] for o in settings.options() if o.name in saved and o.name not in own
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


def trained_encoder(settings: RunSettings) -> Encoder:
    """The trained model stands alone."""
    folder = Path(str(settings.output_dir)) / "model"
    return find_encoder(
        EncoderSettings(bert_model=str(folder), max_seq_length=settings.max_seq_length)
    )


def resumed_plan(settings: _S, planner: Callable[[_S], _P]) -> _P:
    """Today's plan, unless an earlier run differs from it only in what was left to defaults."""
    plan = planner(settings)
    if settings.overwrite or not plan.settings.do_train:
        return plan
    for folder in _candidates(plan):
        saved = _begun(folder)
        if saved is None or saved.command != plan.config.command:
            continue
        kept = identity.earlier_defaults(saved, settings.asked())
        if "raw_text" not in saved.settings and saved.data != plan.config.data:
            kept["raw_text"] = True  # Before there was such a flag, no text was cleaned.
        changed = {k: v for k, v in kept.items() if plan.config.settings[k] != v}
        asked = {*saved.given, *settings.asked()}.intersection(settings.decisive())
        if not changed or any(saved.settings.get(k) != plan.config.settings[k] for k in asked):
            continue
        earlier = planner(dataclasses.replace(settings, **changed, output_dir=str(folder)))
        if not identity.differences(saved, earlier.config):
            flags = " ".join(f"--{name}={value}" for name, value in changed.items())
            _log.warning("Keeping the defaults that %s began with: %s", folder, flags)
            return earlier
    return plan


def with_stored_labels(plan: Plan[_S], saved: Config) -> Plan[_S]:
    """A run keeps its order of labels. One that stored none sorted them as text."""
    if plan.new_files or not plan.datasets:
        return plan
    datasets, heads = {}, []
    for head in plan.spec.heads:
        labels = tuple(saved.labels[head.name] if saved.labels else sorted(head.labels))
        heads.append(dataclasses.replace(head, labels=labels))
        datasets[head.name] = dataclasses.replace(
            plan.datasets[head.name], question=heads[-1].question
        )
    spec = dataclasses.replace(plan.spec, heads=tuple(heads))
    return dataclasses.replace(plan, spec=spec, datasets=datasets)


def _candidates(plan: Plan[Any]) -> list[Path]:
    if plan.settings.output_dir or _begun(plan.folder):
        return [plan.folder]
    return sorted(plan.folder.parent.glob(f"{glob.escape(identity.folder_prefix(plan.config))}*"))


def _begun(folder: Path) -> Config | None:
    try:
        config = read_config(folder)
    except SpebertError:  # Another run's fault must not stop this one.
        return None
    return config if config and has_begun(folder, config) else None
