"""`--do_eval` and `--do_predict` alone: the settings of a run that is already trained."""

import dataclasses
from pathlib import Path
from typing import Any, TypeVar

from spebert_tf.core.errors import SpebertError
from spebert_tf.hub.encoders import MODEL_FILE, Encoder, find_encoder
from spebert_tf.runs.config import Config, read_config
from spebert_tf.settings.groups import EncoderSettings, RunSettings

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
