"""BERT's optimiser and schedule."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import tensorflow as tf

WEIGHT_DECAY = 0.01
BETA_1 = 0.9
BETA_2 = 0.999
EPSILON = 1e-6
MAX_GRADIENT_NORM = 1.0

Gradient: TypeAlias = tf.Tensor | tf.IndexedSlices


def learning_rate_at(step: int, total_steps: int, peak: float, warmup_proportion: float) -> float:
    """BERT's schedule: a linear rise, which then joins the line from the peak at step 0 to zero."""
    warmup_steps = int(total_steps * warmup_proportion)
    return peak * (step / warmup_steps if step < warmup_steps else 1 - step / total_steps)


class AdamW:
    """Adam with decoupled weight decay and clipping by global norm.

    The update addresses variables by handle, so inside `strategy.run` each replica updates its
    own copy.

    Args:
        variables: by stored name. Biases, layer norms and part logits do not decay.
        bias_correction: False is BERT's own optimiser. Its step number t is larger by about
            (1 - 0.9^t) / sqrt(1 - 0.999^t): 3.2 at step 100, 1.6 at 500 and 1.03 at 3,000.
    """

    def __init__(
        self, variables: Mapping[str, tf.Variable], *, bias_correction: bool = True
    ) -> None:
        self.variables = dict(variables)
        self._bias_correction = bias_correction
        self.first_moments = {name: _zeros_like(v) for name, v in variables.items()}
        self.second_moments = {name: _zeros_like(v) for name, v in variables.items()}

    def reset(self) -> None:
        for moment in [*self.first_moments.values(), *self.second_moments.values()]:
            moment.assign(tf.zeros(moment.shape))

    def apply(
        self, gradients: Mapping[str, Gradient], norm: tf.Tensor, rate: tf.Tensor, count: tf.Tensor
    ) -> None:
        """Makes update number `count`, from 1. `norm` is the gradients' global norm."""
        clip = MAX_GRADIENT_NORM / tf.maximum(norm, MAX_GRADIENT_NORM)
        # The kernel divides each moment by 1 - power, so powers of zero correct nothing.
        betas = (BETA_1, BETA_2) if self._bias_correction else (0.0, 0.0)
        power_1, power_2 = (tf.cast(tf.constant(b, tf.float64) ** count, tf.float32) for b in betas)
        # The fused kernel adds epsilon before the bias correction; AdamW adds it after.
        epsilon = EPSILON * tf.sqrt(1 - power_2)
        shrink = 1 - rate * WEIGHT_DECAY
        done: list[tf.Operation] = []
        for name, gradient in gradients.items():
            variable = self.variables[name]
            # One variable at a time, so that its passes meet in the processor's cache.
            with tf.control_dependencies(done):
                if name.endswith(".weight") and "LayerNorm" not in name:
                    tf.raw_ops.AssignVariableOp(
                        resource=variable.handle, value=variable.read_value() * shrink
                    )
                update = tf.raw_ops.ResourceApplyAdam(
                    var=variable.handle,
                    m=self.first_moments[name].handle,
                    v=self.second_moments[name].handle,
                    beta1_power=power_1,
                    beta2_power=power_2,
                    lr=rate,
                    beta1=BETA_1,
                    beta2=BETA_2,
                    epsilon=epsilon,
                    grad=dense(tf.math.scalar_mul(clip, gradient)),
                )
            done = [update]


def dense(gradient: Gradient) -> tf.Tensor:
    if isinstance(gradient, tf.IndexedSlices):
        return tf.math.unsorted_segment_sum(
            gradient.values, gradient.indices, gradient.dense_shape[0]
        )
    return gradient


def global_norm(gradients: Sequence[Gradient]) -> tf.Tensor:
    """Reads only an embedding table's touched rows, summing those of a repeated token first."""
    squares = []
    for gradient in gradients:
        if isinstance(gradient, tf.IndexedSlices):
            rows, row_of = tf.unique(gradient.indices)
            gradient = tf.math.unsorted_segment_sum(gradient.values, row_of, tf.size(rows))
        squares.append(tf.nn.l2_loss(gradient))
    return tf.sqrt(2 * tf.add_n(squares))


def _zeros_like(variable: tf.Variable) -> tf.Variable:
    return tf.Variable(lambda: tf.zeros(variable.shape), trainable=False)
