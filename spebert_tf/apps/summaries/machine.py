"""Summarizes a machine's recorded answers, which stand in for a model's outputs."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from spebert_tf.apps.summaries.sample import Sample, SampleRows
from spebert_tf.apps.summaries.settings import SummarySettings
from spebert_tf.core.errors import SpebertError
from spebert_tf.data import conforming
from spebert_tf.data.columns.names import DRAWN
from spebert_tf.data.examples import Example, Giver
from spebert_tf.data.questions.base import Value
from spebert_tf.data.questions.spelling import is_blank
from spebert_tf.data.tables.cells import name_key
from spebert_tf.data.tables.rows import Row
from spebert_tf.data.tables.table import Table
from spebert_tf.inference import recorded
from spebert_tf.models.outputs import Outputs
from spebert_tf.trust.machine import MachineScore, machine_score

_MOST_LABELS = 1000


class MachineColumn:
    """Its `head` has no labels until it `meets` the sample, which tells labels from stray words."""

    def __init__(self, table: Table, settings: SummarySettings, *, has_sample: bool) -> None:
        self._split = split = recorded.read(
            table,
            settings,
            machine_column=settings.machine_column,
            label_column=None if has_sample else settings.label_column,
            label_separator=settings.label_separator,
        )
        self._answers = {e.line: e.machine for e in split.examples if e.machine is not None}
        self.head = dataclasses.replace(recorded.head_of(split), labels=())
        self._usual, self.ends = None, (0.0, 1.0)  # The least and the most that it can give.
        if split.kind.numeric:
            numbers = np.array(list(self._answers.values()), float)
            self._usual, self.ends = float(numbers.mean()), (numbers.min(), numbers.max())
        self._people: Sequence[Example] = ()
        self._unanswered = 0

    @property
    def has_peoples_labels(self) -> bool:
        """In the table itself. Of one that says which rows are random, only those count."""
        says_which = name_key(DRAWN) in map(name_key, self._split.table.columns)
        people = recorded.peoples(self._split)
        return any(e.answer is not None and e.is_random == says_which for e in people)

    def score(self, rows: SampleRows | None) -> MachineScore | None:
        """By a sample in which every row stands for as many."""
        return machine_score(self._people) if rows and not np.ptp(rows.weights) else None

    @property
    def notes(self) -> list[str]:
        return [f"The machine gave no answer for {self._unanswered:,} texts."] * (
            self._unanswered > 0
        )

    def meets(self, sample: Sample | None) -> None:
        """Takes people's labels and their spelling, and is scored by them."""
        table, people = self._split.table, []
        if sample:
            lines = [row.line for row in table.rows()]
            people = [
                Example(row, (), answer.value, 0, machine=self._answers.get(lines[row - 1]))
                for row, answer in zip(sample.rows, sample.answers, strict=True)
            ]
        own = (Example(0, (), a, 0, Giver.MACHINE, machine=a) for a in self._answers.values())
        split = self._split._replace(examples=[*people, *own])
        split = recorded.comparable(split, sample.name) if sample else split
        if split.kind.numeric:
            return
        kept = conforming.without_strays(split).examples
        labels = sorted({label for example in kept for label in example.labels})
        if not 0 < len(labels) <= _MOST_LABELS:
            raise SpebertError(
                f"{table.name}: the machine's answers are no labels, since "
                f"{'too many differ' if labels else 'hardly any recurs'}. Check --machine_column."
            )
        self.head = dataclasses.replace(self.head, labels=tuple(labels))
        if sample:
            people = list(kept[: len(people)])
            both = zip(sample.answers, people, strict=True)
            sample.answers = [answer._replace(value=person.answer) for answer, person in both]
            # Only of a random row does a skip count, or the moment at which people stopped.
            is_random = sample.is_watched or any(person.answer is None for person in people)
            self._people = [person._replace(is_random=is_random) for person in people]

    def infer(self, rows: Sequence[Row], texts: Sequence[tuple[str, ...]]) -> Outputs:
        """A row without an answer has no label, or the usual number."""
        answers: list[Value | None] = [self._answers.get(row.line, self._usual) for row in rows]
        blank = np.array([any(map(is_blank, own)) for own in texts])
        lacks = [row.line not in self._answers and not row.aside for row in rows]
        self._unanswered += int(np.sum(lacks & ~blank))
        return recorded.outputs_of(self.head, answers).replace(blank=blank)
