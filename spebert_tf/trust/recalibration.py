"""What `calibrate` does to a head's probabilities: each label's logit gets a scale and a shift.

The figures are stored beside the weights, since an ONNX export cannot be changed in the small
install. The Predictor applies them.
"""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.model_folder.spec import NGRAM_WEIGHTINGS
from spebert_tf.targets.label import Label
from spebert_tf.trust.familiarity import logit, sigmoid

if TYPE_CHECKING:
    from spebert_tf.model_folder.stored_model import StoredModel

_LOGISTIC_GAINS = {"logistic": 1.0, "cosine_logistic": 10.0}  # Their one logit's multiplier.


def logits_of(head: HeadSpec, raw_outputs: np.ndarray) -> np.ndarray:
    if isinstance(head.target, Label):
        return np.asarray(np.log(np.maximum(raw_outputs.astype(float), 1e-38)))
    return logit(raw_outputs)


def applied(head: HeadSpec, raw_outputs: np.ndarray) -> np.ndarray:
    """The probabilities that users get. Without a recalibration, they are the head's own."""
    if not (stored := (head.held_out or {}).get("recalibration")):
        return raw_outputs
    logits = logits_of(head, raw_outputs) * stored["scale"] + stored["shifts"]
    if not isinstance(head.target, Label):
        return sigmoid(logits).astype(np.float32)
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=1, keepdims=True), np.float32)


def in_weights(model: "StoredModel") -> "StoredModel":
    """The same probabilities from the weights alone, for exports that run without a Predictor."""
    weights, heads = dict(model.weights), []
    for head in model.spec.heads:
        if stored := (head.held_out or {}).get("recalibration"):
            shifts, name = np.array(stored["shifts"]), f"heads.{head.name}"
            if head.kind in _LOGISTIC_GAINS:
                shifts = np.diff(shifts) / _LOGISTIC_GAINS[head.kind]
            added = {f"{name}.weight": 0, f"{name}.bias": shifts}
            if model.spec.has_ngram_head:
                added |= {f"ngrams.{weighting}.weight": 0 for weighting in NGRAM_WEIGHTINGS}
            for key, shift in added.items():
                weights[key] = (weights[key] * stored["scale"] + shift).astype(np.float32)
            head = dataclasses.replace(head, held_out=None)  # Its thresholds were for the old ones.
        heads.append(head)
    spec = dataclasses.replace(model.spec, heads=tuple(heads))
    return dataclasses.replace(model, spec=spec, weights=weights)
