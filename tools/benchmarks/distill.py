"""Students beside their teachers. Both are kept."""

import itertools
import json
import random
from pathlib import Path

import numpy as np

import spebert_tf
from tools.benchmarks.harness import Bench, Rows, Table, Task, in_turns, part, spebert, times
from tools.benchmarks.peers.tf_idf import tf_idf_score

_BANKING = Task("banking_10shot")
_TEACHER_ROWS = 30_000  # Its speed does not depend on their number.


def _taught(bench: Bench, task: Task, rows: Rows, texts: list[str]) -> tuple[Path, Path]:
    """The teacher of the rows, and its student of the texts."""
    teacher = bench.train(f"{task.name}-teacher", bench.write(task.name, task.header, rows))[0]
    if not (student := bench.folder / f"{task.name}-student").exists():
        file = bench.write("texts", ["text"], zip(texts))
        spebert(
            "distill",
            model_dir=teacher,
            input_file=file,
            eval_file=task.file("test"),
            output_dir=student,
        )
    return teacher, student


@part
def scores(
    bench: Bench,
    *,
    tasks: tuple[str, ...] = (_BANKING.name, "goemotions", "valence"),
    labelled: int = 3000,
    unlabelled: int = 20_000,
) -> Table:
    """Some rows keep their labels, and others lose them. Banking77's come from banking_full."""
    for task in map(Task, tasks):
        rows = task.rows("train")
        if task == _BANKING:
            texts = Task("banking_full").texts("train")
        else:
            random.Random(0).shuffle(rows)
            rows, texts = rows[:labelled], [text for text, _ in rows[labelled:]]
        student = _taught(bench, task, rows, texts[:unlabelled])[1]
        told = json.loads((student / "export.json").read_text())["distillation"]
        yield {
            "task": task.name,
            "metric": told["metric"],
            **{name: 100 * told[name]["score"] for name in ("teacher", "student")},
            "TF-IDF": 100 * tf_idf_score(rows, task),
            "agreement": 100 * told["agreement"],
            "MB": told["student"]["bytes"] / 1e6,
        }


@part
def speed(bench: Bench, *, rows: int = 1_000_000, rounds: int = 5) -> Table:
    """On Banking77, beside the teacher's int8 export. No batch holds a text twice."""
    texts = Task("banking_full").texts("train")
    teacher, student = _taught(bench, _BANKING, _BANKING.rows("train"), texts)
    models = {"teacher": bench.export(teacher), "student": student}
    # A command's peak memory starts at that of this process, so no model is loaded here before.
    for name, count in (
        ("teacher", min(_TEACHER_ROWS, rows // 10)),
        ("student", rows // 10),
        ("student", rows),
    ):
        file = bench.write("in", ["text"], zip(itertools.islice(itertools.cycle(texts), count)))
        done = spebert(
            "predict", model_dir=models[name], input_file=file, output_file=bench.folder / "out.csv"
        )
        yield {
            "CSV to CSV": name,
            "rows": count,
            "texts/s": count / done.seconds,
            "peak MB": done.peak_mb,
        }
    texts = _BANKING.texts("test")
    seconds = in_turns({n: spebert_tf.load(m).predict for n, m in models.items()}, [texts] * rounds)
    for name, own in seconds.items():
        yield {
            "from Python": name,
            "texts/s": len(texts) / np.median(own),
            "as fast": times(seconds["teacher"], own),
        }
