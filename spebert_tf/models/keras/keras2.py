"""The base of the layers that users put in their own models."""

from typing import Any

import tensorflow as tf
import tf_keras

from spebert_tf.core.errors import SpebertError


class PublicLayer(tf_keras.layers.Layer):
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        inputs = tf.nest.flatten([args, kwargs])
        if any(type(tensor).__module__.startswith("keras.") for tensor in inputs):
            raise SpebertError(
                f"{type(self).__name__} is a Keras 2 layer, and was given a Keras 3 tensor. Build "
                "the model with `import tf_keras as keras`, or set TF_USE_LEGACY_KERAS=1 before "
                "importing TensorFlow, which makes tf.keras Keras 2."
            )
        return super().__call__(*args, **kwargs)
