"""Writes rows as TSV, CSV, JSON Lines, Parquet or xlsx, and vectors as .npy."""

import contextlib
import json
import logging
import math
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

import numpy as np
import orjson

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError, printable
from spebert_tf.data.tables import parquet, xlsx
from spebert_tf.data.tables.cells import is_formula
from spebert_tf.data.tables.rows import Column, WriteChunk, WriteRow, cell_text, single_columns

_log = logging.getLogger(__name__)
_ROWS_AT_ONCE = 2048
_TYPED: dict[str, Callable[..., contextlib.AbstractContextManager[WriteChunk]]] = {
    ".parquet": parquet.chunk_writer,
    ".xlsx": xlsx.chunk_writer,
}
_ENDINGS = (".tsv", ".csv", ".jsonl", *_TYPED)
_to_json = json.JSONEncoder(ensure_ascii=False, default=cell_text).encode


class InMemory(dict[str, list[object]]):
    """Stands in for an output file, and keeps its columns by name."""

    def write(self, columns: Sequence[Column]) -> None:
        for own, column in zip(self.values(), single_columns(columns), strict=True):
            if isinstance(column, np.ndarray):
                own += np.where(np.isnan(column), np.array(None), column).tolist()
            else:
                own += map(_finite, column)


def as_text_cell(value: object) -> str:
    """Puts an apostrophe before what a spreadsheet would run as a formula. Numbers stay."""
    text = cell_text(value)
    return "'" + text if is_formula(text) else text


def distinct_names(names: Sequence[str], taken: Sequence[str], prefix: str) -> list[str]:
    """Puts `prefix` before a column's name until neither `taken` nor an earlier column has it."""
    result: list[str] = []
    for name in names:
        while name in result or name in taken:
            name = prefix + name
        result.append(name)
    return result


def check_output_name(path: str | Path | None, flag: str = "output_file") -> None:
    if path is not None and Path(path).suffix.lower() not in _ENDINGS:
        raise SpebertError(f"--{flag}={path} must end in {', '.join(_ENDINGS)}.")


@contextlib.contextmanager
def chunk_writer(
    path: str | Path | InMemory | None, names: Sequence[str], *, warn: bool = True
) -> Iterator[WriteChunk]:
    """Yields a function that writes some rows, given as their columns.

    None is TSV on stdout, and a file appears only whole. `warn=False` is for a file whose form the
    user cannot choose.
    """
    if isinstance(path, InMemory):
        path.update({name: [] for name in names})
        yield path.write
        return
    check_output_name(path)
    if path is None:
        with _delimited(sys.stdout, "Standard output", names, "\t") as write:
            yield write
        return
    ending = Path(path).suffix.lower()
    with files.atomic(Path(path)) as scratch:
        if ending in _TYPED:
            with _TYPED[ending](scratch, names) as write:
                yield write
            return
        with scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            if ending == ".jsonl":
                yield lambda columns: file.write(_json_lines(names, columns))
                return
            delimiter = "," if ending == ".csv" else "\t"
            with _delimited(file, str(path) if warn else None, names, delimiter) as write:
                yield write


@contextlib.contextmanager
def row_writer(
    path: str | Path | None, columns: Sequence[str], *, warn: bool = True
) -> Iterator[WriteRow]:
    """As `chunk_writer`, a row at a time."""
    rows: list[Sequence[object]] = []

    def flush() -> None:
        write_chunk(list(zip(*rows, strict=True)))
        rows.clear()

    def write(values: Sequence[object]) -> None:
        rows.append(tuple(values))
        if len(rows) == _ROWS_AT_ONCE:
            flush()

    with chunk_writer(path, columns, warn=warn) as write_chunk:
        yield write
        if rows:
            flush()


@contextlib.contextmanager
def matrix_writer(path: Path, shape: tuple[int, int]) -> Iterator[Callable[[np.ndarray], object]]:
    """Yields a function that appends rows to a float32 .npy file, which appears only whole."""
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    with files.atomic(path) as scratch, scratch.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        yield lambda rows: file.write(rows.astype("<f4").tobytes())


def _number_rows(matrix: np.ndarray, delimiter: str, missing: str) -> list[str]:
    """Spells a whole matrix in one call, many times faster than Python spells its floats."""
    text = orjson.dumps(np.ascontiguousarray(matrix), option=orjson.OPT_SERIALIZE_NUMPY).decode()
    return text[2:-2].replace("null", missing).replace(",", delimiter).split(f"]{delimiter}[")


@contextlib.contextmanager
def _delimited(
    file: IO[str], name: str | None, names: Sequence[str], delimiter: str
) -> Iterator[WriteChunk]:
    """Warns of the cells that it changed, if the output has a `name`."""
    guarded = escaped = 0
    # A spreadsheet may split at a semicolon or a tab whatever the file's own delimiter is.
    needs_quotes = re.compile(f'[{delimiter}"\r\n]|[;,\t]\\s*[=+\\-@]\\S')

    def cell(value: object) -> str:
        nonlocal guarded, escaped
        text = cell_text(value)
        if is_formula(text):
            guarded, text = guarded + 1, "'" + text
        if file is sys.stdout:  # Through a pipe too it may reach a terminal.
            escaped += text != (text := printable(text))
        return '"' + text.replace('"', '""') + '"' if needs_quotes.search(text) else text

    def write(columns: Sequence[Column]) -> None:
        spelled = (
            _number_rows(column, delimiter, "")
            if isinstance(column, np.ndarray)
            else map(cell, column)
            for column in columns
        )
        file.write("\n".join(map(delimiter.join, zip(*spelled, strict=True))) + "\n")

    write([[each] for each in names])
    yield write
    changes = {
        "put an apostrophe before {:,} cells that a spreadsheet would run as formulas": guarded,
        "spelled out the control characters of {:,} cells": escaped,
    }
    told = [change.format(count) for change, count in changes.items() if count]
    if name and told:
        _log.warning(
            "%s: %s. Output as .xlsx, .parquet or .jsonl changes no text.", name, " and ".join(told)
        )


def _json_lines(names: Sequence[str], columns: Sequence[Column]) -> str:
    keys = (_to_json(name).replace("%", "%%") + ": %s" for name in names)
    line = "{" + ", ".join(keys) + "}\n"
    spelled: list[Sequence[str]] = []
    for column in columns:
        if isinstance(column, np.ndarray):
            spelled += [row.split(",") for row in _number_rows(column.T, ",", "null")]
        else:
            spelled.append([_to_json(_finite(value)) for value in column])
    return "".join(map(line.__mod__, zip(*spelled, strict=True)))


def _finite(value: object) -> object:
    """JSON has no NaN or infinity."""
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
