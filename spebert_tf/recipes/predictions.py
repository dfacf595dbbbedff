"""`--do_predict`: the files of predictions for a run's test set."""

import logging
from typing import Any

import numpy as np

from spebert_tf.core import files
from spebert_tf.inference.answers import Answers
from spebert_tf.inference.tables import write_predictions
from spebert_tf.recipes.planning.plan import Plan
from spebert_tf.records.reader import RecordFile
from spebert_tf.runs.folder import RunFolder
from spebert_tf.targets.cells import is_blank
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
    split = plan.datasets[head.name].splits["test"] if plan.datasets else None
    blank = [any(map(is_blank, e.texts)) for e in split.examples] if split else [False] * len(test)
    answers = Answers.of(head, outputs, blank=np.array(blank), truncated=test.truncated)
    names, rows = (split.table.columns, split.table.rows()) if split else ((), iter(()))
    own = list(zip(*(row.values for row in rows), strict=True))
    path = folder.path / "predictions.tsv"
    write_predictions(path, head, names, [(own, answers)], extras=["truncated"])
    _log.info("Wrote %s", path)
