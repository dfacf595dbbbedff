"""Examples, and reading them from a table."""

import dataclasses
import functools
import hashlib
import json
import logging
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from spebert_tf.core.errors import SpebertError, excerpt, some
from spebert_tf.data.columns import Columns, TextColumns
from spebert_tf.data.rows import cell_text
from spebert_tf.data.table import Table
from spebert_tf.targets.base import CellError, Target, Value
from spebert_tf.targets.cells import NO_VALUE

_log = logging.getLogger(__name__)


class Example(NamedTuple):
    id: int  # Its row among the data rows of its file, from 1.
    texts: tuple[str, ...]
    target: Value | None  # None where a test set has none.
    line: int


class Split(NamedTuple):
    """Examples, and where they come from."""

    examples: Sequence[Example]
    table: Table
    text_columns: TextColumns = ()

    def place(self, example: Example) -> str:
        return self.table.place(example.line)


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Checked examples by split: train, dev and test, where there are any."""

    name: str
    splits: Mapping[str, Split]
    target: Target
    language: str
    num_folds: int

    @property
    def is_pair(self) -> bool:
        return len(next(iter(self.splits.values())).examples[0].texts) == 2

    @functools.cached_property
    def checksums(self) -> dict[str, str]:
        """Of the examples rather than the files, so that saving a file again changes nothing."""
        found = {}
        for name, split in self.splits.items():
            digest = hashlib.sha256()
            for example in split.examples:
                digest.update(json.dumps(example[:3]).encode())
            found[name] = digest.hexdigest()
        return found


def read_split(
    table: Table,
    columns: Columns,
    *,
    kind: type[Target],
    keep_all: bool = False,
    label: str | None = None,
) -> Split:
    """Reads a table's examples, and logs what it understood and every row that it skipped.

    Args:
        table: the rows.
        columns: where the texts and the target are.
        kind: what the targets are.
        keep_all: keep rows without a text or target, as a test set must for its predictions.
        label: the label of every row, for data sets that have a file for each label.
    """
    examples: list[Example] = []
    skipped: dict[str, list[int]] = {}
    row_number = 0
    for row in table.rows():
        texts = columns.texts_of(row)
        raw = label or ("" if columns.target is None else cell_text(row.values[columns.target]))
        cells = tuple(cell_text(value).strip() for value in row.values)
        blank = not any(cells)
        row_number += keep_all or not blank
        problem = None
        if cells == table.columns and len(cells) > 1:
            problem = "that repeat the header"
        elif blank:
            problem = "that are empty"
        elif raw.strip() in NO_VALUE:
            problem = f"without a {kind.noun}"
        elif not all(texts):
            problem = "without a text" if len(texts) == 1 else "without both texts"
        if problem and not keep_all:
            skipped.setdefault(problem, []).append(row.line)
            continue
        try:
            target = kind.read_cell(raw)
        except CellError as error:
            raise SpebertError(
                f"{table.place(row.line)}: the {kind.noun} {excerpt(raw.strip())} {error}."
            ) from None
        examples.append(Example(row_number, texts, target, row.line))
    _log.info(
        "Read %s: %s rows (%s); %s",
        table.name, f"{len(examples):,}", table.description, columns.describe(table),
    )  # fmt: skip
    for problem, lines in skipped.items():
        _log.warning(
            "%s: skipped %d rows %s, at %s %s",
            table.name, len(lines), problem, table.grid.unit, some(lines, 50),
        )  # fmt: skip
    if not examples:
        raise SpebertError(f"{table.name} has no row with both a text and a target.")
    return Split(examples, table, columns.text_names(table))
