"""The encoder's steps between its matrix multiplications, with their gradients written out.

The gradients that TensorFlow derives make more passes over memory, and take longer to trace.
"""

import contextlib
import contextvars
import math
from collections.abc import Callable, Iterator

import tensorflow as tf

_WithGradient = tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]
_TRAINING = contextvars.ContextVar("training", default=False)


@contextlib.contextmanager
def written_gradients() -> Iterator[None]:
    """For a training step. Outside it the operations stay plain, as inference and exports need."""
    token = _TRAINING.set(True)
    try:
        yield
    finally:
        _TRAINING.reset(token)


def _own_gradient(forward: Callable[[tf.Tensor], _WithGradient]) -> Callable[..., tf.Tensor]:
    def apply(x: tf.Tensor) -> tf.Tensor:
        return tf.custom_gradient(forward)(x) if _TRAINING.get() else forward(x)[0]

    return apply


def gelu(inputs: tf.Tensor) -> tf.Tensor:
    """Exact. Model Garden's default approximation is off by 5e-3."""
    # On a CPU, GELU in bfloat16 takes over twice as long as in float32, casts included.
    return tf.cast(_gelu(tf.cast(inputs, tf.float32)), inputs.dtype)


@_own_gradient
def _gelu(x: tf.Tensor) -> _WithGradient:
    """x cdf(x), for the normal distribution. Its slope is cdf(x) + x pdf(x)."""
    cdf = 0.5 + 0.5 * tf.math.erf(x * math.sqrt(0.5))

    def gradient(upstream: tf.Tensor) -> tf.Tensor:
        pdf = tf.exp(-0.5 * tf.square(x)) * (1 / math.sqrt(2 * math.pi))
        return (pdf * x + cdf) * upstream

    return x * cdf, gradient


def standardize(states: tf.Tensor, epsilon: float) -> tf.Tensor:
    """A layer norm without its weights, on [T, H]."""

    @_own_gradient
    def forward(x: tf.Tensor) -> _WithGradient:
        centred = x - _row_mean(x)
        scale = tf.math.rsqrt(_row_mean(tf.square(centred)) + epsilon)
        y = centred * scale
        return y, lambda g: (g - _row_mean(g) - y * _row_mean(g * y)) * scale

    return forward(states)


def _row_mean(values: tf.Tensor) -> tf.Tensor:
    return tf.reduce_mean(values, axis=1, keepdims=True)


def rearrange(rows: tf.Tensor, index: tf.Tensor, inverse: tf.Tensor) -> tf.Tensor:
    """rows[index], whose gradient is a gather too: row i takes that of output `inverse[i]`.

    Any other copy of a row must have no gradient.
    """

    @_own_gradient
    def forward(x: tf.Tensor) -> _WithGradient:
        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            return tf.gather(tf.reshape(upstream, [-1, x.shape[1]]), tf.reshape(inverse, [-1]))

        return tf.gather(x, index), gradient

    return forward(rows)
