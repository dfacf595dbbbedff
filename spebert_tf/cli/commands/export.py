"""Writes a model in a form that needs no parser, checks it, and says what that form costs."""

from dataclasses import asdict, dataclass

from spebert_tf.cli.inputs import ModelDirFlag
from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.options import option
from spebert_tf.inference.export import api, costs


@dataclass(frozen=True, kw_only=True)
class ExportFlags(ModelDirFlag):
    export_dir: str = option("", "The folder to write.")
    format: str = option(
        "savedmodel", "onnx is the fastest to serve, and needs no TensorFlow.", choices=api.FORMATS
    )
    quantize: str = option(
        "none", "For onnx: int8 is twice as fast, at a quarter the size.", choices=api.QUANTIZATIONS
    )
    head: str | None = option(None, "The default task. Default: the model's first.")
    eval_file: str | None = option(
        None, "Labelled rows on which to measure int8 and the built-in tagger. Default: the run's."
    )
    overwrite: bool = option(False, "Replace an earlier export.")


def run(flags: ExportFlags) -> None:
    if not flags.export_dir:
        raise SpebertError("Give --export_dir, the folder to write.")
    description = api.export_model(**asdict(flags))
    if flags.format == "savedmodel":
        signatures = ", ".join(description["signatures"])
        print(f"Exported to {flags.export_dir} and checked. Signatures: {signatures}.")
        print("Import tensorflow_text before loading it.")
    elif flags.format == "onnx":
        print(f"Exported to {flags.export_dir} and checked. Its README.md has a call that works.")
    else:
        print(f"Exported to {flags.export_dir}. {description['usage']}")
    for cost in description["costs"]:
        print(costs.describe(cost))
