"""The user's file in memory: its rows, its distinct texts, and the labels that it came with."""

import dataclasses
import itertools
import logging
from collections.abc import Container, Sequence
from pathlib import Path

from spebert_tf.apps.labelling.settings import LabelSettings
from spebert_tf.core.errors import SpebertError
from spebert_tf.data.cleaning import cleaned
from spebert_tf.data.columns.finding import Columns, Schema, find_columns, has_column
from spebert_tf.data.columns.names import is_a_models
from spebert_tf.data.examples import Giver, labels_of, text_key
from spebert_tf.data.opening import open_table
from spebert_tf.data.questions.base import Question
from spebert_tf.data.questions.spelling import is_blank
from spebert_tf.data.reading import read_rows
from spebert_tf.data.tables.cells import clean_text, is_formula
from spebert_tf.data.tables.rows import cell_text
from spebert_tf.data.tables.source import Source
from spebert_tf.data.tables.table import Table

_log = logging.getLogger(__name__)
MAX_ROWS = 500_000
GivenLabels = dict[int, tuple[str, ...]]  # By row.
BLANK = -1  # In place of a text's index.


_SCHEMA = Schema(pair=False, kind=Question, answer_optional=True, partly_labelled=True)


def open_file(
    file: str, settings: LabelSettings, among: tuple[str, Sequence[str]] = ("", ())
) -> tuple[Table, Columns]:
    table = open_table(file, settings, plain_text=True)
    return table, columns_of(table, settings, among)


def columns_of(table: Table, settings: LabelSettings, among: tuple[str, Sequence[str]]) -> Columns:
    """`among` has the question to read, and all of them, where there are several."""
    named = settings.label_column
    if among[0]:
        named = among[0] if has_column(table, among[0]) else "none"
    schema = dataclasses.replace(
        _SCHEMA,
        question=among[0],
        questions=among[1],
        kind=None if (named or "").lower() == "none" else Question,
        label_column=named,
        separator=settings.label_separator,
        machine_column=settings.machine_column,
    )
    return find_columns(table, settings, schema)


class Corpus:
    """Rows count from 1. A text is its index in `texts`."""

    def __init__(self, table: Table, columns: Columns, *, raw_text: bool = False) -> None:
        self.table = table
        self.columns = columns
        self.rows = list(itertools.islice(table.rows(), MAX_ROWS + 1))
        if len(self.rows) > MAX_ROWS:
            raise SpebertError(
                f"{table.name} has over {MAX_ROWS:,} rows. Label a random part of it, and let "
                "`spebert predict` do the whole."
            )
        self.original: tuple[bytes, str | None] | None = None  # With its encoding.
        self.machine: dict[int, tuple[str, ...]] = {}  # By text, once the labels are read.
        self.texts: list[str] = []  # Cleaned. Their keys are those of the file's cells.
        self.keys: list[str] = []
        self.rows_of: list[list[int]] = []  # None for a labelled text that has left the file.
        self.index: dict[str, int] = {}  # By key.
        self._text_of: list[int] = []
        for number, row in enumerate(self.rows, 1):
            text = " / ".join(columns.texts_of(row))
            if is_blank(text) or tuple(row.values) == table.columns:
                self._text_of.append(BLANK)
            else:
                self._text_of.append(
                    self.index_of(text_key(text), text if raw_text else cleaned(text))
                )
                self.rows_of[self._text_of[-1]].append(number)
        self.blank_rows = self._text_of.count(BLANK)
        self.texts_in_file = len(self.texts)  # They come first.
        if not self.texts:
            raise SpebertError(f"{table.name} has no text to label. Check --text_column.")
        _log.info(
            "Read %s: %s rows with %s distinct texts (%s); %s",
            table.name, f"{len(self.rows):,}", f"{len(self.texts):,}", table.description,
            columns.describe(table),
        )  # fmt: skip

    def index_of(self, key: str, text: str) -> int:
        """Adds a text that is new."""
        if key not in self.index:
            self.index[key] = len(self.texts)
            self.texts.append(text)
            self.keys.append(key)
            self.rows_of.append([])
        return self.index[key]

    def keep_keys(self, stored: Container[str]) -> None:
        """A project of version 1 has keys with the apostrophe that guards `@user` in a CSV file."""
        guarded = {i: text_key(f"'{text}") for i, text in enumerate(self.texts) if is_formula(text)}
        guarded = {i: key for i, key in guarded.items() if key not in self.index}
        if any(key in stored and self.keys[i] not in stored for i, key in guarded.items()):
            for text, key in guarded.items():
                self.keys[text], self.index[key] = key, text

    def text_at(self, row: int) -> int:
        """It is `BLANK` for a row without a text."""
        if not 1 <= row <= len(self.rows):
            raise SpebertError(f"There is no row {row}: rows run from 1 to {len(self.rows):,}.")
        return self._text_of[row - 1]

    def given_labels(self, kind: type[Question] | None) -> GivenLabels:
        """Those that people gave. Without a `kind`, the cells say whether each holds several."""
        if not self.columns.targets and self.columns.machine is None:
            return {}
        schema = dataclasses.replace(
            _SCHEMA, kind=kind or Question, separator=self.columns.separator
        )
        split = read_rows(self.table, self.rows, self.columns, schema)
        assert split.layout
        self.columns = dataclasses.replace(self.columns, separator=split.layout.label_separator)
        for example in split.examples:
            if example.machine is not None and (text := self.text_at(example.id)) != BLANK:
                self.machine.setdefault(text, labels_of(example.machine))
        labelled = (example for example in split.examples if example.answer is not None)
        given = {each.id: each.labels for each in labelled}
        if (giver := self.columns.giver) is not None:  # A person's empty cell is "none of these".
            for number, row in enumerate(self.rows, 1):
                is_persons = cell_text(row.values[giver]).strip().casefold() == Giver.PERSON
                if is_persons and {"", "[]"}.issuperset(self.columns.target_cells(row)):
                    given[number] = ()
        return {row: labels for row, labels in given.items() if self.text_at(row) != BLANK}

    def keep_original(self, encoding: str | None) -> None:
        """Corrections are made in the file as it was read, whatever becomes of it meanwhile."""
        if self.columns.targets and Path(self.table.name).is_file():
            source = Source(self.table.name, encoding)
            with source.open() as file:
                self.original = file.read(), None if source.binary_format else source.encoding

    def other_cells(self, row: int, *, blind: bool = False) -> Sequence[tuple[str, str]]:
        """The name and content of each filled cell that is neither the text nor its label."""
        taken = {*itertools.chain(*self.columns.texts), *self.columns.targets}
        if blind:
            names = enumerate(self.table.columns)
            taken |= {i for i, name in names if i == self.columns.machine or is_a_models(name)}
        cells = enumerate(clean_text(cell_text(value)) for value in self.rows[row - 1].values)
        return [(self.table.columns[i], cell) for i, cell in cells if cell and i not in taken]
