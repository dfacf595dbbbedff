"""Finds the line where a table's data starts, under any titles and header."""

import collections
import itertools
import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

from spebert_tf.core.errors import SpebertError, excerpt, some
from spebert_tf.core.settings.groups import TableSettings
from spebert_tf.data.tables.cells import NO_VALUE, are_numbers, name_key
from spebert_tf.data.tables.rows import Hints, Row, cell_text, width

_log = logging.getLogger(__name__)
_MOST_TITLE_ROWS = 20
_TITLE_WORD = re.compile(
    r"(?i)\b(export(ed)?|survey|report|results|feedback|(comment|review|response|ticket)s)\b"
)
_SURVEY_HEADER = re.compile(r"""\{["']ImportId["']:.*|Open-Ended Response""")
_Cells = list[list[str]]


class Start(NamedTuple):
    header: Row | None
    first_line: int


def find_start(name: str, sample: Sequence[Row], settings: TableSettings, hints: Hints) -> Start:
    """Finds the header among a table's first rows, or finds that there is none."""
    filled = [row for row in sample if width(row.values)]
    if not filled:
        return Start(None, 1)
    if settings.header_row is not None:
        return _as_told(name, filled, settings.header_row, hints)
    cells = [[cell_text(value).strip() for value in row.values] for row in filled]
    counts = [sum(map(bool, row)) for row in cells]
    usual_count = max(collections.Counter(counts).items(), key=lambda item: item[::-1])[0]
    # Only titles stand above a header, and a title is narrower than the table.
    wide = [i for i, count in enumerate(counts) if count >= min(usual_count, 2)]
    full = next(i for i, count in enumerate(counts) if count >= usual_count)
    # But the delimiter may split a title too. An empty line often sets such a one apart.
    after_gap = _after_gap(sample)
    asked = f"{settings.text_column or ''},{settings.text_pair_column or ''}".split(",")
    known = {name_key(c) for c in [*asked, *hints.names] if c and not c.isdigit()}
    named = {i: _count_names(cells, i, known, hints) for i in wide if i < _MOST_TITLE_ROWS}
    # Or it is as wide as the table, like the headings of groups of columns.
    is_known = any(name_key(cell) in known for row in cells[full + 1 : full + 2] for cell in row)
    last = full + (is_known or bool(_TITLE_WORD.search(cells[full][0])))
    likely = [i for i, n in named.items() if n > 1 or (n and (i <= last or i == after_gap))]
    if likely:
        return _under(name, filled, max(likely, key=lambda i: (named[i], i == after_gap)))
    # A row of data has cells for the values that it lacks, and a title has none.
    titles = _count_titles(sample) if usual_count == 1 or after_gap == wide[0] else 0
    titles = titles or wide[0] * all(len(row) == 1 for row in cells[: wide[0]])
    first = max(wide[0], titles)
    verdict = _is_header(cells[first], cells[first + 1 :], hints)
    if after_gap > first and _is_header(cells[after_gap], cells[after_gap + 1 :], hints):
        first, verdict = after_gap, verdict or None
    if verdict is None and not hints.headerless:
        raise SpebertError(
            f"{name}, line {filled[first].line}: cannot tell whether "
            f"{excerpt(', '.join(cells[first]))} names the columns. Pass "
            f"--header_row={filled[first].line} if it does, or --header_row=0 if it is data."
        )
    return _under(name, filled, first) if verdict else _under_titles(name, filled, titles)


