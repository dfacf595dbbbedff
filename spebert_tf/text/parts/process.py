"""Stanza or spaCy behind the parser interface, in worker processes.

They are plain subprocesses. A pool of multiprocessing or loky cannot start inside another pool's
worker, where a pickled Predictor runs, and its workers outlive a killed parent.
"""

import concurrent.futures
import contextlib
import functools
import json
import os
import queue
import re
import subprocess
import threading
import weakref
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path

from spebert_tf.core import processes
from spebert_tf.core.errors import SpebertError
from spebert_tf.core.processes import usable_cores
from spebert_tf.text.parts.cache import ParseCache
from spebert_tf.text.parts.tree import ParserInfo, Tree, Word

# A parser's memory grows with the square of a sentence's length, so long texts go in slices.
_SLICE_CHARACTERS = 1500
_TEXTS_IN_A_JOB = 256
_MOST_WORKERS = {"spacy": 8, "stanza": 4}


class ProcessParser:
    """Starts its workers when it first meets a text that the cache lacks.

    Threads take turns. A copy, whether pickled or forked, starts workers of its own.
    """

    def __init__(self, info: ParserInfo, folder: Path, *, cached: bool) -> None:
        self.info = info
        self._folder = folder
        self._cache = ParseCache(info) if cached else None
        self._workers: list[processes.Child] = []
        self._turn = threading.RLock()
        weakref.finalize(self, _end_all, self._workers)
        _parsers.add(self)

    def __reduce__(self) -> tuple[object, ...]:
        copy = functools.partial(ProcessParser, cached=self._cache is not None)
        return copy, (self.info, self._folder)

    def disown_workers(self) -> None:
        """After a fork they are still the parent's, so their pipes must not even be flushed."""
        _disowned.extend(self._workers)
        self._workers.clear()
        self._turn = threading.RLock()

    def parse(self, texts: Sequence[str], needed: Sequence[int]) -> list[Tree]:
        sliced = [list(_slices(text[:end])) for text, end in zip(texts, needed, strict=True)]
        distinct = dict.fromkeys(chunk for slices in sliced for _, chunk in slices)
        trees = self._cache.get(distinct) if self._cache else {}
        new = [chunk for chunk in distinct if chunk not in trees]
        with self._turn, contextlib.closing(self._parse_in_workers(new)) as batches:
            for parsed in batches:
                trees |= parsed
                if self._cache:
                    self._cache.put(parsed)
        return [_joined([(start, trees[chunk]) for start, chunk in slices]) for slices in sliced]

    def close(self) -> None:
        with self._turn:
            _end_all(self._workers)

    def _parse_in_workers(self, texts: list[str]) -> Generator[dict[str, Tree], None, None]:
        jobs = [texts[i : i + _TEXTS_IN_A_JOB] for i in range(0, len(texts), _TEXTS_IN_A_JOB)]
        if not jobs:
            return
        count = min(usable_cores(), _MOST_WORKERS[self.info.name], -(-len(jobs) // 3))
        while len(self._workers) < count:
            self._workers.append(self._start_worker())
        idle: queue.SimpleQueue[processes.Child] = queue.SimpleQueue()
        for worker in self._workers:
            idle.put(worker)

        def run(job: list[str]) -> dict[str, Tree]:
            worker = idle.get()
            try:
                return dict(zip(job, self._ask(worker, job), strict=True))
            finally:
                idle.put(worker)

        with concurrent.futures.ThreadPoolExecutor(len(self._workers)) as threads:
            try:
                yield from threads.map(run, jobs)
            except BaseException:
                for worker in self._workers:
                    worker.process.kill()  # Frees the threads that wait for a reply.
                threads.shutdown(cancel_futures=True)
                self.close()
                raise

    def _start_worker(self) -> processes.Child:
        command = processes.module_command(
            "spebert_tf.text.parts.worker", self.info.name, self._folder, self.info.language
        )
        # The GPU's memory is the encoder's.
        env = processes.environment(
            OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", CUDA_VISIBLE_DEVICES=""
        )
        return processes.Child(command, env, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def _ask(self, worker: processes.Child, texts: list[str]) -> list[Tree]:
        requests, replies = worker.process.stdin, worker.process.stdout
        assert requests and replies
        try:
            print(json.dumps(texts), file=requests, flush=True)
            return [[Word(*word) for word in tree] for tree in json.loads(replies.readline())]
        except (BrokenPipeError, json.JSONDecodeError):
            kept = " Finished parses are kept." if self._cache else ""
            raise SpebertError(
                f"A worker of the parser {self.info} died: {worker.failure()}.{kept} Run the "
                f"command again; if it recurs, check the model in {self._folder}."
            ) from None


_parsers: weakref.WeakSet[ProcessParser] = weakref.WeakSet()
_disowned: list[processes.Child] = []


def _after_fork() -> None:
    for parser in _parsers:
        parser.disown_workers()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _end_all(workers: list[processes.Child]) -> None:
    while workers:
        workers.pop().end()


def _slices(text: str) -> Iterator[tuple[int, str]]:
    """Cuts at the last sentence end that fits, else at the last space. Yields (offset, slice)."""
    start = 0
    while start < len(text):
        chunk = text[start : start + _SLICE_CHARACTERS]
        if start + len(chunk) < len(text):
            cut = re.match(r"(?s).+([.!?]\s|[。\uff01\uff1f])", chunk) or re.match(
                r"(?s).+\s", chunk
            )
            chunk = cut[0] if cut else chunk
        if chunk.strip():
            yield start, chunk
        start += len(chunk)


def _joined(slices: list[tuple[int, Tree]]) -> Tree:
    if len(slices) == 1 and slices[0][0] == 0:
        return slices[0][1]
    tree: Tree = []
    for offset, words in slices:
        first = len(tree)
        tree += [
            Word(start + offset, end + offset, pos, relation, head + first if head >= 0 else -1)
            for start, end, pos, relation, head in words
        ]
    return tree
