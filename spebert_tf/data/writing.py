"""Writes rows as TSV, CSV or JSON Lines."""

import contextlib
import json
import math
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import IO

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError
from spebert_tf.data.rows import cell_text
from spebert_tf.targets.cells import parse_number

WriteRow = Callable[[Sequence[object]], object]
_ENDINGS = (".tsv", ".csv", ".jsonl")
_FORMULA = re.compile(r"^(?=[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20])")


def as_text_cell(value: object) -> str:
    """Puts an apostrophe before what a spreadsheet would run as a formula. Numbers stay."""
    text = cell_text(value)
    return "'" + text if _FORMULA.match(text) and parse_number(text) is None else text


def check_output_name(path: str | Path | None) -> None:
    if path is not None and Path(path).suffix.lower() not in _ENDINGS:
        raise SpebertError(f"--output_file={path} must end in {', '.join(_ENDINGS)}.")


@contextlib.contextmanager
def row_writer(path: str | Path | None, columns: Sequence[str]) -> Iterator[WriteRow]:
    """Yields a function that writes one row. None is TSV on stdout; a file appears only whole."""
    check_output_name(path)
    if path is None:
        yield _delimited(sys.stdout, columns, "\t")
        return
    ending = Path(path).suffix.lower()
    with (
        files.atomic(Path(path)) as scratch,
        scratch.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        if ending == ".jsonl":
            yield lambda values: file.write(_json_line(columns, values))
        else:
            yield _delimited(file, columns, "," if ending == ".csv" else "\t")


def _delimited(file: IO[str], columns: Sequence[str], delimiter: str) -> WriteRow:
    def cell(value: object) -> str:
        text = as_text_cell(value)
        # A spreadsheet may split at a semicolon or a tab whatever the file's own delimiter is.
        needs_quotes = re.search(f'[{delimiter}"\r\n]|[;,\t]\\s*[=+\\-@]\\S', text)
        return '"' + text.replace('"', '""') + '"' if needs_quotes else text

    def write(values: Sequence[object]) -> None:
        file.write(delimiter.join(map(cell, values)) + "\n")

    write(columns)
    return write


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
