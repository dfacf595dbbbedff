"""Measures what the built-in tagger and quantising change in a model's answers."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np

from spebert_tf.export.held_out import Rows
from spebert_tf.inference.evaluating import assess
from spebert_tf.inference.predictor import Predictor
from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.targets.number import Number


def outputs_of(predictor: Predictor, head: HeadSpec, texts: Any) -> np.ndarray:
    predictions = predictor.predict(texts, head=head.name)
    return np.array([list(p.probabilities.values()) or p.score for p in predictions])


def measure(stages: Mapping[str, Predictor], head: HeadSpec, rows: Rows) -> list[dict[str, Any]]:
    """An entry for each stage after the first, against the one before it."""
    assessed = [assess(predictor, head, rows.examples, name) for name, predictor in stages.items()]
    costs = []
    for before, after in itertools.pairwise(assessed):
        old, new = (each.head.target.decode(each.outputs) for each in (before, after))
        changed = (old != new).reshape(len(old), -1).any(axis=1)
        cost = {"of": after.title, "rows": len(old), "source": rows.source}
        cost |= {"held_out": rows.held_out, "metric": after.metric}
        cost |= {"before": before.scores[after.metric], "after": after.scores[after.metric]}
        if isinstance(head.target, Number):
            costs.append(cost | {"largest_difference": float(np.abs(old - new).max())})
        else:
            costs.append(cost | {"changed_predictions": int(changed.sum())})
    return costs


def describe(cost: Mapping[str, Any]) -> str:
    if "changed_predictions" in cost:
        change = f"changes {cost['changed_predictions']:,} of {cost['rows']:,} predictions"
    else:
        change = (
            f"moves a score by at most {cost['largest_difference']:.3g} on {cost['rows']:,} rows"
        )
    scores = f"{cost['metric']} goes from {cost['before']:.4f} to {cost['after']:.4f}"
    line = f"{cost['of'].capitalize()} {change} ({cost['source']}); {scores}."
    if not cost["held_out"]:
        line += (
            " The model was trained on these rows, so new ones may change more: give --eval_file."
        )
    return line
