"""`spebert calibrate`: a copy of a model whose promises hold on a sample of real traffic."""

import contextlib
import dataclasses
import logging
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError, excerpt, some
from spebert_tf.data.examples import Example, first_of_each, labels_of
from spebert_tf.data.questions.base import Scores, is_labelled
from spebert_tf.data.questions.spelling import spelled_as
from spebert_tf.inference import evaluating, loading
from spebert_tf.inference.export import card
from spebert_tf.inference.predictor import Predictor
from spebert_tf.learning.folds import repeats
from spebert_tf.models.hub import stored
from spebert_tf.models.outputs import Outputs
from spebert_tf.models.stored.folder import REFERENCES_FILE, read_folder, write_folder
from spebert_tf.models.stored.seen import SEEN_FILE, Seen
from spebert_tf.models.stored.spec import HeadSpec, ModelSpec
from spebert_tf.text.tokenizer_files import TOKENIZER_FILE, VOCAB_FILE
from spebert_tf.trust import familiarity, held_out, promises

_log = logging.getLogger(__name__)
_FEWEST_TEXTS = 10
_PRECISIONS = (0.8, *promises.USUAL_PRECISIONS)
_EXPORT_NOTES = ("export.json", "README.md")
_RUN_NOTES = ("config.json", "metrics.json", "eval/*.tsv")  # They hold no text.
_WRITTEN = (stored.MODEL_FILE, stored.WEIGHTS_FILE, TOKENIZER_FILE, VOCAB_FILE)


def calibrate(
    model_dir: str | os.PathLike[str],
    output_dir: str | os.PathLike[str],
    texts: Iterable[str | Sequence[str]],
    labels: Iterable[object] | None = None,
    *,
    none_label: str | None = None,
    head: str | None = None,
    overwrite: bool = False,
    fusion: str | type | None = None,
) -> dict[str, Any]:
    """Writes a copy of a model whose probabilities, thresholds and intervals hold on real traffic.

    Args:
        model_dir: a run, its `model/` or an ONNX export.
        output_dir: the folder to write.
        texts: a random sample of the traffic, which the model was not trained on.
        labels: their true labels or numbers, unless `texts` is a data frame that has them. For
            several questions, a dict of them by name.
        none_label: the label of the texts that fit none of the model's.
        head: the task, if the model has several.
        overwrite: replace an earlier calibrated copy.
        fusion: as for `load`.

    Returns:
        `examples`, the number of distinct texts that it had not seen, and the `accepted` and
        `promise` of `evaluate`. For several questions, each one's by its name.
    """
    with (
        claimed(model_dir, output_dir, overwrite=overwrite) as (source, folder),
        loading.load(source, fusion=fusion) as predictor,
    ):
        heads = predictor.spec.asked(head)
        rows = evaluating.given_for_each(heads, texts, labels, raw_text=predictor.raw_text)
        each = calibrate_on(predictor, rows, source, folder, none_label=none_label)
        return each if heads[1:] else each[heads[0].name]


@contextlib.contextmanager
def claimed(
    model_dir: str | os.PathLike[str], output_dir: str | os.PathLike[str], *, overwrite: bool
) -> Iterator[tuple[str, Path]]:
    """The model as `loading.located` gives it, and the name under which to write its copy."""
    source, folder = loading.located(os.fspath(model_dir)), Path(output_dir).expanduser()
    ours, theirs = folder.resolve(), Path(source).resolve()
    if ours.is_relative_to(theirs) or theirs.is_relative_to(ours):
        raise SpebertError("--output_dir and --model_dir must not hold one another.")
    with files.claimed(folder, lambda: _check_output(folder, theirs, overwrite)) as scratch:
        yield source, scratch


def _check_output(folder: Path, source: Path, overwrite: bool) -> None:
    if folder.is_file():
        raise SpebertError(f"--output_dir={folder} is a file. Choose a new folder.")
    if present := {path.name for path in folder.glob("*")}:
        expected = {*_WRITTEN, *(path.name for path in source.glob("*"))}
        if not _is_calibrated(folder) or present - {*expected, SEEN_FILE, REFERENCES_FILE}:
            raise SpebertError(f"--output_dir={folder} holds other files. Choose a new folder.")
        if not overwrite:
            raise SpebertError(f"--output_dir={folder} already holds a model. Pass --overwrite.")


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
    each: Mapping[str, Sequence[Example]],
    source: str,
    folder: Path,
    *,
    none_label: str | None,
) -> dict[str, Scores]:
    """Rows and scores are by question. `source` and `folder` are what `claimed` gave."""
    heads, calibrated, references = list(map(predictor.spec.head, each)), [], None
    can_reject = any(head.question.exclusive for head in heads)
    for head in heads:
        # A model has one set of references, so those that another head goes by must stay.
        has_references = references is not None or any(
            own.familiarity and (own.familiarity.rejects or own.name != head.name)
            for own in predictor.spec.heads
        )
        none = none_label if head.question.exclusive or not can_reject else None
        try:
            rows, own = _calibrated(
                predictor, head, each[head.name], none, has_references=has_references
            )
        except SpebertError as error:
            if not heads[1:]:
                raise
            raise SpebertError(f"For the question {excerpt(head.name)}: {error}") from error
        calibrated.append(rows)
        references = references if own is None else own
    _write_copy(source, folder, [rows.head for rows in calibrated], references)
    return {
        rows.head.name: {"examples": int(np.sum(~rows.repeats))}
        | promises.scores(rows, _PRECISIONS, chose_thresholds=True)
        for rows in calibrated
    }


