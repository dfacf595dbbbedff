"""CSV and TSV: finds the delimiter, and whether quotation marks are syntax or text."""

import collections
import csv
import functools
import itertools
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.groups import TableSettings
from spebert_tf.data.tables import limits
from spebert_tf.data.tables.cells import are_numbers, is_formula
from spebert_tf.data.tables.rows import Grid, Hints, Row
from spebert_tf.data.tables.source import Source

_NAMES = {"\t": "tab", ",": "comma", ";": "semicolon", "|": "bar"}
_SAMPLE_ROWS = 200
_HINT = re.compile(r"sep=(.)\n")  # A first line that tells Excel the delimiter.
_DECIMAL_COMMA = re.compile(r"[;\t] *-?\d[\d. \xa0\u202f]*,\d|^-?\d[\d.]*,\d+[;\t]")
_GUARD = re.compile(r"'\W")  # A quick first test for an apostrophe before a formula.
_NO_DELIMITER = "\uffff"  # A noncharacter, for tables of one column.


class _BadQuoteError(SpebertError):
    pass


class _Survey(NamedTuple):
    """What one pass over the file finds, under one reading of its quotation marks."""

    uneven_rows: int
    usual_width: int
    first_joined_line: int | None  # The first row that spans several lines.


def read_delimited(source: Source, settings: TableSettings, hints: Hints, usual: str) -> Grid:
    """`usual` is the delimiter that the file's ending suggests."""
    delimiter = _delimiter(source, settings, hints, usual)
    quoting = settings.quoting
    if quoting is None and any('"' in line for line in source.lines()):
        quoting = "csv" if _is_quoted(source, delimiter, hints.quoting) else "none"
    hint_lines = 1 if _HINT.fullmatch(next(source.lines(), "")) else 0

    @functools.cache
    def is_guarded() -> bool:
        """A program that puts an apostrophe before formulas, as we do, leaves none without one."""
        rows = _rows(source, delimiter, quoting == "csv")
        cells = (str(cell) for row in rows for cell in row.values)
        counts = collections.Counter(cell[0] == "'" for cell in cells if is_formula(cell))
        return counts[True] > counts[False]

    def unguarded(cell: str) -> str:
        return cell[1:] if cell[:1] == "'" and is_formula(cell) and is_guarded() else cell

    def rows() -> Iterator[Row]:
        return itertools.islice(
            _rows(source, delimiter, quoting == "csv", unguarded), hint_lines, None
        )

    name = (
        "one column"
        if delimiter == _NO_DELIMITER
        else f"{_NAMES.get(delimiter, delimiter)}-separated"
    )
    return Grid(
        f"{name}, {source.encoding}" + (", no quoting" if quoting == "none" else ""),
        rows,
        form={
            "format": "tsv" if delimiter == "\t" else "csv",
            "delimiter": None if delimiter == _NO_DELIMITER else delimiter,
            "quoting": quoting,
        },
    )


def fits(source: Source, hints: Hints) -> bool:
    """Whether the hinted delimiter splits the first lines into as many cells as it should."""
    if not hints.delimiter:
        return False
    if hints.delimiter == "," and _decimal_commas(source) > 0.5:
        return False
    if _standard_delimiter(source) not in (None, hints.delimiter):
        return False
    for quoted in (True, False) if len(hints.delimiter) == 1 else (False,):
        rows = _sample(source, hints.delimiter, quoted)
        if rows and len(rows[0]) == 1 and {*hints.names} & {*re.split(r'[,;\t|"]', rows[0][0])}:
            return False  # Its header has another delimiter, or none.
        if sum(len(row) > 1 and len(row) in hints.widths for row in rows) <= 0.9 * len(rows):
            continue
        if hints.delimiter not in (",", ";") or (hints.names and {*hints.names} <= set(rows[0])):
            return True
        # Plain text has commas too, before a space or inside a number.
        in_prose = (re.search(r"\0 |\d\0\d{3}", "\0".join(row)) for row in rows)
        if sum(map(bool, in_prose)) * 2 < len(rows):
            return True
    return False


def _is_punctuation(rows: list[list[str]], delimiter: str) -> bool:
    """Whether commas or semicolons belong to the sentences of a single column."""
    if delimiter not in (",", ";"):
        return False
    rows = list(itertools.dropwhile(lambda row: len(row) == 1, rows))  # They may be titles.
    split = [row for row in rows if len(row) > 1]
    for position in (0, -1):
        cells = [row[position].strip() for row in split]
        are_words = position == -1 and all(re.fullmatch(r"[\w-]+", cell) for cell in cells)
        repeat = len(set(cells)) * 2 <= len(cells) and all(len(c.split()) < 4 for c in cells)
        if (are_numbers(cells) or are_words or repeat) and len(split) >= 0.8 * len(rows):
            return False
    later = [cell for row in split for cell in row[1:]]
    is_spaced = sum(cell.startswith(" ") for cell in later) >= 0.8 * len(later)
    return is_spaced or len(split) < 0.6 * len(rows)


