"""SpeBERT's part pooling, and its learnt form for several questions."""

from collections.abc import Sequence

import tensorflow as tf
import tf_keras

from spebert_tf.models.keras.keras2 import PublicLayer


@tf_keras.utils.register_keras_serializable("spebert_tf")
class PartPooling(PublicLayer):
    """Equation 5: Spe = sum(m_i * h_i) / sum(m_i), the mean of the masked states.

    Call it on `[states, mask]` of shapes [batch, length, hidden] and [batch, length], for a result
    of [batch, hidden]. Without padding, call it on `[states, mask, sequence_ids]` of shapes
    [tokens, hidden], [tokens] and [tokens], the ids ascending from 0.

    The mask may hold any weights that are not negative. An empty mask gives zeros.
    """

    def call(self, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        states, mask, *sequence_ids = inputs
        mask = tf.cast(mask, states.dtype)[..., None]

        def total(values: tf.Tensor) -> tf.Tensor:
            if not sequence_ids:
                return tf.reduce_sum(values, axis=1)
            return tf.math.unsorted_segment_sum(values, sequence_ids[0], sequence_ids[0][-1] + 1)

        return tf.math.divide_no_nan(total(mask * states), total(mask))


class AttentionPooling(tf_keras.layers.Layer):
    """Equation 5 once for each query q, with m_i = exp(q . h_i). A query of zeros takes the mean.

    [tokens, hidden] states and [tokens] sequence ids -> [batch, queries * hidden].
    """

    def __init__(self, queries: int, hidden: int) -> None:
        super().__init__(name="attention_pooling")
        self.queries = tf.Variable(tf.zeros([queries, hidden]), name="queries")
        self._pooling = PartPooling()

    def call(self, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        states, ids = inputs
        scores = tf.matmul(states, self.queries, transpose_b=True)
        highest = tf.math.unsorted_segment_max(tf.stop_gradient(scores), ids, ids[-1] + 1)
        masks = tf.unstack(tf.exp(scores - tf.gather(highest, ids)), axis=1)
        return tf.concat([self._pooling([states, mask, ids]) for mask in masks], axis=1)
