"""The benchmark tasks, each a row of data, and finding or downloading their files."""

import dataclasses
import functools
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from spebert_tf.core import cache, files
from spebert_tf.core.cache import DownloadError, download
from spebert_tf.core.errors import SpebertError, suggestion
from spebert_tf.core.settings.groups import TableSettings
from spebert_tf.data.columns.finding import Schema, given_columns
from spebert_tf.data.examples import Split
from spebert_tf.data.opening import open_table
from spebert_tf.data.questions.base import Question
from spebert_tf.data.questions.label import Label
from spebert_tf.data.questions.number import Number
from spebert_tf.data.reading import read_split
from spebert_tf.data.tables.table import Table

_log = logging.getLogger(__name__)
_QUORA_CUT_SHA256 = "9084a3616a0bd15c2a60afe31593f17ce5a6ee7d7481b03ddaba0ee82a234e88"
TIMEOUT_SECONDS = 30


class TaskFile(NamedTuple):
    split: str
    name: str
    table: TableSettings
    label_column: str | None = None
    label: str | None = None  # For a file that holds one class.
    language_column: str | None = None  # For a file that holds several languages.


@dataclasses.dataclass(frozen=True)
class Task:
    name: str
    folder: str
    terms: str
    files: tuple[TaskFile, ...]
    glue_files: tuple[TaskFile, ...] = ()  # Read when a folder has these and lacks `files`.
    score_range: str | None = None
    language: str = "en"
    num_folds: int = 1
    synonyms: tuple[tuple[str, str], ...] = ()  # Another spelling, and its label.

    @property
    def kind(self) -> type[Question]:
        return Number if self.score_range else Label


def _files(
    names: str, text: str, pair: str | None, label: str | None, *, header_row: int = 1,
    quoting: str = "none", delimiter: str = "\t", splits: str = "train dev test",
) -> tuple[TaskFile, ...]:  # fmt: skip
    table = TableSettings(
        input_format="tsv", encoding="utf-8", text_column=text, text_pair_column=pair or "none",
        header_row=header_row, quoting=quoting, delimiter=delimiter,
    )  # fmt: skip
    return tuple(
        TaskFile(s, n, table, label) for s, n in zip(splits.split(), names.split(), strict=False)
    )


def _polarity(stem: str, encoding: str) -> tuple[TaskFile, ...]:
    table = TableSettings(input_format="text", encoding=encoding)
    return tuple(
        TaskFile("train", f"{stem}.{end}", table, label=label)
        for end, label in (("neg", "0"), ("pos", "1"))
    )


