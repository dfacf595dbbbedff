"""What `calibrate` does to a head's probabilities: each label's logit gets a scale and a shift.

The figures are stored beside the weights, since thresholds apply to the head's raw outputs. The
Predictor applies them, and so does the last step of an ONNX export's graphs.
"""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from spebert_tf.models.stored.spec import NGRAM_WEIGHTINGS, HeadSpec

if TYPE_CHECKING:
    from spebert_tf.models.stored.model import StoredModel

_LOGISTIC_GAINS = {"logistic": 1.0, "cosine_logistic": 10.0}  # Their one logit's multiplier.


def applied(head: HeadSpec, raw: np.ndarray) -> np.ndarray:
    """The probabilities that users get. Without a recalibration, they are the head's own."""
    if not (fit := head.calibration and head.calibration.recalibration):
        return raw
    logits = head.question.logits_of(raw) * fit.scale + fit.shifts
    return head.question.activated(logits).astype(np.float32)


def in_weights(model: "StoredModel") -> "StoredModel":
    """The same probabilities from the weights alone, for exports that run without a Predictor."""
    weights, heads = dict(model.weights), []
    for head in model.spec.heads:
        if fit := head.calibration and head.calibration.recalibration:
            shifts, name = np.array(fit.shifts), f"heads.{head.name}"
            if head.kind in _LOGISTIC_GAINS:
                shifts = np.diff(shifts) / _LOGISTIC_GAINS[head.kind]
            added = {f"{name}.weight": 0, f"{name}.bias": shifts}
            if model.spec.has_ngram_head:
                added |= {f"ngrams.{weighting}.weight": 0 for weighting in NGRAM_WEIGHTINGS}
            for key, shift in added.items():
                weights[key] = (weights[key] * fit.scale + shift).astype(np.float32)
            head = dataclasses.replace(
                head, calibration=None
            )  # Its thresholds were for the old ones.
        heads.append(head)
    spec = dataclasses.replace(model.spec, heads=tuple(heads))
    return dataclasses.replace(model, spec=spec, weights=weights)
