"""Measures what the built-in tagger and quantising change in a model's answers."""

import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from spebert_tf.export.held_out import Rows
from spebert_tf.inference.predictor import Predictor
from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.targets import match
from spebert_tf.targets.base import Value


class _Answers(NamedTuple):
    outputs: np.ndarray
    predicted: np.ndarray
    score: float


def outputs_of(predictor: Predictor, head: HeadSpec, texts: Any) -> np.ndarray:
    predictions = predictor.predict(texts, head=head.name)
    return np.array([list(p.probabilities.values()) or p.score for p in predictions])


def measure(stages: Mapping[str, Predictor], head: HeadSpec, rows: Rows) -> list[dict[str, Any]]:
    """An entry for each stage after the first, against the one before it."""
    answers = {name: _answers(predictor, head, rows) for name, predictor in stages.items()}
    costs = []
    for (_, before), (name, after) in itertools.pairwise(answers.items()):
        differs = (before.predicted != after.predicted).reshape(len(rows.examples), -1).any(axis=1)
        costs.append(
            {
                "of": name,
                "rows": len(rows.examples),
                "source": rows.source,
                "held_out": rows.held_out,
                "metric": head.target.metrics[0],
                "before": before.score,
                "after": after.score,
                "changed_predictions": int(differs.sum()) if head.labels else None,
                "largest_difference": float(np.abs(before.outputs - after.outputs).max()),
            }
        )
    return costs


def describe(cost: Mapping[str, Any]) -> str:
    change = f"moves a score by at most {cost['largest_difference']:.3g} on {cost['rows']:,} rows"
    if cost["changed_predictions"] is not None:
        change = f"changes {cost['changed_predictions']:,} of {cost['rows']:,} predictions"
    scores = f"{cost['metric']} goes from {cost['before']:.4f} to {cost['after']:.4f}"
    line = f"{cost['of'].capitalize()} {change} ({cost['source']}); {scores}."
    if not cost["held_out"]:
        line += (
            " The model was trained on these rows, so new ones may change more: give --eval_file."
        )
    return line


def _answers(predictor: Predictor, head: HeadSpec, rows: Rows) -> _Answers:
    target, texts = head.target, [example.texts for example in rows.examples]
    gold = target.encode([_known(example.target, head) for example in rows.examples])
    outputs = outputs_of(predictor, head, texts)
    if isinstance(target, match.Match):
        predicted = match.ranks(gold, *map(predictor.encode, zip(*texts, strict=True)))
    else:
        predicted = target.decode(outputs)
    # A label that the model lacks is a miss.
    scores = target.score(np.nan_to_num(gold, nan=-1), predicted)
    return _Answers(outputs, predicted, scores[target.metrics[0]])


def _known(value: Value | None, head: HeadSpec) -> Value | None:
    if isinstance(value, tuple) and head.labels:
        return tuple(label for label in value if label in head.labels)
    return value
