"""From the data settings to a checked data set."""

import collections
import dataclasses
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from spebert_tf.core.errors import SpebertError, printable, some
from spebert_tf.data import splits as splitting
from spebert_tf.data import targets, tasks
from spebert_tf.data.columns import Schema, find_columns
from spebert_tf.data.examples import Dataset, Example, Split, read_split
from spebert_tf.data.files import open_table
from spebert_tf.data.languages import warn_unless_english
from spebert_tf.settings.groups import DataSettings, TableSettings
from spebert_tf.tables.table import Table
from spebert_tf.targets.base import Target
from spebert_tf.targets.label import Label
from spebert_tf.targets.number import Number

_log = logging.getLogger(__name__)
_SPLITS = ("train", "dev", "test")
COMMANDS: dict[type[Target], str] = {Label: "classifier", Number: "similarity"}


def load_dataset(
    settings: DataSettings,
    *,
    kind: type[Target],
    pair: bool | None = None,
    language: str | None = None,
    tables: Mapping[str, Table] | None = None,
    labels: Sequence[str] | None = None,
) -> Dataset:
    """Reads a task or a user's files. Every fault in the data is raised here.

    Args:
        settings: which data to read, and how.
        kind: what the targets are.
        pair: whether each example must have two texts. None leaves it to the columns.
        language: the `--language` flag.
        tables: tables by split that stand in for the settings' files.
        labels: a stored run's labels, whose order is kept if they are the data's. The checksums
            do not depend on it.
    """
    sources = sources_of(settings, tables)
    if bool(settings.task) == ("train" in sources):
        raise SpebertError(
            f"Give either --task ({', '.join(tasks.TASKS)}) or --train_file, and not both."
        )
    splits: dict[str, Split] = {}
    score_range, num_folds = settings.score_range, settings.num_folds
    if settings.task:
        task = tasks.find_task(settings.task)
        if kind is not task.kind:
            raise SpebertError(
                f"--task={task.name} has {task.kind.noun}s: use `spebert {COMMANDS[task.kind]}`."
            )
        name, language = task.name, language or task.language
        score_range, num_folds = score_range or task.score_range, num_folds or task.num_folds
        splits = tasks.read_task(task, settings.data_dir, language)
    else:
        name = name_of(settings)
    if kind is Number and pair is None and (settings.text_pair_column or "").lower() != "none":
        pair = True
    schema = Schema(pair, kind, settings.label_column)
    for split_name, source in sources.items():
        if train := splits.get("train"):
            is_pair = len(train.examples[0].texts) == 2
            schema = dataclasses.replace(
                schema, pair=is_pair, trained_on=train.text_columns, layout=train.layout
            )
        splits[split_name] = read_own(source, split_name, settings, schema)

    splits, target = targets.settle(kind, splits, score_range, labels)
    num_folds = num_folds or 1
    if "dev" not in splits and num_folds == 1 and settings.dev_share:
        splits |= _with_hold_out(splits["train"], settings, target)
    splits["train"] = sampled(splits["train"], settings, target)
    splits = {split_name: splits[split_name] for split_name in _SPLITS if split_name in splits}
    language = language or _guess_language(splits["train"].examples)
    dataset = Dataset(name, splits, target, language, num_folds)
    _describe(dataset)
    return dataset


def sources_of(
    settings: DataSettings, tables: Mapping[str, Table] | None
) -> dict[str, str | Table]:
    """The files and tables that were given, by split."""
    given = {
        name: (tables or {}).get(name) or getattr(settings, f"{name}_file") for name in _SPLITS
    }
    return {name: source for name, source in given.items() if source}


def name_of(settings: DataSettings) -> str:
    return Path(settings.train_file or "texts").name.split(".")[0].strip("-") or "data"


def read_own(source: str | Table, split: str, settings: TableSettings, schema: Schema) -> Split:
    """Reads one of a user's files. A test set may lack its targets."""
    table = (
        open_table(source, settings, trained_on=schema.trained_on, layout=schema.layout)
        if isinstance(source, str)
        else source
    )
    columns = find_columns(
        table, settings, dataclasses.replace(schema, target_optional=split == "test")
    )
    return read_split(
        table, columns, kind=schema.target or Label, keep_all=split == "test", trained=schema.layout
    )


def _strata(split: Split, target: Target) -> splitting.Rows:
    if isinstance(target, Label):  # In the order of their text, whatever order a model has.
        return np.unique(np.array(split.cells(), object), return_inverse=True)[1]
    return target.strata(target.encode([example.target for example in split.examples]))


def _take(split: Split, rows: splitting.Rows) -> Split:
    return split._replace(examples=[split.examples[row] for row in rows])


def _with_hold_out(train: Split, settings: DataSettings, target: Target) -> dict[str, Split]:
    kept, held = splitting.hold_out(_strata(train, target), settings.dev_share, settings.data_seed)
    if not len(held):
        raise SpebertError(
            f"{train.table.name} has too few rows to hold any out. Add rows, or pass --dev_share=0."
        )
    _log.info("No dev file: holding out %s of the training rows, stratified", f"{len(held):,}")
    return {"train": _take(train, kept), "dev": _take(train, held)}


def sampled(train: Split, settings: DataSettings, target: Target) -> Split:
    count = settings.max_train_examples
    if count is None or count >= len(train.examples):
        return train
    if isinstance(target, Label) and count < (classes := len(target.labels)):
        raise SpebertError(f"--max_train_examples={count} is fewer than the {classes} classes.")
    return _take(
        train, splitting.stratified_split(_strata(train, target), count, settings.data_seed)[0]
    )


def _guess_language(examples: Sequence[Example]) -> str:
    """Chinese or English, as in the papers. The language is part of a run's identity."""
    letters = [c for example in examples[:200] for c in example.texts[0][:200] if c.isalpha()]
    if sum("\u4e00" <= c <= "\u9fff" for c in letters) * 3 > len(letters) * 2:
        _log.info("The text looks Chinese: using --language=zh")
        return "zh"
    remedy = "Pass --language=%s and a multilingual --bert_model, or use `spebert train`."
    warn_unless_english([example.texts for example in examples], remedy)
    return "en"


def _describe(dataset: Dataset) -> None:
    for name, split in dataset.splits.items():
        counts = collections.Counter(example.target for example in split.examples)
        listing = some(
            (f"{printable(label)} {counts[label]:,}" for label in dataset.target.labels), 20
        )
        labelled = dataset.target.labels and set(counts) != {None}
        _log.info(
            "%s: %s rows%s", name, f"{len(split.examples):,}", f" ({listing})" if labelled else ""
        )
    warn_of_shared_rows(dataset)


def warn_of_shared_rows(dataset: Dataset) -> None:
    seen = {example.texts for example in dataset.splits["train"].examples}
    for name, split in dataset.splits.items():
        shared = [e.line for e in split.examples if e.texts in seen] if name != "train" else []
        if shared:
            _log.warning(
                "%d %s rows also occur in training, which flatters their score (%s)",
                len(shared), name, f"{split.table.name}, {split.table.grid.unit} {some(shared)}",
            )  # fmt: skip
