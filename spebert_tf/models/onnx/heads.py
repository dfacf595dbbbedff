"""The twin of models/keras/heads.py. Shapes: B examples, each of K embeddings of size E."""

from collections.abc import Callable, Mapping

import numpy as np

from spebert_tf.models.onnx import aspects
from spebert_tf.models.onnx.graph import GraphOutputs, Value
from spebert_tf.models.onnx.weights import Weights, unit
from spebert_tf.models.stored.model import score_bins
from spebert_tf.models.stored.spec import NESTING_MARGIN, HeadSpec, ModelSpec


class _Head:
    """Each public method but `logits` is a kind of head."""

    def __init__(
        self, spec: ModelSpec, head: HeadSpec, weights: Weights, vectors: Value, added: Value | None
    ) -> None:
        self._added = added
        self._spec = spec
        self._g = vectors.graph
        self._head = head
        self._weights = weights
        self._count = spec.sequences_of(head)
        self._vectors = vectors.reshape(-1, self._count, spec.embedding_size)

    def logits(self) -> Value:
        """The twin of `hierarchy.nested`, for a head that lies under another."""
        g, spec, logits = self._g, self._spec, self._dense(self._features())
        if self._head.parent is None:
            return logits
        above = _Head(spec, spec.head(self._head.parent), self._weights, self._vectors, None)
        table = g.constant(spec.allowed(self._head).astype(np.float32))
        allowed = table[g.ArgMax(above.logits(), axis=1, keepdims=0)] > 0.0
        best = g.ReduceMax(g.Where(allowed, logits, -1e30), [1])
        return g.Where(allowed, logits, g.Min(logits, best - NESTING_MARGIN))

    def softmax(self) -> Value:
        return self._g.Softmax(self.logits())

    def sigmoid(self) -> Value:
        return self._g.Sigmoid(self.logits())

    def aspects(self) -> Value:
        return aspects.activated(self._head.question, self.logits())

    def logistic(self) -> Value:
        return self._g.Sigmoid(self.logits() * [-1.0, 1.0])

    def cosine_logistic(self) -> Value:
        return self._g.Sigmoid(self._dense(self._cosine()) * [-10.0, 10.0])

    def bins(self) -> Value:
        return (self.softmax() * score_bins(self._head.score_range or (0, 1))).sum(1)

    def regression(self) -> Value:
        return self.logits().reshape(-1)

    def probability(self) -> Value:
        return self._g.Sigmoid(self.regression())

    def cosine(self) -> Value:
        low, high = map(float, self._head.score_range or (0, 1))
        return self._cosine().reshape(-1) * (high - low) + low

    def cosine_regression(self) -> Value:
        return self._dense(self._cosine()).reshape(-1)

    match = cosine

    def _dense(self, features: Value) -> Value:
        logits = self._weights.dense(f"heads.{self._head.name}", features)
        return logits if self._added is None else logits + self._added

    def _apart(self, vectors: Value) -> list[Value]:
        """[B, K, E] -> K times [B, E]."""
        return [self._g.Gather(vectors, index, axis=1) for index in range(self._count)]

    def _cosine(self) -> Value:
        u, v = self._apart(unit(self._vectors))
        return (u * v).sum(1, keep=True)

    def _features(self) -> Value:
        norm, span, vectors = self._head.input_norm, self._head.span, self._vectors
        if span:
            vectors = self._g.Slice(vectors, [span[0]], [span[1]], [2])
        features = self._apart(unit(vectors) * float(norm) if norm else vectors)
        if len(features) == 2 and self._head.pair_features == "rich":
            u, v = features
            features += [self._g.Abs(u - v), u * v]
        return self._g.Concat(*features, axis=1)


def head_outputs(
    spec: ModelSpec,
    head: HeadSpec,
    weights: Weights,
    inputs: Mapping[str, Value],
    *,
    logits: bool = False,
) -> GraphOutputs:
    """`vectors`, [B * K, E], and any logits to add -> `probabilities` or `score`."""
    own = _Head(
        spec,
        head,
        weights,
        inputs["vectors"],
        inputs.get("ngram_logits") or inputs.get("aspect_logits"),
    )
    outputs: Callable[[], Value] = getattr(own, head.kind)
    more: GraphOutputs = {"logits": (own.logits(), ["examples", "units"])} if logits else {}
    if head.labels:
        return {"probabilities": (outputs(), ["examples", len(head.labels)]), **more}
    return {"score": (outputs(), ["examples"]), **more}