def _calibrated(
    predictor: Predictor,
    head: HeadSpec,
    examples: Sequence[Example],
    none_label: str | None,
    *,
    has_references: bool,
) -> tuple[Outputs, np.ndarray | None]:
    """The rows under their new head, and any references that they gave it."""
    if head.question.ranked:
        raise SpebertError("A model of matching pairs has no probabilities to calibrate.")
    if none_label is not None:
        familiarity.check_none_label(head, none_label, needs_rule=False)
        none_label = spelled_as(head.labels, none_label)
    examples = evaluating.with_spelling(examples, none_label)
    new = evaluating.new_to(predictor, examples, tuned=True)
    misread = _misread(predictor, head, sorted(set(examples) - set(new), key=lambda e: e.id))
    unseen = evaluating.unseen_labels(head, examples := [*new, *misread])
    _check_unseen(head, unseen, none_label, len(examples))
    is_repeat = np.ones(len(examples), bool)
    is_repeat[: len(new)] = repeats(first_of_each(example.key for example in new))
    question = dataclasses.replace(head.question, labels=(*head.labels, *unseen))
    gold = question.encode([example.answer for example in examples])
    if question.several:
        gold = gold[:, : len(head.labels)]
    has_label = gold < len(head.labels) if question.exclusive else is_labelled(gold)
    with_label = int(np.sum(has_label & ~is_repeat))
    if with_label < _FEWEST_TEXTS:
        raise SpebertError(
            f"Calibrating takes at least {_FEWEST_TEXTS} distinct texts with one of the model's "
            f"answers, and the sample has {with_label}. Label about 200."
        )
    inferred = predictor.infer([example.texts for example in examples], head=head.name)
    rows = Outputs.joined(inferred, vectors=not has_references)
    rows, references = rows.replace(gold=gold, repeats=is_repeat), None
    if not has_references:
        if not predictor.seen.is_whole:
            _log.warning(
                "This model does not remember its training rows. The promises hold only if the "
                "sample has none of them"
            )
        rows, references = held_out.with_own_references(rows)
    elif familiarity.seem_trained_on(rows.familiarity[~is_repeat]):
        said = "These texts are more familiar than new ones tend to be"
        if not predictor.seen.is_whole:
            raise SpebertError(
                f"{said}, and this model does not remember its training rows. Give a sample of new "
                "texts, or train the model again."
            )
        _log.warning("%s. Check that they are random traffic, and not edited training rows", said)
    rows = held_out.on_traffic(
        rows,
        none_label=none_label,
        watched=examples[0].is_random,
        keeps_answers=predictor.spec.is_nested(head),
    )
    return rows, references


def _misread(predictor: Predictor, head: HeadSpec, seen: Sequence[Example]) -> list[Example]:
    """A text that the model has seen cannot speak for it, but it can be traffic that it gets wrong.

    As repeats, such rows can only make a promise harder to give.
    """
    if not seen:
        return []
    values = predictor.values([example.texts for example in seen], head.name)
    answers = head.question.values(values)
    return [
        example
        for example, answer in zip(seen, answers, strict=True)
        if set(example.labels) != set(labels_of(answer))
    ]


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


def _write_copy(
    source: str, folder: Path, heads: Sequence[HeadSpec], references: np.ndarray | None
) -> None:
    """The copy is for deployment, so it gets none of a run's files that hold texts."""

    def with_head(spec: ModelSpec) -> ModelSpec:
        new = {head.name: head for head in heads}
        return dataclasses.replace(spec, heads=tuple(new.get(own.name, own) for own in spec.heads))

    origin = Path(source)
    if not (origin.is_absolute() and (_model_in(origin) / stored.MODEL_FILE).is_file()):
        opened = loading.open_model(source)  # A classifier of the hub.
        dataclasses.replace(opened, spec=with_head(opened.spec), references=references).save(folder)
        return
    model, copy = _model_in(origin), folder / _model_in(origin).relative_to(origin)
    copy.mkdir(parents=True)
    spec, vocabulary = read_folder(model)
    listed = stored.read_description(model).get("checksums", [stored.WEIGHTS_FILE])
    names = [name for name in listed if name not in (TOKENIZER_FILE, VOCAB_FILE, SEEN_FILE)]
    notes = [name for name in _EXPORT_NOTES if (model / name).is_file()]
    for name in (*names, *notes):
        shutil.copyfile(model / name, copy / name)
    for path in (path for name in _RUN_NOTES for path in origin.glob(name)):
        (folder / path.relative_to(origin)).parent.mkdir(exist_ok=True)
        shutil.copyfile(path, folder / path.relative_to(origin))
    spec = with_head(spec)
    if references is not None:
        np.save(copy / REFERENCES_FILE, references)
        names = list(dict.fromkeys([*names, REFERENCES_FILE]))
    if loading.is_onnx_export(source):
        from spebert_tf.models.onnx import recalibration

        default = files.read_json(model / "export.json").get("default_head", spec.heads[0].name)
        recalibration.write_into(copy, spec, default=default)
        card.renew_promise(copy, spec, spec.head(default))
    Seen.read(model).write(copy)
    write_folder(copy, spec, vocabulary, [*names, SEEN_FILE])
