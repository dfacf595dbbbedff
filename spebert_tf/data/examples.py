"""Examples, and the splits and data sets that they make up."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from spebert_tf.data.columns import TextColumns
from spebert_tf.data.layout import FileLayout
from spebert_tf.tables.table import Table
from spebert_tf.targets.base import Target, Value
from spebert_tf.targets.label import Label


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
    layout: FileLayout | None = None
    kind: type[Target] = Label

    def place(self, example: Example) -> str:
        return self.table.place(example.line)

    def cells(self) -> list[Value | None]:
        """The targets as the file has them: a class that it gives a name is still its id."""
        names = self.layout.class_names if self.layout else ()
        ids: dict[Value | None, str] = {name: str(index) for index, name in enumerate(names)}
        return [ids.get(example.target, example.target) for example in self.examples]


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

    @property
    def file_layout(self) -> dict[str, Any] | None:
        """How the training file was read, as JSON."""
        layout = self.splits["train"].layout if "train" in self.splits else None
        return layout.to_json() if layout else None

    @functools.cached_property
    def checksums(self) -> dict[str, str]:
        """Of the examples rather than the files, so that saving a file again changes nothing."""
        checksums = {}
        for name, split in self.splits.items():
            digest = hashlib.sha256()
            for example, cell in zip(split.examples, split.cells(), strict=True):
                digest.update(json.dumps((example.id, example.texts, cell)).encode())
            checksums[name] = digest.hexdigest()
        return checksums
