"""`spebert distill`, from top to bottom.

1. Find the texts: the given ones, the teacher's training rows, and more made up from those.
2. Ask the teacher for its outputs on them, and for its embedding of every token.
3. Train the student, and calibrate it on texts that it did not learn.
4. Write it as an ONNX export, and compare it with the teacher.
"""

import dataclasses
import functools
import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError, excerpt
from spebert_tf.core.settings.commands import TrainSettings
from spebert_tf.data.lists import example_chunks
from spebert_tf.inference import loading
from spebert_tf.inference.backends.onnx import DESCRIPTION_FILE
from spebert_tf.inference.export import checks, notes
from spebert_tf.inference.predictor import Predictor
from spebert_tf.learning import hierarchy
from spebert_tf.learning.heads import Learner, logits_of
from spebert_tf.models.hub.encoders import model_folder
from spebert_tf.models.stored.model import StoredModel
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.recipes.distill import finishing, lessons
from spebert_tf.recipes.distill.sources import Sources, find_sources

_log = logging.getLogger(__name__)
MAX_TEXTS = 50_000
FEWEST_MAX_TEXTS = 100


def distill(
    model_dir: str | os.PathLike[str],
    output_dir: str | os.PathLike[str],
    texts: Iterable[str] | None = None,
    *,
    head: str | None = None,
    eval_file: str | os.PathLike[str] | None = None,
    max_texts: int = MAX_TEXTS,
    seed: int = 42,
    overwrite: bool = False,
    fusion: str | type | None = None,
) -> dict[str, Any]:
    """Trains a small, fast student on a model's outputs, and writes it as an ONNX export.

    Args:
        model_dir: the teacher: a run, its `model/`, an ONNX export or a classifier of the hub.
        output_dir: the folder to write.
        texts: unlabelled texts like those to come. By default only the teacher's training rows.
        head: the one task or question to learn, if the model has several.
        eval_file: labelled rows on which to compare the two. By default the run's test or dev rows.
        max_texts: the most texts to take, at random, of `texts` and of the training rows.
        seed: for the made-up texts and for training.
        overwrite: replace an earlier export.
        fusion: as for `load`.

    Returns:
        What was lost and gained, as the folder's `export.json` has it under `distillation`.
        For several questions, each one's is under its name.
    """
    source, folder = checked_folders(model_dir, output_dir, overwrite=overwrite)
    with loading.load(source, fusion=fusion) as teacher:
        return distill_from(
            teacher,
            checked_heads(teacher, head),
            None if texts is None else (teacher.cleaned((text,))[0] for text in texts),
            notes.Origin(source, os.fspath(eval_file) if eval_file else None),
            folder,
            max_texts=max_texts,
            seed=seed,
            overwrite=overwrite,
        )


def checked_folders(
    model_dir: str | os.PathLike[str], output_dir: str | os.PathLike[str], *, overwrite: bool
) -> tuple[str, Path]:
    """The teacher as `loading.located` gives it, and a folder that may be written."""
    source, folder = loading.located(os.fspath(model_dir)), Path(output_dir).expanduser()
    if folder.resolve() == Path(source).resolve():
        raise SpebertError("--output_dir would replace the teacher. Choose a new folder.")
    checks.check_target(folder, overwrite, flag="output_dir")
    if not loading.has_tensorflow():
        raise SpebertError("Training a student needs the full install, with TensorFlow.")
    return source, folder


def checked_heads(teacher: Predictor, name: str | None) -> tuple[HeadSpec, ...]:
    heads = teacher.spec.asked(name)
    if teacher.spec.aspects:
        raise SpebertError(
            "A student cannot tell which clause speaks of a topic. Speed this model up in another "
            "way: spebert export --format=onnx --quantize=int8."
        )
    if 1 not in heads[0].arities:
        raise SpebertError(
            "A student reads one text, and this model compares two. Give a model that was trained "
            "on single texts, or speed this one up: spebert export --format=onnx --quantize=int8."
        )
    return heads


