"""Reads files that answer several questions about each text, with a column for each."""

import dataclasses
import itertools
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from spebert_tf.core.errors import SpebertError, excerpt, some
from spebert_tf.core.settings.commands import TrainSettings
from spebert_tf.data import datasets
from spebert_tf.data.columns.finding import given_columns, has_column
from spebert_tf.data.columns.names import MACHINE, machines_questions, of_question
from spebert_tf.data.columns.profiles import Role, profiles
from spebert_tf.data.examples import Dataset, Example, Giver, Split
from spebert_tf.data.opening import open_table
from spebert_tf.data.project_view import ProjectView, read_questions
from spebert_tf.data.questions.base import Question
from spebert_tf.data.questions.kinds import PROBLEMS
from spebert_tf.data.questions.label import Label
from spebert_tf.data.questions.label_set import LabelSet
from spebert_tf.data.tables.cells import name_key
from spebert_tf.data.tables.table import Table

_log = logging.getLogger(__name__)
_FEWEST_TEXTS = 10  # That answer a question.
_ASKABLE = ("auto", "single_label", "regression", "similarity")  # Other types pool their columns.


def read_training_data(settings: TrainSettings, tables: Mapping[str, Table]) -> tuple[str, Dataset]:
    """`read_problem`, unless --label_column names several questions."""
    may_be_several = "," in (settings.label_column or "") and settings.problem_type in _ASKABLE
    if may_be_several and (settings.train_file or "train" in tables):
        tables = {**_pipes(settings), **tables}
        table = tables.get("train") or open_table(str(settings.train_file), settings)
        if questions := named_questions(table, settings):
            return settings.problem_type, _read(settings, {**tables, "train": table}, questions)
    return datasets.read_problem(
        settings,
        problem_type=settings.problem_type,
        label_separator=settings.label_separator,
        machine_column=settings.machine_column,
        language=settings.language,
        tables=tables,
    )


def _pipes(settings: TrainSettings) -> dict[str, Table]:
    """The files that can be opened only once."""
    others = dataclasses.replace(settings, skip_rows=None)
    return {
        split: open_table(name, settings if split == "train" else others)
        for split in ("train", "dev", "test")
        if (name := getattr(settings, f"{split}_file")) and not Path(name).is_file()
    }


def named_questions(table: Table, settings: TrainSettings) -> dict[str, str | None]:
    """Each one's name, with what separates its labels if a flag says. None where the columns
    hold only zeros and ones, and so are the labels of one question.
    """
    asked = settings.label_column or ""
    if asked in table.columns:
        return {}
    by_machines = {name_key(n): of_question(n, MACHINE) for n in machines_questions(table.columns)}
    asked = ",".join(
        name if has_column(table, name) else by_machines.get(name_key(name), name)
        for name in asked.split(",")
    )
    every = profiles(table, whole=True)
    columns = [every[position] for position in given_columns(table, "label_column", asked)]
    are_marks = all(column.role in (Role.MARK, Role.EMPTY) for column in columns)
    names = [table.columns[column.position].removesuffix(f".{MACHINE}") for column in columns]
    if are_marks and settings.problem_type == "auto" and f".{MACHINE}" not in asked:
        return {}
    keys = list(map(name_key, table.columns))
    for name in names:
        if not name or names.count(name) > 1 or keys.count(name_key(name)) > 1:
            raise SpebertError(
                f"{table.name}: each question needs a column with a name of its own, which "
                f"{excerpt(name)} is not. Check --label_column, or rename the column."
            )
    separator = settings.label_separator
    return {
        name: separator if separator and any(separator in cell for cell in column.values) else None
        for name, column in zip(names, columns, strict=True)
    }


