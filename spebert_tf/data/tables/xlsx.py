"""Reads and writes Excel workbooks."""

import collections
import contextlib
import datetime
import errno
import functools
import itertools
import logging
import math
import os
import re
import tempfile
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from spebert_tf.core.errors import SpebertError, some
from spebert_tf.core.settings.groups import TableSettings
from spebert_tf.data.tables import limits
from spebert_tf.data.tables.cells import clean_text
from spebert_tf.data.tables.rows import (
    HIDDEN,
    Column,
    Grid,
    Row,
    WriteChunk,
    cell_text,
    single_columns,
    width,
)
from spebert_tf.data.tables.source import Source, reading_as

_log = logging.getLogger(__name__)
_MOST_ROWS = 1_048_576
_MOST_CHARACTERS = 32_767
_ESCAPED = re.compile("_x(00[01][0-9A-Fa-f]|005[Ff]|FFF[EF])_")
_MOST_EMPTY_CELLS = 10_000_000


class _Sheet:
    """A worksheet, through openpyxl's parser. Its `iter_rows` would pad a row to its last formatted
    cell, and tells of no hidden row or merged cell.
    """

    def __init__(self, source: Source, sheet: Any) -> None:
        """One pass finds the extent of what is filled, and what is stored apart from the rows."""
        self._source, self._sheet, self.title = source, sheet, sheet.title
        self.uncomputed: dict[str, None] = {}  # The formulas that no program has evaluated.
        self.hidden: set[int] = set()
        self._merged: dict[int, list[tuple[int, int]]] = {}  # By first row: column and last row.
        self.height = self._width = count = filled = long = 0
        for number, cells in self._cells():
            if own := [(column, value) for column, value in cells.items() if width([value])]:
                self.height, self._width = number, max(self._width, *(c + 1 for c, _ in own))
                count, filled = count + 1, filled + len(own)
                long += sum(n for _, v in own if (n := len(str(v))) > limits.LONG_VALUE)
                limits.check_expansion(source.name, long, source.packed_size)
        self.is_sparse = count * self._width > max(_MOST_EMPTY_CELLS, 1000 * filled)

    def _cells(self) -> Iterator[tuple[int, dict[int, object]]]:
        from openpyxl.cell.read_only import ReadOnlyCell
        from openpyxl.worksheet._reader import FORMULA_TAG, WorkSheetParser

        def parse_cell(element: Any) -> Any:
            cell = ReadOnlyCell(sheet, **WorkSheetParser.parse_cell(parser, element))
            is_empty = cell.value is None and cell.data_type == "n"
            if is_empty and element.find(FORMULA_TAG) is not None:
                self.uncomputed[cell.coordinate] = None
            return cell

        sheet, book = self._sheet, self._sheet.parent
        with reading_as(self._source, "xlsx"), sheet._get_source() as xml:
            dates = book.epoch, book._date_formats, book._timedelta_formats
            parser = WorkSheetParser(xml, sheet._shared_strings, True, *dates)
            parser.parse_cell = parse_cell
            for number, cells in parser.parse():
                if not 0 < number <= _MOST_ROWS:
                    raise ValueError(f"it has a row {number:,}")
                if parser.row_dimensions.pop(str(number), {}).get("hidden") in ("1", "true"):
                    self.hidden.add(number)
                yield number, {cell.column - 1: _shown(cell) for cell in cells}
            self._merged = collections.defaultdict(list)
            for span in parser.merged_cells.mergeCell if parser.merged_cells else ():
                self._merged[span.min_row].append((span.min_col - 1, span.max_row))

    def rows(self, *, mark_hidden: bool) -> Iterator[Row]:
        """A merged cell's value belongs to each row beside it that holds anything."""
        spans: list[tuple[int, int, object]] = []
        last = 0
        for number, cells in itertools.takewhile(lambda row: row[0] <= self.height, self._cells()):
            yield from (Row(empty, [None]) for empty in range(last + 1, number))
            last, spans = number, [span for span in spans if span[1] >= number]
            if spans and width(list(cells.values())):
                cells |= {column: value for column, _, value in spans}
            spans += [(i, end, cells.get(i)) for i, end in self._merged.get(number, ())]
            count = min(max(cells, default=0) + 1, self._width)
            aside = HIDDEN if mark_hidden and number in self.hidden else ""
            yield Row(number, list(map(cells.get, range(count))), aside)


