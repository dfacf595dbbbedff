"""The twin of models/keras/tagger.py and models/keras/masks.py.

Shapes: B sequences, W tokens in the longest, T tokens in all, P parts.
"""

import numpy as np

from spebert_tf.models.onnx.attention import GraphLayout
from spebert_tf.models.onnx.graph import Value
from spebert_tf.models.onnx.weights import Weights
from spebert_tf.models.stored.model import PART_LOGIT_SCALE, TAGGER_WINDOW, StoredModel
from spebert_tf.models.stored.spec import ModelSpec
from spebert_tf.text.parts.names import PARTS

_PRIME = 65521


def part_mask(
    model: StoredModel, weights: Weights, layout: GraphLayout, ids: Value, states: list[Value]
) -> tuple[Value, Value]:
    """The m_i of Equation 5, [B, W], and whether each mask was empty, [B, 1]."""
    g, spec, vocabulary = ids.graph, model.spec, model.vocabulary
    ids = ids[layout.tokens]
    special = g.Or(g.Equal(ids, vocabulary.cls_id), g.Equal(ids, vocabulary.sep_id))
    words = (layout.present & g.Not(special)).astype(np.float32)
    if not spec.needs_parts:
        return words, g.Not(words.sum(1, keep=True) > 0.0)
    probabilities = _part_probabilities(spec, weights, layout, states)[layout.tokens]
    parts = _part_ids(spec, probabilities, words)
    mask = words * g.constant(_part_weights(spec, weights))[parts]
    counts = mask.sum(1, keep=True)
    if spec.random_parts:
        mask = words * (_random_rank(layout, ids, words) < counts).astype(np.float32)
    return g.Where(counts > 0.0, mask, words), g.Not(counts > 0.0)


def _part_weights(spec: ModelSpec, weights: Weights) -> np.ndarray:
    """[P]. Learned ones sum to 1."""
    if "part_logits" not in weights:
        return np.isin(range(len(PARTS)), spec.part_ids).astype(np.float32)
    logits = PART_LOGIT_SCALE * weights["part_logits"]
    odds = np.exp(logits - logits.max())
    return np.asarray(odds / odds.sum())


def _part_probabilities(
    spec: ModelSpec, weights: Weights, layout: GraphLayout, states: list[Value]
) -> Value:
    """[T, P]."""
    g, depth, size = states[0].graph, spec.encoder.num_hidden_layers, spec.encoder.hidden_size
    levels = [states[depth // 4], states[max(depth // 2, 1)]]
    if spec.encoder.pre_norm:
        levels = [g.LayerNormalization(level, np.ones(size), epsilon=1e-5) for level in levels]
    own = layout.positions.expand(1)
    near = own + TAGGER_WINDOW
    inside = (near >= 0) & (near < layout.lengths[layout.rows])
    windows = g.Concat(*levels, axis=1)[g.Where(inside, near, own) + layout.starts[layout.rows]]
    hidden = g.Relu(weights.dense("tagger.hidden", windows.reshape(0, -1)))
    return g.Softmax(weights.dense("tagger.output", hidden))


def _part_ids(spec: ModelSpec, probabilities: Value, words: Value) -> Value:
    """[B, W, P] -> [B, W]. Decides first whether a token is pooled, and then its part."""
    g, pooled_parts = words.graph, np.isin(range(len(PARTS)), spec.part_ids)
    if not pooled_parts.all():
        chance = words * (probabilities * pooled_parts.astype(np.float32)).sum(2)
        empty = g.ReduceProd(g.Sub(1.0, chance), [1]) >= 0.5
        least = g.Where(empty, 1.0, g.Min(g.ReduceMax(chance, [1]), 0.5))
        probabilities = g.Where(
            g.Xor((chance >= least).expand(2), pooled_parts), -1.0, probabilities
        )
    return g.ArgMax(probabilities, axis=2, keepdims=0)


def _random_rank(layout: GraphLayout, ids: Value, words: Value) -> Value:
    """[B, W]: how many of its sequence's words come before each token, in a random order."""
    g = ids.graph
    table = g.constant(np.random.RandomState(0).permutation(_PRIME))
    content = g.Where(layout.present, ids, 0).sum(1, keep=True) % _PRIME
    keys = table[(table[content] + layout.columns) % _PRIME]
    return ((keys.expand(1) < keys.expand(2)).astype(np.float32) * words.expand(1)).sum(2)
