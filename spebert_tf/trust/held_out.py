"""Builds `HeadSpec.held_out`: all that a model stores about rows that it did not train on.

`train` and `calibrate` both end in `summary`. docs/formats.md lists its keys.
"""

import dataclasses
from typing import Any

import numpy as np

from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.targets.label import Label
from spebert_tf.trust import acceptance, familiarity, label_shift, recall
from spebert_tf.trust.acceptance import Evidence

# By `source`, what a promise is worth. A model of release 0.2 names no source.
_STANDING = {
    "sample": "a guarantee, with 95% confidence, for traffic like the sample of {rows:,} texts",
    "dev": "a guarantee, with 95% confidence, for texts like the {rows:,} held-out ones",
    "folds": "an estimate, since the folds' models scored the {rows:,} held-out texts",
    "teacher": "an estimate, since the teacher stood in for the labels of {rows:,} held-out texts",
    "unquantized": "an estimate, since the model scored its {rows:,} texts before int8",
    None: "an estimate, from an earlier release",
}


def standing(head: HeadSpec) -> str:
    """Whether the model's promises are guarantees or estimates, as a sentence."""
    held_out = head.held_out or {}
    source = held_out.get("source")
    sentence = f"This is {_STANDING[source].format(rows=held_out['rows'])}."
    if source == "sample":
        return sentence
    return f"{sentence} `spebert calibrate` gives a guarantee for real traffic."


def one_of_each(groups: np.ndarray) -> np.ndarray:
    """One row of each group of copies, since copies are no independent trials.

    It is drawn at random, because a file may be sorted by its labels.
    """
    order = np.random.default_rng(0).permutation(len(groups))
    return np.sort(order[np.unique(groups[order], return_index=True)[1]])


def with_figures(head: HeadSpec, **figures: Any) -> HeadSpec:
    return dataclasses.replace(head, held_out=(head.held_out or {}) | figures)


def quantized(head: HeadSpec) -> HeadSpec:
    """A guarantee is for the very model that scored the rows, and not for its int8 export."""
    is_guarantee = (head.held_out or {}).get("source") in ("sample", "dev")
    return with_figures(head, source="unquantized") if is_guarantee else head


def trained(
    head: HeadSpec,
    gold: np.ndarray,
    outputs: np.ndarray,
    *,
    groups: np.ndarray,
    cosines: np.ndarray | None,
    source: str,
) -> HeadSpec:
    """A new head, with the figures of its held-out rows if its kind of answer has a rule.

    Args:
        groups: equal for copies of a text.
        cosines: of each row to the nearest reference of the model that scored it.
        source: "dev" if that is the very model that ships, and else "folds".
    """
    head = dataclasses.replace(head, held_out=None)
    if type(head.target) not in acceptance.RULES:
        return head
    own = one_of_each(groups)
    if cosines is not None:
        rule = familiarity.fit(head.target, gold[own], outputs[own], cosines[own])
        head = with_figures(head, familiarity=rule)
    return summary(Evidence.of(head, outputs, cosines).take(own), gold[own], source)


def summary(rows: Evidence, gold: np.ndarray, source: str) -> HeadSpec:
    """The head of `rows`, with their figures. A gold label past the head's own fits no label."""
    head = rows.head
    has_label = gold < len(head.labels) if isinstance(head.target, Label) else slice(None)
    figures: dict[str, Any] = {
        "source": source,
        "rows": len(gold),
        "frontiers": acceptance.RULES[type(head.target)].frontiers(rows, gold),
        "errors": label_shift.known_errors(head.target, gold[has_label], rows.outputs[has_label]),
    }
    if head.labels:
        figures["recall"] = recall.frontiers(rows, gold)
        figures["label_rows"] = [
            int(recall.has_label(gold, index).sum()) for index in range(len(head.labels))
        ]
    if rule := familiarity.rule_of(head):
        unfamiliar = familiarity.is_unfamiliar(head, rows.familiarity)
        figures["familiarity"] = rule | {"share": float(unfamiliar.mean())}
        if isinstance(head.target, Label):
            figures["false_alarms"] = float(unfamiliar[has_label].mean())
    return with_figures(head, **figures)
