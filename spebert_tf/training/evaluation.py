"""Runs a model over records and scores the result."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from spebert_tf.core.errors import SpebertError
from spebert_tf.core.progress import progress_bar
from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.modeling.dropout import Dropout
from spebert_tf.modeling.embedder import Embedder
from spebert_tf.modeling.heads import Head
from spebert_tf.records.reader import RecordFile
from spebert_tf.targets.base import Scores
from spebert_tf.training.devices import Devices

_ROWS_AT_ONCE = 1024


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """A head's outputs on some rows. Each array has one entry for each row."""

    head: HeadSpec
    ids: np.ndarray
    targets: np.ndarray
    outputs: np.ndarray  # Probabilities or scores.
    losses: np.ndarray
    gates: np.ndarray
    folds: np.ndarray  # From 1, or 0 outside cross-validation.

    def arrays(self) -> dict[str, np.ndarray]:
        return {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if f.name != "head"}

    @classmethod
    def joined(cls, parts: Sequence["Evaluation"]) -> "Evaluation":
        arrays = [part.arrays() for part in parts]
        return cls(
            parts[0].head, **{key: np.concatenate([a[key] for a in arrays]) for key in arrays[0]}
        )

    @property
    def gold(self) -> np.ndarray:
        return self.targets

    @property
    def predicted(self) -> np.ndarray:
        return self.head.target.decode(self.outputs)

    @functools.cached_property
    def scores(self) -> Scores:
        scores = self.head.target.score(self.gold, self.predicted)
        return {"examples": len(self.ids), "loss": float(self.losses.mean()), **scores}

    @property
    def main_score(self) -> float:
        """What `--keep=best` and early stopping go by."""
        return float(self.scores[self.head.target.metrics[0]])


def evaluate_vectors(
    head: Head,
    records: RecordFile,
    rows: np.ndarray,
    vectors: np.ndarray,
    gates: np.ndarray | None = None,
) -> Evaluation:
    """Scores rows whose embeddings, [rows * sequences, size], are at hand."""
    logits = head.logits(vectors, Dropout())
    if not np.isfinite(logits).all():
        raise SpebertError(
            "The model's outputs are not numbers. Train with a lower --learning_rate."
        )
    targets = records.targets[rows]
    return Evaluation(
        head.spec,
        records.ids[rows],
        targets,
        head.predictions(logits).numpy(),
        head.example_losses(logits, np.nan_to_num(targets)).numpy(),
        np.full(len(rows), np.nan) if gates is None else gates.reshape(len(rows), -1).mean(axis=1),
        np.zeros(len(rows), np.int64),
    )


def evaluate(
    embedder: Embedder, devices: Devices, head: Head, records: RecordFile, rows: np.ndarray
) -> Evaluation:
    """Each worker encodes its share of the rows, so that every row counts exactly once."""
    workers, index = devices.cluster
    size = embedder.model.spec.embedding_size
    parts = []
    with progress_bar("Evaluating", len(rows), "rows") as bar:
        for start in range(0, len(rows), _ROWS_AT_ONCE):
            chunk = rows[start : start + _ROWS_AT_ONCE]
            found = embedder(records.sequences(chunk[index::workers]))
            both = np.zeros((len(chunk), head.sequences, size + 1), np.float32)
            both[index::workers] = np.column_stack([found.vectors, found.gates]).reshape(
                -1, *both.shape[1:]
            )
            whole = devices.sum_over_workers(both).reshape(-1, size + 1)
            parts.append(evaluate_vectors(head, records, chunk, whole[:, :size], whole[:, size]))
            bar.update(len(chunk))
    return Evaluation.joined(parts)
