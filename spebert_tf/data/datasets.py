"""From the data settings to a checked data set."""

import collections
import dataclasses
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from spebert_tf.core.errors import SpebertError, excerpt, some
from spebert_tf.data import checks, languages, targets, tasks
from spebert_tf.data import splits as splitting
from spebert_tf.data.columns import Schema
from spebert_tf.data.examples import Dataset, Split
from spebert_tf.data.reading import read_split
from spebert_tf.settings.groups import DataSettings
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
    automatic: bool = False,
    separator: str | None = None,
) -> Dataset:
    """Reads a task or a user's files. Every fault in the data is raised here.

    Args:
        settings: which data to read, and how.
        kind: what the targets are. `Target` itself leaves it to the file.
        pair: whether each example must have two texts. None leaves it to the columns.
        language: the `--language` flag.
        tables: tables by split that stand in for the settings' files.
        labels: a stored run's labels, whose order is kept if they are the data's. The checksums
            do not depend on it.
        automatic: for `train`, which takes any language and holds out rows itself. The papers'
            commands are stricter.
        separator: what stands between several labels in a cell.
    """
    sources = {s: (tables or {}).get(s) or getattr(settings, f"{s}_file") for s in _SPLITS}
    if automatic and (settings.task or not sources["train"]):
        raise SpebertError("Give the file to train on: spebert train FILE.")
    if bool(settings.task) == bool(sources["train"]):
        raise SpebertError(
            f"Give either --task ({', '.join(tasks.TASKS)}) or --train_file, and not both."
        )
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
        name = Path(settings.train_file or "texts").name.split(".")[0].strip("-") or "data"
        if kind is Number and pair is None and (settings.text_pair_column or "").lower() != "none":
            pair = True
        schema = Schema(pair, kind, settings.label_column, separator=separator, automatic=automatic)
        splits = {"train": read_split(sources["train"], settings, schema)}

    train = splits["train"]
    target = targets.target_of(train, score_range, strict=not automatic, stored_labels=labels or ())
    for split in ("dev", "test"):
        if sources[split]:
            schema = _schema_like(train, target, settings.label_column, is_test=split == "test")
            other = dataclasses.replace(settings, skip_rows=None)
            splits[split] = read_split(sources[split], other, schema)
    splits = targets.conform(splits, target, strict=not automatic)
    if not settings.task:
        checks.check_training_rows(splits["train"])
    if not automatic and "dev" not in splits and (num_folds or 1) == 1 and settings.dev_share:
        splits |= _with_hold_out(splits["train"], settings, target)
    splits["train"] = _sampled(splits["train"], settings, target)
    splits = {split: splits[split] for split in _SPLITS if split in splits}
    checks.shared_rows(splits)
    guess = languages.detect_language if automatic else languages.chinese_or_english
    language = language or guess([example.texts for example in train.examples])
    dataset = Dataset(name, splits, target, language, num_folds or 1)
    if not automatic:
        sizes = (f"{split}: {len(own.examples):,} rows" for split, own in splits.items())
        _log.info("%s; %s", ", ".join(sizes), summary(dataset))
    return dataset


def _schema_like(
    train: Split, target: Target, label_column: str | None, *, is_test: bool
) -> Schema:
    return Schema(
        len(train.examples[0].texts) == 2,
        train.kind,
        label_column,
        target_optional=is_test,
        trained_on=train.text_columns,
        layout=train.layout,
        labels=target.labels,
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


def _sampled(train: Split, settings: DataSettings, target: Target) -> Split:
    count = settings.max_train_examples
    if count is None or count >= len(train.examples):
        return train
    if isinstance(target, Label) and count < (classes := len(target.labels)):
        raise SpebertError(f"--max_train_examples={count} is fewer than the {classes} classes.")
    return _take(
        train, splitting.stratified_split(_strata(train, target), count, settings.data_seed)[0]
    )


def summary(dataset: Dataset) -> str:
    """What the training rows' answers are."""
    examples, target = dataset.splits["train"].examples, dataset.target
    if target.score_range:
        return "numbers from {:g} to {:g}".format(*target.score_range)
    if not target.labels:
        return f"{len({example.texts[1] for example in examples}):,} distinct answers"
    counts = collections.Counter(label for e in examples for label in targets.labels_of(e))
    shown = [f"{excerpt(label, 24)} {count:,}" for label, count in counts.most_common()]
    listing = some(shown) if len(shown) <= 4 else f"from {shown[0]} to {shown[-1]}"
    return f"{len(counts):,} labels{' of pairs' if dataset.is_pair else ''} (rows: {listing})"
