"""From a file of any format to a `Table`."""

import dataclasses
import itertools
import logging
import re

from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.groups import TableSettings
from spebert_tf.data.tables import delimited, headers, json_tables, parquet, xlsx
from spebert_tf.data.tables.hints import Hints
from spebert_tf.data.tables.rows import Grid, Row, cell_text, width
from spebert_tf.data.tables.source import Source
from spebert_tf.data.tables.table import SAMPLE_ROWS, Table

_log = logging.getLogger(__name__)
_BY_ENDING = {
    "csv": "csv", "tsv": "tsv", "tab": "tsv", "json": "json", "jsonl": "jsonl", "ndjson": "jsonl",
    "xlsx": "xlsx", "xlsm": "xlsx", "parquet": "parquet",
}  # fmt: skip


def read_grid(source: Source, settings: TableSettings, hints: Hints, *, plain_text: bool) -> Grid:
    """With `plain_text`, a file without a table's ending or header holds a text on each line."""
    stated = settings.input_format or source.binary_format or _BY_ENDING.get(source.ending)
    stated = stated or _by_first_lines(source, hints)
    if stated in (None, "csv", "tsv") and delimited.fits(source, hints):
        settings = dataclasses.replace(settings, delimiter=settings.delimiter or hints.delimiter)
        return delimited.read_delimited(source, settings, hints, "\t")
    hints = dataclasses.replace(hints, quoting=None)
    names_columns = settings.text_column or settings.text_pair_column or settings.delimiter
    match stated or ("text" if plain_text and not names_columns else "tsv"):
        case "xlsx":
            return xlsx.read_xlsx(source, settings, hints.sheet)
        case "parquet":
            return parquet.read_parquet([source])
        case "json" | "jsonl":
            return json_tables.read_json(source, hints, by_line=stated == "jsonl")
        case "text":
            return Grid(
                f"a text on each line, {source.encoding}",
                lambda: (Row(n, [line.rstrip("\n")]) for n, line in enumerate(source.lines(), 1)),
                ("text",),
                form={"format": "text"},
            )
        case other:
            return delimited.read_delimited(
                source, settings, hints, "," if other == "csv" else "\t"
            )


def as_table(name: str, grid: Grid, settings: TableSettings, hints: Hints) -> Table:
    """Finds where the data starts, and what its columns are called."""
    if settings.skip_rows:
        grid = _without(grid, settings.skip_rows)
    is_lines = grid.form.get("format") == "text" and not settings.input_format
    if grid.columns is not None and not is_lines:
        return Table(name, grid.columns, grid)
    sample = list(itertools.islice(grid.rows(), SAMPLE_ROWS + (settings.header_row or 0)))
    lines = [cell_text(row.values[0]).strip() for row in sample] if is_lines else []
    if any(lines) and all("\t" in line for line in lines if line):
        _log.warning(
            "Every line of %s has a tab, and each is read whole as one text. If it is a table, "
            "pass --input_format=tsv and --text_column.", name,
        )  # fmt: skip
    find = headers.find_start_of_lines if is_lines else headers.find_start
    header, first_line = find(name, sample, settings, hints)
    count = max([1, *(width(row.values) for row in sample if header or row.line >= first_line)])
    if header is None:
        columns = grid.columns or tuple(f"column_{i}" for i in range(1, count + 1))
        return Table(name, columns, grid, first_line, () if is_lines else ("no header",))
    # Cells past the last name count only if the header has a (blank) cell for them.
    names = tuple(cell_text(value).strip() for value in header.values[:count])
    notes = (f"header on {grid.unit} {header.line}",) if header.line > 1 or is_lines else ()
    return Table(name, names, grid, first_line, notes)


def _without(grid: Grid, skip_rows: str) -> Grid:
    spans = []
    for part in skip_rows.split(","):
        if not (ends := re.fullmatch(r"\s*(\d{1,12})(?:\s*-\s*(\d{1,12}))?\s*", part)):
            raise SpebertError(f"--skip_rows={skip_rows} must be lines such as 2,3 or 2-5.")
        low, high = sorted(map(int, ends.groups(ends[1])))
        spans.append(range(low, high + 1))
    return dataclasses.replace(
        grid,
        description=f"{grid.description}, without {grid.unit} {skip_rows}",
        rows=lambda: (row for row in grid.rows() if not any(row.line in span for span in spans)),
    )


def _by_first_lines(source: Source, hints: Hints) -> str | None:
    """The format of a pipe or a .txt file that plainly holds a table, perhaps under a title."""
    lines = [line.strip() for line in source.first_lines(4)] or [""]
    if re.match(r'(\[\s*)?\{\s*"[^"]*"\s*:', lines[0]) or lines[0] in ("[", "{"):
        return "jsonl" if lines[0].startswith("{") and lines[0] != "{" else "json"
    for line in lines:
        cells = [cell.strip('"') for cell in re.split(r"[,;\t]", line)]
        usual = sum(map(hints.is_usual_name, cells))
        like_names = all(len(cell.split()) <= 3 and not cell.startswith(" ") for cell in cells)
        if (usual > 1 and line is lines[0]) or (usual and len(cells) > 1 and like_names):
            return "csv"
    return None