def _decimal_commas(source: Source) -> float:
    """The share of the first lines that have one beside a semicolon or a tab."""
    lines = list(itertools.islice(source.lines(), _SAMPLE_ROWS))
    return sum(bool(_DECIMAL_COMMA.search(line)) for line in lines) / max(len(lines), 1)


def _sample(source: Source, delimiter: str, quoted: bool) -> list[list[str]]:
    """The first rows, however many lines each has. None, if they cannot be read in this way."""
    try:
        rows = itertools.islice(_rows(source, delimiter, quoted), _SAMPLE_ROWS)
        return [list(map(str, row.values)) for row in rows if row.values]
    except _BadQuoteError:
        return []


def _standard_delimiter(source: Source) -> str | None:
    """That with which a standard reader gets an even table, whose cells needed their marks."""
    found = {}
    for mark in _NAMES:
        rows = _sample(source, mark, quoted=True)
        if len(widths := set(map(len, rows))) == 1:
            cells = list(itertools.chain(*rows))
            if widths != {1} and any(mark in cell or "\n" in cell for cell in cells):
                found[mark] = max(widths)
            elif widths == {1} and sum(cell.count("\n") for cell in cells) * 2 > len(cells):
                found[_NO_DELIMITER] = 1
    return max(found, key=found.__getitem__, default=None)


def _rows(
    source: Source, delimiter: str, quoted: bool, unguarded: Callable[[str], str] = str
) -> Iterator[Row]:
    def row(number: int, text: str, values: list[str]) -> Row:
        return Row(number, list(map(unguarded, values)) if _GUARD.search(text) else values)

    name, lines = source.name, source.lines()
    if not quoted:
        for number, line in enumerate(lines, 1):
            yield row(number, line, line.rstrip("\n").split(delimiter) if line != "\n" else [])
        return
    if len(delimiter) != 1:
        raise SpebertError(f"--delimiter={delimiter} has several characters: add --quoting=none.")
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_TEXT_CHARACTERS + 1))
    consumed: list[str] = []

    def remember(line: str) -> str:
        consumed.append(line)
        return line

    # The lenient reader allows a space after a closing mark; the pattern rejects all else that it
    # would let through, such as a mark that never closes.
    spaces = "[ \xa0]*"
    mark = re.escape(delimiter)
    cell = rf'(?:{spaces}"((?:[^"]++|"")*+)"{spaces}|(?! *")([^{mark}\n]*+))'
    each_cell = re.compile(mark + cell)
    well_formed = re.compile(rf"{cell}(?:{mark}{cell})*+\n?")
    reader = csv.reader(map(remember, lines), delimiter=delimiter, skipinitialspace=True)
    number = 1
    try:
        for values in reader:
            text = "".join(consumed)
            if '"' not in text:
                values = text.rstrip("\n").split(delimiter) if values else []  # Keeps spaces.
            elif not well_formed.fullmatch(text):
                raise _BadQuoteError(
                    f"{name}, line {number}: a quotation mark opens a cell and does not close it. "
                    "Fix the line, or pass --quoting=none if the marks are part of the text."
                )
            elif " " in text or "\xa0" in text:  # The reader drops some spaces, and adds others.
                cells = each_cell.findall(delimiter + text)
                values = [enclosed.replace('""', '"') or bare for enclosed, bare in cells]
            yield row(number, text, values)
            number += len(consumed)
            consumed.clear()
    except csv.Error as error:
        message = limits.too_long(f"{name}, line {number}")
        raise _BadQuoteError(f"{message} A quotation mark may have been left open.") from error


def _delimiter(source: Source, settings: TableSettings, hints: Hints, usual: str) -> str:
    if settings.delimiter:
        by_name = {name: mark for mark, name in _NAMES.items()} | {"\\t": "\t"}
        return by_name.get(settings.delimiter, settings.delimiter)
    if hint := _HINT.fullmatch(next(source.lines(), "")):
        return hint[1]
    if settings.quoting != "none" and (standard := _standard_delimiter(source)):
        return standard
    samples = {mark: [_sample(source, mark, quoted) for quoted in (True, False)] for mark in _NAMES}
    # Texts are full of commas, so a header that only one delimiter reveals is the best evidence.
    merits = {
        mark: (
            *max(_merit(rows, hints) for rows in samples[mark]),
            mark == "\t",
            mark == ";" and _decimal_commas(source) > 0,
            mark == usual,
        )
        for mark in _NAMES
    }
    best = max(merits, key=merits.__getitem__)
    names, evenness, *_ = merits[best]
    if names:
        return best
    first = next((line for line in source.lines() if line.strip()), "")
    rows = samples[best][0] or samples[best][1]
    lone_header = hints.is_usual_name(first.strip('"\n'))
    return _NO_DELIMITER if lone_header or evenness < 0.5 or _is_punctuation(rows, best) else best


