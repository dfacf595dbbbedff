#!/usr/bin/env python3
"""Plays a user of `spebert label` with the gold labels, and prints the figures of docs/label.md.

quality   accuracy beside random order, and how often the page's interval covers the truth
speed     the time to the first text, from a key press to the next text, and the memory
suspects  how many flipped labels a run's list of suspects finds, and how long it is
"""

import argparse
import csv
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import requests
from benchmarks.labelling_tasks import ENCODER, Task, embedded, fill_cache, rows_of, write_table

import spebert_tf
from spebert_tf.apps.labelling.api import serving
from spebert_tf.apps.labelling.model import PageModel, fit_model
from spebert_tf.apps.labelling.session import Session
from spebert_tf.core.arrays import unit

BANKING, BANKING_TEST = "banking_full.train", "banking_10shot.test"
LABELS_GIVEN = 400
# Resolves once the next text has been painted.
_TIME_A_KEY = """() => { window.took = new Promise((resolve) => {
  let pressed;
  addEventListener("keydown", (key) => (pressed = key.timeStamp), { once: true, capture: true });
  new MutationObserver((_, observer) => {
    observer.disconnect();
    requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - pressed)));
  }).observe(document.querySelector(".question"), { childList: true });
}); }"""


def accuracy(model: PageModel | None, session: Session, task: Task) -> float:
    assert model is not None
    answers = model.guess(task.vectors).answers
    return float(np.mean([session.project.labels.names(a)[0] for a in answers] == task.labels))


def in_random_order(session: Session, pool: Task, count: int) -> PageModel | None:
    """The same learner, with the labels' names, on the first rows. It trains on all of them."""
    labels = session.project.labels
    names = session.learner.vectors.of_examples(entry.example for entry in labels.in_use)
    answers = [(entry.id,) for entry in labels.in_use]
    answers += [(labels.named(name).id,) for name in pool.labels[:count]]
    return fit_model(np.vstack([names, pool.vectors[:count]]), answers)


def play(task: Task, test: Task | None, seed: int, folder: Path) -> dict[str, float]:
    """The script never pauses, so it gives the model less time to refit than a person would."""
    order = np.random.default_rng(seed).permutation(len(task.texts))
    parts = np.split(order, [min(5000, len(order) - 1200)])
    pool, unseen = (Task(*(column[rows] for column in task)) for rows in parts)
    file = write_table(folder / "pool.csv", text=pool.texts)
    fill_cache(file, pool.vectors)
    names = ",".join(sorted(set(task.labels)))
    settings = spebert_tf.LabelSettings(labels=names, bert_model=ENCODER, port=0, seed=seed)
    covered = []
    with serving(file, settings) as (url, session), requests.Session() as http:
        for given in range(1, LABELS_GIVEN + 1):
            row = http.get(f"{url}/api/next").json()["row"]
            body = {"row": row, "labels": [pool.labels[row - 1]]}
            http.post(f"{url}/api/labels", json=body).raise_for_status()
            if given % 100 == 0:
                session.learner.wait(60)
                shown = http.get(f"{url}/api/status").json()["accuracy"]
                truth = accuracy(session.learner.fit.model, session, unseen)
                covered.append(shown["low"] <= truth <= shown["high"])
        test = test or unseen
        return {
            "chosen": accuracy(session.learner.fit.model, session, test),
            "random": accuracy(in_random_order(session, pool, LABELS_GIVEN), session, test),
            "random_800": accuracy(in_random_order(session, pool, 800), session, test),
            "covered": float(np.mean(covered)),
            "shown_minus_true": shown["value"] - truth,
        }


def quality(options: argparse.Namespace, scratch: Path) -> None:
    for name in options.tasks.split(","):
        task = embedded(name, options.output_dir)
        test = embedded(BANKING_TEST, options.output_dir) if name == BANKING else None
        runs = [play(task, test, seed, scratch / f"{name}{seed}") for seed in range(options.seeds)]
        for key in runs[0]:
            values = 100 * np.array([run[key] for run in runs])
            print(f"{name} {key}: {values.mean():.1f} ({values.min():.1f} to {values.max():.1f})")
        if test:
            trained = spebert_tf.TrainSettings(
                train_file=str(scratch / f"{name}0" / "pool.labels"),
                test_file=str(
                    write_table(scratch / "test.csv", text=test.texts, label=test.labels)
                ),
                output_dir=str(scratch / "run"),
                fine_tune=False,
            )
            score = spebert_tf.train(trained).metrics["test"]["accuracy"]
            print(f"{name} train PROJECT --fine_tune=false, first seed: {100 * score:.1f}")


