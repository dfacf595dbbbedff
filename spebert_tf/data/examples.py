"""Examples, and reading them from a table."""

import dataclasses
import functools
import hashlib
import json
import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from spebert_tf.core.errors import SpebertError, excerpt, some
from spebert_tf.data import values
from spebert_tf.data.columns import Columns, TextColumns
from spebert_tf.data.layout import FileLayout
from spebert_tf.data.profiles import are_numbers
from spebert_tf.tables.cells import NO_VALUE, parse_number
from spebert_tf.tables.rows import cell_text
from spebert_tf.tables.table import Table
from spebert_tf.targets.base import CellError, Target, Value
from spebert_tf.targets.label import Label
from spebert_tf.targets.match import Match
from spebert_tf.targets.number import Number

_log = logging.getLogger(__name__)


class Example(NamedTuple):
    id: int  # Its row among the data rows of its file, from 1.
    texts: tuple[str, ...]
    target: Value | None  # None where a test set has none.
    line: int


class Split(NamedTuple):
    """Examples, and where they come from."""

    examples: Sequence[Example]
    table: Table
    text_columns: TextColumns = ()
    layout: FileLayout | None = None

    def place(self, example: Example) -> str:
        return self.table.place(example.line)

    def cells(self) -> list[Value | None]:
        """The targets as the file has them: a class that it gives a name is still its id."""
        names = self.layout.class_names if self.layout else ()
        ids: dict[Value | None, str] = {name: str(index) for index, name in enumerate(names)}
        return [ids.get(example.target, example.target) for example in self.examples]


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Checked examples by split: train, dev and test, where there are any."""

    name: str
    splits: Mapping[str, Split]
    target: Target
    language: str
    num_folds: int

    @property
    def is_pair(self) -> bool:
        return len(next(iter(self.splits.values())).examples[0].texts) == 2

    @property
    def file_layout(self) -> dict[str, Any] | None:
        """How the training file was read, as JSON."""
        layout = self.splits["train"].layout if "train" in self.splits else None
        return layout.to_json() if layout else None

    @functools.cached_property
    def checksums(self) -> dict[str, str]:
        """Of the examples rather than the files, so that saving a file again changes nothing."""
        checksums = {}
        for name, split in self.splits.items():
            digest = hashlib.sha256()
            for example, cell in zip(split.examples, split.cells(), strict=True):
                digest.update(json.dumps((example.id, example.texts, cell)).encode())
            checksums[name] = digest.hexdigest()
        return checksums


def read_split(
    table: Table,
    columns: Columns,
    *,
    kind: type[Target],
    keep_all: bool = False,
    label: str | None = None,
    trained: FileLayout | None = None,
    unused: Sequence[str] = (),
) -> Split:
    """Reads a table's examples, and logs what it understood and every row that it skipped.

    Args:
        table: the rows.
        columns: where the texts and the target are.
        kind: what the targets are.
        keep_all: keep rows without a text or target, as a test set must for its predictions.
        label: the label of every row, for data sets that have a file for each label.
        trained: how the training file was read.
        unused: the columns to name as left aside.
    """
    examples: list[Example] = []
    raw: list[values.Cells] = []
    skipped: dict[str, list[int]] = {}
    needs_target = kind in (Label, Number)
    row_number = 0
    for row in table.rows():
        texts = columns.texts_of(row)
        cells = tuple(cell_text(value).strip() for value in row.values)
        own = (label,) if label else tuple(cells[i] for i in columns.targets)
        blank = not any(cells)
        row_number += keep_all or not blank
        problem = None
        if cells == table.columns and len(cells) > 1:
            problem, own = "that repeat the header", ()
        elif blank:
            problem, own = "that are empty", ()
        elif needs_target and NO_VALUE.issuperset(own):
            problem, own = f"without a {kind.noun}", ()
        elif not all(texts):
            problem = "without a text" if len(texts) == 1 else "without both texts"
        if problem and not keep_all:
            skipped.setdefault(problem, []).append(row.line)
        else:
            examples.append(Example(row_number, texts, texts if kind is Match else None, row.line))
            raw.append(own)
    if needs_target and examples and _is_total(table, columns, examples[-1], raw):
        raw[-1] = ()
        if not keep_all:
            raw.pop()
            skipped["with the sum of the rows above"] = [examples.pop().line]
    _log.info(
        "Read %s: %s rows (%s); %s%s",
        table.name, f"{len(examples):,}", table.description, columns.describe(table),
        f"; not used: {some(unused, 4)}" if unused else "",
    )  # fmt: skip
    for problem, lines in skipped.items():
        _log.warning(
            "%s: skipped %d rows %s, at %s %s",
            table.name, len(lines), problem, table.grid.unit, some(lines, 50),
        )  # fmt: skip
    if not examples:
        raise SpebertError(f"{table.name} has no row with both a text and a target.")
    split = Split(examples, table, columns.text_names(table), _layout(table, columns))
    if kind is Match or (keep_all and not any(map(any, raw))):
        return split
    return _with_targets(split, raw, kind, trained)


def _is_total(table: Table, columns: Columns, last: Example, raw: list[values.Cells]) -> bool:
    """A spreadsheet's last row may hold a word or two, and the sum of the numbers above it."""
    cells, is_short = raw[-1], len(" ".join(last.texts).split()) <= 3
    is_number = len(cells) == len(columns.targets) == 1 and are_numbers(cells)
    if not (is_short and is_number and raw.count(cells) == 1):
        return False
    above = [cell_text(r.values[columns.targets[0]]) for r in table.rows() if r.line < last.line]
    for mark in ".,":
        numbers = [n for cell in above if (n := parse_number(cell, mark)) is not None]
        total = parse_number(cells[0], mark) or 0
        stands_out = len(numbers) >= 5 and abs(total) > max(map(abs, numbers))
        if stands_out and math.isclose(total, sum(numbers), rel_tol=1e-3):
            return True
    return False


