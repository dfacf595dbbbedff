"""Runs contenders in alternating rounds."""

import contextlib
import dataclasses
import json
import statistics
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from spebert_tf.cli.scores import print_table
from spebert_tf.core import processes
from spebert_tf.core.errors import SpebertError


class Round(NamedTuple):
    message: object
    amount: float  # Examples, or GFLOP for a matrix multiplication.


class Contender(NamedTuple):
    name: str
    job: dict[str, Any]
    rounds: Sequence[Round]  # The first only warms up.


@dataclasses.dataclass
class Result:
    start_up_seconds: float
    warm_up_seconds: float = 0.0
    peak_bytes: int = 0
    speeds: list[float] = dataclasses.field(default_factory=list)


def race(contenders: Sequence[Contender], threads: int) -> dict[str, Result]:
    """Only one contender works at a time, and each round starts with a different one."""
    env = processes.environment(OMP_NUM_THREADS=str(threads), TF_NUM_INTRAOP_THREADS=str(threads))
    command = [sys.executable, "-P", str(Path(__file__).with_name("contenders.py"))]
    workers, results = {}, {}
    with contextlib.ExitStack() as stack:
        for name, job, rounds in contenders:
            workers[name] = processes.Child(
                command, env, stdin=subprocess.PIPE, stdout=subprocess.PIPE
            )
            stack.callback(workers[name].end)
            results[name] = Result(_ask(workers[name], job | {"threads": threads})[0])
            results[name].warm_up_seconds = _ask(workers[name], rounds[0].message)[0]
        for number in range(1, len(contenders[0].rounds)):
            turn = number % len(contenders)
            for name, _, rounds in [*contenders[turn:], *contenders[:turn]]:
                seconds, results[name].peak_bytes = _ask(workers[name], rounds[number].message)
                results[name].speeds.append(rounds[number].amount / seconds)
            print(
                f"round {number}:",
                *(f"{r.speeds[-1]:.1f}" for r in results.values()),
                file=sys.stderr,
            )
    return results


def _ask(worker: processes.Child, message: object) -> tuple[float, int]:
    assert worker.process.stdin and worker.process.stdout
    print(json.dumps(message), file=worker.process.stdin, flush=True)
    if not (reply := worker.process.stdout.readline()):
        raise SpebertError(
            f"A contender failed: {worker.failure()}. Is the benchmark extra installed?"
        )
    seconds, peak = json.loads(reply)
    return seconds, peak


def median_ratio(above: Sequence[float], below: Sequence[float]) -> float:
    """Pairs the rounds, because a shared machine's speed drifts."""
    return statistics.median(a / b for a, b in zip(above, below, strict=True))


def print_results(results: dict[str, Result]) -> None:
    ours = results["spebert_tf"].speeds
    rows: list[list[object]] = [["", "median/s", "ours is", "peak GB", "start-up s", "warm-up s"]]
    for name, result in results.items():
        ratio = "" if name.startswith("matmul") else f"{median_ratio(ours, result.speeds):.2f}x"
        speed, peak = statistics.median(result.speeds), result.peak_bytes / 1e9
        times = (f"{result.start_up_seconds:.1f}", f"{result.warm_up_seconds:.1f}")
        rows.append([name, f"{speed:.1f}", ratio, f"{peak:.2f}", *times])
    print_table(rows)
