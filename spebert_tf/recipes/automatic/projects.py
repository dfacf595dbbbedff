"""`spebert train PROJECT`: trains on a labelling project's chosen rows, and scores on its sample.

Chosen rows are the hard ones, so only the random sample can say how the model will do. With one
label a text, "none of these" is one more class: real examples of it beat any rule without them.
"""

import dataclasses
import logging
from typing import Any

from spebert_tf.core.errors import SpebertError
from spebert_tf.data.projects import Labelled, ProjectView, read_project
from spebert_tf.settings.automatic import TrainSettings
from spebert_tf.tables.table import Table

_log = logging.getLogger(__name__)
_FEWEST_CHOSEN = 4
_FEWEST_SAMPLED = 10
_USEFUL_SAMPLE = 50


def from_project(settings: TrainSettings) -> tuple[TrainSettings, dict[str, Table]]:
    """The settings and the tables by split. Flags that were given stand."""
    name = str(settings.train_file)
    project = read_project(name)
    _check(name, project)
    columns = project.text_columns
    usual: dict[str, Any] = {
        "problem_type": "multi_label" if project.multi_label else "single_label",
        "bert_model": None if settings.init_checkpoint else project.settings["bert_model"],
        "text_column": ",".join(columns) if len(columns) > 1 else None,
    }
    rows, tables = project.chosen, {}
    if not settings.dev_file and len(set(project.sample.values())) >= _FEWEST_SAMPLED:
        rows, tables["dev"] = [*rows, *_examples(project)], project.sample_table()
        if settings.num_folds is None and settings.dev_share is None:
            usual |= {"num_folds": 1, "dev_share": 0.0}
    if not settings.dev_file:
        _describe_sample(project)
    tables["train"] = project.table("chosen rows", rows)
    asked = settings.asked()
    unasked = {key: value for key, value in usual.items() if key not in asked}
    return dataclasses.replace(settings, **unasked), tables


def _check(name: str, project: ProjectView) -> None:
    if project.settings["is_pair"]:
        raise SpebertError(
            f"{name} holds the review of a file of pairs. Download the corrected file from the "
            "page, and train on that."
        )
    if len(project.chosen) < _FEWEST_CHOSEN or len({row.labels for row in project.chosen}) < 2:
        raise SpebertError(
            f"{name} has {len(project.chosen)} labelled texts to learn from. Training needs "
            f"{_FEWEST_CHOSEN} or more, with at least two different labels. Label some more."
        )


def _examples(project: ProjectView) -> list[Labelled]:
    """A row for each description, and for each label that no chosen row has.

    A random row whose label training lacked would not be scored, which would flatter the model.
    """
    seen = {label for row in project.chosen for label in row.labels or (None,)}
    examples = [
        Labelled(label.example, (label.name,))
        for label in project.labels
        if label.description or label.name not in seen
    ]
    if None not in seen and any(not row.labels for row in project.sample.values()):
        examples.append(Labelled("none of these", ()))
    return examples


def _describe_sample(project: ProjectView) -> None:
    count = len(set(project.sample.values()))
    if count < _FEWEST_SAMPLED:
        _log.warning(
            "Only %d random texts are labelled, so the scores come from the chosen rows and say "
            "little about the file. Label on until there are %d", count, _USEFUL_SAMPLE,
        )  # fmt: skip
    elif count < _USEFUL_SAMPLE:
        _log.warning("With %d random texts, the score is rough and little can be promised", count)
