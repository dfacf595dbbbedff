"""The week, month or quarter that a cell's date falls in, whatever its time zone.

dateparser reads the dates that have words. It would swap a day and a month to make a date fit, and
takes milliseconds for each, so a date in numbers is read here, in one order for its whole column.
"""

import collections
import contextlib
import datetime
import functools
import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Any

# A day's period: its name, which sorts as the periods do, and its number, which rises by one.
# Weeks are those of ISO 8601, which start on Mondays.
PERIODS: dict[str, Callable[[datetime.date], tuple[str, int]]] = {
    "day": lambda day: (day.isoformat(), day.toordinal()),
    "week": lambda day: ("{}-W{:02}".format(*day.isocalendar()), (day.toordinal() - 1) // 7),
    "month": lambda day: (f"{day.year}-{day.month:02}", 12 * day.year + day.month),
    "quarter": lambda d: (f"{d.year}-Q{(d.month + 2) // 3}", 4 * d.year + (d.month + 2) // 3),
    "year": lambda day: (str(day.year), day.year),
}
ORDERS = ("dmy", "mdy", "ymd")
_YEAR_MONTH = "ym"  # How a column of 201203 and the like is read.
_ISO_DAY = re.compile(r"\d{4}-\d\d-\d\d(?!\d)")
# Without its time of day, a million cells hold few different texts.
_CLOCK = re.compile(
    r"(?:(?<=\d)[:T]|(?<![\d:]))(?:[01]?\d|2[0-4])[:h]\d\d(?::\d\d(?:[.,]\d+)?)?(?![:\d])"
    r"(?: ?[ap]\.?m\b\.?)?(?: ?(?:GMT|UTC)?[+-]\d\d:?\d\d|Z\b)?"
    r"|(?<=\d{4}),? \d\d?\.\d\d(?:\.\d\d)?(?![.\d])|(?<=^\d{8})[T_ ]?\d{6}Z?$"
    r"|\d+ ?[時时点分秒시분초]|\(.*\)",
    re.IGNORECASE,
)
_THREE = re.compile(r"(?<![\d./-])(\d{1,4})([-/.]) ?(\d\d?)\2 ?(\d{1,4})(?!\.?\d)")
_SPACED = re.compile(r"(?<!\d)(\d{1,4})[ _](\d\d?)[ _](\d{2,4})$")
_PACKED = re.compile(r"\d{6}|\d{8}")
_ISO_WEEK = re.compile(r"\d{4}-?W\d\d(-?\d)?")
_HAS_YEAR = re.compile(r"(?<!\d)(19|20)\d\d(?!\d)|\d\D+\d\d")
# A spreadsheet's count of days, or Unix time in seconds or milliseconds, from about 2000 on.
_COUNTED = re.compile(r"(?:([345]\d{4})|(1\d{9})(?:\d{3})?)(?:[.,]\d+)?")
_DAYS_TO_1970 = 25_569
_LONGEST_DATE = 100
_MOST_SEARCHES = 50  # In vain, through every language. Each takes as long as 30 dates do.
_SCATTERED = datetime.timedelta(days=15 * 365)


def _day_text(cell: str) -> str:
    if _ISO_DAY.match(cell):  # The usual form, which need not be searched for its clock.
        return cell[:10]
    text = unicodedata.normalize("NFKC", cell[:_LONGEST_DATE]).strip()
    if counted := _COUNTED.fullmatch(text):
        days = int(counted[1]) - _DAYS_TO_1970 if counted[1] else int(counted[2]) // 86_400
        return str(datetime.date(1970, 1, 1) + datetime.timedelta(days))
    return _SPACED.sub(r"\1/\2/\3", _CLOCK.sub(" ", text).strip(" ,"))


def _in_numbers(text: str, order: str) -> datetime.date | None:
    """A year of four digits at the start needs no order."""
    forms = ["%Y%m"] if order == _YEAR_MONTH else []
    if three := _THREE.search(text):
        text, mark = "-".join(three.group(1, 3, 4)), "-"
        order = "ymd" if len(three[1]) == 4 else order
    else:
        mark = ""
        forms += ["%Y%m%d"] if len(text) == 8 else []
    form = mark.join(f"%{part}" for part in order)
    forms += [form] if len(text) == 6 and not mark else [form.replace("y", "Y"), form]
    for form in forms:
        with contextlib.suppress(ValueError):
            if 1900 <= (day := datetime.datetime.strptime(text, form).date()).year < 2100:
                return day
    return None


def possible_orders(cells: Iterable[str]) -> list[str]:
    """The orders that read the most cells. Several are left only if they read them differently."""
    counts = collections.Counter(map(_day_text, cells))
    texts = [text for text in counts if _THREE.search(text) or _PACKED.fullmatch(text)]
    if texts and all(len(text) == 6 and _in_numbers(text, _YEAR_MONTH) for text in texts):
        return [_YEAR_MONTH]
    is_dotted = all("." in text for text in texts)  # Nobody writes 12.31.2025.
    days = {order: [_in_numbers(text, order) for text in texts] for order in ORDERS}
    read = {
        order: sum(counts[text] for text, day in zip(texts, own, strict=True) if day)
        for order, own in days.items()
    }
    best = [order for order in ORDERS if read[order] == max(read.values())]
    if len(best) > 1 and all(days[order] == days[best[0]] for order in best):
        return best[:1]
    # With years of two digits, a reading that takes the days for years scatters them over decades.
    spans = {o: max(filter(None, days[o])) - min(filter(None, days[o])) for o in best}
    widest = max(_SCATTERED, 3 * min(spans.values()))
    return [o for o in best if spans[o] <= widest and not (o == "mdy" and is_dotted)] or best


class Calendar:
    """Reads one column's dates, in one of the `ORDERS` or by a `strptime` format."""

    def __init__(self, period: str, order: str, date_format: str | None = None) -> None:
        self.period, self._order, self._format = period, order, date_format
        self._languages, self._failures = {"en"}, 0
        self._period_of = functools.lru_cache(maxsize=50_000)(self._read)

    def period_of(self, cell: str) -> tuple[str, int] | None:
        """None if the cell holds no date, or only a longer period, such as a month for a day."""
        return self._period_of(cell.strip() if self._format else _day_text(cell))

    def _read(self, text: str) -> tuple[str, int] | None:
        day, precision = None, "month" if self._order == _YEAR_MONTH else "day"
        with contextlib.suppress(ValueError, OverflowError, re.error):
            if self._format and not (_ISO_DAY.match(text) and "%Y-%d" not in self._format):
                day = datetime.datetime.strptime(text, self._format).date()
            elif self._format:  # A workbook's own dates come in this form.
                day = datetime.date.fromisoformat(text[:10])
            elif _THREE.search(text) or _PACKED.fullmatch(text):
                day = _in_numbers(text, self._order)
            elif week := _ISO_WEEK.fullmatch(text):
                day, precision = datetime.date.fromisoformat(text), "day" if week[1] else "week"
            elif _HAS_YEAR.search(text) and not text.isdecimal():
                day, precision = self._in_words(text)
        if day is None or list(PERIODS).index(precision) > list(PERIODS).index(self.period):
            return None
        return PERIODS[self.period](day)

    def _in_words(self, text: str) -> tuple[datetime.date | None, str]:
        year_first = text[:4].isdecimal() or (self._order == "ymd" and text[:2].isdecimal())
        languages = tuple(sorted(self._languages)) if self._failures >= _MOST_SEARCHES else None
        found = _parser(languages, year_first and not text[-4:].isdecimal()).get_date_data(text)
        if found.date_obj is None:
            self._failures += 1
            return None, "day"
        self._languages.add(found.locale)
        return found.date_obj.date(), found.period


@functools.cache
def _parser(languages: tuple[str, ...] | None, year_first: bool) -> Any:
    """It takes nothing from today's date."""
    from dateparser.date import DateDataParser

    settings = {"PARSERS": ["absolute-time"], "REQUIRE_PARTS": ["month", "year"]}
    return DateDataParser(
        languages, settings=settings | ({"DATE_ORDER": "YMD"} if year_first else {})
    )
