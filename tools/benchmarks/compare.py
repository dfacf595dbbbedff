"""`spebert compare`: how often --fail_if_worse errs, and what the command costs."""

import contextlib
import io
import time
from typing import Any

import numpy as np

import spebert_tf
from spebert_tf.cli.main import run
from tests.comparison import simulated
from tools.benchmarks.harness import Bench, Table, Task, part

_RARE = [100, *(max(200 // rank, 1) for rank in range(2, 78))]
# The function of `simulated`, its rows and options, and the score.
_CASES: dict[str, tuple[str, Any, dict[str, Any], str]] = {
    "2 labels of 100 rows": ("one_label", [100] * 2, {}, "accuracy"),
    "5 labels of 100 rows": ("one_label", [100] * 5, {}, "accuracy"),
    "the same, with unrelated errors": ("one_label", [100] * 5, {"shared": 0}, "accuracy"),
    "the same, with four models": ("one_label", [100] * 5, {"models": 4}, "accuracy"),
    "20 labels of 100 rows": ("one_label", [100] * 20, {}, "accuracy"),
    "77 labels, most of them rare": ("one_label", _RARE, {}, "macro_f1"),
    "several of 6 labels a row": ("several_labels", [100, 200, 50, 20, 10, 5], {}, "macro_f1"),
    "3 labels of 10 rows": ("one_label", [10] * 3, {}, "accuracy"),
    "100 numbers": ("numbers", 100, {}, "pearson"),
    "100 numbers, by rank": ("numbers", 100, {}, "spearman"),
}


@part
def errors(bench: Bench, *, trials: int = 1000) -> Table:
    """In per cent of simulated files. The loss is 20 points of one label's recall, on 100 rows."""
    for name, (kind, size, options, metric) in _CASES.items():
        random, make = np.random.default_rng(0), getattr(simulated, kind)
        ties, losses = (
            [
                simulated.compared(*make(random, size, loss=loss, **options), metric)
                for _ in range(n)
            ]
            for loss, n in (
                (0, trials),
                (0.2, trials * (np.ravel(size)[0] == 100 and kind != "numbers")),
            )
        )
        ends = np.array([found[1].difference[1:3] for found in ties])
        yield {
            "file": name,
            "a tie fails": 100 * np.mean(list(map(simulated.fails, ties))),
            "the interval holds 0": 100 * np.mean((ends[:, 0] <= 0) & (ends[:, 1] >= 0)),
            "the loss fails": 100 * np.mean(list(map(simulated.fails, losses))) if losses else None,
        }


@part
def cost(bench: Bench, *, rows: int = 100_000, encoder: str = "minilm") -> Table:
    """Processor seconds for two int8 exports, and the share of them outside the models' answers."""
    task, models = Task("banking_10shot"), []
    for count in (400, 770):
        flags = {"bert_model": encoder, "fine_tune": False, "max_train_examples": count}
        models.append(bench.export(bench.train(f"rows-{count}", task.file("train"), **flags)[0]))
    test = task.rows("test")
    numbered = ((f"{test[i % len(test)][0]} {i}", test[i % len(test)][1]) for i in range(rows))
    file, own = bench.write("rows", task.header, numbered), [0.0]
    answers = spebert_tf.Predictor.answers

    def timed(*arguments: Any, **options: Any) -> Any:
        started = time.process_time()
        chunks = [chunk.without_vectors() for chunk in answers(*arguments, **options)]
        own[0] += time.process_time() - started
        return iter(chunks)

    spebert_tf.Predictor.answers = timed  # type: ignore[method-assign]
    started = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        run(["compare", *map(str, models), f"--input_file={file}", f"--output_dir={bench.folder}"])
    rest = time.process_time() - started - own[0]
    yield {"rows": rows, "the models": own[0], "the rest": rest, "more, in %": 100 * rest / own[0]}
