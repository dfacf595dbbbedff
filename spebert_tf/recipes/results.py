"""The result files of a run."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from spebert_tf.core import files
from spebert_tf.data.table import Table
from spebert_tf.data.writing import row_writer
from spebert_tf.inference.answers import Prediction
from spebert_tf.inference.tables import write_predictions
from spebert_tf.runs.folder import METRICS_FILE, RunFolder
from spebert_tf.targets.base import Scores
from spebert_tf.training.evaluation import Evaluation


def write_examples(folder: RunFolder, split: str, evaluations: Sequence[Evaluation]) -> None:
    """Writes `eval/<split>.tsv`, with a column for the head if this is a multitask run."""
    if not folder.writable:
        return
    columns = [
        "id",
        "fold",
        "gold",
        "prediction",
        *["head"] * (folder.config.command == "multitask"),
    ]
    with row_writer(folder.path / "eval" / f"{split}.tsv", columns) as write:
        for found in evaluations:
            named = map(found.head.target.spell, (found.gold, found.predicted))
            for row in zip(
                found.ids.tolist(), found.folds.tolist(), *named, itertools.repeat(found.head.name)
            ):
                write(row[: len(columns)])


def write_metrics(folder: RunFolder, scores: Mapping[str, Scores], global_step: int) -> None:
    """Writes BERT's `eval_results.txt`, then `metrics.json`, which marks the run as scored."""
    if not folder.writable or not scores:
        return
    main = scores.get("cv") or scores.get("dev") or scores["test"]
    lines = {f"eval_{name}": value for name, value in main.items() if isinstance(value, float)}
    lines |= {"loss": main["loss"], "global_step": global_step}
    files.write_text(
        folder.path / "eval_results.txt", "".join(f"{k} = {lines[k]}\n" for k in sorted(lines))
    )
    files.write_json(folder.path / METRICS_FILE, scores)


def write_test_predictions(folder: Path, found: Evaluation, table: Table | None) -> None:
    """Writes BERT's bare `test_results.tsv`, and `predictions.tsv` with the input's columns."""
    with files.atomic(folder / "test_results.tsv") as scratch:
        np.savetxt(scratch, found.outputs, fmt="%.8g", delimiter="\t")
    labels = found.head.labels
    predictions = (
        Prediction(a.label, dict(a.probabilities), a.score, False)
        for a in found.head.target.answers(found.outputs)
    )
    own: Iterable[Sequence[object]] = (
        (row.values for row in table.rows()) if table else [()] * len(found.ids)
    )
    write_predictions(
        folder / "predictions.tsv",
        table.columns if table else (),
        labels,
        zip(own, predictions, strict=True),
    )
