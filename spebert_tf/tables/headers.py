"""The usual column names, and finding the line where a table starts."""

import collections
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from spebert_tf.core.errors import SpebertError, excerpt
from spebert_tf.settings.groups import TableSettings
from spebert_tf.tables.cells import NO_VALUE, parse_number
from spebert_tf.tables.rows import Row, cell_text, width

_STEMS = ("text", "sentence", "sent", "question", "s")
FIRST_TEXT_NAMES = (*(stem + end for stem in _STEMS for end in "1a"), "premise")
PAIR_NAMES = ("textpair", *(stem + end for stem in _STEMS for end in "2b"), "hypothesis")
TEXT_NAMES = (
    "text", "texts", "sentence", "sentences", "review", "reviews", "reviewtext", "comment",
    "comments", "content", "body", "message", "tweet", "document", "utterance", "phrase",
    "feedback", "description", "question", "query", *FIRST_TEXT_NAMES,
)  # fmt: skip
LABEL_NAMES = (
    "label", "labels", "class", "category", "sentiment", "polarity", "target", "intent", "topic",
    "tag", "goldlabel", "isduplicate", "isparaphrase", "y",
)  # fmt: skip
SCORE_NAMES = (
    "score",
    "scores",
    "similarity",
    "relatedness",
    "relatednessscore",
    "rating",
    "stars",
)
OTHER_KEYS = "other_keys"  # The column that the rare keys of JSON rows share.
ID_NAMES = ("id", "idx", "index", "row", "pairid", "unnamed0")
# These help to tell the problem, but are not sure enough to reveal a header.
LABEL_SET_NAMES = (
    "labels",
    "tags",
    "categories",
    "classes",
    "topics",
    "genres",
    "emotions",
    "intents",
)
RARER_LABEL_NAMES = ("emotion", "genre", "stance")
MEASURE_NAMES = ("score", "scores", "similarity", "relatedness", "relatednessscore")
QUESTION_NAMES = ("question", "query", "anchor", "prompt", "questions")
ANSWER_NAMES = (
    "answer", "answers", "response", "reply", "passage", "document", "context", "positive",
    "sentence", "target",
)  # fmt: skip
TITLE_NAMES = ("title", "headline", "subject", "reviewtitle")
_USUAL = {*TEXT_NAMES, *PAIR_NAMES, *LABEL_NAMES, *SCORE_NAMES, *ID_NAMES} - {"y", "sa", "sb"}
_TITLE_ROWS = 20


class Start(NamedTuple):
    """Where a table's data begins."""

    header: Row | None
    first_line: int
    width: int


