"""SpeBERT's three ways to fuse the [CLS] embedding, Cle, with the part embedding, Spe.

Each layer is called on `[Cle, Spe]`, both of shape [batch, hidden].
"""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf
import tf_keras

from spebert_tf.models.keras.dropout import Dropout
from spebert_tf.models.keras.keras2 import PublicLayer
from spebert_tf.models.keras.weights import Weight, layer_weights


class Fusion(PublicLayer):
    """What the model asks of a fusion. Most need only a `call`."""

    def fuse(self, inputs: Sequence[tf.Tensor], dropout: Dropout) -> tf.Tensor:
        return self(inputs)

    def gate(self, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        """The weight of Cle, of shape [batch, 1], or NaN if there is no such number."""
        return tf.fill([tf.shape(inputs[0])[0], 1], float("nan"))

    def penalty(self) -> tf.Tensor | float:
        """What the last call adds to the loss."""
        return 0.0

    def named_weights(self) -> dict[str, Weight]:
        """By their names in models/stored/fusions.py."""
        return {}


@tf_keras.utils.register_keras_serializable("spebert_tf")
class MeanFusion(Fusion):
    """Equation 6: C = (Cle + Spe) / 2, of shape [batch, hidden]."""

    def call(self, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        cle, spe = inputs
        return (cle + spe) / 2


@tf_keras.utils.register_keras_serializable("spebert_tf")
class ConcatFusion(Fusion):
    """Equation 7: C = [Cle; Spe], of shape [batch, 2 * hidden]."""

    def call(self, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        return tf.concat(list(inputs), axis=-1)


@tf_keras.utils.register_keras_serializable("spebert_tf")
class WeightedMeanFusion(Fusion):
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

    def named_weights(self) -> dict[str, Weight]:
        return layer_weights("gate", self)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "seed": self.seed}


class PartsOnly(Fusion):
    """Table 1: C = Spe."""

    def call(self, inputs: Sequence[tf.Tensor]) -> tf.Tensor:
        return inputs[1]


# By the value of --fusion. Each takes a seed for its weights.
LAYERS: dict[str, Callable[[int], Fusion]] = {
    "mean": lambda _: MeanFusion(),
    "concat": lambda _: ConcatFusion(),
    "wmean": WeightedMeanFusion,
    "parts_only": lambda _: PartsOnly(),
}
