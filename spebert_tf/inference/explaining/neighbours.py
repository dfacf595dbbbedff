"""The training rows that a run keeps beside its model, and those of them nearest to a text."""

import dataclasses
import functools
import io
import itertools
import logging
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import orjson

from spebert_tf.core import files
from spebert_tf.core.arrays import unit_rows
from spebert_tf.core.errors import shortened
from spebert_tf.data.examples import Example, Giver
from spebert_tf.data.questions.base import Value
from spebert_tf.models.outputs import Outputs
from spebert_tf.runs.folder import TRAINING_ROWS_FILE

_log = logging.getLogger(__name__)
FORMAT_VERSION = 1
MOST_ROWS = 20_000
SHOWN = 3
_MOST_CHARACTERS = 500  # Of a text.


@dataclasses.dataclass(frozen=True)
class Neighbour:
    """A training row that is like a text.

    Attributes:
        row: its place in the training data, from 1.
        text: its text, or the start of a long one. The texts of a pair have " / " between them.
        label: its label, its labels or its number.
        similarity: the cosine of the two embeddings.
    """

    row: int
    text: str
    label: Value
    similarity: float

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"similarity": round(self.similarity, 4)}


def write_training_rows(
    run: Path,
    examples: Sequence[Example],
    vectors: np.ndarray,
    each: Mapping[str, Sequence[Example]] | None = None,
) -> None:
    """`vectors` are the saved model's embeddings of the examples. With several questions, `each`
    has their rows by name, and a row keeps its answers by name.
    """
    answers: dict[int, Any] = {e.id: {} if each else e.answer for e in examples}
    for name, own in (each or {}).items():
        for example in own:
            answers.get(example.id, {})[name] = example.answer
    rows = [
        (e.id, shortened(" / ".join(e.texts), _MOST_CHARACTERS), answers[e.id]) for e in examples
    ]
    given = itertools.chain(examples, *(each or {}).values())
    unscored = {e.id for e in given if e.giver in (Giver.MACHINE, Giver.CORRECTION)}
    with files.atomic(run / TRAINING_ROWS_FILE) as scratch, scratch.open("wb") as file:
        np.savez(
            file,
            format_version=FORMAT_VERSION,
            rows=np.frombuffer(orjson.dumps(rows, option=orjson.OPT_SERIALIZE_NUMPY), np.uint8),
            vectors=unit_rows(vectors).astype(np.float16),
            by_machine=np.array(sorted(unscored), int),
        )


class TrainingRows:
    """Holds the file's bytes, and unpacks them only if they are asked for."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._bytes = path.read_bytes()
        self._by_head: dict[str, tuple[list[Any], np.ndarray]] = {}

    @classmethod
    def of_run(cls, run: Path) -> Self | None:
        """None if it has none, or this user may read the model but not its training texts."""
        try:
            return cls(run / TRAINING_ROWS_FILE)
        except OSError:
            return None

    @functools.cached_property
    def _unpacked(self) -> tuple[list[Any], np.ndarray]:
        try:
            with np.load(io.BytesIO(self._bytes)) as stored:
                files.check_version(self._path, stored["format_version"].item(), FORMAT_VERSION)
                return orjson.loads(stored["rows"].tobytes()), stored["vectors"].astype(np.float32)
        except (zipfile.BadZipFile, EOFError, KeyError, ValueError):
            _log.warning("%s is damaged, so no nearest rows are given", self._path)
            return [], np.empty((0, 0))

    def _answering(self, head: str) -> tuple[list[Any], np.ndarray]:
        rows, vectors = self._unpacked
        if not (rows and isinstance(rows[0][2], dict)):
            return rows, vectors
        if head not in self._by_head:
            own = [(row, text, answers[head]) for row, text, answers in rows if head in answers]
            self._by_head[head] = own, vectors[[head in answers for *_, answers in rows]]
        return self._by_head[head]

    def _by_machine(self) -> list[int]:
        """The rows that have a model's answer, or a correction of it, and so may score nothing."""
        with np.load(io.BytesIO(self._bytes)) as stored:
            return list(map(int, stored.get("by_machine", ())))

    def whole_examples(self, head: str) -> tuple[list[Example], int]:
        """And the number of the others, of whose texts only the start was kept."""
        rows = [_neighbour(stored, 0) for stored in self._answering(head)[0]]
        givers = dict.fromkeys(self._by_machine() if rows else (), Giver.MACHINE)
        whole = [
            Example(own.row, (own.text,), own.label, own.row, givers.get(own.row, Giver.PERSON))
            for own in rows
            if len(own.text) <= _MOST_CHARACTERS // 2 or not own.text.endswith(" …")
        ]
        return whole, len(rows) - len(whole)

    def nearest(self, inferred: Outputs, count: int = SHOWN) -> list[tuple[Neighbour, ...]]:
        """For each row, the nearest first. A blank one has none."""
        rows, own = self._answering(inferred.head.name)
        vectors = unit_rows(inferred.vectors)
        if own.shape[1] != vectors.shape[1]:
            return [()] * len(vectors)
        if inferred.head.span:
            own, vectors = (unit_rows(inferred.head.view(each)) for each in (own, vectors))
        found = []
        for vector, is_blank in zip(vectors, inferred.blank, strict=True):
            cosines = (own @ vector).clip(-1, 1)
            order = np.argsort(-cosines, kind="stable")[: 0 if is_blank else count].tolist()
            found.append(tuple(_neighbour(rows[i], float(cosines[i])) for i in order))
        return found


def _neighbour(stored: list[Any], similarity: float) -> Neighbour:
    row, text, label = stored
    return Neighbour(row, text, tuple(label) if isinstance(label, list) else label, similarity)