def distill_from(
    teacher: Predictor,
    heads: Sequence[HeadSpec],
    texts: Iterable[str] | None,
    origin: notes.Origin,
    folder: Path,
    *,
    max_texts: int,
    seed: int,
    overwrite: bool,
) -> dict[str, Any]:
    """`folder` is what `checked_folders` gave."""
    if max_texts < FEWEST_MAX_TEXTS:
        raise SpebertError(f"--max_texts={max_texts} must be at least {FEWEST_MAX_TEXTS}.")
    if texts is not None:
        texts = (text for chunk in example_chunks(texts, (1,)) for (text,) in chunk)
    check = functools.partial(checks.check_target, folder, overwrite, flag="output_dir")
    with files.claimed(folder, check) as scratch:
        scratch.mkdir()  # A place that cannot be written is found before the work.
        sources = find_sources(origin.run, heads, texts, origin.eval_file, max_texts)
        student, each = _taught(teacher, heads, sources, seed % 2**31)
        finishing.write_student(student, scratch)
        finishing.write_card(student, scratch, each, teacher=origin.source)
        teachers = model_folder(Path(origin.source or ""))
        for own in each.values():
            own["teacher"]["bytes"] = finishing.folder_bytes(teachers)
            own["student"]["bytes"] = finishing.folder_bytes(scratch)
        result = each if heads[1:] else each[heads[0].name]
        description = files.read_json(scratch / DESCRIPTION_FILE)
        description |= notes.description(student, heads[0], origin, {"the teacher": teacher})
        files.write_json(scratch / DESCRIPTION_FILE, description | {"distillation": result})
    for name, own in each.items():
        if warning := finishing.warning(own):
            _log.warning("%s%s", f"{excerpt(name)}: " if heads[1:] else "", warning)
    return result


def _taught(
    teacher: Predictor, heads: Sequence[HeadSpec], sources: Sources, seed: int
) -> tuple[StoredModel, dict[str, Any]]:
    """The finished student, and how it compares on each question."""
    from spebert_tf.engine.devices import Devices
    from spebert_tf.recipes.distill.teaching import Tutor, student_spec

    refits = sources.held_source == "folds"
    total = len(sources.taught) + (len(sources.held) if refits else 0)
    _log.info("Teaching on %s texts, and on more made up from them", f"{total:,}")
    held, taught = (lessons.ask(teacher, heads, rows) for rows in (sources.held, sources.taught))
    taught = lessons.with_made_up(teacher, heads, taught, total=total, seed=seed)
    learners = [
        Learner.for_gold(head.question, own.targets)
        for head, own in zip(heads, taught, strict=True)
    ]
    tutor = Tutor(
        student_spec(teacher.spec, heads),
        teacher.vocabulary.with_prompt(""),
        learners,
        lessons.token_vectors(teacher, taught[0].texts.tolist()),
        Devices(TrainSettings(distribution_strategy="one_device")),
        seed,
    )
    with tutor.devices.in_use():
        model = finishing.with_references(tutor.teach(taught), taught[0])
        vectors = finishing.embeddings(finishing.opened(model), held[0].texts)
        by_head = {head.name: logits_of(finishing.own_head(model, head), vectors) for head in heads}
        scaled = {  # Toward the teacher's scale, on which its thresholds hold.
            name: learner.calibrate(by_head[name], learner.standardized(own.targets))
            for name, learner, own in zip(by_head, learners, held, strict=True)
        }
        logits = {name: own.scaling.logits(by_head[name]) for name, own in scaled.items()}
        own_heads = []
        for head, new, own in zip(heads, model.spec.heads, held, strict=True):
            outputs = scaled[head.name].outputs(by_head[head.name])
            if new.parent:
                outputs = new.question.activated(
                    hierarchy.logits_in(model.spec, new, logits.__getitem__)
                )
            own_heads.append(
                finishing.with_figures(
                    model, head, sources=sources, held=own, vectors=vectors, outputs=outputs
                )
            )
        first = student = finishing.calibrated(model, list(scaled.values()), own_heads)
        if refits:  # Labelled rows are too few to lose, so a second student learns them all.
            more = lessons.with_made_up(teacher, heads, held, total=total, seed=seed)
            taught = list(map(lessons.Lessons.followed_by, taught, more))
            model = finishing.with_references(tutor.teach(taught), taught[0])
            student = finishing.calibrated(model, list(scaled.values()), own_heads)
    compared = student if sources.compared.keys().isdisjoint(sources.held) else first
    learnt = [*sources.taught, *(sources.held if refits else ())]
    student = dataclasses.replace(student, seen=teacher.seen.adding(zip(learnt), zip(sources.held)))
    counts, opened = (
        {"texts": total, "made_up": len(taught[0].texts) - total},
        finishing.opened(compared),
    )
    return student, {h.name: counts | finishing.compare(teacher, opened, h, sources) for h in heads}
