"""Writes a SavedModel, and checks it in a new process."""

import contextlib
import json
import logging
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from spebert_tf.core import files, processes
from spebert_tf.core.errors import SpebertError
from spebert_tf.core.processes import keep_threads_within_quota
from spebert_tf.data.columns.names import of_question
from spebert_tf.inference.backends.tensorflow import TensorFlowBackend, full_precision, share_gpus
from spebert_tf.inference.export import card, checks, costs, notes
from spebert_tf.inference.export.signatures import TEXT_INPUTS, Serving, part_input
from spebert_tf.inference.loading import predictor_for
from spebert_tf.inference.predictor import Backend, Predictor
from spebert_tf.models.keras.long_texts import LongTextReader
from spebert_tf.models.keras.model import SentenceModel
from spebert_tf.models.keras.storage import keras_model
from spebert_tf.models.stored.model import StoredModel
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.text.features import Featurizer
from spebert_tf.text.tokenizer_files import TOKENIZER_FILE

_log = logging.getLogger(__name__)
FORMAT_VERSION = 2
_DESCRIPTION = "assets.extra/spebert.json"


def export(
    stored: StoredModel,
    folder: Path,
    *,
    head: str | None = None,
    overwrite: bool = False,
    origin: notes.Origin | None = None,
) -> dict[str, Any]:
    """The SavedModel appears only once it has passed. Returns the content of its description."""
    checks.check_target(folder, overwrite)
    predictor = predictor_for(stored, "builtin", on_tensorflow=not stored.spec.windows)
    keep_threads_within_quota()
    share_gpus()
    long_texts = LongTextReader(stored) if stored.spec.windows else None
    model = long_texts.model if long_texts else keras_model(stored)
    default = model.spec.head(head or model.spec.heads[0].name)
    served = model.spec.heads if model.spec.together and not head else (default,)
    signatures = Serving(model, long_texts).signatures(*served)
    # Tracking the Keras model would trace and store every layer; the graphs need only variables.
    root = tf.Module()
    variables = [weight.variable for weight in model.named_weights(tagger=True).values()]
    root.stored = variables + (long_texts.ngram_variables if long_texts else [])
    with checks.claimed(folder, overwrite) as scratch, _root_logger_kept(), full_precision():
        try:
            tf.saved_model.save(root, str(scratch), signatures)
        except tf.errors.OpError as error:
            raise files.write_error(folder, error) from error
        _log.info("Checking the export in a new process")
        if "serving_default" in signatures:
            named = {spec.name: spec for spec in model.spec.heads if spec.name in signatures}
            _verify(scratch, predictor, named | {"serving_default": default})
        else:
            backend = predictor.backend if long_texts else TensorFlowBackend(model, None, tag=False)
            _verify_ids(scratch, model, backend, default)
        stages = {"the built-in tagger": predictor}
        description = {
            "format_version": FORMAT_VERSION,
            "labels": {spec.name: spec.labels for spec in model.spec.heads},
            "signatures": sorted(signatures),
            "prompt": model.vocabulary.prompt,
            **notes.description(stored, default, origin or notes.Origin(), stages),
        }
        files.write_json(scratch / _DESCRIPTION, description)
        files.write_text(scratch / "assets.extra" / TOKENIZER_FILE, model.vocabulary.description)
        ids = [[model.vocabulary.cls_id, model.vocabulary.sep_id]] * model.spec.sequences_of(
            default
        )
        card.write_card(
            scratch,
            "savedmodel",
            stored.spec,
            default,
            source=description["source"],
            remarks=list(map(costs.describe, description["costs"])),
            library="tensorflow",
            signatures=sorted(signatures),
            ids=ids,
            prompt=model.vocabulary.prompt,
            prefix=of_question(default.name, "") if served[1:] else "",
        )
    return description


@contextlib.contextmanager
def _root_logger_kept() -> Iterator[None]:
    """TensorFlow logs through absl here, which configures a root logger that has no handler."""
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)


def call_in_new_process(folder: Path, calls: Sequence[tuple[str, object]]) -> list[dict[str, Any]]:
    """Takes signatures with their texts or ids by input name, and returns each call's outputs."""
    command = processes.module_command("spebert_tf.inference.export.saved_model_check", folder)
    env = processes.environment(CUDA_VISIBLE_DEVICES="")
    child = processes.Child(command, env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    try:
        output, _ = child.process.communicate(json.dumps(calls))
        if child.process.returncode:
            raise SpebertError(f"The export does not run in a new process: {child.failure()}.")
    finally:
        child.end()
    return list(json.loads(output))


def _verify(folder: Path, predictor: Predictor, heads: dict[str, HeadSpec]) -> None:
    cases = [
        (signature, head, [texts, texts[::-1]][: 1 + head.is_pair])
        for signature, head in heads.items()
        for texts in (checks.PROBES, ())
    ]
    calls = [(name, dict(zip(TEXT_INPUTS, inputs, strict=False))) for name, _, inputs in cases]
    for (signature, head, inputs), served in zip(
        cases, call_in_new_process(folder, calls), strict=True
    ):
        expected = costs.outputs_of(predictor, head, zip(*inputs, strict=True))
        checks.check_close(signature, _outputs(head, served), expected, head)


def _verify_ids(folder: Path, model: SentenceModel, backend: Backend, head: HeadSpec) -> None:
    spec = model.spec
    featurizer = Featurizer(model.vocabulary, spec.max_seq_length, spec.pair_encoding, None)
    sequences = featurizer.encode([checks.PROBES[:1] * (1 + head.is_pair)])[0].sequences
    ids, segments, _ = np.array(sequences).transpose(1, 0, 2)
    inputs = {"input_ids": ids, "input_mask": np.ones_like(ids), "segment_ids": segments}
    if spec.needs_parts:
        inputs[part_input(spec)] = ids * 0  # As the featurizer's, which has no parser.
    (served,) = call_in_new_process(
        folder, [("from_ids", {k: v.tolist() for k, v in inputs.items()})]
    )
    expected = backend.outputs(head.name, backend.embed(sequences))
    checks.check_close("from_ids", _outputs(head, served), expected, head)


def _outputs(head: HeadSpec, served: dict[str, Any]) -> np.ndarray:
    name = "probabilities" if head.labels else "score"
    return np.array(served.get(of_question(head.name, name), served.get(name)))
