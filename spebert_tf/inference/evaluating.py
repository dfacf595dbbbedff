"""Scores a model on labelled rows."""

import collections
import dataclasses
import itertools
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from spebert_tf.core.errors import SpebertError, excerpt, some
from spebert_tf.core.settings.groups import TableSettings
from spebert_tf.data.columns.finding import given_columns, has_column
from spebert_tf.data.columns.layout import FileLayout
from spebert_tf.data.datasets import read_labelled
from spebert_tf.data.examples import Example
from spebert_tf.data.frames import is_frame, table_of_columns
from spebert_tf.data.lists import table_of
from spebert_tf.data.opening import open_table
from spebert_tf.data.questions import match
from spebert_tf.data.questions.base import Scores, is_labelled
from spebert_tf.data.questions.spelling import label_key
from spebert_tf.data.tables.cells import name_key
from spebert_tf.data.tables.rows import cell_text
from spebert_tf.data.tables.table import Table
from spebert_tf.inference.answers import Policy
from spebert_tf.models.outputs import Outputs
from spebert_tf.models.stored.seen import Seen
from spebert_tf.models.stored.spec import HeadSpec, ModelSpec
from spebert_tf.trust import drift, machine, promises, recall
from spebert_tf.trust.assessment import Assessment

_log = logging.getLogger(__name__)


class Scorable(Protocol):
    """What scoring needs of a Predictor."""

    @property
    def spec(self) -> ModelSpec: ...

    def infer(self, texts: Iterable[Any], *, head: str | None = None) -> Iterator[Outputs]: ...

    @property
    def seen(self) -> Seen: ...

    def encode(self, texts: Iterable[str]) -> np.ndarray: ...


class _Inferred:
    """A model that has read some texts once, for all of its questions."""

    def __init__(self, model: Any, texts: Iterable[tuple[str, ...]]) -> None:
        self.spec, self.seen, self.encode = model.spec, model.seen, model.encode
        self._index = {text: index for index, text in enumerate(dict.fromkeys(texts))}
        chunks = (
            [Outputs.joined([own], vectors=False) for own in chunk]
            for chunk in model.infer_each(list(self._index), self.spec.heads)
        )
        self._rows = {own[0].head.name: Outputs.joined(own) for own in zip(*chunks, strict=True)}

    def infer(self, texts: Iterable[Any], *, head: str | None = None) -> Iterator[Outputs]:
        yield self._rows[str(head)].take(np.array([self._index[text] for text in texts]))


def given_for_each(
    heads: Sequence[HeadSpec],
    texts: Iterable[str | Sequence[str]],
    labels: Any,
    *,
    raw_text: bool,
    label_column: str | None = None,
    **columns: Any,
) -> dict[str, list[Example]]:
    """`given_examples` by question. With several, `labels` has a column for each."""
    if heads[1:] and is_frame(texts):
        settings = TableSettings(raw_text=raw_text, **columns)
        return read_for_each(table_of(texts, labels), settings, heads, label_column=label_column)
    how = {"raw_text": raw_text, "label_column": label_column, **columns}
    if not heads[1:]:
        labels = labels.get(heads[0].name, labels) if isinstance(labels, Mapping) else labels
        return {heads[0].name: given_examples(heads[0], texts, labels, **how)}
    if not (isinstance(labels, Mapping) or is_frame(labels)):
        raise SpebertError(
            f"This model answers several questions: {some(head.name for head in heads)}. Give "
            "the labels as a dict of lists by those names, or choose one with head."
        )
    texts, table = list(texts), table_of_columns("labels", labels)
    by_column = zip(*(row.values for row in table.rows()), strict=True)
    values = dict(zip(map(name_key, table.columns), by_column, strict=False))
    return {
        head.name: given_examples(head, texts, values[name_key(head.name)], **how)
        for head in _answered(heads, table)
    }


def read_for_each(
    source: str | Table,
    settings: TableSettings,
    heads: Sequence[HeadSpec],
    *,
    label_column: str | None = None,
    label_separator: str | None = None,
    machine_column: str | None = None,
) -> dict[str, list[Example]]:
    """`read_examples` by question. Of several, one without an answer is left out."""
    if heads[1:]:
        if isinstance(source, str):
            source = open_table(source, settings, layout=FileLayout.from_json(heads[0].file_layout))
        heads = answered_in(source, heads, label_column)
    how: dict[str, Any] = {"label_column": label_column, "label_separator": label_separator}
    how["machine_column"] = machine_column
    return {head.name: read_examples(source, settings, head, **how) for head in heads}


