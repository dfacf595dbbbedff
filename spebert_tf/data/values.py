"""Reads the targets of a whole table, because one cell's meaning can depend on the others."""

import logging
import re
from collections.abc import Callable, Sequence

from spebert_tf.core.errors import SpebertError, excerpt, some
from spebert_tf.data import label_sets
from spebert_tf.tables.cells import NO_VALUE, parse_number
from spebert_tf.targets.base import CellError, Target, Value
from spebert_tf.targets.cells import label_spelling, list_items, parse_mark
from spebert_tf.targets.label import Label
from spebert_tf.targets.label_set import SEPARATOR, LabelSet
from spebert_tf.targets.number import Number

_log = logging.getLogger(__name__)
Cells = tuple[str, ...]  # A row's target columns.
Reader = Callable[[Cells], Value | None]
_BRACKETED = re.compile(r"""[\[{].*['":].*[]}]""", re.DOTALL)
_VECTOR = re.compile(r"\[\s*[01](\.0*)?(\s*[, ]\s*[01](\.0*)?)+\s*\]")


def decimal_mark(
    cells: Sequence[str], place: Callable[[int], str], usual: str | None
) -> str | None:
    """Whether `1,000` is a thousand or one, by the numbers beside it. None: it does not matter."""
    readings = {cell: (parse_number(cell, "."), parse_number(cell, ",")) for cell in set(cells)}
    marks = {
        "." if comma is None else ","
        for point, comma in readings.values()
        if (point is None) != (comma is None)
    }
    if len(marks) == 1:
        return marks.pop()
    for index, cell in enumerate(cells):
        point, comma = readings[cell]
        if "," in cell and point is not None and comma is not None:
            if usual and not marks:
                return usual
            raise SpebertError(
                f"{place(index)}: the score {excerpt(cell)} could be {point:g} or {comma:g}. "
                "Save the numbers with a decimal point and no thousands separator."
            )
    return None


def number_reader(mark: str | None) -> Reader:
    def read(cells: Cells) -> Value | None:
        number = parse_number(cells[0], mark or ("," if "," in cells[0] else "."))
        return Number.read_cell(cells[0]) if number is None else number

    return read


def label_reader(
    kind: type[Target],
    names: Sequence[str],
    rows: Sequence[Cells],
    separator: str | None,
    known: Sequence[str] = (),
) -> Reader:
    """`names` are the target columns', `rows` their cells, and `known` a model's labels."""
    distinct = set(rows)
    several: Callable[[Cells], Sequence[str]]
    if len(names) > 1 and _are_marks({cell for row in distinct for cell in row}):

        def several(cells: Cells) -> Sequence[str]:
            return [name for name, cell in zip(names, cells, strict=True) if _mark(cell)]

    elif kind is LabelSet and _are_vectors([row[0] for row in distinct if row[0]]):

        def several(cells: Cells) -> Sequence[str]:
            marks = re.findall(r"([01])\.?0*", cells[0])
            return [str(index) for index, mark in enumerate(marks) if mark == "1"]

    elif kind is Label and len(names) == 1:

        def several(cells: Cells) -> Sequence[str]:
            return (None if cells[0] in known else list_items(cells[0])) or cells

    else:
        mark = separator or SEPARATOR
        whole = {label_sets.key_of(label) for label in known if mark in label}
        if mark.strip() == "," and not known:
            whole = label_sets.names_with_commas([cell for row in rows for cell in row])
            if whole:
                _log.info("Reading as one label each: %s", some(map(excerpt, sorted(whole))))

        def several(cells: Cells) -> Sequence[str]:
            if any(_BRACKETED.fullmatch(cell) and list_items(cell) is None for cell in cells):
                raise CellError('is not a list of labels such as ["a", "b"]. Fix it')
            return [label for cell in cells for label in label_sets.split_labels(cell, mark, whole)]

    def read(cells: Cells) -> Value | None:
        labels = tuple(sorted({*map(label_spelling, several(cells))} - NO_VALUE))
        if kind is LabelSet:
            return labels
        if len(labels) > 1:
            raise CellError(
                "is a list of labels. `spebert train FILE` learns several labels a row, with "
                "--problem_type=multi_label"
            )
        return labels[0] if labels else None

    return read


def naming(read: Reader, class_names: Sequence[str]) -> Reader:
    """Gives class ids their names."""
    names = {str(index): name for index, name in enumerate(class_names)}

    def named(cells: Cells) -> Value | None:
        value = read(cells)
        if isinstance(value, tuple):
            return tuple(sorted(names.get(label, label) for label in value))
        return names.get(value, value) if isinstance(value, str) else value

    return named


def spells_no_labels(rows: Sequence[Cells]) -> bool:
    """Whether a file has a way to say "none of the labels", so that a blank row is unlabelled."""
    distinct = set(rows)
    cells = {cell for row in distinct for cell in row}
    is_wide = any(len(row) > 1 for row in distinct) and _are_marks(cells)
    return "[]" in cells or (is_wide and any(parse_mark(cell) is False for cell in cells))


def _are_marks(cells: set[str]) -> bool:
    filled = cells - {""}
    return sum(parse_mark(cell) is not None for cell in filled) * 2 >= len(filled)


def _mark(cell: str) -> bool:
    mark = parse_mark(cell) if cell else False
    if mark is None:
        raise CellError(f"has {excerpt(cell)} where a column for each label takes 0 or 1. Fix it")
    return mark


def _are_vectors(cells: Sequence[str]) -> bool:
    """Lists of zeros and ones of one length have a place for each label."""
    lengths = {len(re.findall(r"[01]\.?0*", cell)) for cell in cells}
    return len(lengths) == 1 and all(map(_VECTOR.fullmatch, cells))
