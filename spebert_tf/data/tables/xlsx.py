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
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from spebert_tf.core.errors import SpebertError, some
from spebert_tf.core.settings.groups import TableSettings
from spebert_tf.data.tables import limits
from spebert_tf.data.tables.cells import clean_text
from spebert_tf.data.tables.rows import (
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
_MERGED = re.compile(rb"""mergeCell\s+ref=["']([A-Z]{1,3})(\d{1,7}):[A-Z]{1,3}(\d{1,7})""")


def read_xlsx(source: Source, settings: TableSettings, usual_sheet: str | None) -> Grid:
    import openpyxl

    with reading_as(source, "xlsx"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # openpyxl warns about styles, which we do not read.
        with source.open() as file, zipfile.ZipFile(file) as archive:
            limits.check_unpacked_size(source.name, sum(i.file_size for i in archive.infolist()))
        book, formulas = (
            openpyxl.load_workbook(source.open(), read_only=True, data_only=only)
            for only in (True, False)
        )

    def rows(sheet: Any) -> Iterator[Row]:
        with reading_as(source, "xlsx"):
            sheet.reset_dimensions()  # Some programs state a wrong size, which would drop rows.
            for number, cells in enumerate(sheet.iter_rows(), 1):
                yield Row(number, list(map(_shown, cells)) or [None])

    sheets = book.worksheets
    if settings.sheet is None:
        visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
        chosen = [s for s in visible if any(width(row.values) for row in rows(s))] or sheets[:1]
        chosen = [sheet for sheet in chosen if sheet.title == usual_sheet] or chosen
    else:
        wanted = settings.sheet.strip().casefold()
        chosen = [s for s in sheets if s.title.strip().casefold() == wanted]
        chosen = chosen or [s for i, s in enumerate(sheets, 1) if str(i) == wanted]
    if len(chosen) != 1:
        raise SpebertError(
            f"{source.name} has the sheets {some(repr(s.title) for s in sheets)}. "
            "Choose one of them with --sheet."
        )
    with reading_as(source, "xlsx"):
        merged = _merged_down(chosen[0])
        if cells := _uncomputed(chosen[0], formulas[chosen[0].title]):
            _log.warning(
                "%s: the formulas in %s have no stored value, and are read as empty. Open and save "
                "the file in a spreadsheet program.",
                source.name,
                some(cells, 5),
            )
    return Grid(
        f"xlsx, sheet {chosen[0].title!r}",
        lambda: _filled_down(rows(chosen[0]), merged),
        None,
        "row",
        {"format": "xlsx", "sheet": chosen[0].title},
    )


def _uncomputed(values: Any, formulas: Any) -> list[str]:
    """The cells of a sheet whose formula no program has evaluated."""
    values.reset_dimensions()
    formulas.reset_dimensions()
    written, stored = (
        itertools.chain.from_iterable(sheet.iter_rows()) for sheet in (formulas, values)
    )
    return [
        cell.coordinate
        for cell, result in zip(written, stored, strict=False)
        if cell.data_type == "f" and result.value is None and result.data_type == "n"
    ]


def _merged_down(sheet: Any) -> dict[int, list[tuple[int, int]]]:
    """By first row, the column and the last row of each merged cell."""
    from openpyxl.utils import column_index_from_string

    merged = collections.defaultdict(list)
    with sheet._get_source() as xml:  # openpyxl lists them only if it loads every cell.
        for column, first, last in _MERGED.findall(xml.read()):
            merged[int(first)].append((column_index_from_string(column.decode()) - 1, int(last)))
    return merged


def _filled_down(rows: Iterable[Row], merged: dict[int, list[tuple[int, int]]]) -> Iterator[Row]:
    """A merged cell's value belongs to each row beside it that holds anything."""
    spans: list[tuple[int, int, object]] = []
    for number, values in rows:
        cells = list(values)
        spans = [span for span in spans if span[1] >= number]
        for column, _, value in spans if width(cells) else ():
            cells += [None] * (column + 1 - len(cells))
            cells[column] = value
        spans += [(i, last, cells[i]) for i, last in merged.get(number, ()) if i < len(cells)]
        yield Row(number, cells)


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
