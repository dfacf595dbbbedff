#!/usr/bin/env python3
"""Measures `spebert summarize` on the `own/` tasks.

shares: its errors, intervals and false marks, on files whose shares are not training's.
topics: whether intents that were left out of training come back as new topics.
scale: its time and memory on a million rows, beside the model's alone.

The models are those of `train --fine_tune=false`. They are kept in --output_dir.
"""

import argparse
import datetime
import gc
import itertools
import json
import os
import random
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from benchmarks.summaries import Draws, Replay
from small_data_benchmark import SPEBERT, files_of, output_of, rows_of, write_rows

import spebert_tf
from spebert_tf.cli.scores import print_table

TRAINING_ROWS = {"banking_full": None, "goemotions": 3000, "sofmattress": None}
TOPIC_TRAINING_ROWS = 3000


def trained(run: Path, rows: Sequence[Sequence[str]], encoder: str = "minilm") -> Path:
    if not (run / "metrics.json").exists():
        file = write_rows(run.with_suffix(".csv"), ["text", "label"], list(rows))
        flags = [f"--output_dir={run}", f"--bert_model={encoder}", "--fine_tune=false"]
        subprocess.run(
            [*SPEBERT, "train", file, *flags, "--overwrite"], stdout=sys.stderr, check=True
        )
    return run


def draws_of(run: Path, task: str) -> Draws:
    rows = rows_of(files_of(task)[1])
    with spebert_tf.load(run) as predictor:
        return Draws(Replay(predictor, [text for text, _ in rows]), rows)


def gap_to_command(run: Path, draws: Draws, seed: int) -> float:
    """The largest difference, in points, between the real command and a draw from memory."""
    rows, groups, sample = draws.draw(seed)
    file = write_rows(run.parent / "drawn.csv", ["text", "group"], draws.file(rows, groups))
    flags = [f"--model_dir={run}", f"--input_file={file}", "--by=group", "--json"]
    flags += ["--none_label=none"] if "none" in draws.names else []
    if has_sample := seed % 2 == 0:
        labelled = [draws.rows[row] for row in sample]
        path = write_rows(run.parent / "sample.csv", ["text", "label"], labelled)
        flags.append(f"--labelled_file={path}")
    printed = output_of(*SPEBERT, "summarize", *flags)["shares"]
    expected = draws.summary(rows, groups, sample if has_sample else None).overall.shares
    gaps = [np.subtract(list(printed[label].values()), own) for label, own in expected.items()]
    return 100 * float(np.abs(gaps).max())


def shares(folder: Path, flags: argparse.Namespace) -> None:
    scores = {}
    for task in flags.tasks:
        run = trained(folder / task, rows_of(files_of(task)[0])[: TRAINING_ROWS[task]])
        draws = draws_of(run, task)
        scores[task] = draws.scores(flags.draws)
        gaps = [gap_to_command(run, draws, seed) for seed in range(flags.commands)]
        scores[task]["gap to the real command"] = max(gaps, default=float("nan"))
    names = next(iter(scores.values()))
    print_table([["", *scores], *([n, *(f"{s[n]:.2f}" for s in scores.values())] for n in names)])


def topics(folder: Path, flags: argparse.Namespace) -> None:
    rows = random.Random(0).sample(rows_of(files_of("banking_full")[0]), TOPIC_TRAINING_ROWS)
    intents = sorted({label for _, label in rows})
    table: list[list[object]] = [["left out", "found in the test file", "draws with two or more"]]
    for seed in range(flags.models):
        left_out = random.Random(seed).sample(intents, 3)
        kept = [row for row in rows if row[1] not in left_out]
        run = trained(folder / f"topics_{seed}", kept)
        draws, count = draws_of(run, "banking_full"), flags.draws // flags.models
        found = [
            draws.topics_found(draws.draw(seed * count + i)[0], left_out) for i in range(count)
        ]
        as_it_is = draws.topics_found(np.arange(len(draws.rows)), left_out)
        table.append([", ".join(left_out), as_it_is, f"{sum(n >= 2 for n in found)} of {count}"])
    print_table(table)


def scale(folder: Path, flags: argparse.Namespace) -> None:
    """The fastest model that there is makes the overhead weigh the most."""
    run, export = folder / "tiny", folder / "tiny_int8"
    trained(run, rows_of(files_of("banking_10shot")[0]), "tiny")
    if not export.exists():
        asked = [f"--model_dir={run}", f"--export_dir={export}", "--format=onnx", "--quantize=int8"]
        subprocess.run([*SPEBERT, "export", *asked], stdout=sys.stderr, check=True)
    pool = [text for text, _ in rows_of(files_of("banking_full")[1])]

    def texts() -> "itertools.islice[str]":  # All different.
        numbered = (f"{text} {turn}" for turn in itertools.count() for text in pool)
        return itertools.islice(numbered, flags.rows)

    start, step = datetime.datetime(2025, 1, 1), datetime.timedelta(days=365) / flags.rows
    rows = (
        (n, f"{start + n * step:%Y-%m-%d %H:%M:%S}", ("app", "chat", "email")[n % 3], text)
        for n, text in enumerate(texts())
    )
    file = write_rows(folder / "large.csv", ["id", "date", "channel", "text"], rows)
    command = [*SPEBERT, "summarize", f"--model_dir={export}", f"--input_file={file}", "--json"]
    command += ["--by=channel,date:month", f"--report_file={folder / 'large.html'}"]
    started = time.perf_counter()
    with (folder / "large.json").open("w") as output:
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=output).pid, 0)
    seconds = time.perf_counter() - started
    if status or json.loads((folder / "large.json").read_text())["rows"] != flags.rows:
        sys.exit("spebert summarize failed.")
    gc.set_threshold(50_000)  # As the command does.
    started, processor = time.perf_counter(), time.process_time()
    with spebert_tf.load(export) as predictor:
        for _ in predictor.infer(texts()):
            pass
    alone, processor = time.perf_counter() - started, time.process_time() - processor
    print(f"The model alone, on texts in memory: {alone:.1f} s ({processor:.1f} s of processor)")
    print(
        f"summarize on {flags.rows:,} rows: {seconds:.1f} s ({usage.ru_utime + usage.ru_stime:.1f} "
        f"s of processor), {seconds / alone - 1:+.0%}; {usage.ru_maxrss / 1e3:.0f} MB at most"
    )


def main() -> None:
    parts = {part.__name__: part for part in (shares, topics, scale)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("--output_dir", type=Path, default=Path("runs/summary_benchmark"))
    parser.add_argument("--tasks", nargs="+", choices=TRAINING_ROWS, default=list(TRAINING_ROWS))
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--commands", type=int, default=2, help="draws for the real command too")
    parser.add_argument("--models", type=int, default=5, help="sets of three intents, for topics")
    parser.add_argument("--rows", type=int, default=1_000_000, help="for scale")
    flags = parser.parse_args()
    flags.output_dir.mkdir(parents=True, exist_ok=True)
    parts[flags.part](flags.output_dir, flags)


if __name__ == "__main__":
    main()
