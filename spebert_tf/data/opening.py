"""Opens a user's file as a table, with what we know about files of texts and labels."""

import dataclasses
import re
from collections.abc import Iterator, Sequence

from spebert_tf.core.settings.groups import TableSettings
from spebert_tf.data.columns import names
from spebert_tf.data.columns.layout import FileLayout
from spebert_tf.data.projects import is_project, read_project
from spebert_tf.data.tables import opening, parquet
from spebert_tf.data.tables.hints import Hints
from spebert_tf.data.tables.rows import Grid, Row
from spebert_tf.data.tables.source import Source
from spebert_tf.data.tables.table import Table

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
        return read_project(name).table()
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
        return opening.as_table(name, parquet.read_parquet(shards), settings, hints)
    source = Source(name, settings.encoding)
    if settings.input_format == "fasttext" or (not settings.input_format and _is_fasttext(source)):
        grid = _read_fasttext(source)
    else:
        grid = opening.read_grid(source, settings, hints, plain_text=plain_text)
    return opening.as_table(source.name, grid, settings, hints)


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
