"""The one table reader: any supported file, as named columns and a stream of rows."""

import dataclasses
import glob
import itertools
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from spebert_tf.core.errors import SpebertError
from spebert_tf.settings.groups import TableSettings
from spebert_tf.tables import delimited, headers, json_tables, limits, parquet, xlsx
from spebert_tf.tables.rows import Grid, Row, cell_text, width
from spebert_tf.tables.source import Source

_log = logging.getLogger(__name__)
_SAMPLE_ROWS = 500
_FORMATS = {
    "csv": "csv", "tsv": "tsv", "tab": "tsv", "json": "json", "jsonl": "jsonl", "ndjson": "jsonl",
    "xlsx": "xlsx", "xlsm": "xlsx", "parquet": "parquet",
}  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Table:
    """A table that is read again from its file each time that `rows` is called."""

    name: str
    columns: tuple[str, ...]
    grid: Grid
    first_line: int = 1
    notes: tuple[str, ...] = ()
    ignore_extra_cells: bool = False

    @property
    def has_header(self) -> bool:
        return "no header" not in self.notes

    def place(self, line: int) -> str:
        return f"{self.name}, {self.grid.unit} {line}"

    @property
    def description(self) -> str:
        return ", ".join([self.grid.description, *self.notes])

    def rows(self) -> Iterator[Row]:
        """Every row, with one value for each column.

        A blank line is a row only in a table of one column, where it is an empty text.
        """
        count = len(self.columns)
        blanks: list[int] = []
        for line, values in self.grid.rows():
            filled = width(values)
            is_blank_line = not filled and len(values) < 2 and self.grid.unit == "line"
            if line < self.first_line or (count > 1 and (is_blank_line or not values)):
                continue
            if filled > count and not self.ignore_extra_cells:
                raise SpebertError(
                    f"{self.place(line)} has {filled} cells, but the table has {count} columns. "
                    "Put quotation marks around a text that holds the delimiter, or check "
                    "--delimiter, --quoting and --header_row."
                )
            if not filled and self.grid.columns is None and (count > 1 or self.grid.unit == "row"):
                blanks.append(line)  # Spreadsheets leave empty rows under a table.
                continue
            if any(isinstance(v, str) and len(v) > limits.MAX_TEXT_CHARACTERS for v in values):
                raise limits.too_long(self.place(line))
            yield from (Row(blank, [""] * count) for blank in blanks)
            blanks.clear()
            yield Row(line, [*values[:count], *[""] * (count - len(values))])

    def sample(self) -> list[Row]:
        return list(itertools.islice(self.rows(), _SAMPLE_ROWS))


def open_table(
    name: str,
    settings: TableSettings,
    *,
    plain_text: bool = False,
    trained_on: Sequence[Sequence[str]] = (),
    layout: Any = None,
) -> Table:
    """Opens a file, or standard input for "-".

    With `plain_text`, a file without a table's ending or first line holds one text on each line.
    `trained_on` names the text columns of training, which reveal the header. A file of the same
    form as training's `layout` is read in the same way.
    """
    if shards := _shards(name):
        grid = parquet.read_parquet(shards)
        return Table(name, grid.columns or (), grid)
    source = Source(name, settings.encoding)
    grid = _grid(source, settings, plain_text, layout)
    trained_on = trained_on or (layout.text_names if layout else ())
    known = [name for joined in trained_on for name in joined]
    if grid.form.get("format") == "text" and not settings.input_format:
        return _lines_table(source.name, grid, settings, known)
    if grid.columns is not None:
        return Table(source.name, grid.columns, grid)
    sample = list(itertools.islice(grid.rows(), _SAMPLE_ROWS + (settings.header_row or 0)))
    header, first_line, count = headers.find_start(
        source.name, sample, settings, known, expect_none=bool(layout and not layout.header)
    )
    if header is None:
        columns = tuple(f"column_{position}" for position in range(1, count + 1))
        return Table(source.name, columns, grid, first_line, ("no header",))
    names = tuple(cell_text(value).strip() for value in header.values[:count])
    titled = any(row.line < header.line and width(row.values) for row in sample)
    notes = (f"header on {grid.unit} {header.line}, under a title",) if titled else ()
    return Table(source.name, names, grid, first_line, notes)


