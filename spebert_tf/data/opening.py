"""Opens a user's file as a table, with what we know about files of texts and labels."""

import dataclasses
import itertools
import logging
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.groups import TableSettings
from spebert_tf.data.columns import names
from spebert_tf.data.columns.layout import FileLayout
from spebert_tf.data.project_view import project_table
from spebert_tf.data.projects import is_project
from spebert_tf.data.tables import delimited, headers, json_tables, parquet, xlsx
from spebert_tf.data.tables.rows import Grid, Hints, Row, cell_text, width
from spebert_tf.data.tables.source import Source
from spebert_tf.data.tables.table import SAMPLE_ROWS, Table

_log = logging.getLogger(__name__)
_BY_ENDING = {
    "csv": "csv", "tsv": "tsv", "tab": "tsv", "json": "json", "jsonl": "jsonl", "ndjson": "jsonl",
    "xlsx": "xlsx", "xlsm": "xlsx", "parquet": "parquet",
}  # fmt: skip
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")
# With a delimiter beside the label, the file is a table.
_FASTTEXT_LINE = re.compile(r"\s*__label__[^\s,;]+ .*|.*[^,;\t] __label__[^\s,;]+\s*")


def open_table(
    name: str,
    settings: TableSettings,
    *,
    plain_text: bool = False,
    trained_on: Sequence[Sequence[str]] = (),
    layout: FileLayout | None = None,
) -> Table:
    """Opens a file, a labelling project, or standard input for "-".

    With `plain_text`, a file without a table's ending or header holds one text on each line.
    `trained_on` names the text columns of training, which reveal the header. A file of the same
    form as training's `layout` is read in the same way.
    """
    if is_project(name):
        return project_table(name)
    trained_on = trained_on or (layout.text_names if layout else ())
    known = [column for joined in trained_on for column in joined]
    hints = Hints(usual_names=names.USUAL, text_names=names.TEXT, names=known)
    if layout:
        hints = dataclasses.replace(
            hints,
            widths=(layout.width, layout.width - len(layout.label_positions)),
            delimiter=layout.delimiter,
            quoting=layout.quoting,
            sheet=layout.sheet,
            headerless=not layout.header,
        )
    if shards := parquet.shards_of(name):
        return _as_table(name, parquet.read_parquet(shards), settings, hints)
    source = Source(name, settings.encoding)
    if settings.input_format == "fasttext" or (not settings.input_format and _is_fasttext(source)):
        grid = _read_fasttext(source)
    else:
        grid = _read_grid(source, settings, hints, plain_text=plain_text)
    return _as_table(source.name, grid, settings, hints)


def check_apart(output: str | Path | None, *inputs: str | None, flag: str = "output_file") -> None:
    """Refuses an output that would replace an input, or be one of an input's shards."""
    for name in filter(None, inputs if output else ()):
        path = Path(output or "").resolve()
        if path == Path(name).resolve() or parquet.would_be_shard(path, name):
            raise SpebertError(
                f"--{flag}={output} would replace the input {name}, or a part of it. Choose "
                "another name."
            )


def _read_grid(source: Source, settings: TableSettings, hints: Hints, *, plain_text: bool) -> Grid:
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
            usual = "," if other == "csv" else "\t"
            return delimited.read_delimited(source, settings, hints, usual)


def _as_table(name: str, grid: Grid, settings: TableSettings, hints: Hints) -> Table:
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


def _is_fasttext(source: Source) -> bool:
    lines = [] if source.binary_format else list(filter(str.strip, source.first_lines(20)))
    return sum(bool(_FASTTEXT_LINE.fullmatch(line)) for line in lines) * 2 > len(lines)


def _read_fasttext(source: Source) -> Grid:
    """Lines such as `__label__bread __label__oven How hot should it be?`."""

    def rows() -> Iterator[Row]:
        for number, line in enumerate(source.lines(), 1):
            labels = _FASTTEXT_LABEL.findall(line)
            text = _FASTTEXT_LABEL.sub("", line).strip().removeprefix(", ")
            cell = labels if len(labels) > 1 else "".join(labels)
            yield Row(number, [text, cell] if line.strip() else [])

    return Grid(
        f"fastText, {source.encoding}", rows, ("text", "label"), form={"format": "fasttext"}
    )
