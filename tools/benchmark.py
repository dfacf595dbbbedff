#!/usr/bin/env python3
"""Measures spebert_tf on this machine, beside its peers. Run nothing else meanwhile.

The peers come with the benchmark extra: pip install '.[benchmark]'
"""

import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from spebert_tf.cli import flags
from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.options import Options, option

SUITES = ("base", "stsb", "tiny", "roberta", "modernbert", "encode", "heads", "scaling", "predict")


@dataclass(frozen=True, kw_only=True)
class Flags(Options):
    suites: str = option("base,stsb,tiny,encode", f"A comma list of {', '.join(SUITES)}.")
    rounds: int = option(5, "Alternating rounds; every one counts.", low=1)
    threads: int = option(os.cpu_count() or 1, "For every contender.", low=1)


def run(suite: str, settings: Flags, scratch: Path) -> None:
    from benchmarks import commands

    if suite in ("heads", "scaling", "predict"):
        {"heads": commands.heads, "scaling": commands.scaling, "predict": commands.predicting}[
            suite
        ](scratch)
        return
    from benchmarks import peers

    if suite == "encode":
        peers.encode(1500, settings.rounds, settings.threads)
    else:
        training = {
            "base": peers.Training("sst2", "base", 5, padded=True),
            "stsb": peers.Training("stsb", "base", 4),
            "tiny": peers.Training("sst2", "tiny", 100),
            "roberta": peers.Training("stsb", "FacebookAI/roberta-base", 1, brief=True),
            "modernbert": peers.Training("stsb", "answerdotai/ModernBERT-base", 1, brief=True),
        }[suite]
        peers.train(training, settings.rounds, settings.threads, scratch)


def main() -> None:
    if "--help" in sys.argv:
        print(f"{__doc__}\n{flags.describe(Flags)}")
        return
    os.environ |= {"TF_CPP_MIN_LOG_LEVEL": "3", "CUDA_VISIBLE_DEVICES": ""}  # CPU against CPU.
    settings, _ = flags.parse(Flags, sys.argv[1:])
    suites = settings.suites.split(",")
    if not set(suites) <= set(SUITES):
        raise SpebertError(f"--suites={settings.suites} must list some of {', '.join(SUITES)}.")
    for suite in suites:
        with tempfile.TemporaryDirectory() as scratch:
            run(suite, settings, Path(scratch))
        sys.stdout.flush()


if __name__ == "__main__":
    try:
        main()
    except SpebertError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
