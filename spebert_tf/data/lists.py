"""The texts and labels that a program gives, as lists or as a data frame."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from spebert_tf.core.errors import SpebertError
from spebert_tf.core.progress import chunks
from spebert_tf.data import frames
from spebert_tf.data.tables import limits
from spebert_tf.data.tables.rows import cell_text, plain_value, refuse_table
from spebert_tf.data.tables.table import Table, memory_table

EXAMPLES_AT_ONCE = 4096


def example_chunks(
    texts: Iterable[Any], arities: tuple[int, ...]
) -> Iterator[list[tuple[str, ...]]]:
    """Checks them, and changes no character. `arities` are how many texts an example may have."""
    refuse_table("texts", texts)
    checked = _examples([texts] if is_lone(texts) else texts, arities)
    return chunks(checked, EXAMPLES_AT_ONCE, lambda example: example)


def is_lone(texts: object) -> bool:
    """A string, or what a data frame has in place of one, such as NaN."""
    return isinstance(texts, str | bytes) or not np.iterable(texts)


def _examples(items: Iterable[Any], arities: tuple[int, ...]) -> Iterator[tuple[str, ...]]:
    """Where texts and pairs would both do, the first item decides."""
    for number, item in enumerate(items, 1):
        if number == 1:
            has_two = isinstance(item, tuple | list | np.ndarray) and len(item) == 2
            arity = max(arities) if has_two else min(arities)
        # A student answers a short text in little more time than the full check would take.
        is_plain = arity == 1 and type(item) is str and len(item) <= limits.MAX_TEXT_CHARACTERS
        yield (item,) if is_plain else _as_texts(item, arity, number)


def _as_texts(item: Any, arity: int, number: int) -> tuple[str, ...]:
    """Checks an example that a program gave. None and NaN count as empty texts."""
    texts = tuple(item) if isinstance(item, tuple | list | np.ndarray) else (item,)
    if len(texts) != arity or any(not isinstance(t, str) and cell_text(t) for t in texts):
        wanted = "a pair of strings" if arity == 2 else "a string"
        raise SpebertError(f"Item {number} must be {wanted} for this model, not {item!r:.60}.")
    strings = tuple([text if isinstance(text, str) else "" for text in texts])
    if max(map(len, strings)) > limits.MAX_TEXT_CHARACTERS:
        raise limits.too_long(f"Item {number}")
    return strings


def table_of(
    texts: Iterable[str | Sequence[str]] | None,
    labels: Iterable[object] | None,
    *,
    prefix: str = "",
    needs_labels: bool = True,
    by_question: bool = False,
) -> Table:
    """`prefix` starts the arguments' names in messages. With `by_question`, `labels` may be a
    dict of columns.
    """
    name = f"{prefix}texts"
    if frames.is_frame(texts):
        if labels is not None:
            raise SpebertError(
                f"{name} is a data frame, which holds its labels too. Leave out {prefix}labels, "
                "and name their column with label_column if need be."
            )
        return frames.table_of_columns(f"the {prefix.replace('_', ' ')}frame", texts)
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
    each = labels if by_question and isinstance(labels, Mapping) else {"label": labels}
    for given in each.values():
        refuse_table("labels", given)
        values = list(map(plain_value, given))
        if len(rows) != len(values):
            raise SpebertError(f"There are {len(rows)} {name} and {len(values)} labels.")
        rows = [(*row, value) for row, value in zip(rows, values, strict=True)]
    return memory_table(name, [*columns, *map(str, each)], rows)
