"""The one training loop, which holds back Ctrl-C and SIGTERM until it can save."""

import contextlib
import logging
import math
import signal
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from spebert_tf.core.errors import Interrupted, SpebertError
from spebert_tf.core.progress import progress_bar
from spebert_tf.engine.checkpoints import Checkpoints, Progress, Snapshot, snapshot
from spebert_tf.engine.objectives import Objective
from spebert_tf.engine.optimizer import learning_rate_at
from spebert_tf.engine.stages import Stage, ahead
from spebert_tf.engine.step import Controls, MicroBatch, StepOutcome, Stepper
from spebert_tf.engine.tensorboard import Curves, Summaries
from spebert_tf.runs.config import Config

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_log = logging.getLogger(__name__)
_FIRST_LOSS_SCALE = 2.0**15
_STEPS_BEFORE_DOUBLING = 2000
_STEPS_BEFORE_ESTIMATE = 10
_STEPS_BETWEEN_CHECKS = 4


class StopNow(KeyboardInterrupt):
    """Raised inside `StopRequests.at_once`."""


class StopRequests:
    """Notes a signal instead of acting on it. A second Ctrl-C acts at once."""

    def __init__(self) -> None:
        self.signal_number = 0
        self._at_once = False

    def __enter__(self) -> Self:
        in_main = threading.current_thread() is threading.main_thread()
        self._previous = {n: signal.signal(n, self._note) for n in _SIGNALS if in_main}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _note(self, number: int, frame: object) -> None:
        if number == self.signal_number == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal_number = number
        if self._at_once:
            raise StopNow

    @contextlib.contextmanager
    def at_once(self, allowed: bool) -> Iterator[None]:
        """For long work that changes no state, such as evaluation."""
        self._at_once = allowed
        try:
            if allowed and self.signal_number:
                raise StopNow
            yield
        finally:
            self._at_once = False


class LoopOptions(NamedTuple):
    warmup_proportion: float
    keep_best: bool  # Of the epochs, by the dev score.
    patience: int | None  # Epochs without a better dev score.
    checkpoint_steps: int
    checkpoint_seconds: float


