"""Loads `spebert serve` from the same machine, with clients that send one text at a time."""

import asyncio
import collections
import concurrent.futures
import itertools
import json
import re
import subprocess
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import psutil
import requests

from spebert_tf.cli.scores import print_table
from spebert_tf.core import processes

_CLIENTS = (32, 320, 320, 320)  # The overload is repeated, to show whether memory grows.
_PAUSE_SECONDS = 0.1  # After a refusal.
_HEAVY = {  # Each is within the limit on a body.
    "950,000 numbers": ("/predict", [1] * 950_000),
    "49,000 empty rows": ("/predict", [[]] * 49_000),
    "a text of a million characters": ("/embed", "ab c " * 200_000),
    "a word of a million characters": ("/embed", "a" * 1_000_000),
    "256 long texts": ("/embed", [f"{number} " + "ab c " * 1500 for number in range(256)]),
    "100,000 tokens to list": ("/tokenize", "." * 100_000),
}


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


def _waits_beside_heavy_requests(url: str) -> list[list[object]]:
    rows: list[list[object]] = [["heavy request", "status", "another client's longest wait, ms"]]
    for name, (path, inputs) in _HEAVY.items():
        body, longest = json.dumps({"inputs": inputs}, separators=(",", ":")), 0.0
        with concurrent.futures.ThreadPoolExecutor() as pool:
            headers = {"Content-Type": "application/json"}
            heavy = pool.submit(requests.post, url + path, body, headers=headers)
            while not (longest and heavy.done()):
                began = time.perf_counter()
                requests.post(f"{url}/embed", json={"inputs": "A short text."}).raise_for_status()
                longest = max(longest, time.perf_counter() - began)
        rows.append([name, heavy.result().status_code, f"{longest * 1e3:.0f}"])
    return rows


def measure(export: Path, texts: Sequence[str], seconds: float, bulk_rate: float) -> None:
    command = processes.module_command("spebert_tf", "serve", f"--model_dir={export}", "--port=0")
    rows: list[list[object]] = [
        ["clients", "texts/s", "of bulk", "p50 ms", "p99 ms", "refused", "errors", "memory MB"]
    ]
    began = time.perf_counter()
    with subprocess.Popen(command, env=processes.environment(), stderr=subprocess.PIPE) as server:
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
            beside_heavy = _waits_beside_heavy_requests(f"http://127.0.0.1:{port}")
        finally:
            server.terminate()
    print_table(rows)
    print_table(beside_heavy)
