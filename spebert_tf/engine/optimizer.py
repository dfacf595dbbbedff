"""BERT's optimiser and schedule."""

from collections.abc import Mapping, Sequence
from typing import TypeAlias

import tensorflow as tf

from spebert_tf.core.settings.groups import OptimizerSettings
from spebert_tf.models.keras.weights import Weight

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
        weights: by stored name.
        settings: the constants.
        learning_rate_scales: by name, for weights that learn faster or slower than the rest.
    """

    def __init__(
        self,
        weights: Mapping[str, Weight],
        settings: OptimizerSettings,
        learning_rate_scales: Mapping[str, float] | None = None,
    ) -> None:
        self.variables = {name: weight.variable for name, weight in weights.items()}
        self.first_moments = {name: _zeros_like(v) for name, v in self.variables.items()}
        self.second_moments = {name: _zeros_like(v) for name, v in self.variables.items()}
        self._decayed = {name for name, weight in weights.items() if weight.decays}
        self._settings = settings
        self._scales = learning_rate_scales or {}

    def reset(self) -> None:
        for moment in [*self.first_moments.values(), *self.second_moments.values()]:
            moment.assign(tf.zeros(moment.shape))

    def apply(
        self,
        gradients: Mapping[str, Gradient],
        norm: tf.Tensor,
        learning_rate: tf.Tensor,
        count: tf.Tensor,
    ) -> None:
        """Makes update number `count`, from 1. `norm` is the gradients' global norm."""
        settings = self._settings
        clip = settings.max_gradient_norm / tf.maximum(norm, settings.max_gradient_norm)
        # The kernel divides each moment by 1 - power, so powers of zero correct nothing.
        betas = (settings.beta_1, settings.beta_2) if settings.bias_correction else (0.0, 0.0)
        power_1, power_2 = (tf.cast(tf.constant(b, tf.float64) ** count, tf.float32) for b in betas)
        # The fused kernel adds epsilon before the bias correction; AdamW adds it after.
        epsilon = settings.epsilon * tf.sqrt(1 - power_2)
        done: list[tf.Operation] = []
        for name, gradient in gradients.items():
            variable = self.variables[name]
            own_rate = learning_rate * self._scales.get(name, 1.0)
            shrink = 1 - own_rate * settings.weight_decay
            # One variable at a time, so that its passes meet in the processor's cache.
            with tf.control_dependencies(done):
                if name in self._decayed:
                    tf.raw_ops.AssignVariableOp(
                        resource=variable.handle, value=variable.read_value() * shrink
                    )
                update = tf.raw_ops.ResourceApplyAdam(
                    var=variable.handle,
                    m=self.first_moments[name].handle,
                    v=self.second_moments[name].handle,
                    beta1_power=power_1,
                    beta2_power=power_2,
                    lr=own_rate,
                    beta1=settings.beta_1,
                    beta2=settings.beta_2,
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
