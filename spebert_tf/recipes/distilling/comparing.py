"""What a student lost and gained against its teacher."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from spebert_tf.inference.evaluating import usual_metric
from spebert_tf.inference.inferred import joined
from spebert_tf.inference.predictor import Predictor
from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.recipes.distilling.sources import Sources

# By the kind of answer, the score of the student's answers when the teacher's count as true.
_AGREEMENT = {"label": "accuracy", "label_set": "micro_f1", "number": "pearson"}
_LARGE_LOSS = 0.03
_LOW_AGREEMENT = 0.8


def compare(
    teacher: Predictor, student: Predictor, head: HeadSpec, sources: Sources
) -> dict[str, Any]:
    """A score is None where the rows have no true answers."""
    target, metric, rows = head.target, usual_metric(head), sources.compared
    gold = None if None in rows.values() else target.encode(list(rows.values()))
    result: dict[str, Any] = {"rows": len(rows), "source": sources.compared_name, "metric": metric}
    answers = []
    for name, model in (("teacher", teacher), ("student", student)):
        started = time.perf_counter()
        outputs = joined(model.infer(list(rows), head=head.name), vectors=False).outputs
        speed = len(rows) / (time.perf_counter() - started)
        answers.append(target.decode(outputs))
        score = None if gold is None else target.score(gold, answers[-1])[metric]
        result[name] = {"score": score, "texts_per_second": round(speed)}
    agreement = target.score(answers[0].astype(np.float64), answers[1])[_AGREEMENT[target.name]]
    return result | {"agreement": agreement}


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