class Loop:
    """Trains a stage from its start or last checkpoint, and leaves the kept weights in place."""

    def __init__(
        self,
        stage: Stage,
        stepper: Stepper,
        options: LoopOptions,
        checkpoints: Path,
        summaries: Summaries,
        *,
        run: Config | None = None,
    ) -> None:
        self._stage = stage
        self._stepper = stepper
        self._options = options
        self._devices = stepper.devices
        self._curves = Curves(summaries, stage)
        self._checkpoints = Checkpoints(
            checkpoints / stage.name,
            stepper.optimizer,
            run=run,
            writable=self._devices.cluster.is_chief,
        )
        self._progress = Progress(loss_scale=_FIRST_LOSS_SCALE if stepper.skip_overflows else 1.0)
        self._best: Snapshot | None = None
        self._saved_at = time.monotonic()

    def run(self) -> Progress:
        self._resume()
        stage, progress = self._stage, self._progress
        first_step = progress.step
        traced: set[str] = set()
        batches = ahead(
            (o, len(rows), self._stepper.prepare(o, rows)) for o, rows in stage.batches(first_step)
        )
        with (
            StopRequests() as stop,
            progress_bar(stage.name, stage.total_steps, "step", first_step) as bar,
        ):
            try:
                while self._evaluate_if_due(stop) and progress.step < self._total_steps:
                    started = time.perf_counter()
                    objective, examples, rounds = next(batches)
                    learning_rate = learning_rate_at(
                        progress.step,
                        self._total_steps,
                        stage.learning_rate,
                        self._options.warmup_proportion,
                    )
                    outcome = self._step(objective, rounds, learning_rate, bool(stop.signal_number))
                    seconds = time.perf_counter() - started
                    progress.examples += examples
                    if objective.name in traced:
                        progress.timed_examples += examples
                        progress.seconds += seconds
                    traced.add(objective.name)
                    self._curves.add(
                        progress.step,
                        objective.name,
                        outcome.loss,
                        learning_rate,
                        examples,
                        seconds,
                    )
                    bar.set_postfix(loss=f"{outcome.loss:.3f}", refresh=False)
                    bar.update()
                    if progress.step == first_step + _STEPS_BEFORE_ESTIMATE:
                        self._warn_if_slow(seconds)
                    if stage.deadline and progress.step % _STEPS_BETWEEN_CHECKS == 0:
                        self._keep_deadline(stage.deadline)
                    if outcome.stop:
                        raise StopNow
                    self._save_if_due()
            except StopNow:
                self._checkpoints.save(progress, self._best)
                raise self._interrupted(stop) from None
            self._checkpoints.save(progress, self._best, kept=1)
            if stop.signal_number and self._devices.cluster.workers == 1:
                raise self._interrupted(stop)
        if self._best is not None:
            _log.info(
                "%s: keeping the weights of step %d, the best on dev",
                stage.name,
                progress.best_step,
            )
            for name, variable in self._stepper.optimizer.variables.items():
                variable.assign(self._best[name])
        return progress

    @property
    def _total_steps(self) -> int:
        return self._progress.shortened_to or self._stage.total_steps

    def _keep_deadline(self, deadline: float) -> None:
        """Shortens the schedule, so that the learning rate still falls to zero in time."""
        progress = self._progress
        examples_left = max(deadline - time.monotonic(), 0) * progress.examples_per_second
        last = progress.step + self._devices.chiefs(examples_left / self._stage.batch_size)
        progress.shortened_to = min(int(last), self._stage.total_steps)

    def _resume(self) -> None:
        if restored := self._checkpoints.restore():
            self._progress, self._best = restored
            _log.info(
                "%s: resuming at step %d of %d",
                self._stage.name,
                self._progress.step,
                self._stage.total_steps,
            )
        steps = (
            np.eye(self._devices.cluster.workers)[self._devices.cluster.rank] * self._progress.step
        )
        if len(set(self._devices.sum_over_workers(steps))) > 1:
            raise SpebertError(
                "The workers found different checkpoints. Give them all one --output_dir on a "
                "shared file system."
            )

    def _step(
        self,
        objective: Objective,
        rounds: list[list[MicroBatch]],
        learning_rate: float,
        wants_stop: bool,
    ) -> StepOutcome:
        progress = self._progress
        controls = Controls(
            self._stage.own_seed,
            progress.step,
            learning_rate,
            progress.updates + 1,
            progress.loss_scale,
            wants_stop,
        )
        outcome = self._stepper.step(objective, rounds, controls)
        finite = math.isfinite(outcome.gradient_norm)
        if not math.isfinite(outcome.loss) or not (finite or progress.loss_scale > 1):
            raise SpebertError(
                f"The loss or its gradient is not a number at step {progress.step + 1}. Lower "
                "--learning_rate, or drop --mixed_precision. No checkpoint holds this step."
            )
        progress.step += 1
        progress.updates += finite
        if self._stepper.skip_overflows:
            progress.steps_at_scale = (
                (progress.steps_at_scale + 1) % _STEPS_BEFORE_DOUBLING if finite else 0
            )
            progress.loss_scale *= 0.5 if not finite else 1 if progress.steps_at_scale else 2
        return outcome

    def _evaluate_if_due(self, stop: StopRequests) -> bool:
        """Scores the dev set after an epoch, and returns whether to go on."""
        stage, progress, options = self._stage, self._progress, self._options
        if progress.step == self._total_steps:
            due = options.keep_best  # Otherwise the caller's own evaluation is this one.
        else:
            due = progress.step % stage.steps_per_epoch == 0
        if stage.glance and stage.glances_at(progress.step) and progress.step < self._total_steps:
            with stop.at_once(self._devices.cluster.workers == 1):
                stage.glance(progress.step)
        if due and stage.evaluate and progress.evaluated_step < progress.step:
            # Workers must all leave at one step, so several finish their evaluation first.
            with stop.at_once(self._devices.cluster.workers == 1):
                score = stage.evaluate(progress.step)
            _log.info(
                "%s: epoch %.3g, dev %s %.4f",
                stage.name,
                progress.step / stage.steps_per_epoch,
                stage.metric,
                score,
            )
            progress.evaluated_step = progress.step
            progress.epochs_since_best += 1
            if progress.best_score is None or score > progress.best_score:
                progress.best_score, progress.best_step, progress.epochs_since_best = (
                    score,
                    progress.step,
                    0,
                )
                if options.keep_best:
                    self._best = snapshot(self._stepper.optimizer.variables)
        if progress.epochs_since_best == options.patience:
            _log.info(
                "%s: stopping early, with no gain since step %d", stage.name, progress.best_step
            )
            return False
        return True

    def _save_if_due(self) -> None:
        by_steps = self._progress.step % self._options.checkpoint_steps == 0
        by_time = time.monotonic() - self._saved_at >= self._options.checkpoint_seconds
        if (by_steps or by_time) and self._progress.step < self._total_steps:
            self._checkpoints.save(self._progress, self._best)
            self._saved_at = time.monotonic()

    def _warn_if_slow(self, seconds_a_step: float) -> None:
        hours = seconds_a_step * (self._total_steps - self._progress.step) / 3600
        if hours >= 1 and not self._devices.on_gpu:
            _log.warning(
                "On this CPU the run will take about %.1f hours. --bert_model=minilm is about 7 "
                "times as fast as base, and tiny about 50 times.",
                hours,
            )

    def _interrupted(self, stop: StopRequests) -> Interrupted:
        return Interrupted(
            f"Stopped and saved at step {self._progress.step}. Run the same command to resume.",
            stop.signal_number or signal.SIGTERM,
        )
