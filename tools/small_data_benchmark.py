#!/usr/bin/env python3
"""Runs `spebert train` beside its peers on the `own/` tasks, and prints a table.

Each result is kept in --output_dir, so the benchmark resumes, and can be run a part at a time.
"""

import argparse
import csv
import json
import os
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import scipy.stats
import sklearn.metrics
import sklearn.preprocessing

TASKS = {
    "reviews_32": "accuracy",
    "trec_200": "accuracy",
    "emotion_500": "accuracy",
    "banking_10shot": "accuracy",
    "sst5_2000": "accuracy",
    "banking_full": "accuracy",
    "valence": "pearson",
    "goemotions": "macro_f1",
}
SYSTEMS = ("spebert", "frozen", "setfit")
SPEBERT = (sys.executable, "-m", "spebert_tf")


def files_of(task: str) -> tuple[Path, Path]:
    own = Path(os.environ["SPEBERT_DATA_DIR"]) / "own"
    return own / f"{task}.train.csv", own / f"{task.replace('_full', '_10shot')}.test.csv"


def rows_of(path: Path, **dialect: Any) -> list[list[str]]:
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file, **dialect))[1:]


def write_rows(path: Path, header: list[str], rows: list[Any]) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def output_of(*command: object) -> Any:
    printed = subprocess.run(list(map(str, command)), stdout=subprocess.PIPE, check=True).stdout
    return json.loads(printed.splitlines()[-1])


def train(file: Path, run: Path, seed: int) -> float:
    """The seconds from the command to the model and its report."""
    started = time.perf_counter()
    flags = [f"--output_dir={run}", f"--seed={seed}", "--bert_model=minilm", "--overwrite"]
    subprocess.run([*SPEBERT, "train", file, *flags], stdout=sys.stderr, check=True)
    return time.perf_counter() - started


def ours(task: str, seed: int, run: Path) -> dict[str, Any]:
    train_file, test_file = files_of(task)
    seconds = train(train_file, run, seed)
    test = output_of(*SPEBERT, "evaluate", "--model_dir", run, "--input_file", test_file, "--json")
    kept = {key: test.get(key) for key in ("calibration_error", "accepted")}
    return {"score": test[TASKS[task]], "seconds": seconds, **kept}


def peer(system: str, task: str, seed: int, flags: argparse.Namespace) -> dict[str, Any]:
    script = Path(__file__).parent / "benchmarks" / "small_data_peers.py"
    savings = {}
    if system == "setfit" and flags.setfit_steps:
        savings = {"steps": flags.setfit_steps, "bfloat16": int(flags.setfit_bfloat16)}
    result = output_of(flags.peer_python, script, system, *files_of(task), seed, *savings.values())
    return {"score": score(task, result.pop("predictions")), **(savings or result)}


def score(task: str, predicted: list[Any]) -> float:
    gold = [cell for _, cell in rows_of(files_of(task)[1])]
    if TASKS[task] == "pearson":
        return float(scipy.stats.pearsonr(list(map(float, gold)), predicted).statistic)
    if TASKS[task] == "accuracy":
        return float(np.mean(np.array(gold) == predicted))
    sets = sklearn.preprocessing.MultiLabelBinarizer()
    true = sets.fit_transform([cell.split("|") for cell in gold])
    return float(sklearn.metrics.f1_score(true, sets.transform(predicted), average="macro"))


def flips(seed: int, run: Path) -> dict[str, Any]:
    """Flips 150 labels of 1,500 rows of banking_full, and counts them in the first 150 suspects."""
    draw = random.Random(seed)
    rows = draw.sample(rows_of(files_of("banking_full")[0]), 1500)
    labels, flipped = sorted({label for _, label in rows}), draw.sample(range(1500), 150)
    for index in flipped:
        rows[index][1] = draw.choice([label for label in labels if label != rows[index][1]])
    train(write_rows(run.with_suffix(".csv"), ["text", "label"], rows), run, seed)
    first = {int(row[0]) - 1 for row in rows_of(run / "suspect_labels.csv")[:150]}
    return {"score": len(first.intersection(flipped)) / 150}


