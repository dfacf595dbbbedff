"""Benchmarks of whole commands: the frozen heads, and growth with the number of rows."""

import csv
import itertools
import os
import subprocess
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from spebert_tf.cli.scores import print_table
from spebert_tf.core import files, processes
from spebert_tf.core.errors import SpebertError
from spebert_tf.data import tasks


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int


def run_spebert(*arguments: object) -> Cost:
    started = time.perf_counter()
    child = processes.Child(
        processes.module_command("spebert_tf", *arguments), os.environ, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.process.pid, 0)
    if status:
        raise SpebertError(f"spebert {arguments[0]} failed: {child.failure()}")
    return Cost(
        time.perf_counter() - started,
        usage.ru_maxrss * (1024 if os.uname().sysname == "Linux" else 1),
    )


def write_csv(path: Path, header: list[str], rows: Iterable[Iterable[object]]) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(itertools.chain([header], rows))
    return path


def _stages(run: Path) -> list[dict[str, Any]]:
    return list(files.read_json(run / "config.json")["training"]["stages"].values())


def heads(scratch: Path) -> None:
    """Sentiment and paraphrase on minilm: all 15 frozen epochs, against 100 standard steps."""
    flags = ["--bert_model=minilm", "--heads=sentiment,paraphrase"]
    for head, columns in (("sentiment", ["text"]), ("paraphrase", ["text", "text_pair"])):
        dev = tasks.read_task(tasks.TASKS[tasks.MULTITASK[head]], None)["dev"].examples[:32]
        path = write_csv(
            scratch / f"{head}.csv", [*columns, "label"], ((*e.texts, e.answer) for e in dev)
        )
        flags.append(f"--{head}_dev_file={path}")  # Evaluation is not timed, so it may be short.
    speeds = {}
    for schedule, extra in (("standard", "--max_steps=100"), ("speedy", "--head_epochs=15")):
        run_spebert(
            "multitask",
            *flags,
            extra,
            f"--schedule={schedule}",
            f"--output_dir={scratch / schedule}",
        )
        stages = _stages(scratch / schedule)
        speeds[schedule] = sum(s["examples_per_second"] * s["seconds"] for s in stages) / sum(
            s["seconds"] for s in stages
        )
    print("\nTraining the two heads on minilm (speedy counts its encoding pass)")
    print_table([["", "examples/s"], *([name, f"{speed:.1f}"] for name, speed in speeds.items())])
    print(f"speedy is {speeds['speedy'] / speeds['standard']:.1f}x")


def numbered_table(rows: int, path: Path) -> Path:
    """SST-2's training rows, repeated as needed and numbered so that no two texts are equal."""
    examples = itertools.cycle(tasks.read_task(tasks.TASKS["sst2"], None)["train"].examples)
    stamp = time.time_ns() % 1000  # Keeps an earlier benchmark's parses from being found.
    numbered = (
        (f"{e.texts[0]} {stamp}{n}", e.answer) for n, e in zip(range(rows), examples, strict=False)
    )
    return write_csv(path, ["text", "label"], numbered)


def scaling(scratch: Path) -> None:
    table: list[list[object]] = [
        ["rows", "records ms/row", "records GB", "training ms/row", "training GB"]
    ]
    for rows in (10_000, 100_000):
        records, run = scratch / f"records-{rows}", scratch / f"run-{rows}"
        source = numbered_table(rows, scratch / "train.csv")
        wrote = run_spebert(
            "records",
            "--bert_model=tiny",
            f"--train_file={source}",
            "--dev_share=0",
            f"--output_dir={records}",
        )
        trained = run_spebert(
            "classifier", "--bert_model=tiny", f"--records_dir={records}", "--num_train_epochs=1",
            "--tagger_tokens=0", f"--output_dir={run}",
        )  # fmt: skip
        per_row = (1e3 * wrote.seconds / rows, 1e3 / _stages(run)[0]["examples_per_second"])
        table.append(
            [
                rows,
                f"{per_row[0]:.2f}",
                f"{wrote.peak_bytes / 1e9:.2f}",
                f"{per_row[1]:.2f}",
                f"{trained.peak_bytes / 1e9:.2f}",
            ]
        )
    print("\nGrowth with the number of rows, on tiny (records include start-up and parsing)")
    print_table(table)


def predicting(scratch: Path) -> None:
    run = scratch / "demo"
    run_spebert("classifier", "--task=demo", "--bert_model=tiny", f"--output_dir={run}")
    table: list[list[object]] = [["rows", "rows/s", "peak GB"]]
    for rows in (100_000, 1_000_000):
        source = numbered_table(rows, scratch / "input.csv")
        cost = run_spebert(
            "predict",
            f"--model_dir={run}",
            "--parser=builtin",
            f"--input_file={source}",
            f"--output_file={scratch / 'out.csv'}",
        )
        table.append([rows, f"{rows / cost.seconds:.0f}", f"{cost.peak_bytes / 1e9:.2f}"])
    print("\nPredicting a CSV file with tiny and --parser=builtin")
    print_table(table)
