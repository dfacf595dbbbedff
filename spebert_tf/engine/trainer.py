"""Runs a run's stages, and remembers how far each came."""

from collections.abc import Mapping
from typing import Any

from spebert_tf.core.settings.groups import OptimizerSettings, RunSettings
from spebert_tf.engine.checkpoints import Progress
from spebert_tf.engine.devices import Devices
from spebert_tf.engine.loop import Loop, LoopOptions
from spebert_tf.engine.stages import Stage
from spebert_tf.engine.step import Stepper
from spebert_tf.engine.tensorboard import Summaries
from spebert_tf.models.keras.weights import Weight
from spebert_tf.runs.folder import RunFolder


class Trainer:
    def __init__(
        self, settings: RunSettings, folder: RunFolder, devices: Devices, summaries: Summaries
    ) -> None:
        self.devices = devices
        self.progress: dict[str, Progress] = {}  # By stage.
        self._summaries = summaries
        self._folder = folder
        self._optimizer = OptimizerSettings(**folder.config.optimizer)
        self._micro_batches = settings.gradient_accumulation_steps
        self._skip_overflows = settings.mixed_precision == "float16"
        self._options = LoopOptions(
            warmup_proportion=settings.warmup_proportion,
            keep_best=settings.keep == "best",
            patience=settings.early_stopping_patience,
            checkpoint_steps=settings.save_checkpoints_steps,
            checkpoint_seconds=settings.save_checkpoints_secs,
        )
        summaries.hyperparameters({name: getattr(settings, name) for name in settings.decisive()})

    def encoder_stepper(
        self, weights: Mapping[str, Weight], learning_rate_scales: Mapping[str, float] | None = None
    ) -> Stepper:
        """For weights that include the encoder's."""
        return Stepper(
            weights,
            self.devices,
            self._optimizer,
            micro_batches=self._micro_batches,
            skip_overflows=self._skip_overflows,
            learning_rate_scales=learning_rate_scales,
        )

    def head_stepper(self, weights: Mapping[str, Weight]) -> Stepper:
        """For a few weights that sit on stored inputs."""
        return Stepper(weights, self.devices, self._optimizer._replace(bias_correction=True))

    def train(self, stage: Stage, stepper: Stepper, *, counted: bool = True) -> Progress:
        """Trains or resumes. A stage that is not `counted` stays out of the summary."""
        place, run = self._folder.checkpoints, self._folder.config
        progress = Loop(stage, stepper, self._options, place, self._summaries, run=run).run()
        if counted:
            self.progress[stage.name] = progress
        return progress

    def summary(self) -> dict[str, Any]:
        """The engine's share of what `config.json` says about a finished run."""
        stages = {
            name: {
                "steps": done.step,
                "examples": done.examples,
                "seconds": round(done.seconds, 2),
                "examples_per_second": round(done.examples_per_second, 1),
            }
            for name, done in self.progress.items()
        }
        devices = self.devices
        return {"replicas": devices.replicas, "hardware": devices.hardware, "stages": stages}
