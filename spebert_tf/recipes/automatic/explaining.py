"""What `train` leaves for explanations: its training rows, and the reasons for its worst errors."""

from pathlib import Path

import numpy as np

from spebert_tf.inference.explaining import neighbours
from spebert_tf.inference.explaining.errors import reasons_for
from spebert_tf.inference.loading import predictor_for
from spebert_tf.model_folder.stored_model import StoredModel
from spebert_tf.recipes.automatic.heads import Heads
from spebert_tf.recipes.automatic.vectors import Vectors
from spebert_tf.reports import errors
from spebert_tf.targets.match import Match
from spebert_tf.trust import held_out
from spebert_tf.trust.assessment import Assessment


def keep_training_rows(run: Path, heads: Heads, vectors: Vectors, trained: np.ndarray) -> None:
    """Those that the saved encoder has embedded already, and one of each text's copies."""
    if isinstance(heads.spec.target, Match):
        return
    rows = heads.sampled(trained)
    rows = rows[held_out.one_of_each(heads.rows.groups["train"][rows])]
    rows = np.sort(np.random.default_rng(0).permutation(rows)[: neighbours.MOST_ROWS])
    examples = heads.rows.data.splits["train"].examples
    neighbours.write_training_rows(run, [examples[row] for row in rows], vectors.of("train", rows))


def reasons(run: Path, model: StoredModel, assessed: Assessment) -> dict[int, errors.Reasons]:
    """On ONNX Runtime, whose graph the first `predict` then finds in the cache."""
    lacks_tagger = model.spec.needs_parts and not model.spec.tagger_units
    if lacks_tagger or isinstance(assessed.target, Match) or not errors.worst(assessed):
        return {}
    with predictor_for(model, "builtin", on_tensorflow=False) as predictor:
        predictor.training_rows = neighbours.TrainingRows.of_run(run)
        return reasons_for(predictor, assessed)
