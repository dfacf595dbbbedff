"""Reads a table's rows into examples, and reports every row that it skips."""

import dataclasses
import functools
import itertools
import logging
import math
import shlex
from collections.abc import Sequence

from spebert_tf.core.errors import SpebertError, excerpt, some
from spebert_tf.data import kinds, label_sets, values
from spebert_tf.data.columns import BLANK, Columns, Schema, find_columns
from spebert_tf.data.examples import Example, Split
from spebert_tf.data.files import open_table
from spebert_tf.data.layout import FileLayout
from spebert_tf.data.profiles import Profile
from spebert_tf.data.targets import labels_of
from spebert_tf.settings.groups import DataSettings, TableSettings
from spebert_tf.tables.cells import NO_VALUE, parse_number
from spebert_tf.tables.rows import cell_text
from spebert_tf.tables.table import Table
from spebert_tf.targets.base import CellError, Target
from spebert_tf.targets.cells import list_items
from spebert_tf.targets.label import Label
from spebert_tf.targets.label_set import SEPARATOR, LabelSet
from spebert_tf.targets.match import Match
from spebert_tf.targets.number import Number

_log = logging.getLogger(__name__)


@dataclasses.dataclass(slots=True)
class _Entry:
    """A row whose target is still cells. It has none if they say nothing."""

    example: Example
    cells: values.Cells
    fault: str | None = None  # Why training skips it.


def read_split(
    source: str | Table, settings: TableSettings, schema: Schema, *, label: str | None = None
) -> Split:
    """Where the target is optional, as in a test set, every row is kept for its prediction.

    `label` is that of every row, for data sets that have a file for each label.
    """
    table = source
    if isinstance(table, str):
        table = open_table(table, settings, trained_on=schema.trained_on, layout=schema.layout)
    columns = find_columns(table, settings, schema)
    entries = _entries(table, columns, label, count_empty=schema.target_optional)
    kind, separator = _kind(table, columns, schema, entries)
    layout = _layout(table, dataclasses.replace(columns, separator=separator))
    if kind is not Match:
        _mark_unlabelled(table, entries, kind, blank_is_missing=BLANK in columns.missing)
    kept = [entry for entry in entries if schema.target_optional or not entry.fault]
    _log.info(
        "Read %s: %s rows (%s); %s",
        table.name,
        f"{len(kept):,}",
        table.description,
        columns.describe(table),
    )
    skipped = [entry for entry in entries if entry.fault and not schema.target_optional]
    for fault in dict.fromkeys(entry.fault for entry in skipped):
        lines = [entry.example.line for entry in skipped if entry.fault == fault]
        _log.warning(
            "%s: skipped %d rows %s, at %s %s",
            table.name,
            len(lines),
            fault,
            table.grid.unit,
            some(lines, 20),
        )
    if not kept:
        raise SpebertError(f"{table.name} has no row with both a text and a target.")
    split = Split([entry.example for entry in kept], table, columns.text_names(table), layout, kind)
    if kind is Match:
        return split._replace(examples=[e._replace(target=e.texts) for e in split.examples])
    if schema.target_optional and not any(any(entry.cells) for entry in kept):
        return split
    # In training, `--skip_rows` counts the lines of the training file.
    can_skip = isinstance(source, str) and not (
        schema.layout and isinstance(settings, DataSettings)
    )
    return _with_targets(split, layout, [entry.cells for entry in kept], schema, can_skip=can_skip)


def _entries(
    table: Table, columns: Columns, label: str | None, *, count_empty: bool
) -> list[_Entry]:
    entries, number = [], 0
    for row in table.rows():
        cells = tuple(cell_text(value).strip() for value in row.values)
        number += count_empty or any(cells)
        example = Example(number, columns.texts_of(row), None, row.line)
        entry = _Entry(example, (label,) if label else columns.target_cells(row))
        if cells == table.columns and len(cells) > 1:
            entry.cells, entry.fault = (), "that repeat the header"
        elif not any(cells):
            entry.cells, entry.fault = (), "that are empty"
        elif not all(example.texts):
            entry.fault = "without a text" if len(example.texts) == 1 else "without both texts"
        entries.append(entry)
    return entries


def _kind(
    table: Table, columns: Columns, schema: Schema, entries: Sequence[_Entry]
) -> tuple[type[Target], str | None]:
    """The kind of answer, and what separates several labels in a cell."""
    if schema.target is Target and not columns.targets:
        return Match, None
    if schema.target not in (Target, LabelSet):
        return schema.target or Label, None
    if schema.separator or len(columns.targets) != 1:
        return LabelSet, schema.separator or SEPARATOR
    cells = [entry.cells[0] for entry in entries if not NO_VALUE.issuperset(entry.cells)]
    if schema.target is Target:
        column = Profile.of(table, columns.targets[0], cells, len(entries))
        return kinds.kind_of(column, table.name, is_pair=len(columns.texts) == 2)
    if schema.labels:
        usual = schema.layout.label_separator if schema.layout else None
        return LabelSet, label_sets.separator_for(cells, schema.labels, usual)
    return LabelSet, label_sets.find_separator(cells, sure=True) or SEPARATOR


