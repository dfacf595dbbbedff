"""Three questions about a food recall on one encoder, against a run for each."""

import collections
import json
import time
from pathlib import Path
from typing import Any

import numpy as np

import spebert_tf
from spebert_tf.cli.main import run
from tools.benchmarks.harness import Bench, Table, Task, over_seeds, part, read_csv

_TASK = Task("recalls")
_QUESTIONS = ("product", "category", "hazard")
_EVERY = ",".join(_QUESTIONS)


def _trained(bench: Bench, name: str, seed: int) -> dict[str, Any]:
    """`name` is a question; or joint, speedy-QUESTION or blank-QUESTION."""
    file, (way, _, question) = _TASK.file("train"), name.partition("-")
    if way == "blank":
        rows = _TASK.rows("train")
        for row in np.random.default_rng(seed).permutation(len(rows))[::2]:
            rows[row][_TASK.header.index(question)] = ""
        file = bench.write(f"{name}-{seed}", _TASK.header, rows)
    asked = name if name in _QUESTIONS else _EVERY
    folder, done = bench.train(
        f"{name}-{seed}",
        file,
        label_column=asked,
        tuned_question=question if way == "speedy" else None,
        seed=seed,
        data_seed=seed,
        overwrite=True,
    )
    metrics = json.loads((folder / "metrics.json").read_text())
    model = spebert_tf.load(folder)
    heads = dict(zip(asked.split(","), model.heads, strict=True))
    return {
        "seconds": done.processor_seconds,
        "held": {q: metrics.get(q, metrics)["cv"]["accuracy"] for q in heads},
        "answers": {
            q: [own.label for own in model.predict(_TASK.texts("test"), head=head)]
            for q, head in heads.items()
        },
    }


def _row(title: str, runs: list[dict[str, Any]]) -> dict[str, object]:
    """A contradiction is a category and a hazard that no training row has together."""
    gold = dict(zip(_TASK.header, np.array(_TASK.rows("test")).T, strict=True))
    known = collections.Counter(tuple(row[2:]) for row in _TASK.rows("train"))
    row: dict[str, object] = {"model": title, "seeds": len(runs)}
    for q in _QUESTIONS:
        row[q] = over_seeds([np.mean(gold[q] == own["answers"][q]) for own in runs])
    pairs = [zip(own["answers"]["category"], own["answers"]["hazard"], strict=True) for own in runs]
    return row | {
        "held out": " / ".join(
            f"{100 * np.mean([own['held'][q] for own in runs]):.1f}" for q in _QUESTIONS
        ),
        "contradictions": " / ".join(str(sum(pair not in known for pair in own)) for own in pairs),
        "processor seconds": np.mean([own["seconds"] for own in runs]),
    }


@part
def accuracy(
    bench: Bench,
    *,
    seeds: tuple[int, ...] = (1, 2, 3),
    ways: tuple[str, ...] = ("alone", "joint", "speedy-hazard", "blank-category"),
) -> Table:
    """Accuracy on the test file and on held-out rows. The seconds of "alone" are one run's.

    speedy-QUESTION fine-tunes on that one alone, and blank-QUESTION empties half of its column.
    """

    def kept(name: str, seed: int) -> dict[str, Any]:
        return dict(bench.kept(f"{name}-{seed}", _trained, bench, name, seed))

    def alone(seed: int) -> dict[str, Any]:
        runs = [kept(question, seed) for question in _QUESTIONS]
        joined = {k: {q: v for own in runs for q, v in own[k].items()} for k in ("held", "answers")}
        return joined | {"seconds": np.mean([own["seconds"] for own in runs])}

    for way in ways:
        yield _row(way, [alone(seed) if way == "alone" else kept(way, seed) for seed in seeds])


@part
def prediction(bench: Bench, *, seed: int = 1, rounds: int = 5) -> Table:
    """`spebert predict` on all the texts, in one process. It needs the models of `accuracy`."""
    texts = [(text,) for split in ("train", "test") for text in _TASK.texts(split)]
    file, output = bench.write("texts", ["text"], texts), Path(bench.folder, "answers.csv")
    seconds: dict[str, list[float]] = {name: [] for name in ("joint", *_QUESTIONS)}
    for number in range(rounds + 1):  # The first round builds the graphs.
        for name in np.roll(list(seconds), number):
            started, model = time.process_time(), bench.folder / f"{name}-{seed}"
            run(
                [
                    "predict",
                    f"--model_dir={model}",
                    f"--input_file={file}",
                    f"--output_file={output}",
                ]
            )
            seconds[name] += [time.process_time() - started] * bool(number)
            assert len(read_csv(output)) == len(texts) + 1
    for name, own in seconds.items():
        ratio = np.median(np.divide(seconds["joint"], own))
        yield {"model": name, "processor seconds": np.median(own), "joint over it": f"{ratio:.2f}x"}
