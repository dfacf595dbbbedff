"""The random sample of a table: drawing it to be labelled, and finding its labelled rows again."""

import collections
import contextlib
import dataclasses
import heapq
import random
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from spebert_tf.apps.summaries.settings import SummarySettings
from spebert_tf.core.errors import SpebertError, excerpt, some
from spebert_tf.core.settings.groups import TableSettings
from spebert_tf.data.columns.finding import Columns, TextColumns
from spebert_tf.data.datasets import read_labelled
from spebert_tf.data.examples import text_key
from spebert_tf.data.opening import open_table
from spebert_tf.data.questions.base import Value
from spebert_tf.data.questions.separators import spell_set
from spebert_tf.data.questions.spelling import is_blank, label_key
from spebert_tf.data.tables.hints import name_key
from spebert_tf.data.tables.rows import Row, cell_text
from spebert_tf.data.tables.table import Table
from spebert_tf.data.tables.writing import row_writer
from spebert_tf.models.stored.spec import HeadSpec

_MOST_MISSING = 0.05  # Of a sample's texts, which whoever labelled them may have corrected.
_STRAIGHT = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")
_ROW, _LABEL = "row", "label"


class Answer(NamedTuple):
    texts: tuple[str, ...]
    value: Value
    place: str  # For messages.
    cells: dict[str, str]  # Its other columns, by their names' keys.


@dataclasses.dataclass
class Sample:
    name: str
    answers: list[Answer]
    notes: list[str]
    rows: list[int] = dataclasses.field(default_factory=list)  # Each answer's, once located.

    @property
    def labels(self) -> list[str]:
        values = (answer.value for answer in self.answers)
        given = (label for v in values for label in (v if isinstance(v, tuple) else [str(v)]))
        return list(dict.fromkeys(given))


def read_sample(
    source: str | Table, head: HeadSpec, settings: SummarySettings, *, like: Table, columns: Columns
) -> Sample:
    """Reads a table or a labelling project. `like` is the table that it was drawn from."""
    names = columns.text_names(like) or head.text_columns
    table, own = _open(source, like, settings, names)
    keys = [name_key(name) for name in table.columns]
    is_ours = keys[:1] == [_ROW] and _LABEL in keys
    if is_ours and not any(cell_text(r.values[keys.index(_LABEL)]).strip() for r in table.rows()):
        raise SpebertError(f"{table.name} has no labels yet. Fill in its column {_LABEL!r}.")
    split = read_labelled(
        table,
        own,
        question=head.question,
        pair=head.is_pair,
        text_columns=names,
        file_layout=head.file_layout,
        label_column=settings.label_column or (_LABEL if is_ours else None),
        label_separator=settings.label_separator,
    )
    rows = {row.line: row for row in table.rows() if any(cell_text(v).strip() for v in row.values)}
    answers = [
        Answer(e.texts, e.answer, split.place(e), _cells(keys, rows[e.line]))
        for e in split.examples
        if e.answer is not None
    ]
    notes = []
    if unreached := _unreached([answer.value for answer in answers]):
        del answers[-unreached:]
        notes.append(f"The last {unreached:,} rows of {table.name} are taken to be unlabelled yet.")
    if 2 * (empty := sum(answer.value == () for answer in answers)) > len(answers):
        notes.append(
            f"{empty:,} rows of {table.name} have an empty cell, which counts as having no label. "
            "If nobody has read them, delete them."
        )
    first, last = split.examples[0], split.examples[-1]
    lines = range(first.line if first.is_random else 0, last.line + 1)
    skipped = sum(line in lines for line in rows) - len(split.examples)
    skipped += sum(example.answer is None for example in split.examples)
    if skipped > 0 and head.labels and table is not like:
        notes.append(
            f"{skipped:,} rows among those labelled in {table.name} have no answer, and were left "
            "out. If they fit no label, write none: leaving them out makes the shares too high."
        )
    return Sample(table.name, answers, notes)


def _open(
    source: str | Table, like: Table, settings: TableSettings, names: TextColumns
) -> tuple[Table, TableSettings]:
    """The flags describe the whole file. They apply to a sample that is in the same form."""
    if not isinstance(source, str):
        return source, TableSettings()
    if source == like.name:
        return like, settings
    with contextlib.suppress(SpebertError):
        table = open_table(source, settings, trained_on=names)
        if table.columns[: len(like.columns)] == like.columns:
            return table, settings
    return open_table(source, TableSettings(), trained_on=names), TableSettings()


def _cells(keys: Sequence[str], row: Row) -> dict[str, str]:
    return {
        key: label_key(cell_text(value).strip())
        for key, value in zip(keys, row.values, strict=True)
    }


