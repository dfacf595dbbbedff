"""`explain` on /predict, whose many predictions give way to other requests."""

import asyncio
import concurrent.futures
import dataclasses
from collections.abc import Sequence

import numpy as np
from fastapi import HTTPException

from spebert_tf.apps.server.batching import Batcher, Example
from spebert_tf.apps.server.settings import Limits
from spebert_tf.inference.answers import Prediction
from spebert_tf.inference.explaining.evidence import Phrase
from spebert_tf.inference.explaining.neighbours import Neighbour
from spebert_tf.inference.predictor import Predictor
from spebert_tf.models.outputs import Outputs
from spebert_tf.models.stored.spec import HeadSpec


class Explainer:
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
        loop = asyncio.get_running_loop()

        def model(copies: list[Example]) -> np.ndarray:
            work = self._batcher.run(self._outputs, copies, head.name, gives_way=True)
            return np.array(asyncio.run_coroutine_threadsafe(work, loop).result())

        def search() -> list[tuple[Phrase, ...]]:
            inquiries = self._predictor.inquiries(head, examples, predictions)
            return self._predictor.evidence(head, inquiries, model)

        evidence = await loop.run_in_executor(self._searches, search)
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
