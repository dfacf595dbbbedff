"""Predictions and embeddings for whole tables, streamed from file to file."""

import collections
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from spebert_tf.core.progress import progress_bar
from spebert_tf.core.streams import chunks
from spebert_tf.data.columns import Columns
from spebert_tf.inference.answers import Prediction
from spebert_tf.inference.predictor import EXAMPLES_AT_ONCE, Predictor
from spebert_tf.tables.rows import Row, cell_text
from spebert_tf.tables.table import Table
from spebert_tf.tables.writing import matrix_writer, row_writer
from spebert_tf.targets.label_set import spell_set
from spebert_tf.targets.number import Number

_log = logging.getLogger(__name__)
_CELLS: dict[str, Callable[[Prediction], object]] = {
    "low": lambda p: _number(p.interval and p.interval[0]),
    "high": lambda p: _number(p.interval and p.interval[1]),
    "pooled_words": lambda p: " ".join(p.pooled_words or ()),
    "gate_weight": lambda p: _number(p.gate_weight),
    "confidence": lambda p: _number(p.confidence),
    "accepted": lambda p: p.accepted,
    "truncated": lambda p: p.truncated,
}


def write_predictions(
    path: str | Path | None,
    own_columns: Sequence[str],
    labels: Sequence[str],
    rows: Iterable[tuple[Sequence[object], Prediction]],
    extras: Sequence[str] = (),
) -> None:
    """Writes `row`, the input's own columns, the prediction, and the `extras` of `_CELLS`."""
    ours = ["prediction", *(f"p_{label}" for label in labels), *extras]
    names = ["row"]
    for position, name in enumerate(own_columns, 1):
        name = name or f"column_{position}"
        while name in names or name in ours:
            name = f"input_{name}"
        names.append(name)
    has_lists = Path(path or "").suffix.lower() in (".jsonl", ".parquet")
    with row_writer(path, names + ours) as write:
        for number, (values, prediction) in enumerate(rows, 1):
            answer: object = prediction.label if labels else _number(prediction.score)
            if prediction.labels is not None:
                answer = list(prediction.labels) if has_lists else spell_set(prediction.labels)
            probabilities = (round(value, 6) for value in prediction.probabilities.values())
            write(
                [number, *values, answer, *probabilities, *(_CELLS[e](prediction) for e in extras)]
            )


def _number(value: float | None) -> float | None:
    """Keeps its digits on any scale. An interval without a bound gets an empty cell."""
    if value is None or not math.isfinite(value):
        return None
    return Number().spell(np.array([value]))[0]


def _row_chunks(table: Table, title: str) -> Iterator[list[Row]]:
    with progress_bar(title, None, "rows") as bar:
        for chunk in chunks(table.rows(), EXAMPLES_AT_ONCE, lambda row: map(cell_text, row.values)):
            yield chunk
            bar.update(len(chunk))


def predict_table(
    predictor: Predictor,
    table: Table,
    columns: Columns,
    path: str | None,
    *,
    head: str | None,
    explain: bool = False,
    min_precision: float | None = None,
    kept: Sequence[int] | None = None,
) -> None:
    """`kept` are the positions of the input's columns to repeat; by default all."""
    positions = range(len(table.columns)) if kept is None else kept
    counts: collections.Counter[str] = collections.Counter()

    def rows() -> Iterator[tuple[Sequence[object], Prediction]]:
        for chunk in _row_chunks(table, "Predicting"):
            predictions = predictor.predict(
                map(columns.texts_of, chunk),
                head=head,
                explain=explain,
                min_precision=min_precision,
            )
            for row, prediction in zip(chunk, predictions, strict=True):
                counts["rows"] += 1
                counts["accepted"] += bool(prediction.accepted)
                counts["unreadable"] += prediction.unreadable
                yield [row.values[position] for position in positions], prediction

    labels, extras = predictor.labels(head), ["truncated"]
    if min_precision is not None:
        extras += ["confidence", "accepted"] if labels else ["low", "high"]
    if explain:
        extras += ["pooled_words", "gate_weight"]
    write_predictions(path, [table.columns[p] for p in positions], labels, rows(), extras)
    shares = {name: f"{count:,} of {counts['rows']:,} rows" for name, count in counts.items()}
    if not counts:
        _log.warning("%s has no rows, so nothing was predicted", table.name)
    if "accepted" in extras and counts:
        _log.info("Accepted %s at --min_precision=%g", shares["accepted"], min_precision)
    if counts["unreadable"]:
        _log.warning(
            "%s are blank or mostly unknown tokens, so their predictions mean little",
            shares["unreadable"],
        )


def embed_table(
    predictor: Predictor, table: Table, columns: Columns, path: Path
) -> tuple[int, int]:
    """Writes a `.npy` file with one row for each of the table's, and returns its shape."""
    shape = (sum(1 for _ in table.rows()), predictor.encode([]).shape[1])
    with matrix_writer(path, shape) as write:
        for chunk in _row_chunks(table, "Embedding"):
            write(predictor.encode(columns.texts_of(row)[0] for row in chunk))
    return shape
