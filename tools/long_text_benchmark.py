#!/usr/bin/env python3
"""Runs `spebert train` with no flag on the long texts of `own/`, beside TF-IDF.

Any further arguments, such as --time_limit=2, go to `spebert train`.
"""

import argparse
import json
import time
from pathlib import Path

from benchmarks.commands import run_spebert
from benchmarks.tf_idf import tf_idf_score
from small_data_benchmark import files_of, rows_of

from spebert_tf.cli.scores import print_table


def measure(task: str, run: Path, flags: list[str]) -> list[object]:
    """The time is that of the whole command, which also scores the test file."""
    train, test = files_of(task)
    cost = run_spebert(
        "train", train, f"--test_file={test}", f"--output_dir={run}", "--overwrite", *flags
    )
    scores = json.loads((run / "metrics.json").read_text())
    started = time.perf_counter()
    baseline = tf_idf_score(rows_of(train), rows_of(test), "accuracy")
    seconds = time.perf_counter() - started
    accuracies = (scores["cv"]["accuracy"], scores["test"]["accuracy"], baseline)
    return [task, *(f"{100 * a:.1f}" for a in accuracies), f"{cost.seconds:.0f}", f"{seconds:.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", default="long_reviews,abstracts")
    parser.add_argument("--output_dir", type=Path, default=Path("runs/long-texts"))
    flags, others = parser.parse_known_args()
    rows = [measure(task, flags.output_dir / task, others) for task in flags.tasks.split(",")]
    print_table([["task", "held out", "test", "TF-IDF", "seconds", "TF-IDF's seconds"], *rows])


if __name__ == "__main__":
    main()