_GLUE = "train.tsv dev.tsv test.tsv"
_PAIR = ("sentence1", "sentence2")
_STS_TERMS = "STS-B (Cer et al. 2017): scores CC BY-SA 4.0, texts under their sources' terms."
_ALL = (
    Task("demo", "demo", "Model-written and model-labelled.",
         _files("train.tsv dev.tsv", "text", None, "label")),
    Task("sst2", "sst2", "SST-2 (Socher et al. 2013) states no terms.",
         _files("train.tsv dev.tsv", "sentence", None, "label")
         + _files("sentiment-test", "1", None, "2", header_row=0, splits="test"),
         glue_files=_files(_GLUE, "sentence", None, "label")),
    Task("mr", "mr", "MR (Pang and Lee 2005) states no terms.",
         _polarity("rt-polarity", "cp1252"), num_folds=10),
    Task("cr", "cr", "CR (Hu and Liu 2004) states no terms.",
         _polarity("custrev", "utf-8"), num_folds=10),
    Task("sst5", "cs224n", "SST-5 (Socher et al. 2013) states no terms.",
         _files("ids-sst-train.csv ids-sst-dev.csv ids-sst-test-student.csv",
                "sentence", None, "sentiment", quoting="csv")),
    Task("quora", "cs224n", "Quora Question Pairs (Iyer et al. 2017) states no terms.",
         _files("quora-train.csv quora-dev.csv", *_PAIR, "is_duplicate", quoting="csv")),
    Task("stsb", "stsb", _STS_TERMS,
         _files("sts-train.csv sts-dev.csv sts-test.csv", "6", "7", "5", header_row=0),
         glue_files=_files(_GLUE, *_PAIR, "score"), score_range="0,5"),
    Task("sts_cs224n", "cs224n", _STS_TERMS,
         _files("sts-train.csv sts-dev.csv", *_PAIR, "similarity", quoting="csv"),
         score_range="0,5"),
    Task("sickr", "sick", "SICK (Marelli et al. 2014) is CC BY-NC-SA 3.0: no commercial use.",
         _files("SICK_train.txt SICK_trial.txt SICK_test_annotated.txt",
                "sentence_A", "sentence_B", "relatedness_score"), score_range="1,5"),
    Task("stsb_zh", "stsb_zh", "Chinese STS-B (Zeng 2020) is for academic use only.",
         _files("cnsd-sts-train.txt cnsd-sts-dev.txt cnsd-sts-test.txt", "2", "3", "4",
                header_row=0, delimiter="||"), score_range="0,5", language="zh"),
)  # fmt: skip
TASKS = {task.name: task for task in _ALL}
# BERT's own tasks, read from a user's copy. We do not download them.
_OF_BERT = (
    Task("cola", "CoLA", "",
         _files("train.tsv dev.tsv", "4", None, "2", header_row=0)
         + _files("test.tsv", "sentence", None, "label", splits="test")),
    Task("mrpc", "MRPC", "", _files(_GLUE, "#1 String", "#2 String", "Quality")),
    Task("mnli", "MNLI", "",
         _files("train.tsv dev_matched.tsv test_matched.tsv", *_PAIR, "gold_label")),
    Task("xnli", "XNLI", "",
         _files("multinli/multinli.train.{language}.tsv", "1", "2", "3")
         + tuple(file._replace(language_column="language") for file in
                 _files("xnli.dev.tsv xnli.test.tsv", *_PAIR, "gold_label", splits="dev test")),
         language="zh", synonyms=(("contradictory", "contradiction"),)),
)  # fmt: skip
MULTITASK = {"similarity": "sts_cs224n", "sentiment": "sst5", "paraphrase": "quora"}  # By head.


def is_benchmark(name: str) -> bool:
    return name in TASKS or any(task.name == name for task in _OF_BERT)


def find_task(name: str) -> Task:
    """Finds a task, whatever the letter case and punctuation of its name."""
    by_key = {key.replace("_", ""): task for key, task in TASKS.items()}
    by_key |= {task.name: task for task in _OF_BERT}
    by_key |= {"sick": TASKS["sickr"], "chinesestsb": TASKS["stsb_zh"]}
    task = by_key.get(re.sub(r"[\W_]", "", name).lower())
    if task is None:
        names = [*TASKS, *(task.name for task in _OF_BERT)]
        raise SpebertError(
            f"--task={name} is not one of {', '.join(names)}.{suggestion(name.lower(), names)} "
            "For your own data, pass --train_file."
        )
    return task


def locate_files(
    task: Task, data_dir: str | None, language: str | None = None
) -> list[tuple[TaskFile, Path]]:
    """The task's files on disk, downloaded first if need be."""
    if task.name == "demo":
        return [(file, Path(__file__).with_name("demo") / file.name) for file in task.files]
    folder = task_folder(task.folder, data_dir)
    if task in _OF_BERT:
        return _own_copy(task, folder, language or task.language)
    if not all((folder / file.name).is_file() for file in task.files):
        present = [(f, folder / f.name) for f in task.glue_files if (folder / f.name).is_file()]
        if {"train", "dev"} <= {file.split for file, _ in present} and _is_glue(task, present):
            return present
    paths = locate(folder, task.folder, [file.name for file in task.files], task.terms)
    return [(file, paths[file.name]) for file in task.files]


def _own_copy(task: Task, folder: Path, language: str) -> list[tuple[TaskFile, Path]]:
    paths = [(file, folder / file.name.format(language=language)) for file in task.files]
    for file, path in paths:
        if file.split != "test" and not path.is_file():
            raise SpebertError(
                f"--task={task.name} is read from your own copy, and {path} is missing. Give "
                f"--data_dir, the {task.folder} folder as BERT's run_classifier.py takes it."
            )
    return [(file, path) for file, path in paths if path.is_file()]


