"""A plan, and the steps of planning that the recipes share."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError
from spebert_tf.data.examples import Dataset
from spebert_tf.hub.encoders import Encoder, find_encoder
from spebert_tf.model_folder.spec import ModelSpec, needs_parts
from spebert_tf.parts.extractor import PartExtractor, open_extractor
from spebert_tf.parts.rules import Rules
from spebert_tf.parts.tree import ParserInfo
from spebert_tf.recipes.planning.trained import trained_config, trained_encoder
from spebert_tf.runs.config import Config, stored_settings
from spebert_tf.runs.folder import RunFolder
from spebert_tf.runs.identity import default_folder
from spebert_tf.settings.groups import RunSettings
from spebert_tf.settings.optimizer import OptimizerSettings

_S = TypeVar("_S", bound=RunSettings)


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
    row_weights: np.ndarray | None = None  # Of the training examples, where a program gave any.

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


def with_parts(
    spec: ModelSpec, settings: RunSettings, usual_parts: str, extractor: PartExtractor | None
) -> ModelSpec:
    random = settings.parts == "random"
    return dataclasses.replace(
        spec,
        fusion=str(settings.fusion),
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
