"""The week, month or quarter that a cell's date falls in."""

import datetime
import functools
import re
from collections.abc import Callable, Iterable

import dateutil.parser

# A day's period: its name, which sorts as the periods do, and its number, which rises by one.
# Weeks are those of ISO 8601, which start on Mondays.
PERIODS: dict[str, Callable[[datetime.date], tuple[str, int]]] = {
    "day": lambda day: (day.isoformat(), day.toordinal()),
    "week": lambda day: ("{}-W{:02}".format(*day.isocalendar()), (day.toordinal() - 1) // 7),
    "month": lambda day: (f"{day.year}-{day.month:02}", 12 * day.year + day.month),
    "quarter": lambda d: (f"{d.year}-Q{(d.month + 2) // 3}", 4 * d.year + (d.month + 2) // 3),
    "year": lambda day: (str(day.year), day.year),
}
_CLOCK = re.compile(r"T?\d\d?:\d\d[\d:.,]*(?: ?[AaPp][Mm])?(?: ?(?:Z|[A-Z]{3,4})?(?:[+-][\d:]+)?)")
_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d(?!\d)")
_YEAR_LAST = re.compile(r"(\d\d?)([-/.]) ?(\d\d?)\2 ?(?:\d\d|\d{4})\b")
# A spreadsheet's count of days, or Unix time in seconds or milliseconds, from about 2000 on.
_COUNTED = re.compile(r"(?:([345]\d{4})|(1\d{9})(?:\d{3})?)(?:[.,]\d+)?")
_DAYS_TO_1970 = 25_569
_LONGEST_DATE = 60


def is_day_first(cells: Iterable[str]) -> bool | None:
    """Whether 03/04/2025 is in April, going by the first date that tells. None if it is open."""
    is_open = False
    for cell in cells:
        if numbers := _YEAR_LAST.match(cell.strip()):
            first, second = int(numbers[1]), int(numbers[3])
            if max(first, second) > 12 or numbers[2] == ".":
                return second <= 12
            is_open = is_open or first != second
    return None if is_open else False


def period_of(cell: str, period: str, *, day_first: bool) -> tuple[str, int] | None:
    """That of the day as it is written, whatever its time zone. None if the cell holds no date."""
    if _ISO_DAY.match(cell):  # The usual form, which need not be searched for its clock.
        return _period_of(cell[:10], period, day_first)
    text = cell[:_LONGEST_DATE].strip()
    if counted := _COUNTED.fullmatch(text):
        days = int(counted[1]) - _DAYS_TO_1970 if counted[1] else int(counted[2]) // 86_400
        return PERIODS[period](datetime.date(1970, 1, 1) + datetime.timedelta(days))
    return _period_of(_CLOCK.sub("", text).strip(" ,"), period, day_first)


@functools.lru_cache(maxsize=20_000)
def _period_of(text: str, period: str, day_first: bool) -> tuple[str, int] | None:
    numbers = _YEAR_LAST.match(text)
    try:
        # The parser takes what is missing from `default`, so two defaults show what that is.
        one, other = (
            dateutil.parser.parse(
                text, default=default, dayfirst=day_first and bool(numbers), ignoretz=True
            )
            for default in (datetime.datetime(2000, 1, 1), datetime.datetime(2004, 3, 1))
        )
    except (ValueError, OverflowError):
        return None
    was_swapped = numbers and one.month != int(numbers[3 if day_first else 1])
    return None if one != other or was_swapped else PERIODS[period](one.date())