def _in_language(table: Table, column: str, language: str) -> Table:
    (position,) = given_columns(table, "language", column)
    grid = dataclasses.replace(
        table.grid, rows=lambda: (row for row in table.rows() if row.values[position] == language)
    )
    return dataclasses.replace(table, grid=grid)


def _is_glue(task: Task, present: list[tuple[TaskFile, Path]]) -> bool:
    """Tells GLUE's layout from an unfinished download of ours, which shares SST-2's names."""
    return any(file.name not in {own.name for own in task.files} for file, _ in present)


def read_task(task: Task, data_dir: str | None, language: str | None = None) -> dict[str, Split]:
    splits: dict[str, Split] = {}
    for file, path in locate_files(task, data_dir, language):
        if file.name == "quora-train.csv" and files.file_sha256(path) == _QUORA_CUT_SHA256:
            _log.warning("%s is a 10%% cut of Quora's training set; say so with any figure", path)
        # Some of STS-B's rows end in two more cells, which name their source.
        table = dataclasses.replace(open_table(str(path), file.table), ignore_extra_cells=True)
        if file.language_column:
            table = _in_language(table, file.language_column, language or task.language)
        is_test = file.split == "test"
        kind = None if file.label else task.kind
        schema = Schema(kind=kind, label_column=file.label_column, answer_optional=is_test)
        # The rows stay as published, though a few of MR's have tags. The model may still clean.
        raw = dataclasses.replace(file.table, raw_text=True)
        split = read_split(table, raw, schema, label=file.label)
        layout = split.layout and dataclasses.replace(split.layout, raw_text=False)
        split = split._replace(layout=layout)
        for synonym, label in task.synonyms:
            examples = [
                e._replace(answer=label) if e.answer == synonym else e for e in split.examples
            ]
            split = split._replace(examples=examples)
        if file.split in splits:
            joined = [*splits[file.split].examples, *split.examples]
            split = Split([e._replace(id=i) for i, e in enumerate(joined, 1)], table)
        splits[file.split] = split
    return splits


@functools.cache
def sources() -> dict[str, Any]:
    """Each file's URL, pinned to a commit, and its SHA-256, by `folder/name`."""
    return dict(files.read_json(Path(__file__).with_name("sources.json")))


def task_folder(folder_name: str, data_dir: str | None) -> Path:
    if data_dir:
        return Path(data_dir)
    root = os.environ.get("SPEBERT_DATA_DIR")
    return (Path(root).expanduser() if root else cache.home() / "data") / folder_name


def locate(folder: Path, folder_name: str, names: Sequence[str], terms: str) -> dict[str, Path]:
    """Each file's path. Missing ones go to `folder`, or to the cache if that is read-only."""
    spare = cache.home() / "data" / folder_name
    paths = {name: folder / name if (folder / name).is_file() else spare / name for name in names}
    missing = [name for name, path in paths.items() if not path.is_file()]
    if missing:
        _log.warning("Downloading %s. %s", ", ".join(missing), terms)
    nearest = next(place for place in (folder, *folder.absolute().parents) if place.exists())
    for name in missing:
        paths[name] = (folder if os.access(nearest, os.W_OK) else spare) / name
        _download(f"{folder_name}/{name}", paths[name])
    return paths


def _download(key: str, path: Path) -> None:
    url, expected = sources()[key]["url"], sources()[key]["sha256"]
    if mirror := os.environ.get("SPEBERT_DATA_MIRROR"):
        url = f"{mirror.rstrip('/')}/{key}"
    remedy = (
        f"Save {url} as {path} and run the command again. "
        "`spebert classifier --task=demo` needs no data download."
    )
    with files.atomic(path) as scratch:
        try:
            download(url, scratch, TIMEOUT_SECONDS)
        except DownloadError as error:
            raise SpebertError(f"Cannot download {path.name}: {error}. {remedy}") from error
        actual = files.file_sha256(scratch)
        if expected is None:
            _log.warning("%s has no published checksum; its SHA-256 is %s", path.name, actual)
        elif actual != expected:
            raise SpebertError(
                f"The download of {path.name} has SHA-256 {actual}, not {expected}. {remedy}"
            )
