"""Fits the weights of models/stored/aspects.py to an encoder's token states, from labels alone.

Pooling is linear, so each token is projected first, and only those few numbers are pooled.
Shapes: N texts, S sentences and K tokens in all, H hidden, T topics, U labels.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse

from spebert_tf.core.arrays import sigmoid
from spebert_tf.data.questions.aspects import Aspects, pair_of
from spebert_tf.learning import linear
from spebert_tf.models.stored.aspects import BARRED, AspectWeights

# On squared weights, for states of total variance 1. A label's weights are its sentiment's, which
# all topics share, plus its own.
_PENALTIES = {"topics": 0.2, "shared": 0.5, "own": 1.5, "gate": 1.0, "bias": 0.02}
_BIAS_FEATURE = 0.3  # As in `fit_linear`.
_Backward = Callable[[np.ndarray, np.ndarray], AspectWeights]


class TextStates(NamedTuple):
    """One sequence, with its [CLS] and [SEP]. A text has one for each of its sentences."""

    states: np.ndarray  # [tokens, H]
    clauses: np.ndarray  # [tokens] They count from 0.
    first: int  # The position of the text's own first token.


class _Tokens:
    """Some sequences, laid end to end."""

    def __init__(self, texts: Sequence[TextStates]) -> None:
        lengths = np.array([len(text.clauses) for text in texts])
        self.states = np.concatenate([text.states for text in texts], dtype=np.float32)
        self.text = np.repeat(np.arange(len(texts)), lengths)
        self._starts = np.cumsum(lengths) - lengths
        position = np.arange(len(self.text)) - self._starts[self.text]
        first = np.array([text.first for text in texts])[self.text]
        is_frame = (position < first) | (position == lengths[self.text] - 1)
        self._barred = np.where(is_frame, BARRED, 0).astype(np.float32)[:, None]
        own = np.concatenate([text.clauses for text in texts])
        self._clause = np.unique(self.text * (own.max() + 1) + own, return_inverse=True)[1]
        self.by_text, self._by_clause = _adder(self.text), _adder(self._clause)
        self._sizes = np.bincount(self._clause).astype(np.float32)[:, None]
        self.wholes = self.by_text @ self.states / lengths.astype(np.float32)[:, None]

    def attention(self, scores: np.ndarray) -> np.ndarray:
        scores = scores + self._barred
        odds = np.exp(scores - np.maximum.reduceat(scores, self._starts)[self.text])
        return np.asarray(odds / (self.by_text @ odds)[self.text])

    def shared_with_clause(self, values: np.ndarray) -> np.ndarray:
        """A symmetric map, so it also carries a gradient back."""
        return np.asarray((values + (self._by_clause @ values / self._sizes)[self._clause]) / 2)


def _adder(groups: np.ndarray) -> scipy.sparse.csr_array:
    """[groups, K]."""
    ones = np.ones(len(groups), np.float32)
    return scipy.sparse.csr_array((ones, (groups, np.arange(len(groups)))))


def _forward(
    question: Aspects, weights: AspectWeights, tokens: _Tokens
) -> tuple[np.ndarray, np.ndarray, _Backward]:
    """The topics' logits, [S, T], and the logarithm of each label's chance given its topic, [S, U].

    The function takes the gradients by the logits of topics and of sentiments.
    """
    topic_of, members, text, total = (
        question.topic_of,
        question.members,
        tokens.text,
        tokens.by_text,
    )
    of_whole, of_part = np.split(weights.gate, 2, axis=1)
    projected = tokens.states @ np.vstack([weights.topics, weights.sentiments, of_part]).T
    scores, values, gates = np.split(projected, [len(weights.topics), -1], axis=1)
    attention = tokens.attention(scores)
    topics = total @ (attention * scores) + weights.topic_bias
    mask = tokens.shared_with_clause(attention)
    by_label = mask @ members.T
    part, whole = total @ (by_label * values), tokens.wholes @ weights.sentiments.T
    gate = sigmoid(total @ (mask * gates) + tokens.wholes @ of_whole.T + weights.gate_bias)
    sentiments = part + gate[:, topic_of] * (whole - part) + weights.sentiment_bias
    tops = np.column_stack([sentiments[:, own > 0].max(axis=1) for own in members.T])
    sentiments -= tops[:, topic_of]
    sentiments -= np.log(np.exp(sentiments) @ members)[:, topic_of]

    def backward(by_topic: np.ndarray, by_sentiment: np.ndarray) -> AspectWeights:
        by_whole = by_sentiment * gate[:, topic_of]
        by_gate = (by_sentiment * (whole - part)) @ members * gate * (1 - gate)
        by_part, to_gate, to_topic = (by_sentiment - by_whole)[text], by_gate[text], by_topic[text]
        by_mask = (by_part * values) @ members + to_gate * gates
        by_attention = tokens.shared_with_clause(by_mask) + to_topic * scores
        by_attention -= (total @ (attention * by_attention))[text]
        by_projection = [
            attention * (by_attention + to_topic),
            by_part * by_label,
            (to_gate * mask).sum(axis=1, keepdims=True),
        ]
        rows = np.split(np.hstack(by_projection).T @ tokens.states, [len(weights.topics), -1])
        return AspectWeights(
            rows[0],
            by_topic.sum(axis=0),
            rows[1] + by_whole.T @ tokens.wholes,
            by_sentiment.sum(axis=0),
            np.hstack([by_gate.sum(axis=1)[None] @ tokens.wholes, rows[2]]),
            by_gate.sum().reshape(1),
        )

    return topics, sentiments, backward


def _odds_added(logits: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the sentences' logits to the texts', and each sentence's share of its text's odds."""
    starts = np.cumsum(counts) - counts
    tops = np.maximum.reduceat(logits, starts)
    odds = np.exp(logits - tops.repeat(counts, axis=0))
    totals = np.add.reduceat(odds, starts)
    return tops + np.log(totals), odds / totals.repeat(counts, axis=0)


