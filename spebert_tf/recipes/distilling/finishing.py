"""Calibrates a student, gives it its held-out figures, and writes it as an ONNX export."""

import dataclasses
import tempfile
from pathlib import Path

import numpy as np

from spebert_tf.core import files
from spebert_tf.inference import loading
from spebert_tf.inference.backends import onnx as backend
from spebert_tf.inference.inferred import joined
from spebert_tf.inference.predictor import Predictor
from spebert_tf.learning import linear
from spebert_tf.learning.learner import Learner
from spebert_tf.learning.linear import Calibration, Linear
from spebert_tf.model_folder.folder import write_folder
from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.model_folder.references import write_references
from spebert_tf.model_folder.stored_model import StoredModel
from spebert_tf.onnx_graph.model import write_graphs
from spebert_tf.recipes.distilling.lessons import Lessons
from spebert_tf.recipes.distilling.sources import Sources
from spebert_tf.targets.label import Label
from spebert_tf.trust import familiarity, held_out

_MOST_REFERENCE_ROWS = 4096


def write_student(model: StoredModel, folder: Path) -> None:
    write_graphs(model, folder, model.spec.heads[0], int8=False)
    write_references(folder, model.references)
    write_folder(folder, model.spec, model.vocabulary, sorted(p.name for p in folder.iterdir()))
    description = {"format_version": backend.FORMAT_VERSION, "quantize": "none"}
    files.write_json(folder / backend.DESCRIPTION_FILE, description)


def opened(model: StoredModel) -> Predictor:
    """As it will be served, with its table in int8."""
    with tempfile.TemporaryDirectory() as folder:
        write_student(model, Path(folder))
        return loading.load(folder)


def embeddings(student: Predictor, texts: np.ndarray) -> np.ndarray:
    return joined(student.infer(texts.tolist())).vectors


def with_references(model: StoredModel, taught: Lessons) -> StoredModel:
    """From the texts that the teacher finds familiar, so that stray ones stay unfamiliar."""
    own = np.flatnonzero(taught.is_familiar)[:_MOST_REFERENCE_ROWS]
    own = own if len(own) else np.arange(len(taught.texts))[:_MOST_REFERENCE_ROWS]
    target = model.spec.heads[0].target
    strata = target.strata(target.decode(taught.outputs[own]))
    references = familiarity.references(embeddings(opened(model), taught.texts[own]), strata)
    return dataclasses.replace(model, references=references)


def fit_calibration(
    model: StoredModel, learner: Learner, held: Lessons, vectors: np.ndarray
) -> Calibration:
    """Toward the teacher's scale, on which its thresholds hold."""
    logits, targets = _head(model).logits(vectors), learner.standardized(held.targets)
    return linear.calibrate(learner.link, logits[None], targets, np.ones(len(targets)))


def calibrated(
    model: StoredModel, learner: Learner, calibration: Calibration, head: HeadSpec
) -> StoredModel:
    """With the calibration and the scale of numbers in its weights, and with this description."""
    merged = learner.to_own_scale(calibration.merged([_head(model)]))
    own = dict(zip(_head_names(model), (part.astype(np.float32) for part in merged), strict=True))
    spec = dataclasses.replace(model.spec, heads=(head,))
    references = model.references if head.held_out else None
    return StoredModel(spec, model.vocabulary, {**model.weights, **own}, references)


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
    (head,) = model.spec.heads
    assert model.references is not None
    if sources.held_source != "teacher":
        rows, gold = np.arange(len(outputs)), head.target.encode(list(sources.held.values()))
    elif teacher.held_out:
        rows = _like_the_teachers(teacher, held)
        gold = _drawn_answers(teacher, held.outputs[rows])
    else:  # Nobody has checked the teacher's probabilities.
        return head
    cosines = familiarity.nearest_cosines(vectors[rows], model.references)
    return held_out.trained(
        head, gold, outputs[rows], groups=rows, cosines=cosines, source=sources.held_source
    )


def logits_of(model: StoredModel, vectors: np.ndarray) -> np.ndarray:
    return _head(model).logits(vectors)


def _like_the_teachers(teacher: HeadSpec, held: Lessons) -> np.ndarray:
    """No more rows than the teacher's own evidence has, and no larger a share unfamiliar."""
    share = (familiarity.rule_of(teacher) or {}).get("share", 0)
    allowed = max(share * held.is_familiar.sum() / max(1 - share, 1e-6), 1)
    kept = held.is_familiar | (np.cumsum(~held.is_familiar) <= allowed)
    return np.flatnonzero(kept)[: (teacher.held_out or {})["rows"]]


def _drawn_answers(teacher: HeadSpec, outputs: np.ndarray) -> np.ndarray:
    """Stand-ins for the true answers, drawn as the calibrated teacher expects them to fall."""
    random = np.random.default_rng(0)
    if isinstance(teacher.target, Label):
        passed = outputs.cumsum(axis=1)[:, :-1] < random.random((len(outputs), 1))
        return np.asarray(passed.sum(axis=1), np.float32)
    if teacher.labels:
        return (random.random(outputs.shape) < outputs).astype(np.float32)
    reaches, shares = np.transpose((teacher.held_out or {})["frontiers"][0])
    errors = np.interp(random.random(len(outputs)), shares, reaches)
    return np.asarray(outputs + errors * random.choice([-1, 1], len(outputs)))


def _head_names(model: StoredModel) -> list[str]:
    return [f"heads.{model.spec.heads[0].name}.{part}" for part in ("weight", "bias")]


def _head(model: StoredModel) -> Linear:
    return Linear(*(model.weights[name] for name in _head_names(model)))
