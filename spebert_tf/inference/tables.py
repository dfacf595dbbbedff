"""Predictions and embeddings for whole tables, streamed from file to file."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from spebert_tf.core import files
from spebert_tf.core.progress import progress_bar
from spebert_tf.core.streams import chunks
from spebert_tf.data.columns import Columns
from spebert_tf.data.rows import Row, cell_text
from spebert_tf.data.table import Table
from spebert_tf.data.writing import row_writer
from spebert_tf.inference.answers import Prediction
from spebert_tf.inference.predictor import EXAMPLES_AT_ONCE, Predictor


def write_predictions(
    path: str | Path | None,
    own_columns: Sequence[str],
    labels: Sequence[str],
    rows: Iterable[tuple[Sequence[object], Prediction]],
    extras: Sequence[str] = (),
) -> None:
    """Writes `row`, the input's own columns, the prediction, and the `extras` of `Prediction`."""
    ours = ["prediction", *(f"p_{label}" for label in labels), *extras]
    names = ["row"]
    for position, name in enumerate(own_columns, 1):
        name = name or f"column_{position}"
        while name in names or name in ours:
            name = f"input_{name}"
        names.append(name)
    with row_writer(path, names + ours) as write:
        for number, (values, found) in enumerate(rows, 1):
            answer = found.label if found.score is None else round(found.score, 6)
            chances = (round(chance, 6) for chance in found.probabilities.values())
            write([number, *values, answer, *chances, *(_extra(getattr(found, e)) for e in extras)])


def _extra(value: object) -> object:
    if isinstance(value, tuple):
        return " ".join(value)
    return round(value, 6) if isinstance(value, float) else value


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
    explain: bool,
) -> None:
    def predicted(chunk: list[Row]) -> Iterable[tuple[Sequence[object], Prediction]]:
        found = predictor.predict(map(columns.texts_of, chunk), head=head, explain=explain)
        return zip((row.values for row in chunk), found, strict=True)

    rows = itertools.chain.from_iterable(map(predicted, _row_chunks(table, "Predicting")))
    extras = ["truncated", *(["pooled_words", "gate_weight"] if explain else [])]
    write_predictions(path, table.columns, predictor.labels(head), rows, extras)


def embed_table(
    predictor: Predictor, table: Table, columns: Columns, path: Path
) -> tuple[int, int]:
    """Writes a `.npy` file with one row for each of the table's, and returns its shape."""
    shape = (sum(1 for _ in table.rows()), predictor.encode([]).shape[1])
    with files.atomic(path) as scratch, scratch.open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f4", "fortran_order": False, "shape": shape}
        )
        for chunk in _row_chunks(table, "Embedding"):
            vectors = predictor.encode(columns.texts_of(row)[0] for row in chunk)
            file.write(vectors.astype("<f4").tobytes())
    return shape
