"""The twin of models/keras/aspects.py and text/clauses.py. It also finds each label's clause.

Shapes: B texts, S sentences in all, W tokens in the longest, T topics, U labels.
"""

import numpy as np

from spebert_tf.data.questions.aspects import LARGEST_LOGIT, LEAST_ABSENCE, Aspects
from spebert_tf.data.questions.base import Question
from spebert_tf.models.onnx.attention import GraphLayout
from spebert_tf.models.onnx.graph import GraphOutputs, Value
from spebert_tf.models.stored.aspects import BARRED, NAMES, SCALES, TOKEN_KINDS, AspectWeights
from spebert_tf.models.stored.model import StoredModel
from spebert_tf.text import clauses


class Sentences:
    """Each sentence of some texts as a sequence, with its text's [CLS], prompt and [SEP].

    Attributes:
        layout: of the sentences.
        tokens: for each of their tokens, its index among those of the texts.
    """

    def __init__(self, model: StoredModel, texts: GraphLayout, ids: Value) -> None:
        g, first = ids.graph, clauses.first_text_token(model.vocabulary)
        is_cut = (_starts(texts, _kinds(model, ids)) >= clauses.SENTENCE) & (texts.columns > first)
        begins = g.Or(is_cut & texts.present, texts.columns < 1)
        text, begin = (g.NonZero(begins)[axis] for axis in (0, 1))  # [S]
        begin, last = begin.expand(1), texts.lengths[text] - 1  # [S, 1]
        later = begins[text] & (texts.columns > begin)
        stop = g.ReduceMin(g.Where(later, texts.columns, last), [1])
        self._skipped = g.Max(begin - first, 0)
        own_last = stop - self._skipped
        places = g.Where(texts.columns < first, texts.columns, texts.columns + self._skipped)
        places = g.Where(texts.columns < own_last, places, last)
        self.layout = GraphLayout(g, (own_last >= texts.columns).astype(np.int64))
        self.tokens = self.layout.flat(places + texts.starts[text])
        self._by_text = GraphLayout(g, begins.astype(np.int64))

    def mean(self, vectors: Value) -> Value:
        """[S, size] -> [B, size]."""
        return self._by_text.mean(vectors, self._by_text.present.astype(np.float32))

    def outputs(
        self, model: StoredModel, ids: Value, states: Value, of_head: tuple[Value, Value]
    ) -> GraphOutputs:
        """`aspect_logits`, and `clause_tokens`: where in its text each label's clause starts and
        stops.

        `of_head` are the head's logits for the sentences and for the texts. The head's own graph
        adds the second, so here they are exchanged for the first.
        """
        g, by_text, units = ids.graph, self._by_text, model.spec.heads[0].question.units
        logits, clause_tokens = _in_sentences(model, self.layout, ids, states)
        logits = g.Where(by_text.present.expand(2), logits[by_text.tokens], -1e30)  # [B, most, U]
        shares = g.Softmax(logits, axis=1)
        added = g.ReduceLogSumExp(logits, [1], keepdims=0) * model.weights[SCALES]
        added += (shares * of_head[0][by_text.tokens]).sum(1) - of_head[1]
        surest = g.ArgMax(logits, axis=1, keepdims=0) + by_text.starts  # [B, U]
        clause_tokens += self._skipped.astype(np.float32).expand(2)
        clause_tokens = clause_tokens.reshape(-1, 2)[surest * units + np.arange(units)]
        return {
            "aspect_logits": (added, ["sequences", units]),
            "clause_tokens": (clause_tokens, ["sequences", units, 2]),
        }


def _in_sentences(
    model: StoredModel, layout: GraphLayout, ids: Value, states: Value
) -> tuple[Value, Value]:
    """Each label's logit, [S, U], and its clause's ends, [S, U, 2].

    Pooling is linear, so each token is projected first.
    """
    g, question = ids.graph, model.spec.aspects
    assert question
    weights, topic_of = AspectWeights(*map(model.weights.__getitem__, NAMES)), question.topic_of
    kinds = _kinds(model, ids)
    starts = g.Min(_starts(layout, kinds), 1)
    clause = g.Where(layout.present, g.CumSum(starts, 1), layout.width)  # [S, W]
    alike = g.Equal(clause.expand(1), clause.expand(2)).astype(np.float32)  # [S, W, W]

    def projected(kernel: np.ndarray) -> Value:
        """[S, its outputs, W]."""
        return g.Transpose((states @ kernel.T)[layout.tokens], perm=(0, 2, 1))

    def by_label(by_topic: Value) -> Value:
        return g.Gather(by_topic, topic_of, axis=1)

    first = clauses.first_text_token(model.vocabulary)
    is_text = (layout.columns >= first) & (layout.columns < layout.lengths - 1)
    barred = g.Where(is_text, 0.0, g.Where(layout.present, BARRED, 2 * BARRED)).expand(1)
    scores = projected(weights.topics)
    attention = g.Softmax(scores + barred)  # [S, T, W]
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

    # The clause with the most attention, without the conjunction that it starts with.
    chosen = g.GatherElements(clause, g.ArgMax(of_clause, axis=2, keepdims=0), axis=1).expand(2)
    conjunctions = np.isin(list(clauses.Kind), (clauses.Kind.BUT, clauses.Kind.AND))
    opens = g.Max(starts, g.Equal(layout.columns, first).astype(np.int64))
    dropped = opens * g.constant(conjunctions.astype(np.int64))[kinds[layout.tokens]]
    inner = g.Where(layout.columns < first, -1, clause * 2 - dropped)
    ends = [inner.expand(1) < chosen * 2, clause.expand(1) < chosen + 1]
    tokens = g.Concat(*(own.astype(np.int64).sum(2, keep=True) for own in ends), axis=2)
    tokens = g.Min(tokens, (layout.lengths - 1).expand(2)).astype(np.float32)
    return sentiments + by_label(topics - totals), by_label(tokens)


def _kinds(model: StoredModel, ids: Value) -> Value:
    return ids.graph.constant(model.weights[TOKEN_KINDS].astype(np.int8))[ids].astype(np.int64)


def _starts(layout: GraphLayout, kinds: Value) -> Value:
    """[sequences, W], from the flat batch's kinds. Outside a sequence stands its [CLS]."""
    g = kinds.graph
    digits = [
        kinds[layout.tokens_at(g.Max(layout.columns + int(offset), 0))] * int(value)
        for offset, value in zip(clauses.WINDOW, clauses.PLACE_VALUES, strict=True)
    ]
    return g.constant(clauses.starts_table())[sum(digits[1:], digits[0])].astype(np.int64)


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