def _merit(sample: list[list[str]], hints: Hints) -> tuple[int, float, int]:
    """The usual column names that a delimiter reveals; the share and count of rows of one width."""
    rows = [[cell.strip('" ') for cell in row] for row in sample]
    widths = collections.Counter(len(row) for row in rows if len(row) > 1)
    if not widths:
        return 0, 0.0, 0
    start = next(i for i, row in enumerate(rows) if len(row) > 1)
    names = sum(map(hints.is_usual_name, rows[start])) if start < 10 else 0
    # Title lines above a table do not count against it.
    table = len(rows) - (start if widths.total() > start else 0)
    evenness = max(widths.values()) / table
    if not names and len(rows) > start + 1 and start < 10:
        names = sum(map(hints.is_usual_name, rows[start + 1]))
    return (names if widths.total() * 2 > table else 0), evenness, max(widths.values())


def _survey(source: Source, delimiter: str, quoted: bool) -> _Survey:
    widths: collections.Counter[int] = collections.Counter()
    joined = None
    for line, values, _ in _rows(source, delimiter, quoted):
        if values:
            widths[len(values)] += 1
        if quoted and joined is None and any("\n" in str(value) for value in values):
            joined = line
    usual_width, count = widths.most_common(1)[0] if widths else (0, 0)
    return _Survey(widths.total() - count, usual_width, joined)


def _is_quoted(source: Source, delimiter: str, usual: str | None) -> bool:
    """Reads the file both ways, and takes the way that gives an even table."""
    # Tabs have no standard, and a lone mark must not join their rows.
    if delimiter != "\t" and _standard_delimiter(source) == delimiter:
        return True
    plain = _survey(source, delimiter, quoted=False)
    bare, enclosed = _quote_styles(source, delimiter)
    try:
        quoted = _survey(source, delimiter, quoted=True)
    except _BadQuoteError:
        # A file that quotes many cells has a broken one: it is not an unquoted file.
        if delimiter == "\t" and (bare or enclosed < 3):
            return False
        if enclosed or plain.uneven_rows > 3:
            raise
        return False
    if delimiter != "\t" and quoted.usual_width > 1 and not quoted.uneven_rows:
        return True
    if plain.uneven_rows != quoted.uneven_rows or plain.usual_width != quoted.usual_width:
        return quoted.uneven_rows <= plain.uneven_rows
    if bare and delimiter == "\t":
        return False  # A program that quotes would have quoted that cell too.
    if usual == "none" and not any('""' in line for line in source.lines()):
        return False
    is_in_doubt = quoted.first_joined_line and plain.usual_width > 1 and usual != "csv"
    if is_in_doubt and not _only_joins_prose(source, delimiter):
        raise SpebertError(
            f"{source.name}, line {quoted.first_joined_line}: a quotation mark opens here and "
            "closes on a later line, and the lines between look like rows of their own. Pass "
            "--quoting=none if they are, or --quoting=csv if they are one text."
        )
    return True


def _only_joins_prose(source: Source, delimiter: str) -> bool:
    """Whether the lines inside marks all lack the number that each row has in some column."""
    counts = [collections.Counter[int](), collections.Counter[int]()]
    for own, quoted in zip(counts, (True, False), strict=True):
        for row in _rows(source, delimiter, quoted):
            own.update([-1, *(i for i, cell in enumerate(row.values) if are_numbers([str(cell)]))])
    rows = counts[0].pop(-1)
    return any(rows - 1 <= count == counts[1][column] for column, count in counts[0].items())


def _quote_styles(source: Source, delimiter: str) -> tuple[int, int]:
    """Counts the cells with a mark in their middle only, and those enclosed in marks."""
    bare = enclosed = 0
    for line in source.lines():
        if '"' in line:
            for cell in line.split(delimiter):
                cell = cell.strip()
                bare += '"' in cell[1:-1].replace('""', "") and '"' not in (cell[0], cell[-1])
                enclosed += bool(re.fullmatch(r'"(?:[^"]++|"")*+"', cell))
    return bare, enclosed
