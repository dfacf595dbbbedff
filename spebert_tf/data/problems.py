"""Works out the problem that a user's file poses, and reads it."""

import logging
from collections.abc import Mapping
from typing import Any

from spebert_tf.core.errors import SpebertError, suggestion
from spebert_tf.data import checks, targets
from spebert_tf.data.columns import Schema, TextColumns
from spebert_tf.data.datasets import load_dataset, summary
from spebert_tf.data.examples import Dataset, Split
from spebert_tf.data.layout import FileLayout
from spebert_tf.data.projects import is_project, read_project
from spebert_tf.data.reading import read_split
from spebert_tf.settings.groups import DataSettings, TableSettings
from spebert_tf.tables.table import Table
from spebert_tf.targets.base import Target
from spebert_tf.targets.kinds import PROBLEMS
from spebert_tf.targets.label_set import LabelSet

_log = logging.getLogger(__name__)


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
    pair = {"similarity": True, "retrieval": True}.get(problem_type)
    if problem_type == "regression" and not settings.text_pair_column:
        pair = False
    dataset = load_dataset(
        settings,
        kind=PROBLEMS.get(problem_type, LabelSet if label_separator else Target),
        pair=pair,
        language=language,
        tables=tables,
        automatic=True,
        separator=label_separator,
    )
    problem = problem_type
    if problem == "auto":
        problem = next(name for name, kind in PROBLEMS.items() if kind is type(dataset.target))
        problem = "similarity" if problem == "regression" and dataset.is_pair else problem
    _log.info("Problem: %s, %s; language %s", problem, summary(dataset), dataset.language)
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
    """Reads a file to score a model on. Labels that the model lacks are kept as they are.

    Of a labelling project, it reads the random sample.
    """
    if isinstance(source, str) and is_project(source):
        source = read_project(source).sample_table()
    layout = FileLayout.from_json(file_layout)
    schema = Schema(
        pair,
        type(target),
        label_column,
        trained_on=text_columns,
        layout=layout,
        separator=label_separator,
        labels=target.labels,
    )
    split = targets.without_placeholders(read_split(source, settings, schema), target)
    if all(example.target is None for example in split.examples):
        raise SpebertError(
            f"{split.table.name} is unlabelled: every {target.noun} is -1. Use `spebert predict`."
        )
    if target.score_range:
        checks.stray_numbers(split)
    return targets.respelled(split, target.labels, layout) if target.labels else split