def _sentences(texts: Sequence[Sequence[TextStates]]) -> tuple[_Tokens, np.ndarray]:
    return _Tokens([own for text in texts for own in text]), np.array(list(map(len, texts)))


def aspect_logits(
    question: Aspects, weights: AspectWeights, texts: Sequence[Sequence[TextStates]]
) -> tuple[np.ndarray, np.ndarray]:
    """[N, U], for the question's link; and each sentence's share of a label's odds, [S, U]."""
    tokens, counts = _sentences(texts)
    topics, sentiments, _ = _forward(question, weights, tokens)
    return _odds_added(topics[:, question.topic_of] + sentiments, counts)


def _loss_and_gradient(
    question: Aspects,
    weights: AspectWeights,
    tokens: _Tokens,
    counts: np.ndarray,
    targets: np.ndarray,
    row_weights: np.ndarray,
) -> tuple[float, AspectWeights]:
    topics, sentiments, backward = _forward(question, weights, tokens)
    logits, shares = _odds_added(topics[:, question.topic_of] + sentiments, counts)
    errors = row_weights[:, None] * (question.activated(logits) - targets)
    by_label = shares * errors.astype(np.float32).repeat(counts, axis=0)
    by_topic = by_label @ question.members
    gradient = backward(by_topic, by_label - np.exp(sentiments) * by_topic[:, question.topic_of])
    return row_weights @ question.losses(logits.astype(float), targets), gradient


def fit_aspects(
    question: Aspects,
    texts: Sequence[Sequence[TextStates]],
    targets: np.ndarray,
    row_weights: np.ndarray,
) -> AspectWeights:
    tokens, counts = _sentences(texts)
    mean, hidden = tokens.states.mean(axis=0), tokens.states.shape[1]
    tokens.states -= mean
    spread = max(float(np.linalg.norm(tokens.states)) / len(tokens.states) ** 0.5, 1e-6)
    tokens.states /= spread
    tokens.wholes = (tokens.wholes - mean) / spread

    topics, units = len(question.topics), question.units
    ids = [question.sentiments.index(pair_of(label)[1]) for label in question.labels]
    sharing = np.eye(len(question.sentiments), dtype=np.float32)[ids]  # [U, sentiments]
    rows = {"topics": topics, "shared": sharing.shape[1], "own": units, "gate": 2}
    sizes = [*(hidden * count for count in rows.values()), topics + units + 1]
    penalties = np.repeat([_PENALTIES[name] for name in (*rows, "bias")], sizes)

    def unpacked(flat: np.ndarray) -> AspectWeights:
        *kernels, bias = np.split(flat.astype(np.float32), np.cumsum(sizes)[:-1])
        queries, shared, own, gate = (kernel.reshape(-1, hidden) for kernel in kernels)
        biases = np.split(_BIAS_FEATURE * bias, [topics, -1])
        return AspectWeights(
            queries, biases[0], sharing @ shared + own, biases[1], gate.reshape(1, -1), biases[2]
        )

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        loss, by = _loss_and_gradient(
            question, unpacked(flat), tokens, counts, targets, row_weights
        )
        kernels = by.topics, sharing.T @ by.sentiments, by.sentiments, by.gate
        gradient = np.hstack([*map(np.ravel, kernels), _BIAS_FEATURE * np.hstack(by[1::2])])
        return loss + penalties @ np.square(flat) / 2, gradient + penalties * flat

    fitted = unpacked(linear.minimize(loss_and_gradient, np.zeros(sum(sizes))))
    unscaled = []
    for kernel, bias in zip(fitted[::2], fitted[1::2], strict=True):
        centre = np.tile(mean, kernel.shape[1] // hidden)
        unscaled += [kernel / spread, bias - kernel @ centre / spread]
    return AspectWeights(*unscaled)
