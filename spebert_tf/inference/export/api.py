"""`spebert export`, for programs."""

import os
from pathlib import Path
from typing import Any

from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.options import name_of
from spebert_tf.inference import loading
from spebert_tf.trust import recalibration

FORMATS = ("savedmodel", "onnx", "huggingface")
QUANTIZATIONS = ("none", "int8")


def export_model(
    model_dir: str | os.PathLike[str],
    export_dir: str | os.PathLike[str],
    *,
    format: str = "savedmodel",
    quantize: str = "none",
    head: str | None = None,
    eval_file: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    fusion: str | type | None = None,
) -> dict[str, Any]:
    """Writes an export. A SavedModel or ONNX one appears only once it has matched the model.

    Args:
        model_dir: a run, its `model/`, or a sentence encoder's folder, hub name or preset.
        export_dir: the folder to write.
        format: "savedmodel", "onnx" or "huggingface".
        quantize: "none", or for ONNX "int8".
        head: the default task. By default the model's first.
        eval_file: labelled rows on which to measure what int8 and the built-in tagger cost. By
            default the run's own.
        overwrite: replace an earlier export.
        fusion: as for `load`. Only a SavedModel can hold such a layer.

    Returns:
        What the export records about itself. Its `costs` lists what was measured.
    """
    for flag, value, choices in (
        ("format", format, FORMATS),
        ("quantize", quantize, QUANTIZATIONS),
    ):
        if value not in choices:
            raise SpebertError(f"--{flag}={value} is not one of {', '.join(choices)}.")
    if quantize != "none" and format != "onnx":
        raise SpebertError(f"--quantize={quantize} needs --format=onnx.")
    source, folder = loading.located(os.fspath(model_dir)), Path(export_dir).expanduser()
    model = loading.open_model(source)
    if model.spec.own_layer and format != "savedmodel":
        raise SpebertError(
            f"--format={format} cannot hold the Keras layer {model.spec.fusion}. Use "
            "--format=savedmodel, which stores its graph."
        )
    model = model.with_fusion(None if fusion is None else name_of(fusion))
    if model.spec.aspects and format != "onnx":
        raise SpebertError(
            f"This model gives topics with their sentiments, which --format={format} cannot carry. "
            "Pass --format=onnx."
        )
    if model.spec.windows and format == "huggingface":
        raise SpebertError(
            "This model reads long texts in windows, which --format=huggingface cannot carry. "
            "Choose another format, or train with --fine_tune=true, which reads only their start."
        )
    from spebert_tf.inference.export import huggingface, notes, onnx_folder

    model = model if format == "onnx" else recalibration.in_weights(model)
    if format == "huggingface":
        usage = huggingface.export(model, folder, head=head, overwrite=overwrite, source=source)
        return {"usage": usage, "costs": []}
    origin = notes.Origin(source, os.fspath(eval_file) if eval_file else None)
    if format == "onnx":
        return onnx_folder.export(
            model, folder, head=head, overwrite=overwrite, quantize=quantize, origin=origin
        )
    from spebert_tf.inference.export import saved_model

    return saved_model.export(model, folder, head=head, overwrite=overwrite, origin=origin)
