"""`--do_predict`: the files of predictions for a run's test set."""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from spebert_tf.core import files
from spebert_tf.inference.answers import Prediction
from spebert_tf.inference.tables import write_predictions
from spebert_tf.recipes.planning.plan import Plan
from spebert_tf.records.reader import RecordFile
from spebert_tf.runs.folder import RunFolder
from spebert_tf.training.scoring import Scorer

_log = logging.getLogger(__name__)


def predict_test_set(plan: Plan[Any], folder: RunFolder, scorer: Scorer, test: RecordFile) -> None:
    """Writes BERT's bare `test_results.tsv`, and `predictions.tsv` with the input's columns."""
    (head,) = scorer.model.spec.heads
    outputs = scorer.evaluate(head.name, test, np.arange(len(test))).outputs
    if not folder.writable:
        return
    with files.atomic(folder.path / "test_results.tsv") as scratch:
        np.savetxt(scratch, outputs, fmt="%.8g", delimiter="\t")
    predictions = (
        Prediction(
            answer.label, dict(answer.probabilities), answer.score, cut, labels=answer.labels
        )
        for answer, cut in zip(head.target.answers(outputs), test.truncated.tolist(), strict=True)
    )
    table = plan.datasets[head.name].splits["test"].table if plan.datasets else None
    cells: Iterable[Sequence[object]] = (
        (row.values for row in table.rows()) if table else [()] * len(test)
    )
    path = folder.path / "predictions.tsv"
    rows = zip(cells, predictions, strict=True)
    write_predictions(path, table.columns if table else (), head.labels, rows, ["truncated"])
    _log.info("Wrote %s", path)
