"""What summarizing several questions adds: one pass of the model, and answers to group by."""

import dataclasses
import logging
import pickle
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any

from spebert_tf.apps.summaries.estimates import NO_LABEL
from spebert_tf.core.errors import SpebertError
from spebert_tf.core.progress import chunks, progress_bar
from spebert_tf.data.columns.finding import Columns, has_column
from spebert_tf.data.columns.names import of_question
from spebert_tf.data.lists import EXAMPLES_AT_ONCE
from spebert_tf.data.tables.cells import name_key
from spebert_tf.data.tables.rows import Row
from spebert_tf.data.tables.table import Table
from spebert_tf.inference.answers import Answers, Policy
from spebert_tf.inference.predictor import Predictor
from spebert_tf.models.outputs import Outputs
from spebert_tf.models.stored.spec import ModelSpec

_log = logging.getLogger(__name__)


def crossed(by: Sequence[str], spec: ModelSpec, table: Table) -> dict[str, str]:
    """The names of `--by` that mean a question's answers, with that question. A column wins."""
    found = {}
    for head in spec.heads:
        own = of_question(head.name, "prediction")
        for name in (name for name in by if name_key(name) in map(name_key, (head.name, own))):
            if has_column(table, name):
                _log.info("--by=%s is the file's column. --by=%s is the model's answer", name, own)
            elif head.question.exclusive:
                found[name] = head.name
            else:
                raise SpebertError(f"--by={name} needs a question that gives each text one label.")
    return found


def fields_of(table: Table, **changed: Any) -> dict[str, Any]:
    return {field.name: getattr(table, field.name) for field in dataclasses.fields(Table)} | changed


@dataclasses.dataclass(frozen=True)
class _Answered(Table):
    """With further columns, whose cells are given by row."""

    added: Mapping[str, Sequence[object]] = dataclasses.field(default_factory=dict)

    def rows(self) -> Iterator[Row]:
        own = self.columns[: len(self.columns) - len(self.added)]
        table = Table(**fields_of(self, columns=own, drops_asides=False))
        for row, *cells in zip(table.rows(), *self.added.values(), strict=True):
            if not (row.aside and self.drops_asides):
                yield row._replace(values=[*row.values, *cells])


class Replay:
    """Stands in for a model that has read a table once. Each question's scan gets its outputs.

    They wait in a file without a name, so memory stays flat.
    """

    def __init__(self, model: Predictor, file: IO[bytes]) -> None:
        self.spec, self.seen, self.encode = model.spec, model.seen, model.encode
        self._model, self._file = model, file
        self._places: dict[str | None, int] = {}

    def read(
        self, table: Table, columns: Columns, added: Mapping[str, str], none_label: str | None
    ) -> Table:
        """Returns the table with a column of answers for each question in `added`."""
        cells: dict[str, list[object]] = {name: [] for name in added}
        policy, texts = (
            Policy(none_label=none_label or NO_LABEL),
            map(columns.texts_of, table.rows()),
        )
        with progress_bar("Predicting", None, "rows") as bar:
            for chunk in chunks(texts, EXAMPLES_AT_ONCE, tuple):
                parts = zip(*self._model.infer_each(chunk, self.spec.heads), strict=True)
                each = {own[0].head.name: Outputs.joined(own) for own in parts}
                for name, question in added.items():
                    cells[name] += Answers.of(each[question], policy).fields["label"]
                vectors = next(iter(each.values())).vectors  # A pickle holds one array once.
                pickle.dump({k: v.replace(vectors=vectors) for k, v in each.items()}, self._file)
                bar.update(len(chunk))
        fields = fields_of(table, columns=(*table.columns, *cells))
        return _Answered(**fields, added=cells) if added else table

    def infer(self, texts: Iterable[Any], *, head: str | None = None) -> Iterator[Outputs]:
        self._file.seek(self._places.get(head, 0))
        rows: Outputs = pickle.load(self._file)[head]
        self._places[head] = self._file.tell()
        assert len(rows) == len(list(texts))
        yield rows