def _mark_unlabelled(
    table: Table, entries: Sequence[_Entry], kind: type[Target], *, blank_is_missing: bool
) -> None:
    """Among several labels a row, a blank may mean that none applies, or that nobody has looked."""
    missing = NO_VALUE - {"[]", "{}"} if kind is LabelSet else NO_VALUE
    rows = [entry.cells for entry in entries]
    keeps_blanks = kind is LabelSet and not (blank_is_missing or values.spells_no_labels(rows))
    for entry in entries:
        if (
            entry.cells
            and missing.issuperset(entry.cells)
            and (any(entry.cells) or not keeps_blanks)
        ):
            entry.cells, entry.fault = (), f"without a {kind.noun}"
    usable = [entry for entry in entries if entry.cells and not entry.fault]
    blanks = [entry.example.line for entry in usable if not any(entry.cells)]
    if len(blanks) * 5 > len(usable) > len(blanks):
        _log.warning(
            "%s: %d rows are read as having none of the labels, at %s %s. If they are not labelled "
            "yet, pass --missing_values=%s.",
            table.name, len(blanks), table.grid.unit, some(blanks), BLANK,
        )  # fmt: skip
    if usable and _is_total(usable[-1], entries):
        usable[-1].cells, usable[-1].fault = (), "with the sum of the rows above"


def _is_total(last: _Entry, entries: Sequence[_Entry]) -> bool:
    """A spreadsheet's last row may hold a word or two, and the sum of the numbers above it."""
    if len(" ".join(last.example.texts).split()) > 3:
        return False
    above = [e.cells for e in entries if e.cells and e.example.line < last.example.line]
    for (column, cell), mark in itertools.product(enumerate(last.cells), ".,"):
        if total := parse_number(cell, mark):
            numbers = [n for row in above if (n := parse_number(row[column], mark)) is not None]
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
        class_names=table.grid.value_names.get(columns.targets[0], ()) if columns.targets else (),
        missing_values=columns.missing,
    )


def _with_targets(
    split: Split,
    layout: FileLayout,
    rows: Sequence[values.Cells],
    schema: Schema,
    *,
    can_skip: bool,
) -> Split:
    trained = schema.layout
    if split.kind is Number:
        mark = values.decimal_mark(
            [cells[0] if cells else "" for cells in rows],
            lambda index: split.place(split.examples[index]),
            trained.decimal_mark if trained else None,
        )
        layout, read = dataclasses.replace(layout, decimal_mark=mark), values.number_reader(mark)
    else:
        names = layout.label_names or (trained.label_names if trained else ())
        if len(names) != len(layout.label_positions) or not names:
            names = [f"column_{i + 1}" for i in layout.label_positions or (0,)]
        filled = list(filter(None, rows))
        read = values.label_reader(split.kind, names, filled, layout.label_separator, schema.labels)
        read = values.naming(read, layout.class_names)
    read = functools.cache(read)
    examples = []
    for example, cells in zip(split.examples, rows, strict=True):
        try:
            examples.append(example._replace(target=read(cells)) if cells else example)
        except CellError as error:
            shown = excerpt(", ".join(cells))
            flags = [f"--skip_rows={example.line}"] if can_skip else []
            if split.kind is Number and len(cells[0]) < 20 and "," not in cells[0]:
                flags.append(f"--missing_values={shlex.quote(cells[0])}")
            raise SpebertError(
                f"{split.place(example)}: the {split.kind.noun} {shown} {error}."
                + (f" To leave the row out, pass {' or '.join(flags)}." if flags else "")
            ) from None
    if split.kind is LabelSet and not schema.target_optional and _is_long_form(examples, rows):
        examples = _joined(split.table, examples)
    return split._replace(examples=examples, layout=layout)


def _is_long_form(examples: Sequence[Example], rows: Sequence[values.Cells]) -> bool:
    """Whether a text's several labels can only be in several rows."""
    are_single = all(len(labels_of(example)) < 2 for example in examples)
    return are_single and all(
        len(cells) == 1 and list_items(cells[0]) is None for cells in set(rows)
    )


def _joined(table: Table, examples: Sequence[Example]) -> list[Example]:
    """One example for each text that has rows with different labels."""
    labels: dict[tuple[str, ...], set[str]] = {}
    for example in examples:
        labels.setdefault(example.texts, set()).update(labels_of(example))
    if all(len(own) < 2 for own in labels.values()):
        return list(examples)
    _log.info("%s: joined the rows of each text, which leaves %s", table.name, f"{len(labels):,}")
    return [
        e._replace(target=tuple(sorted(labels.pop(e.texts)))) for e in examples if e.texts in labels
    ]