def _shards(name: str) -> list[Source]:
    """The Parquet files of a folder or a pattern. A plain file has none."""
    if Path(name).is_dir():
        return parquet.shards_in(Path(name))
    matches = [] if Path(name).exists() else sorted(glob.glob(name))
    return [Source(path) for path in matches if path.endswith(".parquet")]


def _lines_table(name: str, grid: Grid, settings: TableSettings, known: Sequence[str]) -> Table:
    """A text on each line, perhaps under a column's name."""
    lines = [str(row.values[0]) for row in itertools.islice(grid.rows(), _SAMPLE_ROWS)]
    if lines and all("\t" in line.strip() for line in lines if line.strip()):
        _log.warning(
            "Every line of %s has a tab, and each is read whole as one text. If it is a table, "
            "pass --input_format=tsv and --text_column.", name,
        )  # fmt: skip
    first = lines[0].strip() if len(lines) > 1 else ""
    is_name = first in known or first.casefold() in headers.TEXT_NAMES
    line = int(is_name) if settings.header_row is None else settings.header_row
    if not 0 < line <= len(lines):
        return Table(name, ("text",), grid)
    return Table(name, (lines[line - 1].strip(),), grid, line + 1, (f"header on line {line}",))


def memory_table(name: str, columns: Sequence[str], rows: Sequence[Sequence[object]]) -> Table:
    """A table over values that a program or the command line gave."""
    grid = Grid(
        "in memory", lambda: (Row(*row) for row in enumerate(rows, 1)), tuple(columns), "item"
    )
    return Table(name, tuple(columns), grid)


def _grid(source: Source, settings: TableSettings, plain_text: bool, layout: Any) -> Grid:
    head = source.head(8)
    if head.startswith(b"\xd0\xcf\x11\xe0"):
        raise SpebertError(
            f"{source.name} is an old or password-protected Excel file. Save it as xlsx or CSV."
        )
    by_content = {b"PK\x03\x04": "xlsx", b"PAR1": "parquet"}.get(head[:4])
    names_columns = settings.text_column or settings.text_pair_column or settings.delimiter
    fallback = "text" if plain_text and not names_columns else "tsv"
    stated = settings.input_format or by_content or _FORMATS.get(source.ending)
    stated = stated or _by_first_line(source)
    if stated in (None, "csv", "tsv") and layout and delimited.fits(source, layout):
        settings = dataclasses.replace(settings, delimiter=settings.delimiter or layout.delimiter)
        return delimited.read_delimited(source, settings, "\t", layout.quoting)
    match stated or fallback:
        case "xlsx":
            return xlsx.read_xlsx(source, settings, layout.sheet if layout else None)
        case "parquet":
            return parquet.read_parquet([source])
        case "json" | "jsonl":
            return json_tables.read_json(source, by_line=stated == "jsonl")
        case "text":
            return Grid(
                "a text on each line",
                lambda: (Row(n, [line.rstrip("\n")]) for n, line in enumerate(source.lines(), 1)),
                ("text",),
                form={"format": "text"},
            )
        case other:
            return delimited.read_delimited(source, settings, "," if other == "csv" else "\t")


def _by_first_line(source: Source) -> str | None:
    """The format of a pipe or a .txt file that plainly holds a table."""
    line = next(source.lines(), "")[:4096].strip()
    if re.match(r'(\[\s*)?\{\s*"[^"]*"\s*:', line) or line in ("[", "{"):
        return "jsonl" if line.startswith("{") and line != "{" else "json"
    cells = [cell.strip('"') for cell in re.split(r"[,;\t]", line)]
    usual = sum(map(headers.is_usual_name, cells))
    like_names = all(len(cell.split()) <= 3 and not cell.startswith(" ") for cell in cells)
    return "csv" if usual > 1 or (usual and len(cells) > 1 and like_names) else None
