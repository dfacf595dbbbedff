"""`spebert train` beside its peers, on matching pairs, and on a very large file."""

import itertools
import random
import sys

import numpy as np

import spebert_tf
from spebert_tf.data.questions import match
from tools.benchmarks.harness import (
    Bench,
    Table,
    Task,
    data_dir,
    examples_of,
    numbered_rows,
    over_seeds,
    part,
    read_csv,
    run,
    spebert,
    stages_of,
)
from tools.benchmarks.peers import few_shot
from tools.benchmarks.peers.tf_idf import score

_TASKS = (
    "reviews_32", "trec_200", "emotion_500", "banking_10shot", "sst5_2000", "banking_full",
    "valence", "goemotions",
)  # fmt: skip


@part
def scores(
    bench: Bench,
    *,
    tasks: tuple[str, ...] = _TASKS,
    systems: tuple[str, ...] = ("spebert", "frozen", "setfit"),
    seeds: tuple[int, ...] = (1, 2, 3),
    peer_python: str = sys.executable,
    setfit_steps: int = 0,
    setfit_bfloat16: bool = False,
) -> Table:
    """Test scores, and the seconds from the command to the model. Each result is kept.

    --peer_python has setfit. --setfit_steps shortens it and skips its padding, so it is not timed.
    """

    def measure(system: str, task: Task, seed: int) -> tuple[float, float]:
        train, test = task.file("train"), task.file("test")
        if system == "spebert":
            model, done = bench.train(
                task.name, train, seed=seed, bert_model="minilm", overwrite=True
            )
            scored = spebert("evaluate", model_dir=model, input_file=test, json=True).json()
            return scored[task.metric], done.seconds
        savings = (
            (setfit_steps, int(setfit_bfloat16)) if system == "setfit" and setfit_steps else ()
        )
        told = run(peer_python, "-P", few_shot.__file__, system, train, test, seed, *savings).json()
        return score(task, told["predictions"]), np.nan if savings else told["seconds"]

    for task, system in itertools.product(map(Task, tasks), systems):
        if system != "setfit" or task.metric == "accuracy":
            results = [
                bench.kept(f"{system}-{task.name}-{s}", measure, system, task, s) for s in seeds
            ]
            own, seconds = zip(*results, strict=True)
            yield {
                "task": task.name,
                "system": system,
                "metric": task.metric,
                "score": over_seeds(own),
                "seconds": np.mean(seconds),
            }


@part
def retrieval(
    bench: Bench,
    *,
    tasks: tuple[str, ...] = ("german", "quora"),
    rows: int = 3200,
    scored: int = 1000,
) -> Table:
    """MRR@10 on distinct pairs that were not trained on."""
    for task in tasks:
        pairs = random.Random(0).sample(list(dict(_pairs(task)).items()), scored + rows)
        file, test = bench.write(task, ["question", "answer"], pairs[scored:]), pairs[:scored]
        row: dict[str, object] = {"pairs": task}
        tuned = bench.train(task, file, seed=1, bert_model="minilm")[0]
        for name, model in (("untuned", "minilm"), ("ours", str(tuned))):
            vectors = map(spebert_tf.load(model).encode, zip(*test, strict=True))
            row[name] = (
                100 * match.by_rank(match.ranks(match.pair_ids(test), *vectors))["mrr_at_10"].mean()
            )
        yield row


def _pairs(task: str) -> list[tuple[str, str]]:
    if task == "quora":
        rows = read_csv(data_dir() / "cs224n" / "quora-train.csv", "\t")
        return [(row[2], row[3]) for row in rows if row[4:] == ["1.0"]]
    english = (example.texts[0] for example in examples_of("stsb", "train"))
    return list(zip(Task("stsb_de").texts("train"), english, strict=True))


@part
def large(bench: Bench, *, rows: int = 1_000_000, minutes: float = 20) -> Table:
    """With --time_limit, on SST-2's rows, repeated and numbered."""
    file = bench.write("large", ["text", "label"], numbered_rows(rows))
    model, done = bench.train("large", file, time_limit=minutes, overwrite=True)
    trained = sum(stage["examples"] for stage in stages_of(model))
    yield {
        "rows": rows,
        "trained on": trained,
        "minutes": done.seconds / 60,
        "peak MB": done.peak_mb,
    }
