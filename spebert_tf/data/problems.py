"""Works out the problem that a user's file poses, and reads it."""

import collections
import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

from spebert_tf.core.errors import SpebertError, excerpt, some, suggestion
from spebert_tf.data import datasets, targets
from spebert_tf.data.choosing import Chooser
from spebert_tf.data.columns import Schema, TextColumns
from spebert_tf.data.examples import Dataset, Split, read_split
from spebert_tf.data.files import open_table
from spebert_tf.data.languages import detect_language
from spebert_tf.data.layout import FileLayout
from spebert_tf.data.profiles import Profile, are_numbers, holds_label_sets, is_list
from spebert_tf.settings.groups import DataSettings, TableSettings
from spebert_tf.tables import headers
from spebert_tf.tables.cells import NO_VALUE
from spebert_tf.tables.rows import cell_text
from spebert_tf.tables.table import Table
from spebert_tf.targets.base import Target
from spebert_tf.targets.cells import label_spelling
from spebert_tf.targets.kinds import PROBLEMS
from spebert_tf.targets.label_set import SEPARATOR

_log = logging.getLogger(__name__)
_FEW_NUMBERS = 20


def read_problem(
    settings: DataSettings,
    *,
    problem_type: str = "auto",
    label_separator: str | None = None,
    language: str | None = None,
    tables: Mapping[str, Table] | None = None,
) -> tuple[str, Dataset]:
    """Returns a key of `PROBLEMS`, and the splits that were given. No row is held out.

    Args:
        settings: which files to read, and how.
        problem_type: a key of `PROBLEMS`, or "auto".
        label_separator: what stands between several labels in a cell.
        language: the `--language` flag. Without it, the language is detected.
        tables: tables by split that stand in for the settings' files.
    """
    if problem_type not in ("auto", *PROBLEMS):
        raise SpebertError(
            f"--problem_type={problem_type} is not one of auto, {', '.join(PROBLEMS)}."
            + suggestion(problem_type, PROBLEMS)
        )
    sources = datasets.sources_of(settings, tables)
    if not (source := sources.pop("train", None)) or settings.task:
        raise SpebertError("Give the file to train on: spebert train FILE.")
    table = open_table(source, settings) if isinstance(source, str) else source
    chooser = Chooser(table, settings, "multi_label" if label_separator else problem_type)
    columns = chooser.columns()
    is_pair = len(columns.texts) == 2
    problem = "multi_label" if columns.targets else "retrieval"
    if len(columns.targets) == 1:
        column = _whole(table, chooser.profiles[columns.targets[0]])
        if label_separator or problem_type == "multi_label":
            label_separator = label_separator or holds_label_sets(column.values, "labels")
        else:
            problem, label_separator = _problem_of(column, is_pair)
    problem = problem if problem_type == "auto" else problem_type
    kind = PROBLEMS[problem]
    if problem == "multi_label":
        columns = dataclasses.replace(columns, separator=label_separator or SEPARATOR)
    elif len(columns.targets) > 1 and problem != "single_label":
        raise SpebertError(f"--problem_type={problem} takes one --label_column.")

    train = read_split(table, columns, kind=kind, unused=chooser.unused())
    splits = {"train": train}
    schema = Schema(is_pair, kind, settings.label_column, layout=train.layout)
    for name, other in sources.items():
        splits[name] = datasets.read_own(other, name, settings, schema)
    splits, target = targets.settle_leniently(kind, splits, settings.score_range)
    splits["train"] = datasets.sampled(splits["train"], settings, target)
    language = language or detect_language([example.texts for example in train.examples])
    dataset = Dataset(datasets.name_of(settings), splits, target, language, settings.num_folds or 1)
    _log.info("Problem: %s, %s; language %s", problem, _summary(dataset), language)
    datasets.warn_of_shared_rows(dataset)
    return problem, dataset


def read_labelled(
    source: str | Table,
    settings: TableSettings,
    *,
    target: Target,
    pair: bool | None,
    text_columns: TextColumns,
    file_layout: Mapping[str, Any] | None,
    label_column: str | None = None,
    label_separator: str | None = None,
) -> Split:
    """Reads a file to score a model on. Labels that the model lacks are kept as they are."""
    layout = FileLayout.from_json(file_layout)
    schema = Schema(
        pair,
        type(target),
        label_column,
        trained_on=text_columns,
        layout=layout,
        separator=label_separator,
    )
    split = targets.without_placeholders(datasets.read_own(source, "dev", settings, schema), target)
    if all(example.target is None for example in split.examples):
        raise SpebertError(
            f"{split.table.name} is unlabelled: every {target.noun} is -1. Use `spebert predict`."
        )
    return targets.respelled(split, target.labels, layout) if target.labels else split


def _whole(table: Table, column: Profile) -> Profile:
    """With every value, because one row with two labels changes the problem."""
    cells = (cell_text(row.values[column.position]).strip() for row in table.rows())
    values = [cell for cell in cells if cell not in NO_VALUE and cell != column.name]
    return dataclasses.replace(column, values=values)


def _problem_of(column: Profile, is_pair: bool) -> tuple[str, str | None]:
    """The problem that one target column poses, and what separates its labels."""
    distinct = list(dict.fromkeys(column.values))
    separator = holds_label_sets(column.values, column.name)
    if are_numbers(column.values[:: len(column.values) // 5000 + 1]) and not (
        separator and column.key in headers.LABEL_SET_NAMES
    ):
        if _are_class_ids(column, is_pair):
            return "single_label", None
        return "similarity" if is_pair else "regression", None
    has_bare_rows = column.key in headers.LABEL_SET_NAMES and column.filled < 0.95
    if not separator and (has_bare_rows or any(SEPARATOR in v or is_list(v) for v in distinct)):
        separator = SEPARATOR
    return "multi_label" if separator else "single_label", separator


def _are_class_ids(column: Profile, is_pair: bool) -> bool:
    """Whether numbers name classes, rather than measure something."""
    spellings = {label_spelling(value) for value in set(column.values)}
    whole = {int(text) for text in spellings if text.removeprefix("-").isdecimal()}
    count, rows = len(spellings), len(column.values)
    if count <= 2:
        return True
    if any(not text.removeprefix("-").isdecimal() and are_numbers([text]) for text in spellings):
        return False
    if column.key in headers.MEASURE_NAMES or count * 2 > max(rows, 10):
        return False
    names = {*headers.LABEL_NAMES, *headers.RARER_LABEL_NAMES} - {"target", "y"}
    if names & set(column.name_words):
        return True
    if count <= _FEW_NUMBERS:
        return not is_pair or count < 5
    is_numbering = min(whole) in (0, 1) and max(whole) - min(whole) < count and max(whole) != 100
    return is_numbering and not column.name and count * 4 <= rows


def _summary(dataset: Dataset) -> str:
    examples, target = dataset.splits["train"].examples, dataset.target
    if target.score_range:
        return "numbers from {:g} to {:g}".format(*target.score_range)
    if not target.labels:
        return f"{len({example.texts[1] for example in examples}):,} distinct answers"
    counts = collections.Counter(
        label for example in examples for label in targets.labels_of(example)
    ).most_common()
    shown = [f"{excerpt(label, 24)} {count:,}" for label, count in counts]
    listing = some(shown) if len(shown) <= 4 else f"from {shown[0]} to {shown[-1]}"
    return f"{len(counts):,} labels{' of pairs' if dataset.is_pair else ''} (rows: {listing})"
