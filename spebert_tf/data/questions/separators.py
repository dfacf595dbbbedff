"""Cells of labels: whether a column has several in each, and where one label ends."""

import collections
import itertools
import json
import logging
import re
from collections.abc import Callable, Collection, Iterable, Sequence

from spebert_tf.core.errors import excerpt, some
from spebert_tf.data.questions.base import AnswerColumns, CellError, Cells
from spebert_tf.data.questions.spelling import label_key, label_spelling, list_items, parse_mark
from spebert_tf.data.tables.cells import NO_VALUE

_log = logging.getLogger(__name__)

SEPARATOR = "|"
_BRACKETED = re.compile(r"""[\[{].*['":].*[]}]""", re.DOTALL)
_VECTOR = re.compile(r"\[\s*[01](\.0*)?(\s*[, ]\s*[01](\.0*)?)+\s*\]")
SEPARATORS = (SEPARATOR, ";", ",", "#", "\n", " ")
_BARE_LIST = re.compile(r"""[\[{]([^][{}"':]*)[]}]""")  # As Spark and PostgreSQL print one.
_MOST_PIECES = 12  # Of a label that has the separator in its name.
_Parts = collections.Counter[tuple[str, ...]]  # The rows of each cell, as the keys of its labels.


def key_of(label: str) -> str:
    return label_key(label_spelling(label))


def split_labels(cell: str, separator: str, whole: Collection[str] = ()) -> list[str]:
    """`whole` are the keys of the labels that have the separator in their names."""
    if (items := list_items(cell)) is not None:
        return items
    if bare := _BARE_LIST.fullmatch(cell):
        return bare[1].split(",")
    pieces, labels = cell.split(separator), []
    while whole and pieces:
        sizes = range(min(len(pieces), _MOST_PIECES), 1, -1)
        size = next((n for n in sizes if key_of(separator.join(pieces[:n])) in whole), 1)
        labels.append(separator.join(pieces[:size]))
        del pieces[:size]
    return labels or pieces


def names_with_commas(cells: Sequence[str]) -> set[str]:
    """The keys of labels such as "Billing, refunds and prices", whose pieces never occur apart."""
    counts = collections.Counter(cell for cell in cells if cell and list_items(cell) is None)
    before, after = collections.defaultdict(set), collections.defaultdict(set)
    rows: collections.Counter[str] = collections.Counter()
    for cell, count in counts.items():
        for first, second in itertools.pairwise(["", *map(key_of, cell.split(",")), ""]):
            after[first].add(second)
            before[second].add(first)
            rows[second] += count
    has_capitals = not any(cell[0].islower() for cell in counts)

    def continues(piece: str, previous: str) -> bool:
        own, earlier = key_of(piece), key_of(previous)
        if not piece.startswith(" ") or "" in before[own] or "" in after[earlier]:
            return False
        inseparable = len(before[own]) == len(after[earlier]) == 1 < rows[own]
        return inseparable or (has_capitals and piece.lstrip()[:1].islower())

    names: list[list[str]] = []
    for pieces in (cell.split(",") for cell in counts):
        names.append(pieces[:1])
        for previous, piece in itertools.pairwise(pieces):
            if continues(piece, previous):
                names[-1].append(piece)
            else:
                names.append([piece])
    return {key_of(",".join(name)) for name in names if len(name) > 1}


def find_separator(cells: Sequence[str], *, plural: bool = False, sure: bool = False) -> str | None:
    """What stands between the labels of a cell, or None if each cell is one label.

    Args:
        cells: those that are filled.
        plural: the column has a name such as "tags", so less evidence will do.
        sure: the column is known to hold several labels a row.
    """
    counts = collections.Counter(cells)
    lists = [cell for cell in counts if list_items(cell) is not None]
    if len(lists) * 2 > len(counts):
        return SEPARATOR
    lists += filter(_BARE_LIST.fullmatch, counts)
    best, found = 0.0, None
    for separator in SEPARATORS if plural or sure else SEPARATORS[:-1]:
        if not any(separator in cell for cell in counts) and not (lists and separator == SEPARATOR):
            continue
        whole = names_with_commas(cells) if separator == "," else ()
        parts: _Parts = collections.Counter()
        for cell, count in counts.items():
            parts[tuple(filter(None, map(key_of, split_labels(cell, separator, whole))))] += count
        if (score := _evidence(parts, separator, plural=plural, sure=sure)) > best:
            best, found = score, separator
            if separator == SEPARATOR:
                break
    return found


