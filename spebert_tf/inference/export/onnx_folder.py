"""Writes an ONNX export: a model folder with graphs in place of the weights."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from spebert_tf.core import files
from spebert_tf.core.arrays import unit
from spebert_tf.core.errors import SpebertError
from spebert_tf.inference import loading
from spebert_tf.inference.backends import onnx as backend
from spebert_tf.inference.export import card, checks, costs, notes
from spebert_tf.inference.predictor import Predictor
from spebert_tf.models.onnx.model import write_graphs
from spebert_tf.models.stored.folder import write_folder
from spebert_tf.models.stored.model import StoredModel
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.text.batches import Embeddings

_LEAST_COSINE = 0.9  # On average, between int8's embeddings and the model's. Sound ones pass 0.99.


def export(
    model: StoredModel,
    folder: Path,
    *,
    head: str | None = None,
    overwrite: bool = False,
    quantize: str = "none",
    origin: notes.Origin | None = None,
) -> dict[str, Any]:
    """The export appears only once it has passed. Returns the content of its `export.json`."""
    default = model.spec.head(head or model.spec.heads[0].name)
    int8 = quantize == "int8"
    description: dict[str, Any] = {"format_version": backend.FORMAT_VERSION, "quantize": quantize}
    with checks.claimed(folder, overwrite) as scratch, _reference(model) as reference:
        scratch.mkdir()
        write_graphs(model, scratch, default, int8=int8)
        model.write_memory(scratch)
        heads = (default, *(other for other in model.spec.heads if other != default))
        heads = tuple(map(_quantized, heads)) if int8 else heads
        spec = dataclasses.replace(model.spec, heads=heads)  # The server's default is the first.
        write_folder(scratch, spec, model.vocabulary, sorted(p.name for p in scratch.iterdir()))
        files.write_json(scratch / backend.DESCRIPTION_FILE, description)
        exported = loading.load(scratch)
        (_verify_int8 if int8 else _verify)(exported, reference)
        stages = {"the built-in tagger": reference} | ({"int8": exported} if int8 else {})
        description |= notes.description(model, default, origin or notes.Origin(), stages)
        files.write_json(scratch / backend.DESCRIPTION_FILE, description)
        card.write_card(
            scratch,
            "onnx",
            spec,
            heads[0],
            source=description["source"],
            remarks=list(map(costs.describe, description["costs"])),
            prompt=model.vocabulary.prompt,
        )
    return description


@contextlib.contextmanager
def _reference(model: StoredModel) -> Iterator[Predictor]:
    """What an export must match: the Keras model, or where there is none its float32 graph."""
    if model.spec.needs_onnx or not loading.has_tensorflow():
        yield loading.predictor_for(model, "builtin")
        return
    reference = loading.predictor_for(model, "builtin", on_tensorflow=True)
    from spebert_tf.inference.backends.tensorflow import full_precision

    with full_precision():
        yield reference


def _verify(exported: Predictor, reference: Predictor) -> None:
    checks.check_close("embedding", exported.encode(checks.PROBES), reference.encode(checks.PROBES))
    for head in reference.spec.heads:
        both = (costs.outputs_of(p, head, checks.probes_for(head)) for p in (exported, reference))
        checks.check_close(head.name, next(both), next(both), head)


def _verify_int8(exported: Predictor, reference: Predictor) -> None:
    """Its encoder can only be near the model's. Its heads must be the same."""
    vectors = reference.encode(checks.PROBES)
    cosine = np.sum(unit(exported.encode(checks.PROBES)) * unit(vectors), axis=1).mean()
    if not cosine >= _LEAST_COSINE:
        raise SpebertError(
            f"This model does not survive int8: its embeddings keep a cosine of only {cosine:.2f}. "
            "Nothing was written; export it with --quantize=none."
        )
    embeddings = Embeddings(vectors, np.empty(0), [])
    for head in reference.spec.heads:
        if reference.spec.has_ngram_head:
            zeros = np.zeros((len(vectors), head.question.units), np.float32)
            embeddings = embeddings._replace(ngram_logits=zeros)
        if reference.spec.aspects:
            zeros = np.zeros((len(vectors), head.question.units), np.float32)
            embeddings = embeddings._replace(aspects={"aspect_logits": zeros})
        both = (p.backend.outputs(head.name, embeddings) for p in (exported, reference))
        checks.check_close(head.name, next(both), next(both), head)


def _quantized(head: HeadSpec) -> HeadSpec:
    return dataclasses.replace(head, calibration=head.calibration and head.calibration.quantized())
