"""Measures on labelled rows what the built-in tagger and quantising change in a model's answers."""

import csv
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spebert_tf.core.errors import SpebertError, printable
from spebert_tf.core.settings.groups import TableSettings
from spebert_tf.data import tasks
from spebert_tf.data.columns.layout import FileLayout
from spebert_tf.data.examples import Example
from spebert_tf.data.opening import open_table
from spebert_tf.data.tables.table import Table
from spebert_tf.inference.evaluating import answered_in, assess, read_examples
from spebert_tf.inference.predictor import Predictor
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.runs.config import read_config

_MOST_ROWS = 2000


class CostRows(NamedTuple):
    examples: Sequence[Example]
    source: str  # In words.
    held_out: bool


def find_rows(run: Path | None, head: HeadSpec, eval_file: str | None) -> CostRows:
    """The rows of `eval_file`, else the run's dev or test rows, else its training rows."""
    if eval_file:
        rows = CostRows(read_rows(eval_file, {}, head), Path(eval_file).name, held_out=True)
    else:
        rows = _run_rows(run, head)
    labelled = [example for example in rows.examples if example.answer is not None]
    if not labelled:
        raise SpebertError(f"No labelled row is left of {rows.source}.")
    count = min(len(labelled), _MOST_ROWS)
    return rows._replace(examples=[labelled[i * len(labelled) // count] for i in range(count)])


def _run_rows(run: Path | None, head: HeadSpec) -> CostRows:
    for split in ("dev", "test", "train"):
        if rows := rows_of_split(run, head, split):
            return rows
    raise SpebertError("The model names no file of labelled rows.")


def rows_of_split(run: Path | None, head: HeadSpec, split: str) -> CostRows | None:
    """The run's training rows, or the dev or test rows that it scored. None if it names none."""
    config = read_config(run) if run else None
    settings = config.settings if config else {}
    if not (run and config and (settings.get("task") or settings.get("train_file"))):
        return None
    if split != "train" and not (run / "eval" / f"{split}.tsv").is_file():
        return None
    by_task = {}
    if settings.get("task"):
        by_task = tasks.read_task(tasks.find_task(settings["task"]), settings.get("data_dir"))
    # A dev set without a file of its own was taken from the training rows.
    source = split if settings.get(f"{split}_file") or split in by_task else "train"
    path = settings.get(f"{source}_file")
    if path == "-":
        raise SpebertError("The run read its rows from standard input.")
    if source != "train":
        settings = settings | {"skip_rows": None}
    # Of a project, the random rows are the run's dev set if that is one of its own.
    drawn = split != "train" and split in config.data
    examples = read_rows(path, settings, head, drawn=drawn) if path else by_task[source].examples
    name = Path(path).name if path else settings["task"]
    if split == "train":
        return CostRows(examples, f"the training rows of {name}", held_out=False)
    with (run / "eval" / f"{split}.tsv").open(encoding="utf-8", newline="") as file:
        ids = {row["id"] for row in csv.DictReader(file, delimiter="\t")}
    examples = [example for example in examples if str(example.id) in ids]
    return CostRows(examples, f"the {split} rows of {name}", held_out=True)


def read_rows(
    source: str | Table, settings: dict[str, Any], head: HeadSpec, *, drawn: bool = True
) -> Sequence[Example]:
    how = TableSettings(
        **{o.name: settings.get(o.name, o.default) for o in TableSettings.options()}
    )
    columns = {name: settings.get(name) for name in ("label_column", "label_separator")}
    if (head.file_layout or {}).get("questions"):  # Each finds its column by its name.
        columns["label_column"] = None
    return read_examples(source, how, head, drawn=drawn, **columns)


def answered_by(eval_file: str | None, heads: Sequence[HeadSpec]) -> Sequence[HeadSpec]:
    """Of several questions, a file may answer only some."""
    if not (eval_file and heads[1:]):
        return heads
    layout = FileLayout.from_json(heads[0].file_layout)
    return answered_in(open_table(eval_file, TableSettings(), layout=layout), heads, None)


def outputs_of(predictor: Predictor, head: HeadSpec, texts: Any) -> np.ndarray:
    predictions = predictor.predict(texts, head=head.name)
    return np.array([list(p.probabilities.values()) or p.score for p in predictions])


def measure(
    stages: Mapping[str, Predictor], head: HeadSpec, rows: CostRows
) -> list[dict[str, Any]]:
    """An entry for each stage after the first, against the one before it."""
    assessed = [
        assess(predictor, head, rows.examples, name, held_out=False)
        for name, predictor in stages.items()
    ]
    costs = []
    for before, after in itertools.pairwise(assessed):
        old, new = (each.rows.predicted for each in (before, after))
        changed = (old != new).reshape(len(old), -1).any(axis=1)
        cost = {"of": after.title, "rows": len(old), "source": rows.source}
        cost |= {"held_out": rows.held_out, "metric": after.metric}
        cost |= {"before": before.scores[after.metric], "after": after.scores[after.metric]}
        if head.question.numeric:
            costs.append(cost | {"largest_difference": float(np.abs(old - new).max())})
        else:
            costs.append(cost | {"changed_predictions": int(changed.sum())})
    return costs


def describe(cost: Mapping[str, Any]) -> str:
    if "changed_predictions" in cost:
        change = f"changes {cost['changed_predictions']:,} of {cost['rows']:,} predictions"
    else:
        change = (
            f"moves a score by at most {cost['largest_difference']:.3g} on {cost['rows']:,} rows"
        )
    scores = f"{cost['metric']} goes from {cost['before']:.4f} to {cost['after']:.4f}"
    line = f"{cost['of'].capitalize()} {change} ({cost['source']}); {scores}."
    if "question" in cost:
        line = f"{printable(cost['question'])}: {line}"
    if not cost["held_out"]:
        line += (
            " The model was trained on these rows, so new ones may change more: give --eval_file."
        )
    return line
