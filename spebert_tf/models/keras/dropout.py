"""Dropout that is a pure function of a seed, so that a resumed run repeats an unbroken one."""

import itertools

import tensorflow as tf
import tf_keras

_MOST_SITES = 1024


class Dropout:
    """The dropout of one forward pass.

    Args:
        seed: two int64s, for the run and for the step. None turns dropout off.
    """

    def __init__(self, seed: tf.Tensor | None = None) -> None:
        self._seed = None if seed is None else seed * tf.constant([_MOST_SITES, 1], tf.int64)
        self._sites = itertools.count()

    @property
    def is_on(self) -> bool:
        return self._seed is not None

    def apply(self, values: tf.Tensor, rate: float) -> tf.Tensor:
        if self._seed is None or rate == 0:
            return values
        seed = self._seed + tf.constant([next(self._sites), 0], tf.int64)
        # Random bits are the cost, and 16 for each value set the rate to within 1e-5.
        size = tf.size(values)
        bits = tf.random.stateless_uniform([(size + 1) // 2], seed, None, None, tf.int32)
        draws = tf.reshape(tf.reshape(tf.bitcast(bits, tf.int16), [-1])[:size], tf.shape(values))
        dropped = round(rate * 2**16)
        keep = tf.cast(draws >= dropped - 2**15, values.dtype)
        return values * (keep * (2**16 / (2**16 - dropped)))


class DropoutLayer(tf_keras.layers.Layer):
    """Replaces Keras' Dropout, whose state no checkpoint holds, in Model Garden's layers."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate
        self.dropout = Dropout()

    def call(self, inputs: tf.Tensor) -> tf.Tensor:
        return self.dropout.apply(inputs, self.rate)
