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

from spebert_tf.core import children, files
from spebert_tf.core.errors import SpebertError, some
from spebert_tf.export.signatures import TEXT_INPUTS, Serving
from spebert_tf.inference.loading import predictor_for
from spebert_tf.inference.predictor import Predictor
from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.modeling.model import SentenceModel

_log = logging.getLogger(__name__)
FORMAT_VERSION = 1
_DESCRIPTION = "assets.extra/spebert.json"
_OURS = {"saved_model.pb", "fingerprint.pb", "variables", "assets", "assets.extra"}
_PROBES = (
    "The grain was terrible.",
    "",
    "I didn't love the café, sadly 🙂 这部电影很好",
    "long words " * 300,
)


def export(
    model: SentenceModel, folder: Path, *, head: str | None = None, overwrite: bool = False
) -> list[str]:
    """Writes the SavedModel, which appears only once it has passed, and returns its signatures."""
    _check_target(folder, overwrite)
    predictor = predictor_for(model, "builtin")
    default = model.spec.head(head or model.spec.heads[0].name)
    signatures = Serving(model).signatures(default)
    # Tracking the Keras model would trace and store every layer; the graphs need only variables.
    root = tf.Module()
    root.stored = [weight.variable for weight in model.named_weights(tagger=True).values()]
    with files.atomic(folder.absolute()) as scratch, _root_logger_kept():
        try:
            tf.saved_model.save(root, str(scratch), signatures)
        except tf.errors.OpError as error:
            raise files.write_error(folder, error) from error
        labels = {spec.name: spec.labels for spec in model.spec.heads}
        description = {
            "format_version": FORMAT_VERSION,
            "default_head": default.name,
            "labels": labels,
        }
        files.write_json(scratch / _DESCRIPTION, description)
        _log.info("Checking the export in a new process")
        named = {spec.name: spec for spec in model.spec.heads if spec.name in signatures}
        _verify(scratch, predictor, named | {"serving_default": default})
    return sorted(signatures)


@contextlib.contextmanager
def _root_logger_kept() -> Iterator[None]:
    """TensorFlow logs through absl here, which configures a root logger that has no handler."""
    handler = logging.NullHandler()
    logging.root.addHandler(handler)
    try:
        yield
    finally:
        logging.root.removeHandler(handler)


def _check_target(folder: Path, overwrite: bool) -> None:
    if folder.is_file():
        raise SpebertError(f"--export_dir={folder} is a file. Choose a new folder.")
    present = {path.name for path in folder.iterdir()} if folder.is_dir() else set()
    foreign = present - _OURS if (folder / _DESCRIPTION).is_file() else present
    if foreign:
        raise SpebertError(
            f"--export_dir={folder} holds other files ({some(sorted(foreign), 3)}). Choose a new "
            "folder."
        )
    if present and not overwrite:
        raise SpebertError(f"--export_dir={folder} already holds an export. Pass --overwrite.")


def call_in_new_process(folder: Path, calls: Sequence[tuple[str, object]]) -> list[dict[str, Any]]:
    """Takes signatures with their texts by input name, and returns each call's outputs."""
    command = children.module_command("spebert_tf.export.saved_model_check", folder)
    env = children.environment(CUDA_VISIBLE_DEVICES="")
    child = children.Child(command, env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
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
        for texts in (_PROBES, ())
    ]
    calls = [(name, dict(zip(TEXT_INPUTS, inputs, strict=False))) for name, _, inputs in cases]
    for (signature, head, inputs), served in zip(
        cases, call_in_new_process(folder, calls), strict=True
    ):
        found = predictor.predict(zip(*inputs, strict=True), head=head.name)
        expected = np.array([list(p.probabilities.values()) or p.score for p in found])
        answer = np.array(served["probabilities" if head.labels else "score"])
        if answer.shape != expected.shape or not np.allclose(
            answer, expected, rtol=5e-3, atol=5e-3
        ):
            raise SpebertError(
                f"The export's {signature} gives {answer.tolist()}, where the model gives "
                f"{expected.tolist()}. Nothing was written; please report this."
            )
