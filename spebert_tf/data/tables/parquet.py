"""Reads and writes Parquet."""

import collections
import contextlib
import glob
import itertools
import json
import pickle
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np

from spebert_tf.core.errors import SpebertError, require, some
from spebert_tf.data.tables import limits
from spebert_tf.data.tables.cells import clean_text
from spebert_tf.data.tables.rows import Column, Grid, Row, WriteChunk, cell_text, single_columns
from spebert_tf.data.tables.source import Source, reading_as

_SHARD = "[!._]*.parquet"


def shards_of(name: str) -> list[Source]:
    """The files of a folder or a pattern, as Hugging Face and Spark write them. A file has none."""
    folder, paths = Path(name), _shard_paths(name)
    if not folder.is_dir():
        return [Source(str(path)) for path in paths]
    if not paths:
        raise SpebertError(f"{folder} is a folder without Parquet files. Name a file in it.")
    named = (re.match(r"train|test|validation|dev", path.name) for path in paths)
    if len(splits := sorted({match[0] for match in named if match})) > 1:
        raise SpebertError(
            f"{folder} holds the splits {some(splits)}. Name one file, or one split's shards as "
            f"'{paths[0].parent}/{splits[-1]}*'."
        )
    return [Source(str(path)) for path in paths]


def _shard_paths(name: str) -> list[Path]:
    if (folder := Path(name)).is_dir():
        return sorted(folder.glob(_SHARD)) or sorted(folder.glob(f"data/{_SHARD}"))
    matches = [] if folder.exists() else sorted(glob.glob(name))
    return [Path(path) for path in matches if path.endswith(".parquet")]


def would_be_shard(path: Path, name: str) -> bool:
    """Whether reading the folder or the pattern `name` would take in this resolved path."""
    shards, given = _shard_paths(name), Path(name)
    folders = {given.resolve(), *(shard.parent.resolve() for shard in shards)}
    fits = path.match(_SHARD) and (given.is_dir() or path.match(given.name))
    return bool(shards) and (path in map(Path.resolve, shards) or (fits and path.parent in folders))


def read_parquet(shards: Sequence[Source]) -> Grid:
    require("pyarrow", "Parquet")
    import pyarrow.parquet

    schemas = []
    for source in shards:
        with reading_as(source, "Parquet"), source.open() as stream:
            file = pyarrow.parquet.ParquetFile(stream)
            _check_size(source, stream, file.metadata)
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


def _check_size(source: Source, stream: IO[bytes], metadata: Any) -> None:
    """Stated sizes count a repeated value or prefix only once, and a run of nulls hardly at all."""
    groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
    chunks = [group.column(i) for group in groups for i in range(group.num_columns)]
    limits.check_unpacked_size(source.name, sum(group.total_byte_size for group in groups))
    largest = max((chunk.total_uncompressed_size for chunk in chunks), default=0)
    counts = collections.Counter[str]()
    for chunk in chunks:
        counts[chunk.path_in_schema] += chunk.num_values
    cells = max(counts.values(), default=0)  # Of the longest column, with the items of its lists.
    limits.check_expansion(source.name, max(largest, cells * limits.CELL_BYTES), source.packed_size)
    long = total = 0
    for lengths in _repeated_lengths(stream, metadata):
        long, total = long + lengths[lengths > limits.LONG_VALUE].sum(), total + lengths.sum()
        limits.check_expansion(source.name, long, source.packed_size)
        limits.check_expansion(source.name, total, source.packed_size, streams=True)


def _repeated_lengths(stream: IO[bytes], metadata: Any) -> Iterator[np.ndarray]:
    """The bytes of each value that may be stored once for many rows, a batch at a time."""
    import pyarrow.compute
    import pyarrow.parquet

    for group, column in np.ndindex(metadata.num_row_groups, metadata.num_columns):
        chunk = metadata.row_group(group).column(column)
        has_prefixes, path = "DELTA_BYTE_ARRAY" in chunk.encodings, chunk.path_in_schema
        if chunk.physical_type != "BYTE_ARRAY" or not (has_prefixes or chunk.has_dictionary_page):
            continue
        as_ids = [] if has_prefixes else [path]
        file = pyarrow.parquet.ParquetFile(stream, metadata=metadata, read_dictionary=as_ids)
        for batch in file.iter_batches(8192 if as_ids else 64, [group], [path], use_threads=False):
            values = batch.column(0)
            while values.type.num_fields:  # Down through lists and records.
                is_record = pyarrow.types.is_struct(values.type)
                values = values.field(0) if is_record else values.values
            if pyarrow.types.is_dictionary(values.type):
                lengths = pyarrow.compute.binary_length(values.dictionary).take(values.indices)
                yield lengths.drop_null().to_numpy()
            elif len(values):
                yield np.full(len(values), values.nbytes // len(values))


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
    held: list[set[object]] = [set() for _ in names]
    chunk_count = 0

    def write(columns: Sequence[Column]) -> None:
        nonlocal chunk_count
        cells = single_columns(columns)
        for own, column in zip(held, cells, strict=True):
            own.update([float] if isinstance(column, np.ndarray) else map(_sort_of, column))
        types[:] = map(_common_type, types, cells, held)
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


def _sort_of(cell: object) -> object:
    """Whole numbers go with fractions, unless a float would round them."""
    if cell is None or (isinstance(cell, float) and cell != cell):
        return None
    if isinstance(cell, int | float) and not isinstance(cell, bool):
        return float if isinstance(cell, float) else int if abs(cell) <= 2**53 else "long"
    if isinstance(cell, list | tuple):
        return list
    return "zoned" if getattr(cell, "tzinfo", None) else type(cell)


def _common_type(so_far: Any, cells: Sequence[object], held: set[object]) -> Any:
    """Arrow would turn the number 45721 into a time of 1970 to fit it among dates."""
    import pyarrow

    sorts = held - {None}
    is_mixed = len(sorts) > 1 and sorts not in ({int, float}, {int, "long"})
    if so_far is None or is_mixed or dict in sorts:
        return None
    try:
        both = [pyarrow.schema([("", kind)]) for kind in (so_far, pyarrow.array(cells).type)]
        return pyarrow.unify_schemas(both, promote_options="permissive").types[0]
    except (pyarrow.ArrowException, OverflowError, UnicodeError):
        return None


def _as_text(cells: Sequence[object]) -> list[str | None]:
    return [None if cell is None else clean_text(cell_text(cell)) for cell in cells]
