"""Serving MiniLM, from text to vectors: beside its peers, and over HTTP."""

import asyncio
import collections
import concurrent.futures
import functools
import itertools
import json
import os
import re
import time
from collections.abc import Iterator, Sequence

import numpy as np
import psutil
import requests

import spebert_tf
from tools.benchmarks.harness import (
    Bench,
    Table,
    examples_of,
    in_turns,
    listening,
    part,
    timed,
    times,
)
from tools.benchmarks.peers import onnx_graphs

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


def _sentences(count: int) -> list[str]:
    distinct = sorted({text for example in examples_of("stsb", "dev") for text in example.texts})
    return list(np.random.default_rng(0).permutation(distinct)[:count].tolist())


def _one_at_a_time(encode: onnx_graphs.Encode, texts: Sequence[str]) -> np.ndarray:
    return np.concatenate([encode([text]) for text in texts])


@part
def bulk(bench: Bench, *, count: int = 2000, rounds: int = 5) -> Table:
    """On distinct sentences of STS-B, all at once and one at a time."""
    texts, few = _sentences(count), _sentences(min(count, 100))
    contenders: dict[str, onnx_graphs.Encode] = {
        "ours, int8": spebert_tf.load(bench.export("minilm")).encode,
        "ours, float32": spebert_tf.load(bench.export("minilm", "none")).encode,
        **onnx_graphs.contenders(),
    }
    together = {name: encode(few) for name, encode in contenders.items()}  # This warms them up.
    seconds = in_turns(contenders, [texts] * rounds, pause=0.2)
    singly = {name: functools.partial(_one_at_a_time, own) for name, own in contenders.items()}
    turns = [few[number % 5 :: 5] for number in range(5 * rounds)]  # Short, since speeds drift.
    sizes = np.array(list(map(len, turns)))
    waits = {name: own / sizes for name, own in in_turns(singly, turns, pause=0.1).items()}
    for name, encode in contenders.items():
        alone = _one_at_a_time(encode, few)
        cosine = np.sum(together[name] * together["ours, float32"], axis=1).mean()
        yield {
            "": name,
            "texts/s": len(texts) / np.median(seconds[name]),
            "ours is": times(seconds[name], seconds["ours, int8"]),
            "one text, ms": 1e3 * np.median(waits[name]),
            "for one, ours is": times(waits[name], waits["ours, int8"]),
            "1 - cosine": f"{abs(1 - cosine):.4f}",
            "moves with its batch": f"{np.abs(together[name] - alone).max():.0e}",
        }


@part
def http(bench: Bench, *, count: int = 2000, seconds: float = 5) -> Table:
    """Clients on the same machine send one text at a time, and then one sends heavy requests."""
    texts, export = _sentences(count), bench.export("minilm")
    with spebert_tf.load(export) as model:
        in_bulk = len(texts) / np.median([timed(model.encode, texts) for _ in range(3)])
    os.environ.pop("SPEBERT_API_KEY", None)
    began = time.perf_counter()
    with listening("serve", model_dir=export) as (url, process):
        yield {"texts/s in bulk": in_bulk, "start-up, s": time.perf_counter() - began}
        for clients in _CLIENTS:
            load = _load(int(url.rpartition(":")[2]), texts, clients, seconds)
            rate, waits, refused, errors = asyncio.run(load)
            yield {
                "clients": clients,
                "texts/s": rate,
                "of bulk": f"{rate / in_bulk:.0%}",
                "median, ms": 1e3 * np.median(waits),
                "99th percentile, ms": 1e3 * np.quantile(waits, 0.99),
                "refused": refused,
                "errors": errors,
                "memory, MB": psutil.Process(process).memory_info().rss // 10**6,
            }
        yield from _waits_beside_heavy_requests(url)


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


def _waits_beside_heavy_requests(url: str) -> Table:
    for name, (path, inputs) in _HEAVY.items():
        body, longest = json.dumps({"inputs": inputs}, separators=(",", ":")), 0.0
        with concurrent.futures.ThreadPoolExecutor() as pool:
            headers = {"Content-Type": "application/json"}
            heavy = pool.submit(requests.post, url + path, body, headers=headers)
            while not (longest and heavy.done()):
                began = time.perf_counter()
                requests.post(f"{url}/embed", json={"inputs": "A short text."}).raise_for_status()
                longest = max(longest, time.perf_counter() - began)
        status = heavy.result().status_code
        yield {"heavy request": name, "status": status, "another's longest wait, ms": 1e3 * longest}
