"""Calibrates a student, writes it as an ONNX export, and compares it with its teacher."""

import dataclasses
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from spebert_tf.core import files
from spebert_tf.data.questions.base import is_labelled
from spebert_tf.inference import loading
from spebert_tf.inference.backends import onnx as backend
from spebert_tf.inference.export import card
from spebert_tf.inference.predictor import Predictor
from spebert_tf.learning.heads import CalibratedHeads, weight_names
from spebert_tf.learning.linear import Linear
from spebert_tf.models.onnx.model import write_graphs
from spebert_tf.models.outputs import Outputs
from spebert_tf.models.stored.folder import write_folder
from spebert_tf.models.stored.model import StoredModel
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.recipes.distill.lessons import Lessons
from spebert_tf.recipes.distill.sources import Sources, answers_to
from spebert_tf.trust import assessment, familiarity, held_out

_MOST_REFERENCE_ROWS = 4096
_LARGE_LOSS = 0.03
_LOW_AGREEMENT = 0.8


def write_student(model: StoredModel, folder: Path) -> None:
    write_graphs(model, folder, model.spec.heads[0], int8=False)
    model.write_memory(folder)
    write_folder(folder, model.spec, model.vocabulary, sorted(p.name for p in folder.iterdir()))
    description = {"format_version": backend.FORMAT_VERSION, "quantize": "none"}
    files.write_json(folder / backend.DESCRIPTION_FILE, description)


def write_card(
    model: StoredModel, folder: Path, compared: Mapping[str, Any], *, teacher: str | None
) -> None:
    """`compared` is `compare`'s result by head. The teacher's scores are not the student's."""
    measured = {}
    for name, own in compared.items():
        metric, score = own["metric"], own["student"]["score"]
        if score is not None:
            rows, interval = own["scored_rows"], own["student"]["interval"]
            measured[name] = [card.Measured("held-out rows", rows, metric, metric, score, interval)]
    weakest = min(compared.values(), key=lambda own: own["agreement"])
    remark = (
        f"It was distilled from a larger model. On {weakest['rows']:,} texts, its agreement with "
        f"that teacher is {'at least ' * (len(compared) > 1)}{weakest['agreement']:.3f}."
    )
    card.write_card(
        folder, "onnx", model.spec, model.spec.heads[0],
        source=teacher, measured=measured, remarks=[remark], prompt="",
    )  # fmt: skip


def opened(model: StoredModel) -> Predictor:
    """As it will be served, with its table in int8."""
    with tempfile.TemporaryDirectory() as folder:
        write_student(model, Path(folder))
        return loading.load(folder)


def embeddings(student: Predictor, texts: np.ndarray) -> np.ndarray:
    return Outputs.joined(student.infer(texts.tolist(), head=student.heads[0])).vectors


def with_references(model: StoredModel, taught: Lessons) -> StoredModel:
    """From the texts that the teacher finds familiar, so that stray ones stay unfamiliar."""
    own = np.flatnonzero(taught.is_familiar)[:_MOST_REFERENCE_ROWS]
    own = own if len(own) else np.arange(len(taught.texts))[:_MOST_REFERENCE_ROWS]
    question = model.spec.heads[0].question
    strata = question.strata(question.decode(taught.outputs[own]))
    references = familiarity.references(embeddings(opened(model), taught.texts[own]), strata)
    return dataclasses.replace(model, references=references)


def own_head(model: StoredModel, head: HeadSpec) -> list[Linear]:
    """The one that trained with the student."""
    return [Linear(*(model.weights[name] for name in weight_names(head.name)))]


def calibrated(
    model: StoredModel, each: Sequence[CalibratedHeads], heads: Sequence[HeadSpec]
) -> StoredModel:
    """With the calibration and the scale of numbers in its weights, and with these heads."""
    weights = dict(model.weights)
    for scaled, head in zip(each, heads, strict=True):
        weights |= scaled.merged(own_head(model, head))
    spec = dataclasses.replace(model.spec, heads=tuple(heads))
    references = model.references if any(head.calibration for head in heads) else None
    return StoredModel(spec, model.vocabulary, weights, references)


