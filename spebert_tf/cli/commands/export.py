"""Writes a SavedModel that takes raw strings and needs no parser, and checks it."""

from dataclasses import dataclass
from pathlib import Path

from spebert_tf.cli.inputs import ModelDirFlag
from spebert_tf.core.errors import SpebertError
from spebert_tf.settings.options import option


@dataclass(frozen=True, kw_only=True)
class Flags(ModelDirFlag):
    export_dir: str = option("", "The folder to write.")
    head: str | None = option(None, "The head behind serving_default. Default: the model's first.")
    overwrite: bool = option(False, "Replace an earlier export.")


def run(flags: Flags) -> None:
    if not flags.export_dir:
        raise SpebertError("Give --export_dir, the folder to write.")
    from spebert_tf.export import saved_model
    from spebert_tf.inference import loading

    model = loading.open_model(flags.model_dir)
    signatures = saved_model.export(
        model, Path(flags.export_dir), head=flags.head, overwrite=flags.overwrite
    )
    print(f"Exported to {flags.export_dir} and checked. Signatures: {', '.join(signatures)}.")
    print("Import tensorflow_text before loading it.")
