"""Texts and labels that a program gives as lists, as a table."""

from collections.abc import Iterable, Sequence

import numpy as np

from spebert_tf.core.errors import SpebertError
from spebert_tf.tables.rows import plain_value, refuse_table
from spebert_tf.tables.table import Table, memory_table


def table_of(
    texts: Iterable[str | Sequence[str]] | None,
    labels: Iterable[object] | None,
    *,
    prefix: str = "",
    needs_labels: bool = True,
) -> Table:
    """`prefix` starts the arguments' names in messages."""
    name = f"{prefix}texts"
    if texts is None or isinstance(texts, str) or (labels is None and needs_labels):
        raise SpebertError(f"Give {name} and {prefix}labels together, as two lists.")
    refuse_table(name, texts)
    rows = [tuple(x) if isinstance(x, tuple | list | np.ndarray) else (x,) for x in texts]
    arity = len(rows[0]) if rows else 1
    if arity > 2 or any(len(row) != arity for row in rows):
        raise SpebertError(f"{name} must be all strings or all pairs of strings.")
    columns = ("text", "text_pair")[:arity]
    if labels is None:
        return memory_table(name, columns, rows)
    refuse_table("labels", labels)
    values = list(map(plain_value, labels))
    if len(rows) != len(values):
        raise SpebertError(f"There are {len(rows)} {name} and {len(values)} labels.")
    labelled = [(*row, value) for row, value in zip(rows, values, strict=True)]
    return memory_table(name, [*columns, "label"], labelled)
