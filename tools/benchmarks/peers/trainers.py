"""Training steps in spebert_tf and in transformers, and each library's matrix multiplication.

A process apiece keeps torch and TensorFlow apart, and gives each its own peak memory.
"""

import concurrent.futures
import multiprocessing
import os
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import spebert_tf
from spebert_tf.papers.spebert.plan import plan_task
from tools.benchmarks.harness import peak_mb, timed

Work = Callable[[Any], object]
MATRIX_SIZE = 3072
LEARNING_RATE = 2e-5
_work: list[Work] = []  # In a contender's process.


class Contender:
    """Makes its work in a new process. Called with a round's number, it does that round there."""

    def __init__(
        self, rounds: Sequence[Any], make: Callable[..., Work], *arguments: object
    ) -> None:
        self.rounds = rounds
        self._pool = concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        self.start_up = timed(lambda: self._pool.submit(_start, make, *arguments).result())
        self.warm_up = timed(self, 0)

    def __call__(self, number: int) -> None:
        self._pool.submit(_do, self.rounds[number]).result()

    def peak_mb(self) -> int:
        return peak_mb(self._pool.submit(os.getpid).result())


def _start(make: Callable[..., Work], *arguments: object) -> None:
    _work.append(make(*arguments))


def _do(given: object) -> None:
    _work[0](given)


def plan_of(task: str, name: str) -> Any:
    kind = spebert_tf.SimilaritySettings if task == "stsb" else spebert_tf.ClassifierSettings
    return plan_task(kind(task=task, bert_model=name, distribution_strategy="one_device"))


def ours(task: str, name: str, folder: Path, padded: bool) -> Work:
    """spebert_tf's own reader, prefetch and step, with SpeBERT's default fusion."""
    from spebert_tf.engine import objectives, stages
    from spebert_tf.engine.devices import Devices
    from spebert_tf.engine.records.reader import Records
    from spebert_tf.engine.step import Controls, Stepper
    from spebert_tf.models.keras.model import SentenceModel
    from spebert_tf.models.keras.storage import load_pretrained

    plan = plan_of(task, name)
    devices = Devices(plan.settings)
    records = Records(folder).splits["train"]
    model = SentenceModel(plan.spec, plan.encoder.vocabulary, padded=padded)
    load_pretrained(model, plan.encoder)
    (head,) = model.heads.values()
    objective = objectives.through_encoder(model, head, records, np.arange(len(records)))
    stepper = Stepper(model.named_weights(), devices)
    steps = iter(range(1, sys.maxsize))

    def work(batches: np.ndarray) -> None:
        for slices in stages.ahead(stepper.prepare(objective, rows) for rows in batches):
            step = next(steps)
            stepper.step(objective, slices, Controls(0, step, LEARNING_RATE, step))

    return work


def theirs(folder: Path, rows: dict[int, Any], scores: bool) -> Work:
    """What transformers' Trainer does in a step, on rows that are already tokenized."""
    import torch
    import transformers

    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        folder, num_labels=1 if scores else 2
    )
    model.train()
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": 0.01},
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=LEARNING_RATE, eps=1e-6, fused=True)

    def padded(lists: list[list[int]]) -> Any:
        return torch.nn.utils.rnn.pad_sequence([torch.tensor(x) for x in lists], batch_first=True)

    def work(batches: np.ndarray) -> None:
        for batch in batches:
            ids, segments, targets = zip(*(rows[row] for row in batch), strict=True)
            has_segments = model.config.model_type == "bert"
            model(
                input_ids=padded(list(ids)),
                **{"token_type_ids": padded(list(segments))} if has_segments else {},
                attention_mask=padded([[1] * len(x) for x in ids]),
                labels=torch.tensor(targets, dtype=torch.float32 if scores else torch.long),
            ).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
            optimizer.step()
            optimizer.zero_grad()

    return work


def matmul_tensorflow() -> Work:
    import tensorflow as tf

    matrix = tf.random.normal([MATRIX_SIZE, MATRIX_SIZE])
    return lambda count: [tf.matmul(matrix, matrix).numpy() for _ in range(count)]


def matmul_torch() -> Work:
    import torch

    matrix = torch.randn(MATRIX_SIZE, MATRIX_SIZE)
    return lambda count: [matrix @ matrix for _ in range(count)]
