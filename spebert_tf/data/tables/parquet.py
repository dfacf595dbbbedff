"""Reads and writes Parquet."""

import contextlib
import glob
import itertools
import json
import pickle
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from spebert_tf.core.errors import SpebertError, require, some
from spebert_tf.data.tables import limits
from spebert_tf.data.tables.cells import clean_text
from spebert_tf.data.tables.rows import Column, Grid, Row, WriteChunk, cell_text, single_columns
from spebert_tf.data.tables.source import Source, reading_as


def shards_of(name: str) -> list[Source]:
    """The files of a folder or a pattern, as Hugging Face and Spark write them. A file has none."""
    folder = Path(name)
    if not folder.is_dir():
        matches = [] if folder.exists() else sorted(glob.glob(name))
        return [Source(path) for path in matches if path.endswith(".parquet")]
    paths = sorted(folder.glob("[!._]*.parquet")) or sorted(folder.glob("data/[!._]*.parquet"))
    if not paths:
        raise SpebertError(f"{folder} is a folder without Parquet files. Name a file in it.")
    named = (re.match(r"train|test|validation|dev", path.name) for path in paths)
    if len(splits := sorted({match[0] for match in named if match})) > 1:
        raise SpebertError(
            f"{folder} holds the splits {some(splits)}. Name one file, or one split's shards as "
            f"'{paths[0].parent}/{splits[-1]}*'."
        )
    return [Source(str(path)) for path in paths]


def read_parquet(shards: Sequence[Source]) -> Grid:
    require("pyarrow", "Parquet")
    import pyarrow.parquet

    schemas = []
    for source in shards:
        with reading_as(source, "Parquet"), source.open() as stream:
            file = pyarrow.parquet.ParquetFile(stream)
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            limits.check_unpacked_size(source.name, sum(group.total_byte_size for group in groups))
            schemas.append(file.schema_arrow)
        if schemas[-1].names != schemas[0].names:
            raise SpebertError(f"{source.name} has other columns than {shards[0].name}.")

    def rows() -> Iterator[Row]:
        numbers = itertools.count(1)
        for source in shards:
            with reading_as(source, "Parquet"), source.open() as stream:
                file = pyarrow.parquet.ParquetFile(stream, buffer_size=1 << 20)
                for batch in file.iter_batches(batch_size=128, use_threads=False):
                    for values in zip(*(c.to_pylist() for c in batch.columns), strict=True):
                        yield Row(next(numbers), values)

    description = "Parquet" if len(shards) == 1 else f"{len(shards)} Parquet files"
    names, form = tuple(schemas[0].names), {"format": "parquet"}
    return Grid(description, rows, names, "row", form, _value_names(schemas[0]))


def _value_names(schema: Any) -> dict[int, list[str]]:
    """By column. Hugging Face's data sets store ids, and name them in the metadata."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        own = [features.get(name, {}) for name in schema.names]
        own = [f[0] if isinstance(f, list) else f.get("feature", f) for f in own]
        return {i: list(map(str, f["names"])) for i, f in enumerate(own) if f.get("names")}
    except (TypeError, LookupError, ValueError, AttributeError):
        return {}


@contextlib.contextmanager
def chunk_writer(path: Path, names: Sequence[str]) -> Iterator[WriteChunk]:
    """A column's type is known only after its last row, so the rows wait in a temporary file."""
    require("pyarrow", "Parquet")
    import pyarrow.parquet

    types: list[Any] = [pyarrow.null()] * len(names)  # None: a mixed column, written as text.
    chunk_count = 0

    def write(columns: Sequence[Column]) -> None:
        nonlocal chunk_count
        cells = single_columns(columns)
        types[:] = map(_common_type, types, cells)
        pickle.dump(cells, waiting)
        chunk_count += 1

    with tempfile.TemporaryFile(dir=path.parent) as waiting:
        yield write
        waiting.seek(0)
        stored = [pyarrow.string() if kind is None else kind for kind in types]
        schema = pyarrow.schema(zip(map(clean_text, names), stored, strict=True))
        with pyarrow.parquet.ParquetWriter(path, schema) as file:
            for _ in range(chunk_count):
                arrays = [
                    _as_text(cells)
                    if kind is None
                    else pyarrow.array(cells, kind, from_pandas=True)
                    for kind, cells in zip(types, pickle.load(waiting), strict=True)
                ]
                file.write_table(pyarrow.table(arrays, schema=schema))


def _common_type(so_far: Any, cells: Sequence[object]) -> Any:
    import pyarrow

    if so_far is None or (isinstance(cells, list | tuple) and dict in map(type, cells)):
        return None
    try:
        both = [pyarrow.schema([("", kind)]) for kind in (so_far, pyarrow.array(cells).type)]
        return pyarrow.unify_schemas(both, promote_options="permissive").types[0]
    except (pyarrow.ArrowException, OverflowError, UnicodeError):
        return None


def _as_text(cells: Sequence[object]) -> list[str | None]:
    return [None if cell is None else clean_text(cell_text(cell)) for cell in cells]