def _evidence(parts: _Parts, separator: str, *, plural: bool, sure: bool) -> float:
    """Labels recur in other company, and the pieces of one label's name do not. 0 is too little."""
    joined = [cell for cell in parts if len(cell) > 1]
    if not joined:
        return 0
    company = collections.Counter(itertools.chain.from_iterable(map(set, parts)))
    pieces = list(itertools.chain.from_iterable(joined))
    recurring = sum(company[piece] > 1 for piece in pieces) / len(pieces)
    rows = sum(parts[cell] for cell in joined)
    is_common = rows * 50 > parts.total() or (separator == SEPARATOR and rows > 2)
    # A path such as "Home|Garden|Tools" ends in a word of its own, and "very" ends nothing.
    is_path = all(company[cell[-1]] == 1 and cell[:1] not in parts for cell in joined)
    commonest = max(pieces, key=company.__getitem__)
    is_phrase = separator == " " and not any(cell[-1:] == (commonest,) for cell in parts)
    is_usual = separator == SEPARATOR or (separator in ";," and (plural or sure))
    if is_usual and (sure or (is_common and recurring and not is_path)):
        return 1 + recurring
    varies = len(set(map(len, parts))) > 1
    is_likely = recurring > 0.5 and varies and not (is_path or is_phrase)
    return recurring if is_likely and (is_common or sure) else 0


def separator_for(cells: Sequence[str], labels: Sequence[str], usual: str | None) -> str:
    """Of a model's `labels`: the separator that leaves the most cells with only those."""
    known, distinct = set(map(key_of, labels)), set(cells)

    def readable(separator: str) -> int:
        whole = {key for key in known if separator in key}
        split = (split_labels(cell, separator, whole) for cell in distinct)
        return sum(known.issuperset(filter(None, map(key_of, own))) for own in split)

    return max([usual or SEPARATOR, *SEPARATORS], key=readable)


def spell_set(labels: Sequence[str]) -> str:
    """A cell that `read_set` reads back."""
    if any(SEPARATOR in label or label.startswith(("[", "{", "(")) for label in labels):
        return json.dumps(list(labels), ensure_ascii=False)
    return SEPARATOR.join(labels)


def read_set(text: str) -> tuple[str, ...]:
    """Of a cell that we wrote: `a|b` or a JSON list."""
    items = list_items(text)
    return _spelled(text.split(SEPARATOR) if items is None else items)


def _spelled(labels: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted({*map(label_spelling, labels)} - NO_VALUE))


def label_splitter(columns: AnswerColumns, *, several: bool) -> Callable[[Cells], tuple[str, ...]]:
    """From a row's cells to its labels, in whichever way the whole table spells them."""
    names, rows, known = columns.names, columns.rows, columns.known
    distinct = set(rows)
    if len(names) > 1 and _are_marks({cell for row in distinct for cell in row}):
        return lambda cells: _spelled(itertools.compress(names, map(_mark, cells)))
    if several and _are_vectors([row[0] for row in distinct if row[0]]):
        return lambda cells: _spelled(
            str(index)
            for index, mark in enumerate(re.findall(r"([01])\.?0*", cells[0]))
            if mark == "1"
        )
    if not several and len(names) == 1:
        return lambda cells: _spelled(
            (None if cells[0] in known else list_items(cells[0])) or cells
        )
    mark = columns.separator or SEPARATOR
    whole = {key_of(label) for label in known if mark in label}
    if mark.strip() == "," and not known:
        whole = names_with_commas([cell for row in rows for cell in row])
        if whole:
            _log.info("Reading as one label each: %s", some(map(excerpt, sorted(whole))))

    def split(cells: Cells) -> tuple[str, ...]:
        if any(_BRACKETED.fullmatch(cell) and list_items(cell) is None for cell in cells):
            raise CellError('is not a list of labels such as ["a", "b"]. Fix it')
        return _spelled(label for cell in cells for label in split_labels(cell, mark, whole))

    return split


def spells_no_labels(rows: Sequence[Cells]) -> bool:
    """Whether a file has a way to say "none of the labels", so that a blank row is unlabelled."""
    distinct = set(rows)
    cells = {cell for row in distinct for cell in row}
    is_wide = any(len(row) > 1 for row in distinct) and _are_marks(cells)
    return "[]" in cells or (is_wide and any(parse_mark(cell) is False for cell in cells))


def _are_marks(cells: set[str]) -> bool:
    filled = cells - {""}
    return sum(parse_mark(cell) is not None for cell in filled) * 2 >= len(filled)


def _mark(cell: str) -> bool:
    mark = parse_mark(cell) if cell else False
    if mark is None:
        raise CellError(f"has {excerpt(cell)} where a column for each label takes 0 or 1. Fix it")
    return mark


def _are_vectors(cells: Sequence[str]) -> bool:
    """Lists of zeros and ones of one length have a place for each label."""
    lengths = {len(re.findall(r"[01]\.?0*", cell)) for cell in cells}
    return len(lengths) == 1 and all(map(_VECTOR.fullmatch, cells))
