"""Data frames of pandas, Polars or Arrow, to tables and back. narwhals speaks to all of them."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from spebert_tf.core.errors import SpebertError
from spebert_tf.data.tables.table import Table, memory_table
from spebert_tf.data.tables.writing import distinct_names


def is_frame(data: object) -> bool:
    """A lazy frame is none: its rows are not there yet."""
    if not hasattr(type(data), "columns"):
        return False
    import narwhals

    return bool(narwhals.dependencies.is_into_dataframe(data))


def _opened(name: str, data: Any) -> Any:
    import narwhals

    try:
        frame = narwhals.from_native(data, eager_only=True)
    except narwhals.exceptions.DuplicateError as error:
        raise SpebertError(f"Two columns of {name} have one name. Rename one.") from error
    return frame.rename({column: str(column) for column in frame.columns})


def table_of_columns(name: str, data: Any) -> Table:
    """Of a frame, or of a dict of columns. `name` is what messages call it."""
    if is_frame(data):
        frame = _opened(name, data)
        columns = {column: frame[column].to_list() for column in frame.columns}
    elif isinstance(data, Mapping):
        columns = {str(key): list(values) for key, values in data.items()}
    else:
        raise SpebertError(
            f"{name} must be a file's name, a data frame or a dict of columns, not a "
            f"{type(data).__name__}. Collect a lazy frame first."
        )
    if len(set(map(len, columns.values()))) > 1:
        raise SpebertError(f"The columns of {name} differ in length.")
    table = memory_table(name, list(columns), list(zip(*columns.values(), strict=True)))
    return dataclasses.replace(table, grid=dataclasses.replace(table.grid, unit="row"))


def frame_like(data: Any, columns: Mapping[str, Sequence[Any]]) -> Any:
    """A new frame, of the library that `data` is from."""
    import narwhals

    backend = narwhals.get_native_namespace(_opened("the frame", data))
    return narwhals.from_dict(dict(columns), backend=backend).to_native()


def with_added(data: Any, columns: Mapping[str, Sequence[Any]]) -> Any:
    """As in a file, the frame's own columns follow the first. They keep their types and index."""
    import narwhals

    frame, (first, *rest) = _opened("the frame", data), columns
    own = distinct_names(frame.columns, list(columns), "input_")
    added = narwhals.from_native(frame_like(data, columns), eager_only=True)
    frame = frame.rename(dict(zip(frame.columns, own, strict=True)))
    return frame.with_columns(*added.iter_columns()).select(first, *own, *rest).to_native()
