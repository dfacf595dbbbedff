"""`spebert calibrate`: a copy of a model whose promises hold on a sample of real traffic."""

import dataclasses
import logging
import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError, excerpt, some
from spebert_tf.data.examples import Example, first_of_each
from spebert_tf.data.questions.base import Scores
from spebert_tf.data.questions.spelling import spelled_as
from spebert_tf.inference import evaluating, loading
from spebert_tf.inference.predictor import Predictor
from spebert_tf.learning.folds import one_of_each
from spebert_tf.models.hub import stored
from spebert_tf.models.outputs import Outputs
from spebert_tf.models.stored.folder import read_folder, write_folder
from spebert_tf.models.stored.spec import HeadSpec, ModelSpec
from spebert_tf.text.tokenizer_files import TOKENIZER_FILE, VOCAB_FILE
from spebert_tf.trust import familiarity, held_out, promises

_log = logging.getLogger(__name__)
_FEWEST_TEXTS = 10
_PRECISIONS = (0.8, *promises.USUAL_PRECISIONS)
_NOT_COPIED = ("checkpoints", "tensorboard", ".*")
_WRITTEN = (stored.MODEL_FILE, stored.WEIGHTS_FILE, TOKENIZER_FILE, VOCAB_FILE)


def calibrate(
    model_dir: str | os.PathLike[str],
    output_dir: str | os.PathLike[str],
    texts: Iterable[str | Sequence[str]],
    labels: Iterable[object],
    *,
    none_label: str | None = None,
    head: str | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Writes a copy of a model whose probabilities, thresholds and intervals hold on real traffic.

    Args:
        model_dir: a run, its `model/` or an ONNX export.
        output_dir: the folder to write.
        texts: a random sample of the traffic, which the model was not trained on.
        labels: their true labels or numbers.
        none_label: the label of the texts that fit none of the model's.
        head: the task, if the model has several.
        overwrite: replace an earlier calibrated copy.

    Returns:
        `examples`, the number of distinct texts, and the `accepted` and `promise` of `evaluate`.
    """
    source, folder = checked_folders(model_dir, output_dir, overwrite=overwrite)
    with loading.load(source) as predictor:
        spec = predictor.spec.head(head)
        examples = evaluating.given_examples(spec, texts, labels)
        return calibrate_on(predictor, spec, examples, source, folder, none_label=none_label)


def checked_folders(
    model_dir: str | os.PathLike[str], output_dir: str | os.PathLike[str], *, overwrite: bool
) -> tuple[str, Path]:
    """The model as `loading.located` gives it, and a folder that may be written."""
    source, folder = loading.located(os.fspath(model_dir)), Path(output_dir).expanduser()
    ours, theirs = folder.resolve(), Path(source).resolve()
    if ours.is_relative_to(theirs) or theirs.is_relative_to(ours):
        raise SpebertError("--output_dir and --model_dir must not hold one another.")
    if folder.is_file():
        raise SpebertError(f"--output_dir={folder} is a file. Choose a new folder.")
    if present := {path.name for path in folder.glob("*")}:
        expected = {*_WRITTEN, *(path.name for path in theirs.glob("*"))}
        if not _is_calibrated(folder) or present - expected:
            raise SpebertError(f"--output_dir={folder} holds other files. Choose a new folder.")
        if not overwrite:
            raise SpebertError(f"--output_dir={folder} already holds a model. Pass --overwrite.")
    return source, folder


def _is_calibrated(folder: Path) -> bool:
    try:
        heads = ModelSpec.read(_model_in(folder)).heads
    except SpebertError:
        return False
    return any(head.calibration and head.calibration.source == "sample" for head in heads)


def _model_in(folder: Path) -> Path:
    return folder / "model" if (folder / "model" / stored.MODEL_FILE).is_file() else folder


def calibrate_on(
    predictor: Predictor,
    head: HeadSpec,
    examples: Sequence[Example],
    source: str,
    folder: Path,
    *,
    none_label: str | None,
) -> Scores:
    """`source` and `folder` are what `checked_folders` gave."""
    if head.question.ranked:
        raise SpebertError("A model of matching pairs has no probabilities to calibrate.")
    if none_label is not None:
        familiarity.check_none_label(head, none_label, needs_rule=False)
        none_label = spelled_as(head.labels, none_label)
    examples = evaluating.with_spelling(examples, none_label)
    unseen = evaluating.unseen_labels(head, examples)
    _check_unseen(head, unseen, none_label, len(examples))
    distinct = [examples[row] for row in one_of_each(first_of_each(e.key for e in examples))]
    if len(distinct) < len(examples):
        _log.info("%s rows repeat a text, and count once", f"{len(examples) - len(distinct):,}")
    question = dataclasses.replace(head.question, labels=(*head.labels, *unseen))
    gold = question.encode([example.answer for example in distinct])
    if question.several:
        gold = gold[:, : len(head.labels)]
    with_label = np.sum(gold < len(head.labels)) if question.exclusive else len(gold)
    if with_label < _FEWEST_TEXTS:
        raise SpebertError(
            f"Calibrating takes at least {_FEWEST_TEXTS} distinct texts with one of the model's "
            f"answers, and the sample has {with_label}. Label about 200."
        )
    inferred = predictor.infer([example.texts for example in distinct], head=head.name)
    rows = Outputs.joined(inferred, vectors=False).replace(gold=gold)
    if familiarity.seem_trained_on(rows.familiarity):
        _log.warning(
            "These texts are more familiar than new ones tend to be. If the model was trained on "
            "them, no promise holds: give it a sample of new texts"
        )
    rows = held_out.on_traffic(rows, none_label=none_label)
    _write_copy(source, folder, rows.head)
    return {"examples": len(gold)} | promises.scores(rows, _PRECISIONS, chose_thresholds=True)


def _check_unseen(
    head: HeadSpec, unseen: dict[str, int], none_label: str | None, rows: int
) -> None:
    others = {label: count for label, count in unseen.items() if label != none_label}
    named = some(f"{excerpt(label)} ({count:,})" for label, count in others.items())
    if others and not head.question.exclusive:
        _log.warning("Labels that the model never saw are passed over: %s", named)
    elif others and none_label is None:
        raise SpebertError(
            f"The sample has labels that the model never saw: {named}. Fix them, or give "
            "--none_label, the name for a text that fits no label."
        )
    elif others:
        _log.warning("Labels that the model never saw count as fitting no label: %s", named)
    elif none_label is not None and none_label not in (*unseen, *head.labels):
        _log.warning(
            "None of the %s rows has the label %s, so the model will seldom give it",
            f"{rows:,}", excerpt(none_label),
        )  # fmt: skip


def _write_copy(source: str, folder: Path, head: HeadSpec) -> None:
    def with_head(spec: ModelSpec) -> ModelSpec:
        heads = tuple(head if own.name == head.name else own for own in spec.heads)
        return dataclasses.replace(spec, heads=heads)

    origin = Path(source)
    with files.atomic(folder.absolute()) as scratch:
        if origin.is_absolute() and (_model_in(origin) / stored.MODEL_FILE).is_file():
            ignore = shutil.ignore_patterns(*_NOT_COPIED)
            # The copy must be writable even if the model is not.
            shutil.copytree(origin, scratch, ignore=ignore, copy_function=shutil.copyfile)
            for own in (scratch, *scratch.rglob("*/")):
                own.chmod(own.stat().st_mode | 0o700)
            model = _model_in(scratch)
            spec, vocabulary = read_folder(_model_in(origin))
            names = stored.read_description(model).get("checksums", [stored.WEIGHTS_FILE])
            others = [name for name in names if name not in (TOKENIZER_FILE, VOCAB_FILE)]
            write_folder(model, with_head(spec), vocabulary, others)
        else:  # A classifier of the hub.
            opened = loading.open_model(source)
            dataclasses.replace(opened, spec=with_head(opened.spec)).save(scratch)