def find_start_of_lines(
    name: str, sample: Sequence[Row], settings: TableSettings, hints: Hints
) -> Start:
    """The same for a text on each line. Such a file seldom has a header, so doubt stops nothing."""
    filled = [row for row in sample if width(row.values)]
    if settings.header_row is not None:
        header = next((row for row in sample if row.line == settings.header_row), None)
        return Start(header, header.line + 1 if header else 1)
    lines = [cell_text(row.values[0]).strip() for row in filled]
    titles = _count_titles(sample)
    for index, line in enumerate(lines[: min(4, len(sample) - 1)]):
        is_sure = line in hints.names or line.casefold() == "text"
        is_first = index in (0, _after_gap(sample)) or (index == 1 and _TITLE_WORD.search(lines[0]))
        if is_sure or (is_first and line.casefold() in hints.text_names):
            return Start(filled[index], filled[index].line + 1)
    is_set_apart = len(_blocks(sample)) == 2 and _after_gap(sample) == 1 and _may_be_title(lines[0])
    if lines and not titles and (is_set_apart or _stands_out(lines[0], lines[1:], hints)):
        has_year = re.search(r"\b(19|20)\d\d\b", lines[0])
        if _TITLE_WORD.search(lines[0]) and (has_year or not any(map(_is_unfinished, lines[1:]))):
            return _under_titles(name, filled, 1)
        _log.warning(
            "%s: %s is read as a text. If it is a title, pass --skip_rows=%d.",
            name, excerpt(lines[0]), filled[0].line,
        )  # fmt: skip
    return _under_titles(name, filled, titles)


def _as_told(name: str, filled: list[Row], line: int, hints: Hints) -> Start:
    """A row with the hinted names outranks `--header_row`, which was given for another file."""
    if not line:
        return Start(None, 1)
    known = set(map(name_key, hints.names))
    for index, row in enumerate(filled[: line + _MOST_TITLE_ROWS] if known else ()):
        if known <= {name_key(cell_text(value)) for value in row.values}:
            return _under(name, filled, index)
    for index, row in enumerate(filled):
        if row.line == line:
            return _under(name, filled, index)
    raise SpebertError(f"--header_row={line}: {name} has no row on that line.")


def _under(name: str, filled: list[Row], header: int) -> Start:
    """Qualtrics and SurveyMonkey put one or two more rows about the columns under the header."""
    more = filled[header + 1 : header + 3]
    while more and not any(_SURVEY_HEADER.fullmatch(cell_text(v)) for v in more[-1].values):
        more.pop()
    if more:
        lines = some(row.line for row in more)
        _log.warning("%s: left out the survey's further header rows, at line %s", name, lines)
    return Start(filled[header], filled[header + len(more)].line + 1)


def _under_titles(name: str, filled: list[Row], count: int) -> Start:
    if not count:
        return Start(None, 1)
    _log.warning(
        "%s: left out the title %s, at line %s. If it is data, pass --header_row=0.",
        name, excerpt(" ".join(map(cell_text, filled[0].values)).strip()),
        some(row.line for row in filled[:count]),
    )  # fmt: skip
    return Start(None, filled[count].line)


def _blocks(sample: Sequence[Row]) -> list[list[Row]]:
    """The runs of rows between empty ones."""
    runs = itertools.groupby(sample, lambda row: width(row.values) > 0)
    return [list(rows) for is_filled, rows in runs if is_filled]


def _after_gap(sample: Sequence[Row]) -> int:
    """The number of rows above an empty one, if they are few."""
    blocks = _blocks(sample)
    return len(blocks[0]) if len(blocks) > 1 and len(blocks[0]) < 4 else 0


def _count_titles(sample: Sequence[Row]) -> int:
    """Titles are no sentences, and an empty row sets them apart. But texts may be empty too."""
    if not (count := _after_gap(sample)):
        return 0
    above, *below = _blocks(sample)
    lines = [" ".join(map(cell_text, row.values)).strip() for row in above]
    rest = list(itertools.chain(*below))
    if len(rest) <= count or not _may_be_title(lines[0]):
        return 0
    if _TITLE_WORD.search(lines[0]) or width(above[0].values) < width(rest[0].values):
        return count
    # Without such a word, it must be unlike every text.
    texts = [cell_text(row.values[0]).strip() or "." for row in rest]
    is_odd = len(texts) > 4 and not any(map(_is_unfinished, texts))
    return count if is_odd and count == len(below) == 1 else 0


def _may_be_title(line: str) -> bool:
    return len(line.split()) <= 12 and line[-1] not in ".!?。>" and not line[0].islower()