def _layout(table: Table, columns: Columns) -> FileLayout:
    return FileLayout(
        **{"format": "memory", **table.grid.form},
        width=len(table.columns),
        header=table.has_header,
        text_positions=columns.texts,
        text_names=columns.text_names(table),
        label_positions=columns.targets,
        label_names=[table.columns[i] for i in columns.targets] if table.has_header else (),
        label_separator=columns.separator,
        class_names=table.grid.class_names.get(columns.targets[0], ()) if columns.targets else (),
    )


def _with_targets(
    split: Split, raw: Sequence[values.Cells], kind: type[Target], trained: FileLayout | None
) -> Split:
    """`raw` has each example's target cells, or none for a row that has no target."""
    layout = split.layout
    assert layout is not None
    if kind is Number:
        mark = values.decimal_mark(
            [cells[0] if cells else "" for cells in raw],
            lambda index: split.place(split.examples[index]),
            trained.decimal_mark if trained else None,
        )
        layout, read = dataclasses.replace(layout, decimal_mark=mark), values.number_reader(mark)
    else:
        names = layout.label_names or (trained.label_names if trained else ())
        if len(names) != len(layout.label_positions) or not names:
            names = [f"column_{i + 1}" for i in layout.label_positions or (0,)]
        read = values.label_reader(kind, names, list(filter(None, raw)), layout.label_separator)
        read = values.naming(read, layout.class_names)
    read = functools.cache(read)
    examples = []
    for example, cells in zip(split.examples, raw, strict=True):
        try:
            examples.append(example._replace(target=read(cells)) if cells else example)
        except CellError as error:
            raise SpebertError(
                f"{split.place(example)}: the {kind.noun} {excerpt(', '.join(cells))} {error}."
            ) from None
    return split._replace(examples=examples, layout=layout)
