"""Runs the requests that are waiting together, and explanations in the gaps between them.

Nothing ever waits for company.
"""

import asyncio
import collections
import concurrent.futures
import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from fastapi import HTTPException

from spebert_tf.apps.server.settings import Limits
from spebert_tf.inference.answers import Prediction
from spebert_tf.inference.explaining.evidence import Phrase
from spebert_tf.inference.explaining.neighbours import Neighbour
from spebert_tf.inference.predictor import Predictor
from spebert_tf.models.outputs import Outputs
from spebert_tf.models.stored.spec import HeadSpec

Example = tuple[str, ...]
_CHARACTERS_IN_A_TOKEN = 4  # A guess is enough: the back end splits a batch by its real tokens.
_CHARACTERS_AS_SLOW_AS_A_TOKEN = 64  # The tokenizer may have to read all of a text.
_WORKERS = 2  # One batch is tokenized or answered while the other is in the model.


class _Job(NamedTuple):
    call: tuple[Any, ...]  # A function from examples to results, and its further arguments.
    examples: Sequence[Example]
    tokens: int
    results: "asyncio.Future[Sequence[Any]]"

    @property
    def kind(self) -> tuple[Any, ...]:
        return *self.call, len(self.examples[0])


class Batcher:
    """A queue that lives in the event loop. The work itself runs in threads.

    Args:
        most_tokens: the budget of a batch. A larger request runs in slices, between which the
            others get their turn.
        longest: the most tokens that the model reads of one text.
        observe: is told the size of each batch.
    """

    def __init__(self, most_tokens: int, longest: int, observe: Callable[[int], None]) -> None:
        self._most_tokens = most_tokens
        self._longest = longest
        self._observe = observe
        self._waiting: collections.deque[_Job] = collections.deque()
        self._workers: set[asyncio.Task[None]] = set()
        self._slow_lane = asyncio.Lock()  # Such as texts over the budget: they get one worker.

    async def run(
        self,
        function: Callable[..., Sequence[Any]],
        examples: Sequence[Example],
        *arguments: Any,
        gives_way: bool = False,
    ) -> Sequence[Any]:
        """`function(examples, *arguments)`, shared with the calls that differ only in examples.

        With `gives_way`, its slices take turns at one worker, and leave the other one free.
        """
        results: list[Any] = []
        for part, tokens in self._slices(examples):
            is_slow = gives_way or tokens > self._most_tokens
            async with self._slow_lane if is_slow else contextlib.nullcontext():
                results += await self._queue((function, *arguments), part, tokens)
        return results

    def _slices(self, examples: Sequence[Example]) -> Iterator[tuple[list[Example], int]]:
        part: list[Example] = []
        total = 0
        for example in examples:
            tokens = sum(
                min(length // _CHARACTERS_IN_A_TOKEN + 2, self._longest)
                + length // _CHARACTERS_AS_SLOW_AS_A_TOKEN
                for length in map(len, example)
            )
            if part and total + tokens > self._most_tokens:
                yield part, total
                part, total = [], 0
            part.append(example)
            total += tokens
        yield part, total

    async def _queue(
        self, call: tuple[Any, ...], examples: Sequence[Example], tokens: int
    ) -> Sequence[Any]:
        results = asyncio.get_running_loop().create_future()
        self._waiting.append(_Job(call, examples, tokens, results))
        self._workers = {worker for worker in self._workers if not worker.done()}
        if len(self._workers) < _WORKERS:
            self._workers.add(asyncio.create_task(self._work()))
        return await results  # type: ignore[no-any-return]

    async def _work(self) -> None:
        """A job is cancelled when its client goes."""
        while self._waiting:
            if self._waiting[0].results.cancelled():
                self._waiting.popleft()
            else:
                await self._answer(self._next_batch())

    def _next_batch(self) -> list[_Job]:
        """The oldest job, and the later ones of its kind that fit."""
        batch = [self._waiting.popleft()]
        room = self._most_tokens - batch[0].tokens
        for _ in range(len(self._waiting)):
            job = self._waiting.popleft()
            if job.results.cancelled():
                continue
            if job.kind == batch[0].kind and job.tokens <= room:
                batch.append(job)
                room -= job.tokens
            else:
                self._waiting.append(job)
        return batch

    async def _answer(self, batch: list[_Job]) -> None:
        function, *arguments = batch[0].call
        examples = [example for job in batch for example in job.examples]
        self._observe(len(examples))
        try:
            results = await asyncio.to_thread(function, examples, *arguments)
        except Exception as error:
            if len(batch) > 1:  # Only the request that is to blame should fail.
                for job in batch:
                    await self._answer([job])
            elif not batch[0].results.cancelled():
                batch[0].results.set_exception(error)
            return
        for job in batch:
            own, results = results[: len(job.examples)], results[len(job.examples) :]
            if not job.results.cancelled():
                job.results.set_result(own)


class Explainer:
    """`explain` on /predict, whose many predictions give way to other requests."""

    def __init__(self, predictor: Predictor, batcher: Batcher, limits: Limits) -> None:
        self._predictor = predictor
        self._batcher = batcher
        self._most_characters = limits.max_explained_characters
        self._rows = predictor.training_rows if limits.show_training_rows else None
        # A search mostly waits for the batcher, so it must not take one of the batcher's threads.
        self._searches = concurrent.futures.ThreadPoolExecutor(limits.max_concurrent_requests)

    def check_size(self, examples: Sequence[Example]) -> None:
        length = sum(len(text) for example in examples for text in example)
        if length > (most := self._most_characters):
            raise HTTPException(
                413, f"{length} characters to explain are over --max_explained_characters={most}."
            )

    async def explained(
        self, head: HeadSpec, examples: Sequence[Example], predictions: Sequence[Prediction]
    ) -> list[Prediction]:
        loop, is_over = asyncio.get_running_loop(), False
        tasks: list[Any] = []

        async def outputs(copies: list[Example]) -> Sequence[np.ndarray]:
            if is_over:
                raise asyncio.CancelledError
            tasks.append(asyncio.current_task())
            return await self._batcher.run(self._outputs, copies, head.name, gives_way=True)

        def model(copies: list[Example]) -> np.ndarray:
            return np.array(asyncio.run_coroutine_threadsafe(outputs(copies), loop).result())

        def search() -> list[tuple[Phrase, ...]]:
            inquiries = self._predictor.inquiries(head, examples, predictions)
            return self._predictor.evidence(head, inquiries, model)

        try:
            evidence = await loop.run_in_executor(self._searches, search)
        finally:  # If the client has gone, this ends the search in its thread.
            is_over = True
            for task in tasks:
                task.cancel()
        nearest: Sequence[tuple[Neighbour, ...] | None] = [None] * len(examples)
        if self._rows:
            nearest = await self._batcher.run(self._nearest, examples, head.name, gives_way=True)
        return [
            dataclasses.replace(prediction, evidence=phrases, nearest=rows)
            for prediction, phrases, rows in zip(predictions, evidence, nearest, strict=True)
        ]

    def _outputs(self, examples: Sequence[Example], head: str) -> list[np.ndarray]:
        return list(self._predictor.values(examples, head))

    def _nearest(self, examples: Sequence[Example], head: str) -> list[tuple[Neighbour, ...]]:
        assert self._rows
        return self._rows.nearest(Outputs.joined(self._predictor.infer(examples, head=head)))
