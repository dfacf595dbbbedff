#!/usr/bin/env python3
"""Runs `spebert distill` on the `own/` tasks, and times a student beside its teacher's int8 export.

Teachers and students are kept in --output_dir, so the parts can be run one at a time.
"""

import argparse
import itertools
import json
import random
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.commands import numbered_table, run_spebert, write_csv
from benchmarks.tf_idf import tf_idf_score
from small_data_benchmark import TASKS, files_of, rows_of

import spebert_tf
from spebert_tf.cli.scores import print_table

BANKING = "banking_10shot"
_COLUMNS = {"accuracy": "label", "macro_f1": "labels", "pearson": "score"}
_ROUNDS = 5
_TEACHER_ROWS = 30_000  # Its speed does not depend on their number.


def split_rows(task: str, flags: argparse.Namespace) -> tuple[list[list[str]], list[str]]:
    """The rows that keep their labels, and the texts that lose them."""
    rows = rows_of(files_of(task)[0])
    if task == BANKING:
        return rows, [text for text, _ in rows_of(files_of("banking_full")[0])]
    random.Random(0).shuffle(rows)
    rest = rows[flags.labelled_rows :][: flags.unlabelled_rows]
    return rows[: flags.labelled_rows], [text for text, _ in rest]


def teacher_of(task: str, flags: argparse.Namespace) -> Path:
    folder: Path = flags.output_dir / f"{task}-teacher"
    if task == BANKING and flags.banking_teacher:
        return Path(flags.banking_teacher)
    if not (folder / "metrics.json").exists():
        header = ["text", _COLUMNS[TASKS[task]]]
        file = write_csv(folder.with_suffix(".csv"), header, split_rows(task, flags)[0])
        frozen = ["--fine_tune=false"] if flags.frozen_teachers else []
        run_spebert("train", file, f"--output_dir={folder}", *frozen)
    return folder


def student_of(task: str, flags: argparse.Namespace) -> Path:
    folder: Path = flags.output_dir / f"{task}-student"
    if not folder.exists():
        texts = ([text] for text in split_rows(task, flags)[1])
        run_spebert(
            "distill",
            f"--model_dir={teacher_of(task, flags)}",
            f"--input_file={write_csv(folder.with_suffix('.csv'), ['text'], texts)}",
            f"--eval_file={files_of(task)[1]}",
            f"--output_dir={folder}",
        )
    return folder


def quality(flags: argparse.Namespace) -> None:
    table: list[list[object]] = [
        ["task", "metric", "teacher", "student", "TF-IDF", "agreement", "MB"]
    ]
    for task in flags.tasks.split(","):
        told = json.loads((student_of(task, flags) / "export.json").read_text())["distillation"]
        baseline = tf_idf_score(split_rows(task, flags)[0], rows_of(files_of(task)[1]), TASKS[task])
        scores = told["teacher"]["score"], told["student"]["score"], baseline, told["agreement"]
        size = f"{told['student']['bytes'] / 1e6:.1f}"
        table.append([task, told["metric"], *(f"{100 * score:.1f}" for score in scores), size])
    print_table(table)


def speed(flags: argparse.Namespace) -> None:
    """On Banking77. No batch holds a text twice, and neither model remembers one."""
    teacher, student = flags.output_dir / f"{BANKING}-int8", student_of(BANKING, flags)
    if not teacher.exists():
        how = "--format=onnx", "--quantize=int8", f"--export_dir={teacher}"
        run_spebert("export", f"--model_dir={teacher_of(BANKING, flags)}", *how)
    # A command's peak memory starts at that of this process, so no model is loaded here before.
    rows = file_speeds(teacher, student, flags) + python_speeds(teacher, student)
    print_table([["", "texts a second", "times the teacher", "peak MB"], *rows])


def file_speeds(teacher: Path, student: Path, flags: argparse.Namespace) -> list[list[object]]:
    texts = split_rows(BANKING, flags)[1]
    table: list[list[object]] = []
    cases = [("teacher", teacher, min(_TEACHER_ROWS, flags.rows // 10))]
    cases += [("student", student, rows) for rows in (flags.rows // 10, flags.rows)]
    rates: list[float] = []
    with tempfile.TemporaryDirectory() as scratch:
        for name, folder, rows in cases:
            cycled = ([text] for text in itertools.islice(itertools.cycle(texts), rows))
            cost = run_spebert(
                "predict",
                f"--model_dir={folder}",
                f"--input_file={write_csv(Path(scratch, 'in.csv'), ['text'], cycled)}",
                f"--output_file={scratch}/out.csv",
            )
            rates.append(rows / cost.seconds)
            figures = round(rates[-1]), f"{rates[-1] / rates[0]:.1f}", round(cost.peak_bytes / 1e6)
            table.append([f"CSV, {name}, {rows:,} rows", *figures])
    return table


def python_speeds(teacher: Path, student: Path) -> list[list[object]]:
    texts = [text for text, _ in rows_of(files_of(BANKING)[1])]
    models = [spebert_tf.load(folder) for folder in (teacher, student)]
    speeds: list[list[float]] = [[], []]
    for _, (model, own) in itertools.product(range(_ROUNDS), zip(models, speeds, strict=True)):
        started = time.perf_counter()
        model.predict(texts)
        own.append(len(texts) / (time.perf_counter() - started))
    slow, fast = map(statistics.median, speeds)
    return [
        ["Python, teacher", round(slow), "1.0", ""],
        ["Python, student", round(fast), f"{fast / slow:.1f}", ""],
    ]


def large_training(flags: argparse.Namespace) -> None:
    """`train --time_limit=20` on SST-2's rows, repeated and numbered."""
    with tempfile.TemporaryDirectory() as scratch:
        file = numbered_table(flags.rows, Path(scratch, "train.csv"))
        cost = run_spebert("train", file, "--time_limit=20", f"--output_dir={scratch}/run")
        config = json.loads(Path(scratch, "run", "config.json").read_text())
    trained = sum(stage["examples"] for stage in config["training"]["stages"].values())
    figures = flags.rows, trained, f"{cost.seconds / 60:.1f}", f"{cost.peak_bytes / 1e9:.1f}"
    print_table([["rows", "trained on", "minutes", "peak GB"], figures])


def main() -> None:
    parts = {part.__name__: part for part in (speed, quality, large_training)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", default="speed,quality", help=f"Of {', '.join(parts)}.")
    parser.add_argument("--tasks", default=f"{BANKING},goemotions,valence")
    parser.add_argument("--banking_teacher", help=f"A run on {BANKING}, to save training one.")
    parser.add_argument("--frozen_teachers", action="store_true", help="With --fine_tune=false.")
    parser.add_argument("--labelled_rows", type=int, default=3000, help="Of the other tasks.")
    parser.add_argument("--unlabelled_rows", type=int, default=20_000, help="Of the other tasks.")
    parser.add_argument("--rows", type=int, default=1_000_000, help="Of the large files.")
    parser.add_argument("--output_dir", type=Path, default=Path("runs/distill"))
    flags = parser.parse_args()
    flags.output_dir.mkdir(parents=True, exist_ok=True)
    for name in flags.parts.split(","):
        parts[name](flags)


if __name__ == "__main__":
    main()
