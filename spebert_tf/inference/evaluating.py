"""Scores a model on labelled rows."""

import collections
import dataclasses
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from spebert_tf.core.errors import excerpt, some
from spebert_tf.data import targets
from spebert_tf.data.examples import Example
from spebert_tf.data.problems import read_labelled
from spebert_tf.inference.inferred import Inferred, joined
from spebert_tf.inference.lists import table_of
from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.model_folder.spec import ModelSpec
from spebert_tf.settings.groups import TableSettings
from spebert_tf.tables.table import Table
from spebert_tf.targets import match
from spebert_tf.targets.base import Scores
from spebert_tf.targets.label import Label
from spebert_tf.trust.assessment import Assessment

_log = logging.getLogger(__name__)


class Model(Protocol):
    """What scoring needs of a Predictor."""

    @property
    def spec(self) -> ModelSpec: ...

    def infer(self, texts: Iterable[Any], *, head: str | None = None) -> Iterator[Inferred]: ...

    def encode(self, texts: Iterable[str]) -> np.ndarray: ...


def evaluate(
    predictor: Model,
    texts: Iterable[str | Sequence[str]],
    labels: Iterable[object] | None,
    *,
    head: str | None = None,
) -> Scores:
    """A split's entry of metrics.json, with `unseen_labels`."""
    spec = predictor.spec.head(head)
    table = table_of(texts, labels, needs_labels=not isinstance(spec.target, match.Match))
    examples = read_examples(table, TableSettings(), dataclasses.replace(spec, file_layout=None))
    return assess(predictor, spec, examples, "the rows").scores | {
        "unseen_labels": unseen_labels(spec, examples)
    }


def read_examples(
    source: str | Table,
    settings: TableSettings,
    head: HeadSpec,
    *,
    label_column: str | None = None,
    label_separator: str | None = None,
) -> list[Example]:
    split = read_labelled(
        source,
        settings,
        target=head.target,
        pair=head.reads_pairs(settings),
        text_columns=head.text_columns,
        file_layout=head.file_layout,
        label_column=label_column,
        label_separator=label_separator,
    )
    return [example for example in split.examples if example.target is not None]


def unseen_labels(head: HeadSpec, examples: Sequence[Example]) -> dict[str, int]:
    """The labels that the model does not have, each with its number of rows."""
    labels = (label for example in examples for label in targets.labels_of(example))
    counts = collections.Counter(labels if head.labels else ())
    return {label: count for label, count in counts.items() if label not in head.target.label_ids}


def unseen_note(unseen: dict[str, int]) -> str:
    named = some(f"{excerpt(label)} ({count:,})" for label, count in unseen.items())
    return f"Labels that the model never saw count as errors: {named}."


def assess(predictor: Model, head: HeadSpec, examples: Sequence[Example], title: str) -> Assessment:
    texts = [example.texts for example in examples]
    if unseen := unseen_labels(head, examples):
        _log.warning("%s", unseen_note(unseen))
        head = _with_labels(head, list(unseen))
    gold = head.target.encode([example.target for example in examples])
    if isinstance(head.target, match.Match):
        questions, answers = (predictor.encode(side) for side in zip(*texts, strict=True))
        outputs = match.ranks(gold, questions, answers)
    else:
        outputs = joined(predictor.infer(texts, head=head.name), vectors=False).outputs
        outputs = (
            np.pad(outputs, ((0, 0), (0, len(unseen)))) if head.labels else outputs.astype(float)
        )
    rows = np.array([example.id for example in examples])
    return Assessment(title, head, usual_metric(head), rows, texts, gold, outputs)


def usual_metric(head: HeadSpec) -> str:
    if isinstance(head.target, Label) and head.thresholds:
        return "f1"
    return head.target.usual_metric(is_pair=head.is_pair)


def _with_labels(head: HeadSpec, more: list[str]) -> HeadSpec:
    """The same head, which gives these labels a probability of 0."""
    target, held_out, positive = head.target, head.held_out, head.positive_label
    if isinstance(target, Label):
        positive = None if target.positive is None else head.labels[target.positive]
    elif held_out:
        held_out = held_out | {"frontiers": held_out["frontiers"] + [[]] * len(more)}
    return dataclasses.replace(
        head, labels=(*head.labels, *more), positive_label=positive, held_out=held_out
    )