def answered_in(
    table: Table, heads: Sequence[HeadSpec], label_column: str | None
) -> Sequence[HeadSpec]:
    """Those of several questions that the table has answers to, or that the flag names."""
    if not label_column:
        return _answered(heads, table)
    names = list(map(name_key, label_column.split(",")))
    if len(named := [head for head in heads if name_key(head.name) in names]) == len(names):
        return named
    if len(names) != len(heads):
        raise SpebertError(
            f"--label_column must name a column for each of {some(head.name for head in heads)}, "
            "in that order. Or choose one question with --head."
        )
    return heads


def _answered(heads: Sequence[HeadSpec], table: Table) -> list[HeadSpec]:
    present = [head for head in heads if _has_answers(table, head.name)]
    absent = some(excerpt(head.name) for head in heads if head not in present)
    if not present:
        raise SpebertError(
            f"{table.name} answers none of the model's questions: {absent}. Fill them in, name "
            "their columns in that order with --label_column, or choose one with --head."
        )
    if absent:
        _log.warning("%s has no answers to %s, so that is left out", table.name, absent)
    return present


def _has_answers(table: Table, question: str) -> bool:
    if not has_column(table, question):
        return False
    (position,) = given_columns(table, "label_column", question)
    return any(cell_text(row.values[position]).strip() for row in table.rows())


def given_examples(
    head: HeadSpec,
    texts: Iterable[str | Sequence[str]],
    labels: Iterable[object] | None,
    *,
    raw_text: bool,
    label_column: str | None = None,
    **columns: Any,
) -> list[Example]:
    """The rows of a program's lists, or of its data frame. `columns` name a frame's texts."""
    table = table_of(texts, labels, needs_labels=not head.question.ranked)
    if is_frame(texts):
        settings = TableSettings(raw_text=raw_text, **columns)
        return read_examples(table, settings, head, label_column=label_column)
    layout = FileLayout.of_classes((head.file_layout or {}).get("class_names", ())).to_json()
    return read_examples(
        table, TableSettings(raw_text=raw_text), dataclasses.replace(head, file_layout=layout)
    )


def read_examples(
    source: str | Table,
    settings: TableSettings,
    head: HeadSpec,
    *,
    label_column: str | None = None,
    label_separator: str | None = None,
    drawn: bool = True,
    machine_column: str | None = None,
) -> list[Example]:
    split = read_labelled(
        source,
        settings,
        question=head.question,
        pair=head.reads_pairs(settings),
        text_columns=head.text_columns,
        file_layout=head.file_layout,
        label_column=label_column,
        label_separator=label_separator,
        drawn=drawn,
        machine_column=machine_column,
    )
    return [
        example for example in split.examples if example.answer is not None or example.is_random
    ]


def new_to(model: Scorable, examples: Sequence[Example], *, tuned: bool = False) -> list[Example]:
    """Those that the model has not learnt, or with `tuned` has not seen in any way."""
    is_seen = model.seen.has([example.texts for example in examples], tuned=tuned)
    new = list(itertools.compress(examples, ~is_seen))
    how = "trained or chosen on" if tuned else "trained on"
    if all(example.answer is None for example in new):
        raise SpebertError(
            f"The model was {how} every one of these texts, so they cannot show how it does on new "
            "ones. Label a random sample of texts that it has not seen."
        )
    if is_seen.any():
        _log.warning(
            "%s of %s rows are left out, since the model was %s their texts",
            f"{is_seen.sum():,}",
            f"{len(examples):,}",
            how,
        )
    return new


def unseen_labels(head: HeadSpec, examples: Sequence[Example]) -> dict[str, int]:
    """The labels that the model does not have, each with its number of rows."""
    labels = (label for example in examples for label in example.labels)
    counts = collections.Counter(labels if head.labels else ())
    return {label: count for label, count in counts.items() if label not in head.question.label_ids}


def with_spelling(examples: Sequence[Example], label: str | None) -> Sequence[Example]:
    """The examples, with this label in place of its other spellings."""
    if label is None:
        return examples
    key = label_key(label)
    return [e._replace(answer=label) if label_key(e.answer) == key else e for e in examples]


def unseen_note(unseen: dict[str, int]) -> str:
    named = some(f"{excerpt(label)} ({count:,})" for label, count in unseen.items())
    return f"Labels that the model never saw count as errors: {named}."


