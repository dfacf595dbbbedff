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

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError, printable
from spebert_tf.tables import parquet, xlsx
from spebert_tf.tables.rows import WriteRow, cell_text
from spebert_tf.targets.cells import parse_number

_log = logging.getLogger(__name__)
_FORMULA = re.compile(r"^(?=[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])")
_TYPED: dict[str, Callable[..., contextlib.AbstractContextManager[WriteRow]]] = {
    ".parquet": parquet.row_writer,
    ".xlsx": xlsx.row_writer,
}
_ENDINGS = (".tsv", ".csv", ".jsonl", *_TYPED)


def as_text_cell(value: object) -> str:
    """Puts an apostrophe before what a spreadsheet would run as a formula. Numbers stay."""
    text = cell_text(value)
    return "'" + text if _FORMULA.match(text) and parse_number(text) is None else text


def check_output_name(path: str | Path | None) -> None:
    if path is not None and Path(path).suffix.lower() not in _ENDINGS:
        raise SpebertError(f"--output_file={path} must end in {', '.join(_ENDINGS)}.")


@contextlib.contextmanager
def row_writer(
    path: str | Path | None, columns: Sequence[str], *, warn: bool = True
) -> Iterator[WriteRow]:
    """Yields a function that writes one row. None is TSV on stdout; a file appears only whole.

    `warn=False` is for a file whose form the user cannot choose.
    """
    check_output_name(path)
    if path is None:
        with _delimited(sys.stdout, "Standard output", columns, "\t") as write:
            yield write
        return
    ending = Path(path).suffix.lower()
    with files.atomic(Path(path)) as scratch:
        if ending in _TYPED:
            with _TYPED[ending](scratch, columns) as write:
                yield write
            return
        with scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            if ending == ".jsonl":
                yield lambda values: file.write(_json_line(columns, values))
                return
            with _delimited(
                file, str(path) if warn else None, columns, "," if ending == ".csv" else "\t"
            ) as write:
                yield write


@contextlib.contextmanager
def matrix_writer(path: Path, shape: tuple[int, int]) -> Iterator[Callable[[np.ndarray], object]]:
    """Yields a function that appends rows to a float32 .npy file, which appears only whole."""
    header = {"descr": "<f4", "fortran_order": False, "shape": shape}
    with files.atomic(path) as scratch, scratch.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, header)
        yield lambda rows: file.write(rows.astype("<f4").tobytes())


@contextlib.contextmanager
def _delimited(
    file: IO[str], name: str | None, columns: Sequence[str], delimiter: str
) -> Iterator[WriteRow]:
    """Warns of the cells that it changed, if the output has a `name`."""
    guarded = escaped = 0

    def cell(value: object) -> str:
        nonlocal guarded, escaped
        original = cell_text(value)
        text = as_text_cell(original)
        guarded += text != original
        if file is sys.stdout:  # Through a pipe too it may reach a terminal.
            escaped += text != (text := printable(text))
        # A spreadsheet may split at a semicolon or a tab whatever the file's own delimiter is.
        needs_quotes = re.search(f'[{delimiter}"\r\n]|[;,\t]\\s*[=+\\-@]\\S', text)
        return '"' + text.replace('"', '""') + '"' if needs_quotes else text

    def write(values: Sequence[object]) -> None:
        file.write(delimiter.join(map(cell, values)) + "\n")

    write(columns)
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


def _json_line(columns: Sequence[str], values: Sequence[object]) -> str:
    row = dict(zip(columns, map(_finite, values), strict=True))
    return json.dumps(row, ensure_ascii=False, default=cell_text) + "\n"


def _finite(value: object) -> object:
    """JSON has no NaN or infinity."""
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
