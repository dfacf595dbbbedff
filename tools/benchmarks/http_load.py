"""Loads `spebert serve` from the same machine, with clients that send one text at a time."""

import asyncio
import collections
import itertools
import json
import re
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import psutil

from spebert_tf.cli.scores import print_table
from spebert_tf.core import children

_CLIENTS = (32, 320, 320, 320)  # The overload is repeated, to show whether memory grows.
_PAUSE_SECONDS = 0.1  # After a refusal.


async def _client(
    port: int, texts: Iterator[str], until: float, waits: dict[int, list[float]]
) -> None:
    """A bare client, since an HTTP library would take more of the cores than the server does."""
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    while (began := time.perf_counter()) < until:
        body = json.dumps({"inputs": next(texts)}).encode()
        head = b"POST /embed HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        writer.write(head + b"Content-Length: %d\r\n\r\n" % len(body) + body)
        headers = await reader.readuntil(b"\r\n\r\n")
        await reader.readexactly(int(re.findall(rb"content-length: (\d+)", headers)[0]))
        status = int(headers.split()[1])
        waits[status].append(time.perf_counter() - began)
        if status == 429:
            await asyncio.sleep(_PAUSE_SECONDS)
    writer.close()


async def _load(
    port: int, texts: Sequence[str], clients: int, seconds: float
) -> tuple[float, list[float], int, int]:
    """The answers in a second, their times, and the counts of refusals and of errors."""
    waits: dict[int, list[float]] = collections.defaultdict(list)
    began, cycle = time.perf_counter(), itertools.cycle(texts)
    jobs = (_client(port, cycle, began + seconds, waits) for _ in range(clients))
    broken = sum(map(bool, await asyncio.gather(*jobs, return_exceptions=True)))
    answered, refused = waits.pop(200), waits.pop(429, [])
    rate = len(answered) / (time.perf_counter() - began)
    return rate, answered, len(refused), broken + sum(map(len, waits.values()))


def measure(export: Path, texts: Sequence[str], seconds: float, bulk_rate: float) -> None:
    command = children.module_command("spebert_tf", "serve", f"--model_dir={export}", "--port=0")
    rows: list[list[object]] = [
        ["clients", "texts/s", "of bulk", "p50 ms", "p99 ms", "refused", "errors", "memory MB"]
    ]
    began = time.perf_counter()
    with subprocess.Popen(command, env=children.environment(), stderr=subprocess.PIPE) as server:
        try:
            assert server.stderr
            port = int(re.findall(rb"127.0.0.1:(\d+)", server.stderr.readline())[0])
            print(f"\nThe server started in {time.perf_counter() - began:.1f} s.")
            for clients in _CLIENTS:
                rate, waits, refused, errors = asyncio.run(_load(port, texts, clients, seconds))
                times = (f"{wait * 1e3:.0f}" for wait in np.quantile(waits, [0.5, 0.99]))
                memory = psutil.Process(server.pid).memory_info().rss // 10**6
                share = f"{rate / bulk_rate:.0%}"
                rows.append([clients, f"{rate:.0f}", share, *times, refused, errors, memory])
        finally:
            server.terminate()
    print_table(rows)
