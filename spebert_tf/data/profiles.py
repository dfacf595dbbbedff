"""What a column holds, judged by its values."""

import collections
import dataclasses
import enum
import heapq
import itertools
import random
import re
import statistics
from collections.abc import Sequence

from spebert_tf.tables import headers
from spebert_tf.tables.cells import NO_VALUE, parse_number
from spebert_tf.tables.rows import cell_text
from spebert_tf.tables.table import Table
from spebert_tf.targets.base import CellError
from spebert_tf.targets.cells import label_key, label_spelling, parse_mark
from spebert_tf.targets.label_set import SEPARATOR, LabelSet

_MOST_ROWS = 5000
_MOST_CELLS = 100_000
_DATE = re.compile(
    r"(\d{1,4}([-/.])\d{1,2}\2\d{2,4}|\d{4}-\d\d-\d|\d{1,2}:\d\d"
    r"|(\w{3,9},? )?(\d{1,2}[ -][a-z]{3,9}|[a-z]{3,9}\.? \d{1,2}),?[ -]\d{2,4})"
    r"[\d:.,+\-/TZ ]*([A-Z]{2,4}[\d:+\- ]*)?",
    re.IGNORECASE,
)
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u4e00-\u9fff]{1,2}")  # About a word.


class Role(enum.StrEnum):
    """The values are for messages."""

    EMPTY = "nearly empty"
    ID = "ids"
    DATE = "dates"
    CONSTANT = "one value"
    MARK = "yes or no"
    NUMBER = "numbers"
    CATEGORY = "labels"
    NAME = "short texts"
    PROSE = "texts"


@dataclasses.dataclass(frozen=True)
class Profile:
    position: int
    name: str  # Empty if it has none.
    values: Sequence[str]  # Those that are not missing.
    filled: float  # Their share of the rows.

    @property
    def key(self) -> str:
        return headers.name_key(self.name)

    @property
    def name_words(self) -> list[str]:
        return re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", self.name).casefold())

    @property
    def words(self) -> float:
        """The mean length of a value."""
        counts = (len(_UNSPACED.sub(" x ", value[:2000]).split()) for value in self.values[:500])
        return statistics.fmean(counts) if self.values else 0.0

    def role(self) -> Role:
        count = len(self.values)
        distinct = {label_key(label_spelling(value[:200])) for value in self.values}
        if not count or self.name == headers.OTHER_KEYS or (not self.name and self.filled < 0.1):
            return Role.EMPTY
        strays = sum(parse_mark(value) is None for value in self.values)
        if strays <= min(2, count // 10):  # Reading will name their lines.
            return Role.MARK
        if len(distinct) == 1 and count > 1:
            return Role.CONSTANT
        if are_dates(self.values) and not are_numbers(self.values):
            return Role.DATE
        if self._is_id(len(distinct)):
            return Role.ID
        if are_numbers(self.values):
            return Role.NUMBER
        is_wordy = self.words >= 3
        repeats = len(distinct) * (5 if is_wordy else 1.5) <= count and self.words < 8
        if repeats or (self.words < 8 and holds_label_sets(self.values, self.name)):
            return Role.CATEGORY
        return Role.PROSE if is_wordy else Role.NAME

    def _is_id(self, distinct: int) -> bool:
        count = len(self.values)
        if self.key in headers.ID_NAMES or re.fullmatch(r"(q|uu|gu)id\d?", self.key):
            return True
        if distinct * 2 > count and {"id", "uid", "url"} & set(self.name_words):
            return True
        if distinct < 0.95 * count or count < 6:
            return False
        if all(value.isdecimal() and len(value) < 40 for value in self.values):
            rises = all(a < b for a, b in itertools.pairwise(map(int, self.values)))
            return rises or min(map(len, self.values)) > 7
        codes = (re.fullmatch(r"[!-~]*", v) and re.search(r"[\d@/]", v) for v in self.values)
        return sum(map(bool, codes)) > 0.9 * count and not are_numbers(self.values)


def profiles(table: Table) -> list[Profile]:
    """Of rows from the whole table, because files often come sorted by label."""
    most = max(100, min(_MOST_ROWS, _MOST_CELLS // max(len(table.columns), 1)))
    draw = random.Random(0).random
    sample = sorted(heapq.nsmallest(most, table.rows(), key=lambda _: draw()), key=lambda r: r.line)
    rows = [tuple(cell_text(value).strip() for value in row.values) for row in sample]
    rows = [row for row in rows if any(row) and row != table.columns]
    result = []
    for position, name in enumerate(table.columns):
        values = [row[position] for row in rows if row[position] not in NO_VALUE]
        is_named = table.has_header and not re.fullmatch(r"Unnamed: \d+", name)
        filled = len(values) / max(len(rows), 1)
        result.append(Profile(position, name if is_named else "", values, filled))
    return result


def are_dates(values: Sequence[str]) -> bool:
    return sum(bool(_DATE.fullmatch(value[:100])) for value in values) > 0.9 * len(values)


def are_numbers(values: Sequence[str]) -> bool:
    """A stray word among them does not make them labels. Reading it will name its line."""
    numbers = sum(
        parse_number(value, ".") is not None or parse_number(value, ",") is not None
        for value in values
    )
    return numbers > 0.8 * len(values)


def holds_label_sets(values: Sequence[str], name: str) -> str | None:
    """The separator, if cells hold several labels. Lists get the usual one."""
    distinct = list(dict.fromkeys(values))
    if distinct and sum(map(is_list, distinct[:200])) * 2 > len(distinct[:200]):
        return SEPARATOR
    is_plural = headers.name_key(name) in headers.LABEL_SET_NAMES
    for separator in (SEPARATOR, ";", ",", " ") if is_plural else (SEPARATOR, ";", ","):
        cells = [{label_key(part.strip()) for part in v.split(separator)} - {""} for v in distinct]
        joined = set().union(*(cell for cell in cells if len(cell) > 1))
        # A label with a comma in its name has parts that occur in no other company.
        counts = collections.Counter(itertools.chain(*cells))
        recur = sum(counts[part] > 1 for part in joined) * 2 > len(joined)
        varies = len(set(map(len, cells))) > 1
        usual = sum(separator in value for value in values) * 50 > len(values)
        is_sure = recur and (separator == SEPARATOR or (varies and usual))
        if joined and (is_sure or (is_plural and separator != " ")):
            return separator
    return None


def is_list(cell: str) -> bool:
    """Whether a cell is a JSON or Python list of labels."""
    try:
        return cell.startswith("[") and cell.endswith("]") and bool(LabelSet.read_cell(cell))
    except (CellError, TypeError):
        return False