def with_figures(
    model: StoredModel,
    teacher: HeadSpec,
    *,
    sources: Sources,
    held: Lessons,
    vectors: np.ndarray,
    outputs: np.ndarray,
) -> HeadSpec:
    """The student's head, with what it may promise. `vectors` and `outputs` are of `held`."""
    head, answers = model.spec.head(teacher.name), answers_to(teacher, sources.held)
    assert model.references is not None
    if sources.held_source != "teacher":
        rows = np.flatnonzero([answer is not None for answer in answers])
        if not len(rows):
            return head
        gold = head.question.encode([answers[row] for row in rows])
    elif teacher.calibration:
        rows = _like_the_teachers(teacher, held)
        gold = _drawn_answers(teacher, held.outputs[rows])
    else:  # Nobody has checked the teacher's probabilities.
        return head
    cosines = familiarity.nearest_cosines(vectors[rows], model.references)
    scored = Outputs.of(head, outputs[rows], gold=gold)
    return held_out.after_training(scored, cosines=cosines, source=sources.held_source).head


def _like_the_teachers(teacher: HeadSpec, held: Lessons) -> np.ndarray:
    """No more rows than the teacher's own evidence has, and no larger a share unfamiliar."""
    assert teacher.calibration
    share = teacher.familiarity.share if teacher.familiarity else 0
    allowed = max(share * held.is_familiar.sum() / max(1 - share, 1e-6), 1)
    kept = held.is_familiar | (np.cumsum(~held.is_familiar) <= allowed)
    return np.flatnonzero(kept)[: teacher.calibration.rows]


def _drawn_answers(teacher: HeadSpec, outputs: np.ndarray) -> np.ndarray:
    """Stand-ins for the true answers, drawn as the calibrated teacher expects them to fall."""
    random = np.random.default_rng(0)
    if teacher.question.exclusive:
        passed = outputs.cumsum(axis=1)[:, :-1] < random.random((len(outputs), 1))
        return np.asarray(passed.sum(axis=1), np.float32)
    if teacher.labels:
        return (random.random(outputs.shape) < outputs).astype(np.float32)
    assert teacher.calibration
    reaches, shares = np.transpose(teacher.calibration.frontiers[0])
    errors = np.interp(random.random(len(outputs)), shares, reaches)
    return np.asarray(outputs + errors * random.choice([-1, 1], len(outputs)))


def compare(
    teacher: Predictor, student: Predictor, head: HeadSpec, sources: Sources
) -> dict[str, Any]:
    """A score is None where the rows have no true answers."""
    question, metric, rows = (
        head.question,
        head.question.usual_metric(is_pair=False),
        sources.compared,
    )
    gold = question.encode(answers_to(head, rows))
    known = is_labelled(gold)
    result: dict[str, Any] = {"rows": len(rows), "source": sources.compared_name, "metric": metric}
    answers = []
    for name, model in (("teacher", teacher), ("student", student)):
        started = time.perf_counter()
        outputs = model.values([(text,) for text in rows], head.name)
        speed = len(rows) / (time.perf_counter() - started)
        answers.append(question.decode(outputs))
        result[name] = {"score": None, "texts_per_second": round(speed)}
        if known.any():
            scored = gold[known], answers[-1][known]
            result[name]["score"] = question.score(*scored)[metric]
            result[name]["interval"] = assessment.intervals(question, *scored)[metric]
    agreement = question.score(answers[0].astype(np.float64), answers[1])[question.agreement]
    return result | {"agreement": agreement, "scored_rows": int(known.sum())}


def folder_bytes(folder: Path) -> int | None:
    """None for a model of the hub."""
    if not folder.is_absolute():
        return None
    return sum(path.stat().st_size for path in folder.iterdir() if path.is_file())


def warning(comparison: Mapping[str, Any]) -> str | None:
    """If the loss is large."""
    teacher, student = (comparison[name]["score"] for name in ("teacher", "student"))
    if teacher is None and comparison["agreement"] < _LOW_AGREEMENT:
        loss = f"The student's agreement with its teacher is only {comparison['agreement']:.2f}."
    elif teacher is not None and teacher - student > _LARGE_LOSS:
        loss = (
            f"The student's {comparison['metric']} is {teacher - student:.3f} below its teacher's."
        )
    else:
        return None
    return (
        f"{loss} More unlabelled texts help. But it sees only words and pairs of words, so where "
        "word order or context decides, use the teacher's int8 export."
    )
