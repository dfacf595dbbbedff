"""A stage of training, and the order of its batches."""

import concurrent.futures
import dataclasses
import itertools
import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from spebert_tf.engine.objectives import Objective

_T = TypeVar("_T")


@dataclasses.dataclass(frozen=True)
class Stage:
    """One schedule over one or more objectives: a whole run, a fold, or one task of several."""

    name: str
    objectives: Sequence[Objective]
    batch_size: int
    epochs: float
    learning_rate: float
    seed: int
    max_steps: int | None = None
    # Called with the step between epochs; returns the dev score, where more is better.
    evaluate: Callable[[int], float] | None = None
    metric: str = "score"  # What `evaluate` returns, for the log.
    loss_by_objective: bool = False  # TensorBoard gets a curve for each.
    deadline: float | None = None  # By `time.monotonic`.
    # Called with the step at even distances in an epoch, to draw dev scores. It decides nothing.
    glance: Callable[[int], object] | None = None
    glances: int = 0  # In an epoch, beside `evaluate` at its end.

    @property
    def steps_per_epoch(self) -> int:
        return sum(math.ceil(len(o.rows) / self.batch_size) for o in self.objectives)

    @property
    def total_steps(self) -> int:
        if self.max_steps is not None:
            return self.max_steps
        return math.ceil(round(self.epochs * self.steps_per_epoch, 6))

    def glances_at(self, step: int) -> bool:
        pieces, within = self.glances + 1, step % self.steps_per_epoch
        ends = (self.steps_per_epoch * piece // pieces for piece in range(1, pieces))
        return within > 0 and within in ends

    @property
    def own_seed(self) -> int:
        return zlib.crc32(f"{self.seed} {self.name}".encode())

    def batches(self, first_step: int = 0) -> Iterator[tuple[Objective, np.ndarray]]:
        """Each step's rows. Every epoch shuffles all rows anew, and mixes the objectives."""
        first_epoch, skipped = divmod(first_step, self.steps_per_epoch)
        every = itertools.chain.from_iterable(map(self._epoch, itertools.count(first_epoch)))
        return itertools.islice(every, skipped, skipped + self.total_steps - first_step)

    def _epoch(self, epoch: int) -> Iterator[tuple[Objective, np.ndarray]]:
        # NumPy keeps RandomState's streams the same for ever, so a run resumes after an upgrade.
        random = np.random.RandomState([self.own_seed, epoch])
        orders = [random.permutation(objective.rows) for objective in self.objectives]
        starts = [iter(range(0, len(order), self.batch_size)) for order in orders]
        counts = [math.ceil(len(order) / self.batch_size) for order in orders]
        for index in random.permutation(np.repeat(range(len(orders)), counts)):
            start = next(starts[index])
            yield self.objectives[index], orders[index][start : start + self.batch_size]


def ahead(items: Iterator[_T]) -> Iterator[_T]:
    """Computes the next item in a thread while the caller works on this one."""
    with concurrent.futures.ThreadPoolExecutor(1) as thread:
        pending = thread.submit(next, items, None)
        while (item := pending.result()) is not None:
            pending = thread.submit(next, items, None)
            yield item
