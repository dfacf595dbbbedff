"""The twin of models/keras/aspects.py and text/clauses.py. It also finds each topic's clause.

Shapes: B texts, W tokens in the longest, T topics, U labels.
"""

import numpy as np

from spebert_tf.data.questions.aspects import LARGEST_LOGIT, LEAST_ABSENCE, Aspects
from spebert_tf.data.questions.base import Question
from spebert_tf.models.onnx.attention import GraphLayout
from spebert_tf.models.onnx.graph import GraphOutputs, Value
from spebert_tf.models.stored.aspects import BARRED, NAMES, SCALES, TOKEN_KINDS, AspectWeights
from spebert_tf.models.stored.model import StoredModel
from spebert_tf.text import clauses


def aspect_outputs(
    model: StoredModel, layout: GraphLayout, ids: Value, states: Value
) -> GraphOutputs:
    """`aspect_logits`, and `clause_tokens`: the positions at which each topic's clause starts and
    stops. Pooling is linear, so each token is projected first.
    """
    g, question = ids.graph, model.spec.aspects
    assert question
    weights, topic_of = AspectWeights(*map(model.weights.__getitem__, NAMES)), question.topic_of
    kinds = g.constant(model.weights[TOKEN_KINDS].astype(np.int8))[ids].astype(np.int64)
    starts = _clause_starts(layout, kinds)
    clause = g.Where(layout.present, g.CumSum(starts, 1), layout.width)  # [B, W]
    alike = g.Equal(clause.expand(1), clause.expand(2)).astype(np.float32)  # [B, W, W]

    def projected(kernel: np.ndarray) -> Value:
        """[B, its outputs, W]."""
        return g.Transpose((states @ kernel.T)[layout.tokens], perm=(0, 2, 1))

    def by_label(by_topic: Value) -> Value:
        return g.Gather(by_topic, topic_of, axis=1)

    first = clauses.first_text_token(model.vocabulary)
    is_text = (layout.columns >= first) & (layout.columns < layout.lengths - 1)
    barred = g.Where(is_text, 0.0, g.Where(layout.present, BARRED, 2 * BARRED)).expand(1)
    scores = projected(weights.topics)
    attention = g.Softmax(scores + barred)  # [B, T, W]
    topics = (attention * scores).sum(2) + weights.topic_bias
    of_clause = attention @ alike
    mask = (attention + of_clause / alike.sum(1, keep=True)) / 2.0

    evenly = (layout.present.astype(np.float32) / layout.lengths.astype(np.float32)).expand(1)
    of_whole, of_part = map(projected, np.split(weights.gate, 2, axis=1))
    gate = g.Sigmoid((evenly * of_whole + mask * of_part).sum(2) + weights.gate_bias).expand(2)
    fused = by_label(mask + (evenly - mask) * gate)
    sentiments = (fused * projected(weights.sentiments)).sum(2) + weights.sentiment_bias
    others = np.where(question.members, 0, BARRED).astype(np.float32)
    totals = g.ReduceLogSumExp(sentiments.expand(2) + others, [1], keepdims=0)
    logits = (sentiments + by_label(topics - totals)) * model.weights[SCALES]

    # The clause with the most attention, without the conjunction that it starts with.
    chosen = g.GatherElements(clause, g.ArgMax(of_clause, axis=2, keepdims=0), axis=1).expand(2)
    is_conjunction = (kinds[layout.tokens] >= int(clauses.Kind.BUT)).astype(np.int64)
    inner = clause * 2 - starts * is_conjunction
    ends = [inner.expand(1) < chosen * 2, clause.expand(1) < chosen + 1]
    tokens = g.Concat(*(own.astype(np.float32).sum(2, keep=True) for own in ends), axis=2)
    return {
        "aspect_logits": (logits, ["sequences", question.units]),
        "clause_tokens": (tokens, ["sequences", len(question.topics), 2]),
    }


def _clause_starts(layout: GraphLayout, kinds: Value) -> Value:
    """[B, W], from the flat batch's kinds. Outside a sequence stands its [CLS]."""
    g = kinds.graph
    digits = [
        kinds[layout.tokens_at(g.Max(layout.columns + int(offset), 0))] * int(value)
        for offset, value in zip(clauses.WINDOW, clauses.PLACE_VALUES, strict=True)
    ]
    return g.constant(clauses.clause_starts())[sum(digits[1:], digits[0])].astype(np.int64)


def activated(question: Question, logits: Value) -> Value:
    g = logits.graph
    odds = g.Exp(g.Min(logits, LARGEST_LOGIT))
    return odds / (_of_its_topic(question, odds) + 1.0)


def logits_of(question: Question, outputs: Value) -> Value:
    g = outputs.graph
    absence = g.Max(g.Sub(1.0, _of_its_topic(question, outputs)), LEAST_ABSENCE)
    return g.Log(g.Max(outputs, 1e-30)) - g.Log(absence)


def _of_its_topic(question: Question, values: Value) -> Value:
    assert isinstance(question, Aspects)
    return values.graph.Gather(values @ question.members, question.topic_of, axis=1)