def _unreached(values: Sequence[Value]) -> int:
    """With several labels a row, an empty cell is an answer. A long last run of them is not."""
    filled = [index for index, value in enumerate(values, 1) if value != ()]
    if not filled:
        return 0
    run, usual = len(values) - filled[-1], (filled[-1] - len(filled) + 1) / (filled[-1] + 2)
    return run if run >= 5 and usual**run < 1e-4 else 0


def check_labels(sample: Sample, head: HeadSpec) -> None:
    if head.labels and sample.labels and set(head.labels).isdisjoint(sample.labels):
        theirs, ours = (some(map(excerpt, own), 4) for own in (sample.labels, head.labels))
        raise SpebertError(
            f"{sample.name} has none of the model's labels, but {theirs}. The model's are {ours}. "
            "Check --label_column."
        )


def _key(*texts: str) -> str:
    """What a text keeps through a spreadsheet, which may curl its quotes or put one before it."""
    return text_key(
        *(unicodedata.normalize("NFKC", t).translate(_STRAIGHT).lstrip("' ") for t in texts)
    )


def locate(sample: Sample, table: Table, columns: Columns, by: Sequence[int]) -> None:
    """Finds each answer's row. Of a text's copies, that is the one with the answer's number in
    `row`, or else a random one, with the answer's cells in the columns at `by` if it has them.
    """
    keys = [name_key(table.columns[position]) for position in by]
    copies: dict[str, dict[tuple[str, ...], list[int]]] = {
        _key(*answer.texts): collections.defaultdict(list) for answer in sample.answers
    }
    for number, row in enumerate(table.rows(), 1):
        if (found := copies.get(_key(*columns.texts_of(row)))) is not None:
            found[
                tuple(label_key(cell_text(row.values[position]).strip()) for position in by)
            ].append(number)
    missing = [answer for answer in sample.answers if not copies[_key(*answer.texts)]]
    if len(missing) > _MOST_MISSING * len(sample.answers):
        raise SpebertError(
            f"{sample.name} is not a sample of {table.name}: {len(missing):,} of its "
            f"{len(sample.answers):,} texts are not there, such as {excerpt(missing[0].texts[0])} "
            f"({missing[0].place}). Draw a random sample with --sample_file, and label that."
        )
    if missing:
        sample.notes.append(
            f"{len(missing):,} texts of the sample are not in {table.name}, and were left out. "
            f"The first is at {missing[0].place}."
        )
    sample.answers = [answer for answer in sample.answers if copies[_key(*answer.texts)]]
    choose = random.Random(0).choice
    for answer in sample.answers:
        found = copies[_key(*answer.texts)]
        rows = found.get(tuple(answer.cells.get(key, "") for key in keys))
        rows = rows or [number for numbers in found.values() for number in numbers]
        stated = answer.cells.get(_ROW, "").removesuffix(".0")[:20]
        sample.rows.append(
            int(stated) if stated.isdecimal() and int(stated) in rows else choose(rows)
        )


def write_sample(
    path: str, table: Table, columns: Columns, *, size: int, labelled: Sample | None
) -> int:
    """Writes random rows in a random order, and returns how many need a label.

    It shows no prediction, which would sway the labels. The rows of `labelled` come first. Their
    copies further down get no answer, since a sample that is stopped early would then favour them.
    """
    draw = random.Random(0).random
    keyed = ((draw(), n, columns.texts_of(row), row) for n, row in enumerate(table.rows(), 1))
    first = heapq.nsmallest(size, (each for each in keyed if not any(map(is_blank, each[2]))))
    drawn = {number: row for _, number, _, row in first}
    numbers, answers = (labelled.rows, labelled.answers) if labelled else ([], [])
    kept = [(number, answer.value) for number, answer in zip(numbers, answers, strict=True)]
    known = dict(kept)
    if [number for number in drawn if number in known] == numbers:  # The draw is always the same.
        lines = [(number, known.get(number, "")) for number in drawn]
    else:
        new = [(number, "") for number in drawn if number not in known]
        lines = [*kept, *new[: max(size - len(kept), 0)]]
        drawn |= {number: row for number, row in enumerate(table.rows(), 1) if number in known}
    positions = [position for joined in columns.texts for position in joined]
    names = [table.columns[position] for position in positions]
    if {_ROW, _LABEL, ""} & set(map(name_key, names)) or not table.has_header:
        names, positions = ["text", "text_pair"][: len(columns.texts)], []
    with row_writer(path, [_ROW, *names, _LABEL]) as write:
        for number, value in lines:
            row = drawn[number]
            cells = [row.values[position] for position in positions] or columns.texts_of(row)
            write([number, *cells, spell_set(value) if isinstance(value, tuple) else value])
    return len(lines) - len(kept)
