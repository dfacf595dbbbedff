"""The model that an encoder's folder holds, if it has a head: a run, or a hub classifier."""

import dataclasses
from typing import Any

import numpy as np

from spebert_tf.core import files
from spebert_tf.data.columns.layout import FileLayout
from spebert_tf.models.hub import sentence_modules
from spebert_tf.models.hub.encoders import Encoder
from spebert_tf.models.hub.sentence_modules import EXPORT_FILE
from spebert_tf.models.hub.stored import damaged
from spebert_tf.models.stored.folder import check_spec
from spebert_tf.models.stored.spec import HeadSpec, ModelSpec, sentence_spec

# Of a Hugging Face export's description. Version 1 has no `model`, and 2 no `layers` or `prompt`.
EXPORT_VERSION = 3
_KINDS = {"softmax": "softmax", "sigmoid": "sigmoid", "linear": "regression"}  # By activation.


def trained_spec(encoder: Encoder) -> ModelSpec | None:
    if encoder.source.is_model_folder:
        return ModelSpec.read(encoder.source.folder)
    spec = _classifier_spec(encoder)
    if not (exported := _exported(encoder)):
        return spec
    path = encoder.source.folder / EXPORT_FILE
    try:
        spec = _as_exported(spec or sentence_spec(encoder), exported, encoder)
    except (KeyError, TypeError) as error:
        raise damaged(path, repr(error)) from error
    if spec:
        check_spec(spec, path)
    return spec


def head_weights(encoder: Encoder, spec: ModelSpec, head: HeadSpec) -> dict[str, np.ndarray]:
    """Of one head of what `trained_spec` gave, by their stored names: a kernel, a bias."""
    from spebert_tf.models.hub import pretrained, tensors
    from spebert_tf.models.stored.model import weight_shapes

    name = f"heads.{head.name}"
    if not (shape := weight_shapes(spec).get(f"{name}.weight")):
        return {}
    if encoder.source.is_model_folder:
        with tensors.open_safetensors(encoder.weights()) as stored:
            return {key: stored[key]() for key in (f"{name}.weight", f"{name}.bias")}
    if encoder.classifier:
        kernel, bias = pretrained.classifier_layer(encoder, shape[0])
    elif head.kind.startswith("cosine"):
        slope, offset = np.array(_exported(encoder)["model"]["cosine"], np.float32)
        kernel, bias = slope.reshape(1, 1), offset.reshape(1)
    else:
        module = sentence_modules.read_modules(encoder.source.folder, encoder.name).head
        assert module
        kernel, bias = pretrained.module_layer(encoder, module[0], shape)
        kernel = kernel / np.float32(head.input_norm or 1)
    return {f"{name}.weight": kernel, f"{name}.bias": bias}


def _classifier_spec(encoder: Encoder) -> ModelSpec | None:
    if not (found := encoder.classifier):
        return None
    head = HeadSpec(
        "classifier" if found.labels else "score",
        found.kind,
        found.is_pair,
        found.labels,
        score_range=(0, 1) if found.kind == "probability" else None,
        input_norm=found.input_norm,
        file_layout=FileLayout.of_classes(found.labels).to_json(),
        text_or_pair=not found.is_cross_encoder,
    )
    return dataclasses.replace(
        sentence_spec(encoder),
        heads=(head,),
        pair_encoding="joint",
        pooling=found.pooling,
        dense=found.dense,
    )


def _exported(encoder: Encoder) -> dict[str, Any]:
    path = encoder.source.folder / EXPORT_FILE
    return files.read_versioned(path, EXPORT_VERSION) if path.is_file() else {}


def _as_exported(spec: ModelSpec, exported: dict[str, Any], encoder: Encoder) -> ModelSpec | None:
    """Adds what the libraries' own files cannot say."""
    if model := exported.get("model"):
        own = {key: model[key] for key in ("pair_encoding", "normalize")}
        return dataclasses.replace(spec, heads=(HeadSpec.from_json(model["head"]),), **own)
    (head,) = spec.heads
    if not encoder.classifier:
        modules = sentence_modules.read_modules(encoder.source.folder, encoder.name)
        if not modules.head:
            return None
        kind = _KINDS[modules.head[1].activation]
        labels = () if kind == "regression" else tuple(exported["labels"])
        norm = 1.0 if modules.normalize else None
        head = HeadSpec("", kind, False, labels, input_norm=norm, text_or_pair=True)
    head = dataclasses.replace(head, name=exported["head"], thresholds=exported["thresholds"])
    return dataclasses.replace(spec, heads=(head,), pair_encoding="joint")
