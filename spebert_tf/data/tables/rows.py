"""The rows that every format is read into."""

import dataclasses
import datetime
import json
import numbers
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from spebert_tf.core.errors import SpebertError
from spebert_tf.data.tables.cells import name_key

WriteRow = Callable[[Sequence[object]], object]
# An array is [rows, columns] floats, with NaN for an empty cell, and stands for that many columns.
Column = Sequence[object] | np.ndarray
WriteChunk = Callable[[Sequence[Column]], object]  # It takes one row or more.
HIDDEN, HEADER, TOTAL = "that the sheet hides", "that repeat the header", "of totals"


class Row(NamedTuple):
    line: int  # Where it starts in the file, from 1.
    values: Sequence[object]
    aside: str = ""  # Why it is no data, though it keeps its place among the rows.


@dataclasses.dataclass(frozen=True)
class Grid:
    """A file's rows, before a header has been looked for."""

    description: str
    rows: Callable[[], Iterator[Row]]
    columns: tuple[str, ...] | None = None  # Set by the formats that name their columns.
    unit: str = "line"
    form: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # Its format and dialect.
    # By column, the names of the ids that it holds.
    value_names: Mapping[int, Sequence[str]] = dataclasses.field(default_factory=dict)
    answers: tuple[str, ...] = ()  # The columns in which a labelling tool put people's answers.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Hints:
    """What a caller knows of a file. Unlike a flag, a hint counts only if the file bears it out.

    Attributes:
        usual_names: common names of columns, as `name_key` spells them. They reveal a header.
        text_names: those of them that columns of text have.
        names: some columns of an earlier file of this kind. The other fields describe it too.
        widths: how many columns such a file may have.
    """

    usual_names: Collection[str] = ()
    text_names: Collection[str] = ()
    names: Collection[str] = ()
    widths: Collection[int] = ()
    delimiter: str | None = None
    quoting: str | None = None
    sheet: str | None = None
    headerless: bool = False

    def is_usual_name(self, cell: str) -> bool:
        is_plain = re.fullmatch(r"\s*\w[\w :-]{0,30}\s*", cell)
        is_ours = bool(re.fullmatch(r"column_\d+", cell))  # What we call one without a name.
        is_usual = bool(is_plain) and name_key(cell) in self.usual_names
        return cell in self.names or is_ours or is_usual


def plain_value(value: Any) -> Any:
    """Python's own form of a scalar, an array or a tensor of any framework."""
    if hasattr(value, "numpy") and not hasattr(value, "tolist"):
        value = value.numpy()
    if hasattr(value, "tolist"):
        value = value.tolist()
        value = value[0] if isinstance(value, list) and len(value) == 1 else value
    if isinstance(value, set | frozenset):
        value = sorted(value, key=str)
    if isinstance(value, list | tuple):
        return list(map(plain_value, value))
    return value.decode("utf-8", "replace") if isinstance(value, bytes) else value


def cell_text(value: object) -> str:
    """A typed cell as a text file would spell it. A missing value is the empty string."""
    if isinstance(value, str):
        return value
    if type(value) in (int, bool):  # The commonest others, the quick way.
        return str(value).lower()
    value = plain_value(value)
    is_nan = isinstance(value, numbers.Real) and value != value
    if value is None or is_nan or type(value).__name__ in ("NAType", "NaTType"):  # pandas' own.
        return ""
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return str(value)


def single_columns(columns: Sequence[Column]) -> list[Any]:
    """With each array split into its columns."""
    return [one for c in columns for one in (c.T if isinstance(c, np.ndarray) else [c])]


def width(values: Sequence[object]) -> int:
    """The number of cells up to the last one that holds something."""
    count = len(values)
    while count and not cell_text(values[count - 1]).strip():
        count -= 1
    return count


def is_table(items: object) -> bool:
    kind = type(items)  # A lazy frame would work its columns out.
    return isinstance(items, Mapping) or hasattr(kind, "columns") or hasattr(kind, "column_names")


def refuse_table(name: str, items: object) -> None:
    """Iterating over a data frame or a dictionary would give the names of its columns."""
    if is_table(items):
        raise SpebertError(
            f"{name} must be a list, not a {type(items).__name__}. Pass one column, as "
            "table['text'], or pairs, as zip(table['a'], table['b'])."
        )
