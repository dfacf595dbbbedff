"""A table: named columns, and a stream of rows."""

import collections
import dataclasses
import functools
import itertools
import logging
import math
import re
from collections.abc import Iterator, Sequence

from spebert_tf.core.errors import SpebertError, some
from spebert_tf.data.tables import limits
from spebert_tf.data.tables.cells import are_numbers, parse_number
from spebert_tf.data.tables.rows import HEADER, HIDDEN, TOTAL, Grid, Row, cell_text, width

_log = logging.getLogger(__name__)
SAMPLE_ROWS = 500
_MOST_TOTALS = 4
_TOTAL = re.compile(
    r"(?i)((grand |sub-?)?total[se]?|sum|count|average|mean|summe|gesamt(summe|ergebnis)?|totaal"
    r"|итого|всего|[合总總][计計])( (général|general|count|rows|records|responses|comments|reviews"
    r"|tickets))?[\s:=(]*[\d,.]*( ?(rows|records|responses|comments|reviews|tickets))?\)?"
)


@dataclasses.dataclass(frozen=True)
class Table:
    """A table that is read again from its file each time that `rows` is called."""

    name: str
    columns: tuple[str, ...]
    grid: Grid
    first_line: int = 1
    notes: tuple[str, ...] = ()
    ignore_extra_cells: bool = False
    drops_asides: bool = False
    _totals: dict[int, bool] = dataclasses.field(default_factory=dict, compare=False)  # By line.
    # The kinds of row aside that need no further warning.
    told: set[str] = dataclasses.field(default_factory=set, compare=False)

    @property
    def has_header(self) -> bool:
        return "no header" not in self.notes

    def place(self, line: int) -> str:
        return f"{self.name}, {self.grid.unit} {line}"

    @property
    def description(self) -> str:
        return ", ".join([self.grid.description, *self.notes])

    def data(self) -> "Table":
        """Without the rows that are no data, for a caller whose output need not line up."""
        return dataclasses.replace(self, drops_asides=True)

    def rows(self) -> Iterator[Row]:
        """Every row, with one value for each column. One that is no data says so in `aside`."""
        asides = collections.defaultdict(list)
        for row in self._marked():
            if row.aside:
                asides[row.aside].append(row.line)
            if not (row.aside and self.drops_asides):
                yield row
        for reason in sorted(asides.keys() - self.told):
            self.told.add(reason)
            _log.warning(
                "%s: skipped %d rows %s, at %s %s%s", self.name, len(asides[reason]), reason,
                self.grid.unit, some(asides[reason], 20),
                ". To read them, pass --hidden_rows." if reason == HIDDEN else "",
            )  # fmt: skip

    def _marked(self) -> Iterator[Row]:
        """Totals end a table, or each of several that were joined, so the last rows wait."""
        names = list(map(_folded, self.columns))
        may_repeat = self.has_header and (len(names) > 1 or self.first_line > 1)
        waiting: collections.deque[Row] = collections.deque()
        for row in self._padded():
            starts_alike = may_repeat and _folded(row.values[0]) == names[0]
            if starts_alike and list(map(_folded, row.values)) == names:
                yield from self._with_totals(list(waiting))
                yield row._replace(aside=HEADER)
                waiting.clear()
            else:
                waiting.append(row)
                if len(waiting) > _MOST_TOTALS:
                    yield waiting.popleft()
        yield from self._with_totals(list(waiting))

    def _with_totals(self, last: list[Row]) -> list[Row]:
        for index, row in reversed(list(enumerate(last))):
            if width(row.values) and not self._is_total(row):
                break
            last[index] = row._replace(aside=TOTAL) if width(row.values) else row
        return last

    def _is_total(self, row: Row) -> bool:
        """It has a word such as "Total" and no number of the rows above, or else their sum."""
        cells = {i: text for i, v in enumerate(row.values) if (text := cell_text(v).strip())}
        numbers = {i: cell for i, cell in cells.items() if are_numbers([cell])}
        words = " ".join(cell for i, cell in cells.items() if i not in numbers)
        is_named = bool(_TOTAL.fullmatch(words))
        if not numbers:
            return is_named and (len(self.columns) > 1 or any(map(str.isdigit, words)))
        if len(words.split()) > 3 or not (words or len(cells) < len(self.columns)):
            return False
        if row.line not in self._totals:
            above = itertools.takewhile(lambda other: other.line < row.line, self._padded())
            counts = {i: collections.Counter[str]() for i in numbers}
            for other, i in ((other, i) for other in above for i in numbers):
                counts[i][cell_text(other.values[i]).strip()] += 1
            is_new = any(cell not in counts[i] for i, cell in numbers.items())
            sums = (_is_sum(cell, counts[i]) for i, cell in numbers.items())
            self._totals[row.line] = (is_named and is_new) or any(sums)
        return self._totals[row.line]

    def _padded(self) -> Iterator[Row]:
        """A blank line is a row only in a table of one column, where it is an empty text."""
        count = len(self.columns)
        blanks: list[int] = []
        for line, values, aside in self.grid.rows():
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
            for value in values:
                if isinstance(value, str) and len(value) > limits.MAX_TEXT_CHARACTERS:
                    raise limits.too_long(self.place(line))
            if blanks:
                yield from (Row(blank, [""] * count) for blank in blanks)
                blanks.clear()
            yield Row(line, [*values[:count], *[""] * (count - len(values))], aside)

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
        wide = {line: values[count - 1] for line, values, _ in rows if width(values) > count}
        first = itertools.islice(self.grid.rows(), SAMPLE_ROWS)
        usual = [v[-1] for line, v, _ in first if len(v) == count and line >= self.first_line]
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


def _folded(value: object) -> str:
    return cell_text(value).strip().casefold()


def _is_sum(cell: str, above: collections.Counter[str]) -> bool:
    for mark in ".,":
        if total := parse_number(cell, mark):
            terms = [(n, count) for c, count in above.items() if (n := parse_number(c, mark))]
            stands_out = above.total() > 4 and all(abs(n) < abs(total) for n, _ in terms)
            if stands_out and math.isclose(total, sum(n * c for n, c in terms), rel_tol=1e-3):
                return True
    return False


def memory_table(name: str, columns: Sequence[str], rows: Sequence[Sequence[object]]) -> Table:
    """A table over values that a program or the command line gave."""
    grid = Grid(
        "in memory", lambda: (Row(*row) for row in enumerate(rows, 1)), tuple(columns), "item"
    )
    return Table(name, tuple(columns), grid)
