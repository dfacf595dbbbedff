"""A table: named columns, and a stream of rows."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Iterator, Sequence

from spebert_tf.core.errors import SpebertError, some
from spebert_tf.data.tables import limits
from spebert_tf.data.tables.cells import are_numbers
from spebert_tf.data.tables.rows import Grid, Row, cell_text, width

_log = logging.getLogger(__name__)
SAMPLE_ROWS = 500


@dataclasses.dataclass(frozen=True)
class Table:
    """A table that is read again from its file each time that `rows` is called."""

    name: str
    columns: tuple[str, ...]
    grid: Grid
    first_line: int = 1
    notes: tuple[str, ...] = ()
    ignore_extra_cells: bool = False

    @property
    def has_header(self) -> bool:
        return "no header" not in self.notes

    def place(self, line: int) -> str:
        return f"{self.name}, {self.grid.unit} {line}"

    @property
    def description(self) -> str:
        return ", ".join([self.grid.description, *self.notes])

    def rows(self) -> Iterator[Row]:
        """Every row, with one value for each column.

        A blank line is a row only in a table of one column, where it is an empty text.
        """
        count = len(self.columns)
        blanks: list[int] = []
        for line, values in self.grid.rows():
            filled = width(values)
            is_blank_line = not filled and len(values) < 2 and self.grid.unit == "line"
            if line < self.first_line or (count > 1 and (is_blank_line or not values)):
                continue
            if filled > count and not (self.ignore_extra_cells or self._has_notes):
                raise SpebertError(
                    f"{self.place(line)} has {filled} cells, but the table has {count} columns. "
                    "Put quotation marks around a text that holds the delimiter, or check "
                    "--delimiter, --quoting and --header_row."
                )
            if not filled and self.grid.columns is None and (count > 1 or self.grid.unit == "row"):
                blanks.append(line)  # Spreadsheets leave empty rows under a table.
                continue
            if any(isinstance(v, str) and len(v) > limits.MAX_TEXT_CHARACTERS for v in values):
                raise limits.too_long(self.place(line))
            if blanks:
                yield from (Row(blank, [""] * count) for blank in blanks)
                blanks.clear()
            yield Row(line, [*values[:count], *[""] * (count - len(values))])

    def sample(self) -> list[Row]:
        return list(itertools.islice(self.rows(), SAMPLE_ROWS))

    @functools.cached_property
    def _has_notes(self) -> bool:
        """Whether the cells past the last column are notes, as in STS-B, and not pieces of a text.

        A comma gets into a text by accident. A tab seldom does, and it would then push something
        strange into the last column.
        """
        if self.grid.form.get("delimiter") != "\t":
            return False
        count = len(self.columns)
        rows = (row for row in self.grid.rows() if row.line >= self.first_line)
        wide = {line: values[count - 1] for line, values in rows if width(values) > count}
        first = itertools.islice(self.grid.rows(), SAMPLE_ROWS)
        usual = [v[-1] for line, v in first if len(v) == count and line >= self.first_line]
        if are_numbers(list(map(cell_text, usual))):
            lines_up = all(are_numbers([cell_text(cell)]) for cell in wide.values())
        elif len(set(usual)) * 2 <= len(usual):
            lines_up = set(wide.values()) <= set(usual)
        else:
            lines_up = len(wide) > 2
        if lines_up:
            _log.warning(
                "%s: the cells after column %d are not read, at line %s",
                self.name, count, some(wide, 5),
            )  # fmt: skip
        return lines_up


def memory_table(name: str, columns: Sequence[str], rows: Sequence[Sequence[object]]) -> Table:
    """A table over values that a program or the command line gave."""
    grid = Grid(
        "in memory", lambda: (Row(*row) for row in enumerate(rows, 1)), tuple(columns), "item"
    )
    return Table(name, tuple(columns), grid)
