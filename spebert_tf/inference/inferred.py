"""What a model makes of some rows, as arrays."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.trust.acceptance import Evidence


class Inferred(NamedTuple):
    """Every field has one entry for each row."""

    outputs: np.ndarray  # The head's probabilities, [rows, labels], or scores, [rows].
    vectors: np.ndarray  # Not normalised. Those of a separately encoded pair lie end to end.
    unreadable: np.ndarray  # A text is blank, or mostly unknown tokens.
    blank: np.ndarray  # A text is empty, or only markup or a dash: the row gets no prediction.
    truncated: np.ndarray
    familiarity: np.ndarray  # From 0 to 1; NaN if the model has no measure of it.
    fits_none: np.ndarray  # The text fits no label. All false if the model cannot tell.
    raw_outputs: np.ndarray  # `outputs` before any recalibration.

    def evidence(self, head: HeadSpec) -> Evidence:
        return Evidence(head, self.outputs, self.raw_outputs, self.familiarity, self.unreadable)


def joined(chunks: Iterable[Inferred], *, vectors: bool = True) -> Inferred:
    """One or more chunks as one. Without `vectors`, those have no columns and take no memory."""
    kept = (c if vectors else c._replace(vectors=c.vectors[:, :0].copy()) for c in chunks)
    return Inferred(*map(np.concatenate, zip(*kept, strict=True)))