def _read(
    settings: TrainSettings, tables: Mapping[str, Table], questions: Mapping[str, str | None]
) -> Dataset:
    names, each, language = list(questions), {}, settings.language
    machines = settings.machine_column.split(",") if settings.machine_column else [""] * len(names)
    if len(machines) != len(names):
        raise SpebertError(
            f"With {len(names)} questions, --machine_column must name as many, in their order."
        )
    pair = datasets.pairs_in(settings.problem_type, settings)
    stated = read_questions(settings.train_file) if settings.train_file else {}
    for name, machine in zip(names, machines, strict=True):
        try:
            data = datasets.load_dataset(
                dataclasses.replace(settings, label_column=None, max_train_examples=None),
                kind=LabelSet if questions[name] else _kind(settings, stated.get(name)),
                pair=pair,
                language=language,
                tables=tables,
                automatic=True,
                separator=questions[name],
                machine_column=machine or None,
                among=(name, names),
            )
        except SpebertError as error:
            raise SpebertError(f"For the question {excerpt(name)}: {error}") from error
        data = dataclasses.replace(data, question=dataclasses.replace(data.question, name=name))
        each[name], language = data, data.language
        problem = data.question.problem_types[data.is_pair]
        _log.info("Question %s: %s, %s", excerpt(name), problem, datasets.summary(data))
    whole = _joined(each)
    train = datasets.sampled(whole.splits["train"], settings, whole.question)
    whole = whole.with_training_rows(train.examples)
    _check(whole)
    return whole


def _kind(settings: TrainSettings, project: ProjectView | None) -> type[Question]:
    """A labelling project knows it, where a file's cells have to tell."""
    if project and settings.problem_type == "auto":
        return LabelSet if project.multi_label else Label
    return PROBLEMS.get(settings.problem_type, Question)


def _check(whole: Dataset) -> None:
    train = whole.splits["train"]
    for name, data in whole.each.items():
        own = data.splits["train"]
        if (count := len({example.key for example in own.examples})) < _FEWEST_TEXTS:
            raise SpebertError(
                f"{train.table.name} answers the question {excerpt(name)} for only {count} "
                f"distinct texts, and it takes {_FEWEST_TEXTS}. Label more, or leave it out of "
                "--label_column."
            )
        if own.layout and train.layout and own.layout.text_positions != train.layout.text_positions:
            raise SpebertError(
                f"{train.table.name}: cannot tell where the text is. Pass --text_column."
            )
    for one, other in itertools.combinations(whole.each.values(), 2):
        shared = set(one.question.labels) & set(other.question.labels)
        if len(shared) > max(5, len(other.question.labels) / 2):
            _log.warning(
                "The columns %s share their labels, and are read as questions of their own. To "
                "pool them as several labels a row, pass --problem_type=multi_label.",
                some(excerpt(data.question.name) for data in (one, other)),
            )
            return


def _joined(each: Mapping[str, Dataset]) -> Dataset:
    first = next(iter(each.values()))
    splits = {name: _joined_split(name, list(each.values())) for name in first.splits}
    groups = {label for split in splits.values() for e in split.examples for label in e.labels}
    return dataclasses.replace(
        first, splits=splits, question=Label(tuple(sorted(groups))), each=each
    )


def _joined_split(name: str, each: Sequence[Dataset]) -> Split:
    """A row's group is its answer to the finest question, and which of the rare ones it answers.

    So folds keep the proportions of both.
    """
    rows: dict[int, Example] = {}
    for example in (example for data in each for example in data.splits[name].examples):
        known = rows.get(example.id)
        is_taught = example.answer is not None and example.giver is not Giver.PERSON
        if not known or known.answer is None or is_taught:
            rows[example.id] = example
    answered = [[e for e in data.splits[name].examples if e.answer is not None] for data in each]
    strata: dict[int, int] = {}
    if name == "train":
        finest, own = max(
            zip(each, answered, strict=True),
            key=lambda pair: pair[0].question.exclusive * pair[0].question.units,
        )
        gold = finest.question.encode([example.answer for example in own])
        strata = dict(zip((e.id for e in own), finest.question.strata(gold).tolist(), strict=True))
    rare = [{e.id for e in own} for own in answered if 2 * len(own) < len(rows)]

    def group(row: int) -> str:
        return f"group {[int(row in ids) for ids in rare]} {strata.get(row, 0):06}"

    examples = [
        e._replace(answer=None if e.answer is None else group(row), machine=None)
        for row, e in sorted(rows.items())
    ]
    return each[0].splits[name]._replace(examples=examples, kind=Label)
