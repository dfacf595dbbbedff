"""What a column holds, and so which kind of answer, judged by its values."""

import dataclasses
import enum
import functools
import heapq
import itertools
import logging
import random
import re
import statistics
from collections.abc import Sequence
from typing import Self

from spebert_tf.core.errors import SpebertError, excerpt, some
from spebert_tf.data.columns import names
from spebert_tf.data.questions import aspects, separators
from spebert_tf.data.questions.base import Question
from spebert_tf.data.questions.label import Label
from spebert_tf.data.questions.label_set import LabelSet
from spebert_tf.data.questions.number import Number
from spebert_tf.data.questions.spelling import MISSING_CODE, label_spelling, parse_mark
from spebert_tf.data.tables.cells import NO_VALUE, are_numbers, name_key
from spebert_tf.data.tables.json_tables import OTHER_KEYS
from spebert_tf.data.tables.rows import HIDDEN, cell_text
from spebert_tf.data.tables.table import Table

_MOST_ROWS = 5000
_MOST_CELLS = 100_000
_DATE = re.compile(
    r"(\d{1,4}([-/.])\d{1,2}\2\d{2,4}|\d{4}-\d\d-\d|\d{1,2}:\d\d"
    r"|(\w{3,9},? )?(\d{1,2}[ -][a-z]{3,9}|[a-z]{3,9}\.? \d{1,2}),?[ -]\d{2,4})"
    r"[\d:.,+\-/TZ ]*([A-Z]{2,4}[\d:+\- ]*)?",
    re.IGNORECASE,
)
_UNSPACED = re.compile("[\u0e00-\u0eff\u3040-\u30ff\u4e00-\u9fff]{1,2}")  # About a word.
_log = logging.getLogger(__name__)
_FEW_NUMBERS = 20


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


