"""The formats with typed cells: JSON, JSON Lines, xlsx and Parquet."""

import contextlib
import itertools
import json
import logging
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from typing import Any

from spebert_tf.core.errors import SpebertError, some
from spebert_tf.data import limits
from spebert_tf.data.headers import is_usual_name
from spebert_tf.data.rows import Grid, Row, width
from spebert_tf.data.source import Source
from spebert_tf.settings.groups import TableSettings

_log = logging.getLogger(__name__)
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[][{}]', re.DOTALL)


def read_json_lines(source: Source) -> Grid:
    def items() -> Iterator[tuple[int, Any]]:
        for number, line in enumerate(source.lines(), 1):
            if line.strip():
                yield number, _parse_json(line.rstrip("\n"), source.name, number)

    return _json_grid(source, "JSON Lines", items, "line")


def read_json(source: Source) -> Grid:
    """Reads a list of rows, alone or under one key, or an object of columns."""
    starts = [line.strip() for line in itertools.islice(source.lines(2**62), 2)]
    if len(starts) == 2 and starts[0].endswith("}") and starts[1].startswith("{"):
        return read_json_lines(source)  # Many programs give JSON Lines this ending.
    document = _parse_json("".join(source.lines(2**62)), source.name, 1)
    if isinstance(document, dict):
        document = _unwrapped(document)
    if not isinstance(document, list):
        raise SpebertError(f"{source.name} holds no table. It should be a list of objects.")
    return _json_grid(source, "JSON", lambda: enumerate(document, 1), "item")


def _unwrapped(document: dict[str, Any]) -> list[Any] | None:
    values = list(document.values())
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        return [document["columns"], *document["data"]]
    tables = [v for v in values if isinstance(v, list) and v and isinstance(v[0], dict)]
    if tables:
        return tables[0] if len(tables) == 1 else None
    if values and all(isinstance(v, list) and len(v) == len(values[0]) for v in values):
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if values and all(isinstance(v, dict) and v.keys() == values[0].keys() for v in values):
        named = any(map(is_usual_name, document)) and not any(map(is_usual_name, values[0]))
        if named or all(key.isdigit() for key in values[0]):  # By column, as pandas writes.
            document = {key: {name: c[key] for name, c in document.items()} for key in values[0]}
        return [{"index": key} | row for key, row in document.items()]
    return [document] if not any(isinstance(v, list | dict) for v in values) else None


def _parse_json(text: str, name: str, first_line: int) -> Any:
    if text.count("[") + text.count("{") > limits.MAX_JSON_DEPTH:
        depth = 0
        for token in _JSON_TOKEN.finditer(text):
            depth += (token[0] in ("[", "{")) - (token[0] in ("]", "}"))
            if depth > limits.MAX_JSON_DEPTH:
                line = first_line + text.count("\n", 0, token.start())
                raise SpebertError(
                    f"{name}, line {line}: JSON is nested deeper than the limit of "
                    f"{limits.MAX_JSON_DEPTH}. Flatten it."
                )
    try:
        return json.loads(text, strict=False)
    except ValueError as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        reason = getattr(error, "msg", error)
        raise SpebertError(f"{name}, line {line}: this is not valid JSON ({reason}).") from error


def _json_grid(
    source: Source, description: str, items: Callable[[], Iterator[tuple[int, Any]]], unit: str
) -> Grid:
    keys: dict[str, None] = {}
    kind = None
    for number, item in items():
        kind = kind or type(item)
        if type(item) is not kind or kind not in (dict, list, str):
            raise SpebertError(
                f"{source.name}, {unit} {number}: the rows must be all objects, all lists or all "
                "strings."
            )
        if kind is dict:
            keys.update(dict.fromkeys(item))
    form = {"format": "jsonl" if unit == "line" else "json"}
    if kind is list:
        return Grid(description, lambda: (Row(*item) for item in items()), None, unit, form)
    if kind is str:
        return Grid(
            description, lambda: (Row(n, [text]) for n, text in items()), ("text",), unit, form
        )
    return Grid(
        description,
        lambda: (Row(number, [item.get(key) for key in keys]) for number, item in items()),
        tuple(keys),
        unit,
        form,
    )


@contextlib.contextmanager
def _reading(source: Source, format_name: str) -> Iterator[None]:
    try:
        yield
    except SpebertError:
        raise
    except Exception as error:  # A damaged file can fail anywhere in these libraries.
        raise SpebertError(
            f"{source.name} cannot be read as {format_name}: {error}. Save it again."
        ) from error


def read_xlsx(source: Source, settings: TableSettings, usual_sheet: str | None) -> Grid:
    import openpyxl

    with _reading(source, "xlsx"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # openpyxl warns about styles, which we do not read.
        with source.open() as file, zipfile.ZipFile(file) as archive:
            limits.check_unpacked_size(source.name, sum(i.file_size for i in archive.infolist()))
        book, formulas = (
            openpyxl.load_workbook(source.open(), read_only=True, data_only=only)
            for only in (True, False)
        )

    def rows(sheet: Any) -> Iterator[Row]:
        with _reading(source, "xlsx"):
            sheet.reset_dimensions()  # Some programs state a wrong size, which would drop rows.
            for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
                yield Row(number, [_unescaped(value) for value in values] or [None])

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
    with _reading(source, "xlsx"):
        if cells := _uncomputed(chosen[0], formulas[chosen[0].title]):
            _log.warning(
                "%s: the formulas in %s have no stored value, and are read as empty. Open and save "
                "the file in a spreadsheet program.",
                source.name,
                some(cells, 5),
            )
    return Grid(
        f"xlsx, sheet {chosen[0].title!r}",
        lambda: rows(chosen[0]),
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


def _unescaped(value: object) -> object:
    """Excel stores the CR of a line break as `_x000D_`."""
    return re.sub("_x000D_\n?", "\n", value) if isinstance(value, str) else value


def read_parquet(source: Source) -> Grid:
    import pyarrow.parquet

    with _reading(source, "Parquet"):
        file = pyarrow.parquet.ParquetFile(source.open(), buffer_size=1 << 20)
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        limits.check_unpacked_size(source.name, sum(group.total_byte_size for group in groups))

    def rows() -> Iterator[Row]:
        numbers = itertools.count(1)
        with _reading(source, "Parquet"):
            for batch in file.iter_batches(batch_size=128, use_threads=False):
                for values in zip(*(column.to_pylist() for column in batch.columns), strict=True):
                    yield Row(next(numbers), values)

    return Grid("Parquet", rows, tuple(file.schema_arrow.names), "row", {"format": "parquet"})
