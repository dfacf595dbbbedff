#!/usr/bin/env python3
"""Measures serving MiniLM, from text to vectors, beside its peers. Run nothing else meanwhile.

The peers come with the benchmark extra: pip install '.[benchmark]'
"""

import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from benchmarks import http_load, serving_peers
from benchmarks.race import median_ratio

import spebert_tf
from spebert_tf.cli import flags
from spebert_tf.cli.scores import print_table
from spebert_tf.core.settings.options import Options, option
from spebert_tf.data import tasks
from spebert_tf.inference.export.api import export_model

_OURS = "spebert_tf, int8"


@dataclass(frozen=True, kw_only=True)
class Flags(Options):
    exports_dir: str | None = option(None, "Keeps the two exports here, for the next time.")
    texts: int = option(2000, "Distinct sentences of STS-B's dev set.", low=100)
    rounds: int = option(5, "Alternating rounds; every one counts.", low=1)
    http_seconds: float = option(8.0, "For each load; 0 leaves the server out.", low=0)


def timed(function: Callable[[Sequence[str]], object], texts: Sequence[str]) -> float:
    began = time.perf_counter()
    function(texts)
    return time.perf_counter() - began


def race(
    contenders: Mapping[str, serving_peers.Encode], texts: Sequence[str], rounds: int
) -> float:
    """Prints the table, and returns our rate in bulk."""
    names, few = list(contenders), texts[:100]
    exact = contenders["spebert_tf, float32"](few)
    errors, drifts = {}, {}
    for name, encode in contenders.items():  # This also warms them up.
        together, alone = encode(few), np.concatenate([encode([text]) for text in few])
        errors[name] = 1 - np.sum(together * exact, axis=1).mean()
        drifts[name] = np.abs(together - alone).max()
    rates: dict[str, list[float]] = {name: [] for name in names}
    waits: dict[str, list[float]] = {name: [] for name in names}
    for number in range(rounds):
        for name in np.roll(names, number):
            time.sleep(0.2)  # For the last one's threads to stop spinning.
            rates[name].append(len(texts) / timed(contenders[name], texts))
    for number in range(rounds * 5):  # Short turns, since a shared machine's speed drifts.
        for name in np.roll(names, number):
            time.sleep(0.1)
            some = few[number % 5 :: 5]
            waits[name].append(statistics.median(timed(contenders[name], [text]) for text in some))
    rows: list[list[object]] = [
        ["", "texts/s", "ours is", "one text, ms", "ours is", "1 - cosine", "moves with its batch"]
    ]
    for name in names:
        bulk = (
            f"{statistics.median(rates[name]):.0f}",
            f"{median_ratio(rates[_OURS], rates[name]):.2f}x",
        )
        single = (
            f"{statistics.median(waits[name]) * 1e3:.2f}",
            f"{median_ratio(waits[name], waits[_OURS]):.2f}x",
        )
        rows.append([name, *bulk, *single, f"{abs(errors[name]):.4f}", f"{drifts[name]:.0e}"])
    print_table(rows)
    return statistics.median(rates[_OURS])


def main(settings: Flags, folder: Path) -> None:
    examples = tasks.read_task(tasks.find_task("stsb"), None)["dev"].examples
    distinct = sorted({text for example in examples for text in example.texts})
    texts = np.random.default_rng(0).permutation(distinct)[: settings.texts].tolist()
    for quantize in ("int8", "none"):
        if not (folder / quantize).exists():
            export_model("minilm", folder / quantize, format="onnx", quantize=quantize)
    contenders = {
        _OURS: spebert_tf.load(folder / "int8").encode,
        "spebert_tf, float32": spebert_tf.load(folder / "none").encode,
        **serving_peers.contenders(),
    }
    rate = race(contenders, texts, settings.rounds)
    if settings.http_seconds:
        http_load.measure(folder / "int8", texts, settings.http_seconds, rate)


if __name__ == "__main__":
    os.environ |= {"TF_CPP_MIN_LOG_LEVEL": "3", "CUDA_VISIBLE_DEVICES": ""}
    if "--help" in sys.argv:
        print(f"{__doc__}\n{flags.describe(Flags)}")
        sys.exit()
    try:
        given, _ = flags.parse(Flags, sys.argv[1:])
        with tempfile.TemporaryDirectory() as scratch:
            main(given, Path(given.exports_dir or scratch))
    except spebert_tf.SpebertError as error:
        sys.exit(f"error: {error}")