def _count_names(cells: _Cells, index: int, known: set[str], hints: Hints) -> int:
    """The known or usual names in a row, without the values that happen to spell one."""
    row = cells[index]

    def recurs(column: int) -> bool:
        return any(r != row and r[column : column + 1] == [row[column]] for r in cells[index:])

    others = [i for i, cell in enumerate(row) if cell and not hints.is_usual_name(cell)]
    beside_data = bool(others) and all(_is_sentence(row[i]) or recurs(i) for i in others)

    def is_name(cell: str) -> bool:
        key = name_key(cell)
        may_be_text = key in hints.text_names and not key.startswith(("text", "sentence"))
        return key in known or (hints.is_usual_name(cell) and not (may_be_text and beside_data))

    return sum(is_name(cell) and not recurs(column) for column, cell in enumerate(row))


def _is_header(first: list[str], rest: _Cells, hints: Hints) -> bool | None:
    """Compares the first row with the columns under it. None means that they do not tell."""
    votes, doubt, short_over_prose = set(), False, 0
    columns = [[row[i] for row in rest if i < len(row) and row[i]] for i in range(len(first))]
    for cell, below in zip(first, columns, strict=True):
        if cell in NO_VALUE or cell.casefold() in ("na", "n/a", "nan", "null", "?") or not below:
            continue
        kinds = {_folded(value) for value in below}
        if are_numbers(below) and _folded(cell) not in kinds:
            votes.add(not are_numbers([cell]))
        elif _folded(cell) in kinds:
            votes.add(False)
        elif len(below) > 2 and all(map(_is_code, below)) and not re.search(r"\d", cell):
            return True  # It is above ids or dates, which no row lacks.
        elif len(kinds) * 3 <= len(below):  # A few values repeat, and this is none of them.
            wordier = len(cell.split()) > max(len(kind.split()) for kind in kinds) + 1
            if wordier or max(len(name.split()) for name in first) <= 3:
                votes.add(True)
            doubt = True
        elif len(cell.split()) <= 2 and _is_unfinished(cell):
            longer = sum(len(v.split()) > 2 or len(v) > 3 * len(cell) for v in below)
            short_over_prose += longer > 0.8 * len(below)
    if short_over_prose > 1 and not votes:
        return True
    if votes == {True} and any(map(_blends_in, first, columns)):
        return None  # It may be a row with a rare value.
    if len(votes) == 1:
        return votes.pop()
    if len(first) == 1 and _stands_out(first[0], columns[0], hints):
        return None
    return False if any(map(_is_sentence, first)) and not (votes or doubt) else None


def _blends_in(cell: str, below: list[str]) -> bool:
    """Whether a cell of several words is like the texts under it."""
    words = len(cell.split())
    if cell.endswith(("!", "。")) or (words > 1 and cell.endswith(".")):
        return words > 2 or not re.search(r"(?i)\b(no|nr|id)\.$", cell)
    alike = sum(1 < len(text.split()) <= words and not _is_code(text) for text in below)
    return len(set(below)) * 2 > len(below) and alike * 5 > len(below) and not cell.endswith("?")


def _stands_out(cell: str, below: list[str], hints: Hints) -> bool:
    """Whether the first of a column of texts might be its name, such as a survey's question."""
    if _TITLE_WORD.search(cell) and _may_be_title(cell) and len(cell.split()) <= 8:
        return len(below) > 1
    if len(below) < 5:
        return False
    if cell.endswith(("?", ":")):
        return not any(text.endswith(cell[-1]) for text in below)
    names_text = any(name_key(word) in hints.text_names for word in cell.split())
    is_short = _is_unfinished(cell) and len(cell.split()) <= 6
    return is_short and (names_text or not any(map(_is_unfinished, below)))


def _is_sentence(cell: str) -> bool:
    return len(cell.split()) > 3 or cell.endswith((".", "!", "。"))


def _is_unfinished(cell: str) -> bool:
    return cell[-1].isalnum()


def _is_code(cell: str) -> bool:
    """Such as "NHFT 919", "R_3kX9" or a date."""
    return len(cell.split()) <= 3 and bool(re.search(r"\d", cell))


def _folded(cell: str) -> str:
    return " ".join(cell.casefold().split())
