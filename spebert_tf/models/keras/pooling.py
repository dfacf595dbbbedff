"""SpeBERT's part pooling."""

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
