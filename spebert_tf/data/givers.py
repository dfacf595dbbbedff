"""Who gave each row of a download its answer.

People correct a cell, and leave the one beside it that says whose it was. So an answer that differs
from what a model had filled in is a correction, unless its label was renamed throughout.
"""

import collections
import functools
import logging
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from spebert_tf.core.errors import excerpt, some
from spebert_tf.data.columns.finding import Columns
from spebert_tf.data.columns.names import GIVER
from spebert_tf.data.examples import Example, Giver
from spebert_tf.data.questions.base import Cells
from spebert_tf.data.questions.separators import SEPARATOR
from spebert_tf.data.questions.spelling import label_key, label_spelling, list_items
from spebert_tf.data.tables.cells import NO_VALUE
from spebert_tf.data.tables.rows import Row, cell_text
from spebert_tf.data.tables.table import Table

_log = logging.getLogger(__name__)

SEVERAL = re.compile(r"[,;|\[]")
_GIVERS = {giver.value: giver for giver in Giver}
_FEWEST_RENAMED = 5
_RENAMED_SHARE = 0.8  # Of a label's rows. The others were corrected as well.
_Names = frozenset[str]


class Given(NamedTuple):
    giver: Giver
    is_stated: bool  # The table names a giver.
    machine: str  # Another model's answer.


class Givers:
    def __init__(self, table: Table, rows: Sequence[Row], columns: Columns) -> None:
        self._columns = columns
        changes = [(_names(own), row) for row in rows if (own := self._filled(row))]
        cells = [(before, columns.target_cells(row)[0]) for before, row in changes]
        left = {cell for row in rows for cell in columns.target_cells(row)} if cells else set()
        self._spellings = {key: name for cell in left for key, name in _spelt(cell).items()}
        self._new = _new_names([(old, _names(cell)) for old, cell in cells], self._spellings)
        for old, new in self._new.items():
            _log.info("%s: the label %s was renamed to %s", table.name, excerpt(old), some(new))
        self._cells = {_names(cell): cell for cell in sorted(left)}

    def of(self, row: Row) -> Given:
        said, machine = self._said(row), self._columns.machine_cell(row)
        if said not in (Giver.MACHINE, Giver.GUESS):
            return Given(said or Giver.PERSON, bool(said), self._renamed(machine))
        cells, filled = self._columns.target_cells(row), self._filled(row)
        if said is Giver.MACHINE and len(cells) == 1:
            machine = machine or filled or cells[0]
        filled, machine = self._renamed(filled), self._renamed(machine)
        is_changed = filled and filled != cells[0] and _names(filled) != _names(cells[0])
        return Given(Giver.CORRECTION if is_changed else said, True, machine)

    def _renamed(self, cell: str) -> str:
        if not (self._new and _names(cell) & self._new.keys()):
            return cell
        keys = [key for old in _spelt(cell) for key in self._new.get(old, [old])]
        spellings = map((_spelt(cell) | self._spellings).__getitem__, dict.fromkeys(keys))
        return self._cells.get(frozenset(keys)) or SEPARATOR.join(spellings)

    def _said(self, row: Row) -> Giver | None:
        at = self._columns.giver
        return None if at is None else _GIVERS.get(cell_text(row.values[at]).strip().casefold())

    def _filled(self, row: Row) -> str:
        """What a model had put in the row's cell, if that is known."""
        said, columns = self._said(row), self._columns
        if said not in (Giver.MACHINE, Giver.GUESS) or len(columns.targets) != 1:
            return ""
        filled = "" if columns.filled is None else cell_text(row.values[columns.filled]).strip()
        if not filled and said is Giver.MACHINE and says_something(columns.target_cells(row)):
            return columns.machine_cell(row)
        return filled


def says_something(cells: Cells) -> bool:
    return not (NO_VALUE - {"[]"}).issuperset(cells)


def _spelt(cell: str) -> dict[str, str]:
    """A cell's labels by their keys."""
    names = SEVERAL.split(cell) if (items := list_items(cell)) is None else items
    return {key: name for name in map(label_spelling, names) if (key := label_key(name))}


@functools.lru_cache(4096)
def _names(cell: str) -> _Names:
    """What a cell says, however a spreadsheet has spelt or ordered it since."""
    return frozenset(_spelt(cell))


def _new_names(
    changes: Sequence[tuple[_Names, _Names]], kept: Iterable[str]
) -> dict[str, list[str]]:
    """For each label that no cell has any longer, what nearly all of its rows got instead."""
    by_name, left, new = collections.defaultdict(list), frozenset(kept), {}
    for before, after in changes:
        for name in before - left:
            by_name[name].append((before, after))
    for name, own in by_name.items():
        gained = {other for before, after in own for other in after - before}
        rows = collections.Counter(other for _, after in own for other in after & gained)
        least = max(_FEWEST_RENAMED, _RENAMED_SHARE * len(own))
        if others := sorted(other for other in gained if rows[other] >= least):
            new[name] = others
    return new


def tell_of_corrections(
    table: Table, examples: Sequence[Example], unused: Sequence[int], *, can_tell: bool
) -> None:
    """`unused` has the lines of those that are not among the `examples`."""
    if lines := [example.line for example in examples if example.giver is Giver.CORRECTION]:
        _log.info(
            "%s: %d labels were corrected by hand, at %s %s. They are learnt. For rows that were "
            "read and found right, set %s to person.",
            table.name, len(lines), table.grid.unit, some(lines), GIVER,
        )  # fmt: skip
    if unused:
        _log.warning(
            "%s: %d labels that were corrected by hand are not used, at %s %s, since those texts "
            "are kept for spot checks. To count them, open this file with `spebert label`.",
            table.name, len(unused), table.grid.unit, some(unused),
        )  # fmt: skip
    if not can_tell and any(example.giver is Giver.GUESS for example in examples):
        _log.warning(
            "%s does not show which of the model's guesses were corrected by hand. If any were, "
            "set their %s to person.", table.name, GIVER,
        )  # fmt: skip
