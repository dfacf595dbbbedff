"""Sorts a table's rows into the groups that `--by` asks for."""

import collections
import dataclasses
import functools
import itertools
import unicodedata
from collections.abc import Iterator, Sequence

from spebert_tf.apps.summaries import periods
from spebert_tf.core.errors import SpebertError, excerpt
from spebert_tf.data.columns.finding import given_columns
from spebert_tf.data.questions.spelling import label_key, label_spelling
from spebert_tf.data.tables.cells import NO_VALUE, are_numbers, parse_number
from spebert_tf.data.tables.rows import Row, cell_text
from spebert_tf.data.tables.table import Table

MOST_GROUPS = 1000
BLANK = "(blank)"
NO_DATE = "(no date)"
_ROWS_TO_TELL = 5000  # Whether a column holds dates.


@dataclasses.dataclass
class ByColumn:
    """Spellings that differ only in case, spaces or a full stop are one value."""

    name: str
    position: int
    calendar: periods.Calendar | None = None
    spellings: dict[str, str] = dataclasses.field(default_factory=dict)
    timeline: dict[str, int] = dataclasses.field(default_factory=dict)  # Each period's number.
    undated: int = 0  # The cells that hold something other than a date.
    first_undated: str = ""

    @property
    def period(self) -> str | None:
        return self.calendar.period if self.calendar else None

    def value_of(self, row: Row) -> str:
        cell = cell_text(row.values[self.position])
        if self.calendar is None:
            spelling, key = _spelled(cell)
            return self.spellings.setdefault(key, spelling)
        if found := self.calendar.period_of(cell):
            name, self.timeline[name] = found
            return name
        if cell.strip() not in NO_VALUE:
            self.undated += 1
            self.first_undated = self.first_undated or cell
        return NO_DATE


@functools.lru_cache(maxsize=4 * MOST_GROUPS)
def _spelled(cell: str) -> tuple[str, str]:
    spelling = BLANK if cell.strip() in NO_VALUE else label_spelling(cell)
    return spelling, label_key(unicodedata.normalize("NFKC", spelling)).removesuffix(".")


class Grouping:
    """Numbers the combinations of values as they come. Without columns there is one group."""

    def __init__(
        self, table: Table, by: str, date_order: str, date_format: str | None = None
    ) -> None:
        names = [by] if by and by in table.columns else filter(str.strip, by.split(","))
        self.columns = [_by_column(table, name.strip(), date_order, date_format) for name in names]
        self.ids: dict[tuple[str, ...], int] = {}
        self._table = table
        if len({column.position for column in self.columns}) < len(self.columns):
            raise SpebertError(f"--by={by} names a column twice.")
        if sum(column.period is not None for column in self.columns) > 1:
            raise SpebertError(f"--by={by} names two columns of dates. Choose one.")
        if date_format and not any(column.period for column in self.columns):
            raise SpebertError(f"--date_format={date_format} fits no column of --by.")

    def of(self, rows: Sequence[Row]) -> list[int]:
        by_column = [map(column.value_of, rows) for column in self.columns]
        keys = zip(*by_column, strict=True) if by_column else [()] * len(rows)
        ids = [self.ids.setdefault(key, len(self.ids)) for key in keys]
        if len(self.ids) > MOST_GROUPS:
            counts = (len(set(values)) for values in zip(*self.ids, strict=True))
            both = zip(self.columns, counts, strict=True)
            told = " and ".join(f"{excerpt(column.name)} has {n:,} values" for column, n in both)
            raise SpebertError(
                f"--by makes more than {MOST_GROUPS:,} groups: by "
                f"{self._table.place(rows[-1].line)}, {told}. Group by fewer columns, by one with "
                "fewer values, or by a longer period, as in --by=date:month."
            )
        return ids

    def in_order(self, sizes: Sequence[int]) -> list[tuple[str, ...]]:
        """Periods and numbers rise, other values go from the commonest down, and blanks last."""
        ranks = []
        for index, column in enumerate(self.columns):
            rows: collections.Counter[str] = collections.Counter()
            for key, group in self.ids.items():
                rows[key[index]] += sizes[group]
            values = sorted(rows.keys() - {BLANK, NO_DATE})
            if all(parse_number(value) is not None for value in values):
                values.sort(key=lambda value: parse_number(value) or 0.0)
            elif column.period is None:
                values.sort(key=rows.__getitem__, reverse=True)
            ranks.append({value: rank for rank, value in enumerate([*values, BLANK, NO_DATE])})
        return sorted(self.ids, key=lambda key: [r[v] for r, v in zip(ranks, key, strict=True)])

    def notes(self) -> list[str]:
        return [
            f"{column.undated:,} cells of {excerpt(column.name)} hold no date, such as "
            f"{excerpt(column.first_undated)}. Their rows are in the group {NO_DATE}."
            for column in self.columns
            if column.undated
        ]


def _by_column(table: Table, given: str, date_order: str, date_format: str | None) -> ByColumn:
    """Reads `name` or `name:period`. Dates without a period go by month."""
    name, period = given, None
    if ":" in given and given not in table.columns:
        name, _, period = (part.strip() for part in given.rpartition(":"))
        if (period := period.lower()) not in periods.PERIODS:
            raise SpebertError(f"--by={given}: the period is one of {', '.join(periods.PERIODS)}.")
    if len(positions := given_columns(table, "by", name)) != 1:
        raise SpebertError(f"--by={given} must name one column, as in --by=service,date:month.")
    column = ByColumn(table.columns[positions[0]], positions[0])

    def cells() -> Iterator[str]:
        own = (cell_text(row.values[column.position]).strip() for row in table.rows())
        return (cell for cell in own if cell not in NO_VALUE)

    first = list(itertools.islice(cells(), _ROWS_TO_TELL))
    if not (period or date_format) and (not first or are_numbers(first[:500])):
        return column
    is_open = date_order == "auto" and not date_format
    orders = periods.possible_orders(first) if is_open else [date_order]
    calendar = periods.Calendar(period or "month", orders[0], date_format)
    tried = first[:: len(first) // 40 + 1]
    strays = [cell for cell in tried if not calendar.period_of(cell)]
    if len(strays) > len(tried) * (0.5 if period else 0.2):
        if period is None:  # Names, times of day, or version numbers.
            return column
        raise SpebertError(
            f"{table.name}: --by={given} needs dates, such as 2025-03-31, but the column holds "
            f"{excerpt(strays[0])}. For dates in another form, pass a --date_format such as %d%m%Y."
        )
    if is_open and len(first) == _ROWS_TO_TELL:  # Later rows may tell the order, or open it.
        orders = periods.possible_orders(cells())
        calendar = periods.Calendar(period or "month", orders[0])
    if len(orders) > 1:
        raise SpebertError(
            f"{table.name}: the dates of {excerpt(column.name)}, such as {excerpt(first[0])}, can "
            f"be read in several orders. Pass {' or '.join(f'--date_order={o}' for o in orders)}."
        )
    return dataclasses.replace(column, calendar=calendar)


def name_of(values: Sequence[str]) -> str:
    """A group's name. Quotation marks keep ("a / b", "c") apart from ("a", "b / c")."""
    return " / ".join(f'"{v}"' if len(values) > 1 and " / " in v else v for v in values)
