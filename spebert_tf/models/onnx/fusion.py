"""The twin of models/keras/fusion.py."""

from collections.abc import Callable

from spebert_tf.core.errors import SpebertError
from spebert_tf.models.onnx.graph import Value
from spebert_tf.models.onnx.weights import Weights

Fused = tuple[Value, Value | None]  # C, and the gate if there is one.


def _weighted_mean(cle: Value, spe: Value, weights: Weights) -> Fused:
    g = cle.graph
    gate = g.Sigmoid(weights.dense("gate", g.Concat(cle, spe, axis=1)))
    return spe + (cle - spe) * gate, gate


_FUSIONS: dict[str, Callable[[Value, Value, Weights], Fused]] = {
    "mean": lambda cle, spe, _: ((cle + spe) / 2.0, None),
    "concat": lambda cle, spe, _: (cle.graph.Concat(cle, spe, axis=1), None),
    "wmean": _weighted_mean,
    "parts_only": lambda cle, spe, _: (spe, None),
}


def fuse(name: str, cle: Value, spe: Value, weights: Weights) -> Fused:
    """Equations 6 to 9."""
    if name not in _FUSIONS:
        raise SpebertError(f"ONNX cannot hold the Keras layer {name}.")
    return _FUSIONS[name](cle, spe, weights)