def read_xlsx(source: Source, settings: TableSettings, usual_sheet: str | None) -> Grid:
    import openpyxl

    with reading_as(source, "xlsx"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # openpyxl warns about styles, which we do not read.
        with source.open() as file, zipfile.ZipFile(file) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
        limits.check_unpacked_size(source.name, size)
        limits.check_expansion(source.name, size, source.packed_size)
        sheets = openpyxl.load_workbook(source.open(), read_only=True, data_only=True).worksheets
        if settings.sheet is None:
            visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
            groups = [[sheet for sheet in visible if sheet.title == usual_sheet], visible]
            filled = ([s for own in group if (s := _Sheet(source, own)).height] for group in groups)
            chosen = next(filter(None, filled), None) or [_Sheet(source, s) for s in sheets[:1]]
        else:
            wanted = settings.sheet.strip().casefold()
            named = [s for s in sheets if s.title.strip().casefold() == wanted]
            named = named or [s for i, s in enumerate(sheets, 1) if str(i) == wanted]
            chosen = [_Sheet(source, sheet) for sheet in named]
    if len(chosen) != 1:
        raise SpebertError(
            f"{source.name} has the sheets {some(repr(s.title) for s in sheets)}. "
            "Choose one of them with --sheet."
        )
    (sheet,) = chosen
    if sheet.is_sparse:
        raise SpebertError(f"{source.name} has filled cells far outside its table. Delete them.")
    if sheet.uncomputed:
        _log.warning(
            "%s: the formulas in %s have no stored value, and are read as empty. Open and save "
            "the file in a spreadsheet program.", source.name, some(sheet.uncomputed, 5),
        )  # fmt: skip
    rows = functools.partial(sheet.rows, mark_hidden=not settings.hidden_rows)
    form = {"format": "xlsx", "sheet": sheet.title}
    return Grid(f"xlsx, sheet {sheet.title!r}", rows, None, "row", form)


def _shown(cell: Any) -> object:
    """A cell's value, with its control characters and the zeros that pad an id."""
    value = cell.value
    if isinstance(value, str):  # Excel stores a control character as `_x000B_`.
        text = _ESCAPED.sub(lambda match: chr(int(match[1], 16)), value)
        return re.sub("\r\n?", "\n", text)
    if type(value) is int and value >= 0 and (pieces := _id_format(cell.number_format)):
        digits = str(value).zfill(len(pieces) - 1)
        spare = len(digits) - len(pieces) + 2  # The first place takes any further digits.
        places = [digits[:spare], *digits[spare:], ""]
        return "".join(itertools.chain(*zip(pieces, places, strict=True)))
    return value


@functools.cache
def _id_format(number_format: str) -> list[str] | None:
    """What stands around the digits of a format such as `000000`, `00000-0000` or `"A"000`."""
    pieces = [""]
    for quoted, escaped, other in re.findall(r'"([^"]*)"|\\(.)|(.)', number_format.split(";")[0]):
        if other == "0":
            pieces.append("")
        elif other in "- ()/+":
            pieces[-1] += quoted + escaped + other
        else:
            return None
    return pieces if len(pieces) > 2 else None


@contextlib.contextmanager
def chunk_writer(path: Path, names: Sequence[str]) -> Iterator[WriteChunk]:
    """A text goes into a text cell, which no spreadsheet runs as a formula."""
    import openpyxl.writer.excel

    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    numbers = itertools.count(1)

    def cell(value: object) -> object:
        if isinstance(value, float) and not math.isinf(value):
            return None if math.isnan(value) else float(value)
        is_whole = isinstance(value, int) and abs(value) < 10**15  # Excel keeps 15 digits.
        is_date = isinstance(value, datetime.date) and not getattr(value, "tzinfo", None)
        if is_whole or is_date or value is None:
            return value
        unsafe = "[\0-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)"
        text = re.sub(unsafe, lambda m: f"_x{ord(m[0]):04X}_", clean_text(cell_text(value)))
        if len(text) > _MOST_CHARACTERS:
            raise _too_large(f"{_MOST_CHARACTERS:,} characters in a cell")
        text_cell = openpyxl.cell.WriteOnlyCell(sheet, text)
        text_cell.data_type = "s"
        return text_cell

    def write(columns: Sequence[Column]) -> None:
        for values in zip(*single_columns(columns), strict=True):
            if next(numbers) > _MOST_ROWS:
                raise _too_large(f"{_MOST_ROWS:,} rows")
            sheet.append(list(map(cell, values)))

    # `book.save` would leave its files open after an error, to fail again when they are collected.
    try:
        write([[name] for name in names])
        yield write
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            openpyxl.writer.excel.ExcelWriter(book, archive).write_data()
    except Exception as error:
        if type(error).__name__ != "SerialisationError":  # lxml's, if openpyxl found lxml.
            raise
        code = getattr(errno, str(error).removeprefix("IO_"), errno.EIO)
        raise OSError(code, f"{os.strerror(code)} in {tempfile.gettempdir()}") from error
    finally:
        with contextlib.suppress(Exception):  # It is closed already, or its disk is full.
            sheet.close()


def _too_large(limit: str) -> SpebertError:
    return SpebertError(f"An xlsx file holds at most {limit}. Write .parquet or .jsonl instead.")