def speed(options: argparse.Namespace, scratch: Path) -> None:
    """Once while MiniLM is embedding a new file, and once with every vector in memory.

    For the second, Banking77's vectors with some noise stand in for those of the 100,000 texts.
    """
    task, random = embedded(BANKING, options.output_dir), np.random.default_rng(0)
    rows = random.integers(len(task.texts), size=options.rows)
    texts = [f"{text.strip()} (ticket {number})" for number, text in enumerate(task.texts[rows])]
    for state in ("embedding", "embedded"):
        file = write_table(scratch / state / "big.csv", id=range(len(texts)), text=texts)
        if state == "embedded":
            noise = 0.015 * random.standard_normal(task.vectors[rows].shape, np.float32)
            fill_cache(file, unit(task.vectors[rows] + noise))
        gold = dict(zip(texts, task.labels[rows], strict=True))
        print(f"{state}: {press_keys(file, gold, options.presses)}")


def press_keys(file: Path, gold: dict[str, str], presses: int) -> str:
    from playwright.sync_api import sync_playwright

    flags = ["--port=0", "--noopen_browser", f"--labels={','.join(sorted(set(gold.values())))}"]
    command = [sys.executable, "-m", "spebert_tf", "label", str(file), *flags]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        started, times = time.perf_counter(), []
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout is not None
                url = server.stdout.readline().split()[-1]
                page.goto(url)
                page.wait_for_selector(".question .text")
                first = time.perf_counter() - started
                for _ in range(presses):
                    page.keyboard.insert_text(gold[page.text_content(".question .text") or ""])
                    page.wait_for_timeout(500)  # Two labels a second: faster than anyone reads.
                    page.evaluate(_TIME_A_KEY)
                    page.keyboard.press("Enter")
                    times.append(page.evaluate("() => window.took"))
                for route in ("rows?query=fee&by=meaning", "groups", "export.csv"):
                    requests.get(f"{url}/api/{route}").raise_for_status()
                status = Path(f"/proc/{server.pid}/status").read_text()
            finally:
                server.terminate()
    median, high = np.percentile(times, [50, 95])
    peak = int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6
    return (
        f"first text after {first:.1f} s; key press to next text {median:.0f} ms, "
        f"{high:.0f} ms at the 95th percentile; peak memory {peak:.0f} MB"
    )


def suspects(options: argparse.Namespace, scratch: Path) -> None:
    """A flipped row gets the label of a random row of another class."""
    random, reviews = np.random.default_rng(1), rows_of("cr")
    banking = rows_of(BANKING)
    rare = [row for row in reviews if row[1] == "negative"][:40]
    files = {
        "banking_full, 1,500 rows": [banking[i] for i in random.permutation(len(banking))[:1500]],
        "emotion_500": rows_of("emotion_500.train"),
        "cr, 1,000 rows": reviews[:1000],
        "cr, 40 negative rows in 1,000": rare + [r for r in reviews if r[1] == "positive"][:960],
    }
    for number, (name, rows) in enumerate(files.items()):
        texts, gold = (np.array(column, object) for column in zip(*rows, strict=True))
        flips = 0 if rows[:40] == rare else len(rows) // 10
        flipped, labels = random.permutation(len(rows))[:flips], gold.copy()
        labels[flipped] = [random.choice(gold[gold != own]) for own in gold[flipped]]
        file = write_table(scratch / f"{number}.csv", text=texts, label=labels)
        folder = scratch / f"run{number}"
        spebert_tf.train(
            spebert_tf.TrainSettings(train_file=str(file), output_dir=str(folder), fine_tune=False)
        )
        with (folder / "suspect_labels.csv").open(newline="", encoding="utf-8") as listing:
            listed = [int(row["row"]) - 1 for row in csv.DictReader(listing)]
        with (folder / "eval" / "cv.tsv").open(newline="", encoding="utf-8") as listing:
            wrong = [r["gold"] != r["prediction"] for r in csv.DictReader(listing, delimiter="\t")]
        print(
            f"{name}: {flips} flipped; {sum(wrong)} predicted otherwise; {len(listed)} listed, "
            f"of which {np.isin(listed, flipped).sum()} were flipped"
        )


def main() -> None:
    parts = {part.__name__: part for part in (quality, speed, suspects)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument(
        "--output_dir", type=Path, default=Path("runs/labelling"), help="for vectors"
    )
    parser.add_argument("--tasks", default=f"{BANKING},mr,cr")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--presses", type=int, default=120)
    options = parser.parse_args()
    options.output_dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=options.output_dir) as scratch:
        parts[options.part](options, Path(scratch))


if __name__ == "__main__":
    main()
