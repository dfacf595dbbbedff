"""A machine's column in place of a model: its recorded answers, as a head and its outputs."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.groups import TableSettings
from spebert_tf.data import conforming
from spebert_tf.data.columns.finding import Schema
from spebert_tf.data.columns.names import MACHINE
from spebert_tf.data.examples import Example, Giver, Split, labels_of
from spebert_tf.data.questions.base import Question, Value, is_labelled
from spebert_tf.data.questions.spelling import label_key
from spebert_tf.data.reading import read_split
from spebert_tf.data.tables.cells import name_key
from spebert_tf.data.tables.table import Table
from spebert_tf.models.outputs import Outputs
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.trust import machine
from spebert_tf.trust.assessment import Assessment


def read(
    table: Table,
    settings: TableSettings,
    *,
    machine_column: str | None,
    label_column: str | None,
    label_separator: str | None,
    drawn: bool | None = None,
) -> Split:
    """The rows that the machine or a person answered, as `train` reads them."""
    if not (machine_column or name_key(MACHINE) in map(name_key, table.columns)):
        raise SpebertError(
            "Give --model_dir, the folder of a finished run, or --machine_column, the column of "
            f"{table.name} that has another model's answers."
        )
    schema = Schema(
        None,
        Question,
        label_column,
        separator=label_separator,
        drawn=drawn,
        machine_column=machine_column,
        takes_machine=True,
    )
    split = read_split(table, settings, schema)
    if all(example.machine is None for example in split.examples):
        raise SpebertError(f"{table.name}: the machine's column has no answers for these rows.")
    return split


def peoples(split: Split) -> list[Example]:
    """With the random rows that they skipped."""
    return [
        e
        for e in split.examples
        if e.giver is Giver.PERSON and (e.answer is not None or e.is_random)
    ]


def comparable(split: Split, name: str) -> Split:
    """In people's spelling. `name` is that of the table with their labels."""
    if not split.kind.numeric:
        theirs = {label_key(x): x for example in reversed(peoples(split)) for x in example.labels}
        split = conforming.respelled(split, list(theirs.values()))
    if not machine.checked_rows(split.examples):
        raise SpebertError(f"{name} has no row that both a person and the machine answered.")
    machine.refuse_corrections(split)
    return split


def head_of(split: Split) -> HeadSpec:
    """With every label of the split's answers, and of the machine's."""
    given = (labels_of(e.answer) + labels_of(e.machine) for e in split.examples)
    labels = () if split.kind.numeric else tuple(sorted({x for own in given for x in own}))
    is_pair = len(split.examples[0].texts) == 2
    return HeadSpec("machine", split.kind.head_kinds[0], is_pair, labels)


def outputs_of(head: HeadSpec, answers: Sequence[Value | None]) -> Outputs:
    """A probability of 1 for each of the head's labels that is given, and of 0 for the others."""
    if not head.labels:
        return Outputs.of(head, np.array(answers, float))
    ids = {label_key(label): index for index, label in enumerate(head.labels)}
    values = np.zeros((len(answers), len(head.labels)), np.float32)
    for own, answer in zip(values, answers, strict=True):
        own[[ids[key] for key in map(label_key, labels_of(answer)) if key in ids]] = 1
    return Outputs.of(head, values)


def assess(split: Split, title: str) -> Assessment:
    """On the rows that people labelled. An answer that is no label is wrong. A blank is none."""
    if all(example.answer is None for example in peoples(split)):
        raise SpebertError(
            f"{split.table.name} has no labels from people to score the machine by. Label about "
            "200 random rows, and name their column with --label_column."
        )
    examples = peoples(comparable(split, split.table.name))
    asked = [example for example in examples if example.machine is not None]
    head = head_of(split._replace(examples=asked))
    rows = outputs_of(head, [example.machine for example in asked]).replace(
        gold=head.question.encode([example.answer for example in asked]),
        ids=np.array([example.id for example in asked]),
    )
    assessed = Assessment(
        title,
        head.question.usual_metric(is_pair=head.is_pair),
        [example.texts for example in asked if example.answer is not None],
        rows.take(is_labelled(rows.gold)),
        rows,
        watched=asked[0].is_random,
    )
    if not (head.labels and (score := machine.machine_score(examples))):
        return assessed
    more = {"machine": score._asdict(), "calibration_error": None}
    if head.question.exclusive:  # One figure has one interval.
        more["intervals"] = assessed.scores["intervals"] | {"accuracy": [score.low, score.high]}
    return dataclasses.replace(assessed, more=more)