def assess_each(
    predictor: Scorable, rows: Mapping[str, Sequence[Example]], title: str, policy: Policy
) -> dict[str, Assessment]:
    """`assess`, for each question's rows. The encoder reads a text once."""
    heads = list(map(predictor.spec.head, rows))
    policies = policy.for_each(heads)
    if heads[1:]:
        predictor = _Inferred(predictor, (e.texts for own in rows.values() for e in own))
    return {
        head.name: assess(predictor, head, rows[head.name], title, own)
        for head, own in zip(heads, policies, strict=True)
    }


def assess(
    predictor: Scorable,
    head: HeadSpec,
    examples: Sequence[Example],
    title: str,
    policy: Policy = Policy(),  # noqa: B008
    *,
    held_out: bool = True,
) -> Assessment:
    """Its scores also have `unseen_labels`, and what the policy asks for.

    Without `held_out`, the rows that the model has learnt are scored too.
    """
    min_precision, none_label, min_recall, positive_label, *_ = policy.checked(head)
    examples = with_spelling(new_to(predictor, examples) if held_out else examples, none_label)
    unseen = unseen_labels(head, examples)
    unseen.pop(none_label or "", None)
    if unseen:
        _log.warning("%s", unseen_note(unseen))
    new = [] if none_label is None or none_label in head.labels else [none_label]
    scored = _with_labels(head, [*new, *unseen]) if new or unseen else head
    texts, ids = [e.texts for e in examples], np.array([e.id for e in examples])
    gold = scored.question.encode([example.answer for example in examples])
    metric = head.question.usual_metric(is_pair=head.is_pair)
    more: Scores = {"unseen_labels": unseen}
    if head.labels and (score := machine.machine_score(examples)):
        more["machine"] = score._asdict()
    if head.question.ranked:
        questions, answers = (predictor.encode(side) for side in zip(*texts, strict=True))
        ranks = match.ranks(gold, questions, answers)
        return Assessment(
            title, metric, texts, Outputs.of(head, ranks, ids=ids, gold=gold), more=more
        )

    rows = Outputs.joined(predictor.infer(texts, head=head.name), vectors=False)
    rows, tally = rows.replace(ids=ids, gold=gold), drift.Census(head)
    tally.add(rows)
    rows = rows.after_drift() if tally.has_drifted else rows
    added = len(scored.labels) - len(head.labels)
    outputs = (
        np.pad(rows.values, ((0, 0), (0, added))) if head.labels else rows.values.astype(float)
    )
    if none_label is not None:
        none_id = scored.labels.index(none_label)
        _reject(outputs, rows, none_id)
        more["familiarity_auroc"] = _auroc(
            rows.familiarity[is_labelled(gold)], gold[is_labelled(gold)] != none_id
        )
    if min_recall is not None:
        queue = recall.Queue(head, min_recall, positive_label)
        more["flagged"] = {"min_recall": min_recall} | queue.outcome(rows)
    precisions = (*promises.USUAL_PRECISIONS, *filter(None, [min_precision]))
    answered = is_labelled(gold)
    widened = rows.replace(head=scored, values=outputs).take(answered)
    texts = list(itertools.compress(texts, answered))
    return Assessment(
        title,
        metric,
        texts,
        widened,
        rows,
        precisions=precisions,
        more=more,
        watched=examples[0].is_random,
    )


def _reject(outputs: np.ndarray, rows: Outputs, none_id: int) -> None:
    """Gives the rows that fit no label that label alone, as likely as the model takes it to be."""
    fits = rows.chance_of_a_label
    if fits is not None and not rows.head.thresholds:
        outputs *= fits[:, None]
    rejected = rows.unfamiliar | rows.orphaned
    outputs[rejected] = 0
    outputs[rejected, none_id] = 1 - (rows.familiarity if fits is None else fits)[rejected] + 1e-9


def _auroc(scores: np.ndarray, true: np.ndarray) -> float | None:
    import scipy.stats

    if true.all() or not true.any():
        return None
    wins = scipy.stats.mannwhitneyu(scores[true], scores[~true], method="asymptotic").statistic
    return float(wins / true.sum() / (~true).sum())


def _with_labels(head: HeadSpec, more: list[str]) -> HeadSpec:
    """The same head, which gives these labels a probability of 0."""
    question, positive = head.question, head.positive_label
    if question.exclusive:
        positive = None if question.positive is None else head.labels[question.positive]
    return dataclasses.replace(
        head, labels=(*head.labels, *more), positive_label=positive, calibration=None
    )
