"""The layer of models/stored/aspects.py, through which an encoder is fine-tuned.

Shapes: N texts, B sentences and K tokens in all, H hidden, T topics, U labels.
"""

import numpy as np
import tensorflow as tf
import tf_keras

from spebert_tf.data.questions.aspects import LARGEST_LOGIT, Aspects
from spebert_tf.models.keras.dropout import Dropout
from spebert_tf.models.keras.fusion import WeightedMeanFusion
from spebert_tf.models.keras.heads import new_dense
from spebert_tf.models.keras.layout import Layout
from spebert_tf.models.keras.pooling import PartPooling
from spebert_tf.models.keras.weights import Weight, layer_weights
from spebert_tf.models.stored.aspects import BARRED
from spebert_tf.text.batches import Batch


class AspectsHead(tf_keras.layers.Layer):
    """A batch's `part_ids` are its tokens' clauses. A sentence's own tokens start at `first`."""

    def __init__(self, question: Aspects, hidden: int, *, first: int, rate: float) -> None:
        super().__init__(name="aspects")
        self._question, self._first, self._rate = question, first, rate
        self.topics = new_dense(hidden, len(question.topics), 0)
        self.sentiments = new_dense(hidden, question.units, 1)
        self.pooling, self.fusion = PartPooling(), WeightedMeanFusion(2)
        self.fusion.build([tf.TensorShape([None, hidden])] * 2)

    def named_weights(self) -> dict[str, Weight]:
        """In the order of `AspectWeights`."""
        return {
            **layer_weights("aspects.topics", self.topics),
            **layer_weights("aspects.sentiments", self.sentiments),
            **layer_weights("aspects.gate", self.fusion),
        }

    def logits(
        self, states: tf.Tensor, batch: Batch, texts: tf.Tensor, dropout: Dropout
    ) -> tf.Tensor:
        """[K, H] -> [N, U]. `texts` has each sentence's text. Their odds add up."""
        each = self._of_sentences(states, batch, dropout)
        tops = _tops(each, texts)
        return tops + tf.math.log(_sums(tf.exp(each - tf.gather(tops, texts)), texts))

    def _of_sentences(self, states: tf.Tensor, batch: Batch, dropout: Dropout) -> tf.Tensor:
        """[K, H] -> [B, U]."""
        layout, topic_of = Layout.of(batch), self._question.topic_of
        text, states = layout.sequence_ids, dropout.apply(states, self._rate)
        scores = self.topics(states)  # [K, T]
        is_last = tf.equal(layout.positions, tf.gather(batch.lengths, text) - 1)
        barred = tf.where((layout.positions < self._first) | is_last, BARRED, 0.0)
        attention = _softmax_within(scores + barred[:, None], text)
        topics = _sums(attention * scores, text)  # [B, T]
        clause = tf.gather(layout.starts, text) + batch.part_ids
        of_clause = tf.math.unsorted_segment_mean(attention, clause, tf.size(clause))
        mask = (attention + tf.gather(of_clause, clause)) / 2

        spe = self.pooling([states[:, None], mask, text])  # [B, T, H]
        cle = self.pooling([states, tf.ones_like(text), text])
        fused = self.fusion([tf.broadcast_to(cle[:, None], tf.shape(spe)), spe])
        of_label = tf.gather(fused, topic_of, axis=1)  # [B, U, H]
        sentiments = tf.reduce_sum(of_label * tf.transpose(self.sentiments.kernel), axis=-1)
        sentiments += self.sentiments.bias
        others = np.where(self._question.members, 0, BARRED).astype(np.float32)  # [U, T]
        totals = tf.reduce_logsumexp(sentiments[..., None] + others, axis=1)
        return sentiments + tf.gather(topics - totals, topic_of, axis=1)

    def example_losses(self, logits: tf.Tensor, targets: tf.Tensor) -> tf.Tensor:
        """[N]: cross-entropy over each topic's sentiments and its absence, summed."""
        logits = tf.minimum(logits, LARGEST_LOGIT)
        totals = tf.math.log1p(tf.matmul(tf.exp(logits), self._question.members))
        return tf.reduce_sum(totals, axis=1) - tf.reduce_sum(targets * logits, axis=1)


def _sums(values: tf.Tensor, text: tf.Tensor) -> tf.Tensor:
    return tf.math.unsorted_segment_sum(values, text, text[-1] + 1)


def _tops(values: tf.Tensor, text: tf.Tensor) -> tf.Tensor:
    return tf.stop_gradient(tf.math.unsorted_segment_max(values, text, text[-1] + 1))


def _softmax_within(scores: tf.Tensor, text: tf.Tensor) -> tf.Tensor:
    odds = tf.exp(scores - tf.gather(_tops(scores, text), text))
    return odds / tf.gather(_sums(odds, text), text)
