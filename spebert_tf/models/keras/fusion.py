"""SpeBERT's three ways to fuse the [CLS] embedding, Cle, with the part embedding, Spe.

Each layer is called on `[Cle, Spe]`, both of shape [batch, hidden].
"""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf
import tf_keras

from spebert_tf.models.keras.keras2 import PublicLayer


@tf_keras.utils.register_keras_serializable("spebert_tf")
class MeanFusion(PublicLayer):
    """Equation 6: C = (Cle + Spe) / 2, of shape [batch, hidden]."""

    def call(self, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        cle, spe = inputs
        return (cle + spe) / 2


@tf_keras.utils.register_keras_serializable("spebert_tf")
class ConcatFusion(PublicLayer):
    """Equation 7: C = [Cle; Spe], of shape [batch, 2 * hidden]."""

    def call(self, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        return tf.concat(list(inputs), axis=-1)


@tf_keras.utils.register_keras_serializable("spebert_tf")
class WeightedMeanFusion(PublicLayer):
    """Equations 8 and 9: C = (1 - a) * Spe + a * Cle, with a = sigmoid(W [Cle; Spe] + b).

    The gate `a` is one number for each example. C has the shape [batch, hidden].

    Args:
        seed: for the initial W.
    """

    def __init__(self, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.seed = seed

    def build(self, input_shape: Sequence[tf.TensorShape]) -> None:
        initializer = tf_keras.initializers.TruncatedNormal(stddev=0.02, seed=self.seed)
        self.kernel = self.add_weight(
            "kernel", [2 * input_shape[0][-1], 1], initializer=initializer
        )
        self.bias = self.add_weight("bias", [1], initializer="zeros")
        super().build(input_shape)

    def gate(self, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        """Equation 9: the weight of Cle, of shape [batch, 1]."""
        return tf.sigmoid(tf.matmul(tf.concat(list(inputs), axis=-1), self.kernel) + self.bias)

    def call(self, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        cle, spe = inputs
        alpha = self.gate(inputs)
        return (1 - alpha) * spe + alpha * cle

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "seed": self.seed}