def name_key(name: str) -> str:
    """A column name without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name).casefold() or name.strip()


def is_usual_name(cell: str) -> bool:
    return bool(re.fullmatch(r"\s*\w[\w :-]{0,30}\s*", cell)) and name_key(cell) in _USUAL


def find_start(
    name: str,
    sample: Sequence[Row],
    settings: TableSettings,
    known: Collection[str] = (),
    *,
    expect_none: bool = False,
) -> Start:
    """Finds the header among a file's first rows, or finds that there is none.

    A row with the `known` names, those of training's text columns, outranks `--header_row`, which
    was given for the training file. `expect_none` says that training's file of this form had none.
    """
    filled = [row for row in sample if width(row.values)]
    if not filled:
        return Start(None, 1, 1)
    widest = max(width(row.values) for row in filled)
    for row in (
        filled[: (settings.header_row or 0) + _TITLE_ROWS] if known and settings.header_row else ()
    ):
        if {*map(name_key, known)} <= {name_key(cell_text(value)) for value in row.values}:
            return _under(row, widest)
    if settings.header_row == 0:
        return Start(None, 1, widest)
    if settings.header_row:
        for row in filled:
            if row.line == settings.header_row:
                return _under(row, widest)
        raise SpebertError(f"--header_row={settings.header_row}: {name} has no row on that line.")

    cells = [[cell_text(value).strip() for value in row.values] for row in filled]
    counts = [sum(map(bool, row)) for row in cells]
    usual_count = max(collections.Counter(counts).items(), key=lambda item: item[::-1])[0]
    asked = f"{settings.text_column or ''},{settings.text_pair_column or ''}".split(",")
    wanted = {name_key(column) for column in [*asked, *known] if column and not column.isdigit()}
    named = {
        index: sum(
            (name_key(cell) in wanted and not _recurs(cells, index, column))
            or _is_name(cells, index, column)
            for column, cell in enumerate(row)
        )
        for index, row in enumerate(cells[:_TITLE_ROWS])
        if counts[index] >= min(usual_count, 2)
    }
    # Only titles stand above a header, and a title is narrower than the table.
    first = next(i for i, count in enumerate(counts) if count >= min(usual_count, 2))
    full = next(i for i, count in enumerate(counts) if count >= usual_count)
    # But the delimiter may split a title too. An empty line often sets such a one apart.
    gaps = (i for i in range(1, min(len(filled), 4)) if _skips_a_line(filled[i - 1], filled[i]))
    after_gap = next(gaps, 0)
    likely = [
        i for i, names in named.items() if names > 1 or (names and (i <= full or i == after_gap))
    ]
    if likely:
        return _under(filled[max(likely, key=lambda i: (named[i], i == after_gap))], widest)
    verdict = _looks_like_header(cells[first], cells[first + 1 :])
    if after_gap > first and _looks_like_header(cells[after_gap], cells[after_gap + 1 :]):
        first, verdict = after_gap, verdict or None
    if verdict is None and not expect_none:
        raise SpebertError(
            f"{name}, line {filled[first].line}: cannot tell whether "
            f"{excerpt(', '.join(cells[first]))} names the columns. Pass "
            f"--header_row={filled[first].line} if it does, or --header_row=0 if it is data."
        )
    return _under(filled[first], widest) if verdict else Start(None, 1, widest)


def _under(header: Row, widest: int) -> Start:
    # Cells past the last name count only if the header has a (blank) cell for them.
    return Start(header, header.line + 1, min(len(header.values), widest))


def _skips_a_line(row: Row, following: Row) -> bool:
    return following.line > row.line + 1 + sum(cell_text(v).count("\n") for v in row.values)


def _is_name(cells: list[list[str]], index: int, column: int) -> bool:
    """Whether a cell is a usual name, and not a text or a label that happens to spell one."""
    row, cell = cells[index], cells[index][column]
    if not is_usual_name(cell) or _recurs(cells, index, column):
        return False
    others = [i for i, other in enumerate(row) if other and not is_usual_name(other)]
    if name_key(cell) not in TEXT_NAMES[4:] or not others:
        return True
    is_data = (_is_sentence(row[i]) or _recurs(cells, index, i) for i in others)
    return not all(is_data)


def _is_sentence(cell: str) -> bool:
    return len(cell.split()) > 3 or cell.endswith((".", "!", "。"))


def _recurs(cells: list[list[str]], index: int, column: int) -> bool:
    """Whether a cell is a label of other rows too, as "question" might be."""
    row = cells[index]
    return any(
        other != row and other[column : column + 1] == [row[column]] for other in cells[index:]
    )


def _looks_like_header(first: list[str], rest: list[list[str]]) -> bool | None:
    """Compares the first row with the columns under it. None means that they do not tell."""
    votes, doubt, short_over_prose = set(), False, 0
    for column, cell in enumerate(first):
        below = [row[column] for row in rest if column < len(row) and row[column]]
        if cell in NO_VALUE or cell.casefold() in ("na", "n/a", "nan", "null", "?") or not below:
            continue
        kinds = {_folded(value) for value in below}
        if all(parse_number(value) is not None for value in below):
            votes.add(parse_number(cell) is None)
        elif _folded(cell) in kinds:
            votes.add(False)
        elif len(kinds) * 3 <= len(below):  # A column of labels, and this is none of them.
            wordier = len(cell.split()) > max(len(kind.split()) for kind in kinds) + 1
            if wordier or max(len(name.split()) for name in first) <= 3:
                votes.add(True)
            doubt = True
        elif len(cell.split()) <= 2 and cell[-1].isalnum():
            short_over_prose += sum(
                len(v.split()) > 2 or len(v) > 3 * len(cell) for v in below
            ) > 0.8 * len(below)
    if short_over_prose > 1 and not votes:
        return True
    if votes == {True} and any(_blends_in(cell, i, rest) for i, cell in enumerate(first)):
        return None  # It may be a row with a rare label.
    if len(votes) == 1:
        return votes.pop()
    if len(first) == 1 and _stands_out(first[0], [row[0] for row in rest if row[0]]):
        return None
    return False if any(map(_is_sentence, first)) and not (votes or doubt) else None


def _blends_in(cell: str, column: int, rest: list[list[str]]) -> bool:
    """Whether a cell of several words is like the texts under it."""
    below = [row[column] for row in rest if column < len(row) and row[column]]
    words = len(cell.split())
    if cell.endswith(("!", "。")) or (words > 1 and cell.endswith(".")):
        return words > 2 or not re.search(r"(?i)\b(no|nr|id)\.$", cell)
    alike = sum(1 < len(text.split()) <= words for text in below)
    return len(set(below)) * 2 > len(below) and alike * 5 > len(below) and not cell.endswith("?")


def _stands_out(cell: str, below: list[str]) -> bool:
    """Whether the first of a column of texts might be its name, such as a survey's question."""
    if len(below) < 5:
        return False
    if cell.endswith(("?", ":")):
        return not any(text.endswith(cell[-1]) for text in below)
    names_text = any(name_key(word) in TEXT_NAMES for word in cell.split())
    unfinished = cell[-1].isalnum() and len(cell.split()) <= 6
    return unfinished and (names_text or not any(text[-1].isalnum() for text in below))


def _folded(cell: str) -> str:
    return " ".join(cell.casefold().split())
