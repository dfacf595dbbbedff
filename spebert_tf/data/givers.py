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
        left = {cell for row in rows for cell in columns.target_cells(row)}
        new = _new_names([(old, _names(cell)) for old, cell in cells], map(_names, left))
        for pair in new.items():
            _log.info("%s: the label %s was renamed to %s", table.name, *map(excerpt, pair))
        self._renamed = {
            old: cell
            for old, cell in cells
            if old & new.keys() and _names(cell) == {new.get(name, name) for name in old}
        }

    def of(self, row: Row) -> Given:
        said, cells = self._said(row), self._columns.target_cells(row)
        filled, machine = self._filled(row), self._columns.machine_cell(row)
        if said is Giver.MACHINE and len(cells) == 1:
            machine = machine or filled or cells[0]
        if self._renamed:
            filled, machine = (self._renamed.get(_names(own), own) for own in (filled, machine))
        is_changed = filled and filled != cells[0] and _names(filled) != _names(cells[0])
        return Given(Giver.CORRECTION if is_changed else said or Giver.PERSON, bool(said), machine)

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


@functools.lru_cache(4096)
def _names(cell: str) -> _Names:
    """What a cell says, however a spreadsheet has spelt or ordered it since."""
    names = SEVERAL.split(cell) if (items := list_items(cell)) is None else items
    return frozenset(label_key(label_spelling(name)) for name in names) - {""}


def _new_names(changes: Sequence[tuple[_Names, _Names]], left: Iterable[_Names]) -> dict[str, str]:
    """Of the labels that no cell has any longer, each whose rows nearly all got the same other."""
    kept, by_name, new = frozenset[str]().union(*left), collections.defaultdict(list), {}
    for before, after in changes:
        for name in before - kept:
            by_name[name].append((before, after))
    for name, own in by_name.items():
        gained = collections.Counter(x for before, after in own for x in sorted(after - before))
        for other, _ in gained.most_common(1):
            rows = sum(other in after for _, after in own)
            if rows >= max(_FEWEST_RENAMED, _RENAMED_SHARE * len(own)):
                new[name] = other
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