@dataclasses.dataclass(frozen=True, eq=False)
class Profile:
    position: int
    name: str  # Empty if it has none.
    values: Sequence[str]  # Those that are not missing.
    filled: float  # Their share of the rows.

    @classmethod
    def of(cls, table: Table, position: int, values: Sequence[str], rows: int) -> Self:
        name = table.columns[position]
        is_named = table.has_header and not re.fullmatch(r"Unnamed: \d+", name)
        return cls(position, name if is_named else "", values, len(values) / max(rows, 1))

    @functools.cached_property
    def key(self) -> str:
        return name_key(self.name)

    @property
    def title(self) -> str:
        return excerpt(self.name, 40) if self.name else f"column {self.position + 1}"

    @property
    def has_fractions(self) -> bool:
        return any(re.fullmatch(r"-?\d*[.,]\d*[1-9]\d*", value) for value in self.values)

    @property
    def name_words(self) -> list[str]:
        return re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", self.name).casefold())

    @functools.cached_property
    def words(self) -> float:
        """The mean length of a value."""
        counts = (len(_UNSPACED.sub(" x ", value[:2000]).split()) for value in self.values[:500])
        return statistics.fmean(counts) if self.values else 0.0

    @functools.cached_property
    def role(self) -> Role:
        count = len(self.values)
        distinct = {separators.key_of(value[:200]) for value in self.values}
        if not count or self.name == OTHER_KEYS or (not self.name and self.filled < 0.1):
            return Role.EMPTY
        strays = sum(parse_mark(value) is None for value in self.values)
        if strays <= min(2, count // 10):  # Reading will name their lines.
            return Role.MARK
        if are_dates(self.values) and not are_numbers(self.values):
            return Role.DATE
        if len(distinct) == 1 and count > 1:
            return Role.CONSTANT
        if self._is_id(len(distinct)):
            return Role.ID
        if are_numbers(self.values):
            return Role.NUMBER
        is_wordy = self.words >= 3
        repeats = len(distinct) * (5 if is_wordy else 1.5) <= count and self.words < 8
        plural = self.key in names.LABEL_SET
        if repeats or (self.words < 8 and separators.find_separator(self.values, plural=plural)):
            return Role.CATEGORY
        if aspects.hold_aspects([value[:500] for value in self.values[:500]]):
            return Role.CATEGORY
        return Role.PROSE if is_wordy else Role.NAME

    def _is_id(self, distinct: int) -> bool:
        count = len(self.values)
        if self.key in names.ID or re.fullmatch(r"(q|uu|gu)id\d?", self.key):
            return True
        if distinct * 2 > count and {"id", "uid", "url"} & set(self.name_words):
            return True
        if distinct < 0.95 * count or count < 6:
            return False
        if all(value.isdecimal() and len(value) < 40 for value in self.values):
            rises = all(a < b for a, b in itertools.pairwise(map(int, self.values)))
            return rises or min(map(len, self.values)) > 7
        codes = (
            re.fullmatch(r"[!-~]*|[A-Z]+ \d+", v) and re.search(r"[\d@/]", v) for v in self.values
        )
        return sum(map(bool, codes)) > 0.9 * count and not are_numbers(self.values)


def profiles(table: Table, *, whole: bool) -> list[Profile]:
    """Of the first rows, or of rows drawn from the `whole` table."""
    most = max(100, min(_MOST_ROWS, _MOST_CELLS // max(len(table.columns), 1)))
    draw = random.Random(0).random
    sample = heapq.nsmallest(most, table.rows(), key=lambda _: draw()) if whole else table.sample()
    sample.sort(key=lambda row: row.line)
    sample = [row for row in sample if row.aside in ("", HIDDEN)]
    rows = [tuple(cell_text(value).strip() for value in row.values) for row in sample]
    rows = list(filter(any, rows))
    return [
        Profile.of(table, i, [row[i] for row in rows if row[i] not in NO_VALUE], len(rows))
        for i in range(len(table.columns))
    ]


def are_dates(values: Sequence[str]) -> bool:
    return sum(bool(_DATE.fullmatch(value[:100])) for value in values) > 0.9 * len(values)


def kind_of(column: Profile, file: str, *, is_pair: bool) -> tuple[type[Question], str | None]:
    """The kind, and what separates its labels. `column` must have every value of the file."""
    is_plural = column.key in names.LABEL_SET
    is_numeric = are_numbers(column.values[:: len(column.values) // 5000 + 1])
    separator = separators.find_separator(column.values, plural=is_plural)
    if separator and (is_plural or not is_numeric or separator != ","):  # "1,2" may be a decimal.
        return LabelSet, separator
    return Number if is_numeric and not _are_classes(column, file, is_pair) else Label, None


def _is_outline(column: Profile, numbers: set[str]) -> bool:
    """Whether numbers such as 1.1, 1.9 and 1.10 are the headings of a code book."""
    parts = {own.groups() for text in numbers if (own := re.fullmatch(r"(\d+)\.(\d+)", text))}
    tails = {tail for _, tail in parts}
    if not parts or any(head == "0" for head, _ in parts):
        return False
    # A program that prints quantities pads all of them with zeros, or none.
    has_tenth = "10" in tails or any((head, tail + "0") in parts for head, tail in parts)
    if has_tenth and 1 in map(len, tails) and not any(tail[0] == "0" for tail in tails):
        return True
    if names.CLASS_WORDS.intersection(column.name_words):
        return True
    # Under each heading, the codes count up from 1.
    count_up = all(tail == "1" or (head, str(int(tail) - 1)) in parts for head, tail in parts)
    return count_up and len(parts) == len(numbers)


def _are_classes(column: Profile, file: str, is_pair: bool) -> bool:
    """Whether numbers name classes, rather than measure something."""
    spellings = {label_spelling(value) for value in set(column.values)}
    numbers = {text for text in spellings if are_numbers([text])}
    whole = {text for text in numbers if text.removeprefix("-").isdecimal()}
    count, rows, words = len(spellings), len(column.values), set(column.name_words)
    is_quantity = column.key in names.SCORE or bool(words & names.QUANTITY_WORDS)
    if count <= 2:
        return True
    is_padded = any(re.match(r"0\d", text) for text in numbers) and not is_quantity
    if (is_padded or names.CODE_WORDS.intersection(column.name_words[-1:])) and count < 0.9 * rows:
        return True
    if not is_quantity and count * 2 <= rows and _is_outline(column, numbers):
        return True
    if whole != numbers or column.key in names.SIMILARITY or count * 2 > max(rows, 10):
        return False
    if words & names.LABEL_WORDS - {"target", "y"}:
        return True
    is_code = (MISSING_CODE.fullmatch(text) and abs(int(text)) > _FEW_NUMBERS for text in whole)
    if is_quantity and count > 3 and any(is_code):
        return False  # -99 among ratings is no class, and among numbers it stops the command.
    if count <= _FEW_NUMBERS:
        return not is_pair or count < 5
    if is_quantity or count * 4 > rows:
        return False
    low, high = min(map(int, whole)), max(map(int, whole))
    if not column.name and low in (0, 1) and high - low < count and high != 100:
        return True
    examples = some(map(excerpt, sorted(whole)), 3)
    doubt = (
        f"{file}: {column.title} repeats {count:,} whole numbers ({examples}), which may be codes"
    )
    if low >= 100 and len(str(low)) == len(str(high)):
        raise SpebertError(
            f"{doubt} or quantities. Pass --problem_type=single_label for codes, or "
            f"--problem_type={'similarity' if is_pair else 'regression'} for quantities."
        )
    _log.warning(
        "%s. They are read as quantities; for codes, pass --problem_type=single_label.", doubt
    )
    return False
