"""One update: forward, backward, the sum over micro-batches and replicas, and the optimiser."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from spebert_tf.core.settings.groups import OptimizerSettings
from spebert_tf.engine import optimizer
from spebert_tf.engine.devices import Devices
from spebert_tf.engine.objectives import Objective
from spebert_tf.models.keras.dropout import Dropout
from spebert_tf.models.keras.operations import written_gradients
from spebert_tf.models.keras.weights import Weight

_USUAL = OptimizerSettings()


class MicroBatch(NamedTuple):
    """The part of a batch that one replica computes at once."""

    inputs: Any
    targets: Any
    weights: Any  # Each example's weight in the whole batch's loss.


class Controls(NamedTuple):
    """What changes from step to step. They enter the graph as one vector, which is cheapest."""

    seed: Any
    step: Any
    learning_rate: Any
    update_count: Any
    loss_scale: Any = 1.0
    wants_stop: Any = False


class StepOutcome(NamedTuple):
    loss: float
    gradient_norm: float
    stop: bool  # Whether any worker wants to stop.


class Stepper:
    """Updates `weights`. Its graphs are traced once and serve every fold.

    Args:
        weights: what to train, by stored name.
        devices: where.
        settings: the optimiser's.
        micro_batches: how many parts each replica computes its rows of a batch in.
        skip_overflows: leave the weights alone after a gradient that is not finite.
        learning_rate_scales: the optimiser's.
    """

    def __init__(
        self,
        weights: Mapping[str, Weight],
        devices: Devices,
        settings: OptimizerSettings = _USUAL,
        *,
        micro_batches: int = 1,
        skip_overflows: bool = False,
        learning_rate_scales: Mapping[str, float] | None = None,
    ) -> None:
        self.devices = devices
        self.skip_overflows = skip_overflows
        self._micro_batches = micro_batches
        self._graphs: dict[tuple[str, bool], Any] = {}
        with devices.strategy.scope():
            self.optimizer = optimizer.AdamW(weights, settings, learning_rate_scales)
            self._sums = {
                name: tf.Variable(
                    tf.zeros(weight.variable.shape),
                    trainable=False,
                    synchronization=tf.VariableSynchronization.ON_READ,
                )
                for name, weight in weights.items()
                if micro_batches > 1
            }

    def prepare(self, objective: Objective, rows: np.ndarray) -> list[list[MicroBatch]]:
        """Reads this worker's part of a batch: in each round, a micro-batch for each replica."""
        replicas = self.devices.replicas

        def micro_batch(index: int) -> MicroBatch:
            own = rows[index :: replicas * self._micro_batches]
            weight = 1 / len(rows) if len(own) else 0.0
            own = own if len(own) else rows[:1]  # Every replica must join the sum, if with zeros.
            weights = np.full(len(own), weight, np.float32)
            if objective.row_weights is not None:
                weights *= objective.row_weights[own]
            return MicroBatch(*objective.read(own, rows), weights)

        return [
            [micro_batch(number * replicas + replica) for replica in self.devices.local_replicas]
            for number in range(self._micro_batches)
        ]

    def step(
        self, objective: Objective, rounds: Sequence[list[MicroBatch]], controls: Controls
    ) -> StepOutcome:
        loss = 0.0
        for number, batches in enumerate(rounds, 1):
            own = controls._replace(step=controls.step * len(rounds) + number)
            graph = self.graph(objective, is_last=number == len(rounds))
            part, norm, stop = graph(batches, np.array(own, np.float64)).numpy().tolist()
            loss += part
        return StepOutcome(loss, norm, stop > 0)

    def graph(self, objective: Objective, *, is_last: bool = True) -> Any:
        if (objective.name, is_last) not in self._graphs:
            spec = MicroBatch(*objective.spec, tf.TensorSpec([None]))
            batches = [spec] * len(self.devices.local_replicas)
            self._graphs[objective.name, is_last] = tf.function(
                functools.partial(self._on_all_replicas, objective, is_last),
                input_signature=[batches, tf.TensorSpec([len(Controls._fields)], tf.float64)],
                autograph=False,
            )
        return self._graphs[objective.name, is_last]

    def _on_all_replicas(
        self, objective: Objective, is_last: bool, batches: list[MicroBatch], controls: tf.Tensor
    ) -> tf.Tensor:
        work = functools.partial(
            self._on_replica, objective, is_last, Controls(*tf.unstack(controls))
        )
        if self.devices.replicas == 1:
            return work(0, batches[0])
        strategy, first = self.devices.strategy, self.devices.local_replicas[0]
        own = strategy.experimental_distribute_values_from_function(
            lambda context: (
                context.replica_id_in_sync_group,
                batches[context.replica_id_in_sync_group - first],
            )
        )
        results = strategy.run(tf.autograph.experimental.do_not_convert(work), own)
        return strategy.experimental_local_results(results)[0]

    def _on_replica(
        self,
        objective: Objective,
        is_last: bool,
        controls: Controls,
        replica: int,
        batch: MicroBatch,
    ) -> tf.Tensor:
        seed = tf.cast([controls.seed, controls.step * self.devices.replicas + replica], tf.int64)
        learning_rate, scale, stop = (
            tf.cast(x, tf.float32)
            for x in (controls.learning_rate, controls.loss_scale, controls.wants_stop)
        )
        with tf.GradientTape() as tape, written_gradients():
            loss = tf.reduce_sum(
                objective.losses(batch.inputs, batch.targets, Dropout(seed)) * batch.weights
            )
            scaled = loss * scale
        every = tape.gradient(scaled, self.optimizer.variables)
        gradients = {name: gradient for name, gradient in every.items() if gradient is not None}
        if self._sums:
            gradients = self._accumulate(gradients, is_last)
        if self.devices.replicas > 1:
            # Summed before clipping, so that any number of replicas gives one device's update.
            totals = ({name: optimizer.dense(g) for name, g in gradients.items()}, loss, stop)
            gradients, loss, stop = tf.distribute.get_replica_context().all_reduce("SUM", totals)
        if not is_last:
            return tf.stack([loss, 0.0, stop])
        if self.skip_overflows:
            gradients = {name: tf.math.scalar_mul(1 / scale, g) for name, g in gradients.items()}
        norm = optimizer.global_norm(list(gradients.values()))
        update = functools.partial(
            self.optimizer.apply, gradients, norm, learning_rate, controls.update_count
        )
        if self.skip_overflows:
            tf.cond(tf.math.is_finite(norm), update, lambda: None)
        else:
            update()
        return tf.stack([loss, norm, stop])

    def _accumulate(
        self, gradients: Mapping[str, optimizer.Gradient], is_last: bool
    ) -> dict[str, tf.Tensor]:
        """Adds to this replica's sums, and after the last micro-batch returns and clears them."""
        totals = {}
        for name, gradient in gradients.items():
            total = self._sums[name].read_value() + optimizer.dense(gradient)
            self._sums[name].assign(tf.zeros_like(total) if is_last else total)
            totals[name] = total
        return totals if is_last else {}
