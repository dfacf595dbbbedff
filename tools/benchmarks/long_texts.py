"""`spebert train` on long texts, beside TF-IDF."""

import json

from tools.benchmarks.harness import Bench, Table, Task, part
from tools.benchmarks.peers.tf_idf import tf_idf_score


@part
def scores(bench: Bench, *, tasks: tuple[str, ...] = ("long_reviews", "abstracts")) -> Table:
    """The time is that of the whole command, which also scores the test file."""
    for task in map(Task, tasks):
        model, done = bench.train(
            task.name, task.file("train"), test_file=task.file("test"), overwrite=True
        )
        metrics = json.loads((model / "metrics.json").read_text())
        yield {
            "task": task.name,
            "held out": 100 * metrics["cv"]["accuracy"],
            "test": 100 * metrics["test"]["accuracy"],
            "TF-IDF": 100 * tf_idf_score(task.rows("train"), task),
            "seconds": done.seconds,
        }