def matching_pairs(task: str) -> list[tuple[str, str]]:
    data = Path(os.environ["SPEBERT_DATA_DIR"])
    if task == "quora":
        rows = rows_of(data / "cs224n" / "quora-train.csv", delimiter="\t")
        return [(row[2], row[3]) for row in rows if row[4:] == ["1.0"]]
    lines = (data / "stsb" / "sts-train.csv").read_text(encoding="utf-8").split("\n")
    german = rows_of(data / "own" / "stsb_de.train.csv")
    return [(row[0], line.split("\t")[5]) for row, line in zip(german, lines, strict=False)]


def retrieval(task: str, seed: int, run: Path) -> dict[str, Any]:
    """Trains on 3,200 distinct pairs, and scores 1,000 others, tuned and untuned."""
    import spebert_tf
    from spebert_tf.data.questions import match

    pairs = random.Random(0).sample(list(dict(matching_pairs(task)).items()), 4200)
    train(write_rows(run.with_suffix(".csv"), ["question", "answer"], pairs[1000:]), run, seed)
    scores = {}
    for key, name in (("score", run), ("untuned", "minilm")):
        vectors = map(spebert_tf.load(name).encode, zip(*pairs[:1000], strict=True))
        ranks = match.ranks(match.pair_ids(pairs[:1000]), *vectors)
        scores[key] = float(match.by_rank(ranks)["mrr_at_10"].mean())
    return scores


def measure(system: str, task: str, seed: int, run: Path, flags: argparse.Namespace) -> Any:
    if system != "spebert":
        return peer(system, task, seed, flags)
    if task in TASKS:
        return ours(task, seed, run)
    return flips(seed, run) if task == "flips" else retrieval(task, seed, run)


def summary(scores: list[float]) -> str:
    if len(scores) < 2:
        return f"{scores[0]:.1f} (1)" if scores else "not run"
    return f"{statistics.fmean(scores):.1f} ± {statistics.stdev(scores):.1f} ({len(scores)})"


def print_results(folder: Path) -> None:
    print(f"| task | {' | '.join(SYSTEMS)} |\n|---|{'--:|' * len(SYSTEMS)}")
    for task in (*TASKS, "flips", "german", "quora"):
        cells = []
        for system in SYSTEMS:
            paths = sorted(folder.glob(f"{system}-{task}-*.json"))
            cells.append(summary([100 * json.loads(path.read_text())["score"] for path in paths]))
        print(f"| {task} | {' | '.join(cells)} |")
    print(f"\nThe number of seeds is in brackets. Times and calibration are in {folder}/*.json.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", default=",".join(TASKS), help="Also flips, german and quora.")
    parser.add_argument("--systems", default=",".join(SYSTEMS))
    parser.add_argument("--seeds", default="1,2,3")
    parser.add_argument("--peer_python", default=sys.executable, help="One that has setfit.")
    parser.add_argument(
        "--setfit_steps",
        type=int,
        help="Shortens SetFit to this many steps at most, and skips its padding. It is not timed.",
    )
    parser.add_argument("--setfit_bfloat16", action="store_true", help="With --setfit_steps.")
    parser.add_argument("--output_dir", type=Path, default=Path("runs/small-data"))
    flags = parser.parse_args()
    flags.output_dir.mkdir(parents=True, exist_ok=True)
    for seed in map(int, flags.seeds.split(",")):
        for task in flags.tasks.split(","):
            for system in flags.systems.split(","):
                run = flags.output_dir / f"{system}-{task}-{seed}"
                suits = {"frozen": task in TASKS, "setfit": TASKS.get(task) == "accuracy"}
                if suits.get(system, True) and not run.with_suffix(".json").exists():
                    result = measure(system, task, seed, run, flags)
                    run.with_suffix(".json").write_text(json.dumps(result))
    print_results(flags.output_dir)


if __name__ == "__main__":
    main()
