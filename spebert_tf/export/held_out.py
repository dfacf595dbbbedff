"""Finds labelled rows on which to say what an export costs."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from spebert_tf.core.errors import SpebertError
from spebert_tf.data import tasks
from spebert_tf.data.examples import Example
from spebert_tf.data.projects import is_project, read_project
from spebert_tf.inference.evaluating import read_examples
from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.runs.config import read_config
from spebert_tf.settings.groups import TableSettings
from spebert_tf.tables.table import Table

_MOST_ROWS = 2000


class Rows(NamedTuple):
    examples: Sequence[Example]
    source: str  # In words.
    held_out: bool


def find_rows(run: Path | None, head: HeadSpec, eval_file: str | None) -> Rows:
    """The rows of `eval_file`, else the run's dev or test rows, else its training rows."""
    if eval_file:
        rows = Rows(read_rows(eval_file, {}, head), Path(eval_file).name, held_out=True)
    else:
        rows = _run_rows(run, head)
    labelled = [example for example in rows.examples if example.target is not None]
    if not labelled:
        raise SpebertError(f"No labelled row is left of {rows.source}.")
    count = min(len(labelled), _MOST_ROWS)
    return rows._replace(examples=[labelled[i * len(labelled) // count] for i in range(count)])


def _run_rows(run: Path | None, head: HeadSpec) -> Rows:
    for split in ("dev", "test", "train"):
        if rows := rows_of_split(run, head, split):
            return rows
    raise SpebertError("The model names no file of labelled rows.")


def rows_of_split(run: Path | None, head: HeadSpec, split: str) -> Rows | None:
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
    table = path
    # A project reads as its random sample, which is the run's dev set if that is one of its own.
    if path and source == "train" and is_project(path):
        project = read_project(path)
        if split == "train" or split not in config.data:
            table = project.table("chosen rows", project.chosen)
    examples = read_rows(table, settings, head) if table else by_task[source].examples
    name = Path(path).name if path else settings["task"]
    if split == "train":
        return Rows(examples, f"the training rows of {name}", held_out=False)
    with (run / "eval" / f"{split}.tsv").open(encoding="utf-8", newline="") as file:
        ids = {row["id"] for row in csv.DictReader(file, delimiter="\t")}
    examples = [example for example in examples if str(example.id) in ids]
    return Rows(examples, f"the {split} rows of {name}", held_out=True)


def read_rows(source: str | Table, settings: dict[str, Any], head: HeadSpec) -> Sequence[Example]:
    how = TableSettings(**{o.name: settings.get(o.name) for o in TableSettings.options()})
    columns = {name: settings.get(name) for name in ("label_column", "label_separator")}
    return read_examples(source, how, head, **columns)
