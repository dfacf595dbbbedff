"""From the data settings to a checked data set."""

import collections
import dataclasses
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from spebert_tf.core.errors import SpebertError, excerpt, some, suggestion
from spebert_tf.core.settings.groups import DataSettings, TableSettings
from spebert_tf.data import checks, conforming, languages, tasks
from spebert_tf.data import splits as splitting
from spebert_tf.data.columns.finding import Schema, TextColumns
from spebert_tf.data.columns.layout import FileLayout
from spebert_tf.data.columns.names import DRAWN
from spebert_tf.data.examples import Dataset, Giver, Split
from spebert_tf.data.questions.base import Question
from spebert_tf.data.questions.kinds import PROBLEMS
from spebert_tf.data.questions.label import Label
from spebert_tf.data.questions.label_set import LabelSet
from spebert_tf.data.questions.number import Number
from spebert_tf.data.questions.spelling import parse_mark
from spebert_tf.data.reading import read_split
from spebert_tf.data.tables.rows import cell_text
from spebert_tf.data.tables.table import Table

_log = logging.getLogger(__name__)
_FEWEST_SAMPLED = 10
_USEFUL_SAMPLE = 50
_SPLITS = ("train", "dev", "test")
COMMANDS: dict[type[Question], str] = {Label: "classifier", Number: "similarity"}


def load_dataset(
    settings: DataSettings,
    *,
    kind: type[Question],
    pair: bool | None = None,
    language: str | None = None,
    tables: Mapping[str, Table] | None = None,
    labels: Sequence[str] | None = None,
    automatic: bool = False,
    separator: str | None = None,
    machine_column: str | None = None,
    among: tuple[str, Sequence[str]] = ("", ()),
) -> Dataset:
    """Reads a task or a user's files. Every fault in the data is raised here.

    Args:
        settings: which data to read, and how.
        kind: what the targets are. `Question` itself leaves it to the file.
        pair: whether each example must have two texts. None leaves it to the columns.
        language: the `--language` flag.
        tables: tables by split that stand in for the settings' files.
        labels: a stored run's labels, whose order is kept if they are the data's. The checksums
            do not depend on it.
        automatic: for `train`, which takes any language and holds out rows itself. The papers'
            commands are stricter.
        separator: what stands between several labels in a cell.
        machine_column: that of another model's answers, from which `train` learns too.
        among: where the files answer several questions, the one to read, and all of them.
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
        if kind.numeric and pair is None and (settings.text_pair_column or "").lower() != "none":
            pair = True
        schema = Schema(
            pair, kind, settings.label_column, separator=separator, automatic=automatic,
            drawn=False, machine_column=machine_column, takes_machine=automatic,
            question=among[0], questions=among[1],
        )  # fmt: skip
        splits = {
            "train": conforming.without_strays(read_split(sources["train"], settings, schema))
        }
        is_further = among[0] in among[1][1:]  # The questions share their random rows.
        if not sources["dev"] and _has_random_sample(splits["train"].table, quiet=is_further):
            sources["dev"] = splits["train"].table

    train = splits["train"]
    question = conforming.question_of(
        train, score_range, strict=not automatic, stored_labels=labels or ()
    )
    for split in ("dev", "test"):
        if sources[split]:
            schema = _schema_like(train, question, settings.label_column, is_test=split == "test")
            other = dataclasses.replace(settings, skip_rows=None)
            splits[split] = read_split(sources[split], other, schema)
    splits = _people_first(conforming.conform(splits, question, strict=not automatic))
    if not settings.task:
        checks.check_training_rows(splits["train"])
    if not automatic and "dev" not in splits and (num_folds or 1) == 1 and settings.dev_share:
        splits |= _with_hold_out(splits["train"], settings, question)
    splits["train"] = sampled(splits["train"], settings, question)
    splits = {split: splits[split] for split in _SPLITS if split in splits}
    guess = languages.detect_language if automatic else languages.chinese_or_english
    language = language or guess([example.texts for example in train.examples])
    dataset = Dataset(name, splits, question, language, num_folds or 1, bool(settings.task))
    if not automatic:
        sizes = (f"{split}: {len(own.examples):,} rows" for split, own in splits.items())
        _log.info("%s; %s", ", ".join(sizes), summary(dataset))
    return dataset


def _people_first(splits: dict[str, Split]) -> dict[str, Split]:
    """A text that a person labelled, in any file, is not also learnt from the machine.

    So it can still score the model. It keeps the machine's answer, which it scores too.
    """
    machines = {e.key: e.answer for e in splits["train"].examples if e.giver is Giver.MACHINE}
    if not machines:
        return splits
    peoples = {
        e.key
        for split in splits.values()
        for e in split.examples
        if e.giver in (Giver.PERSON, Giver.CORRECTION) and (e.answer is not None or e.is_random)
    }
    return {
        name: split._replace(
            examples=[
                e._replace(machine=machines.get(e.key)) if e.machine is None else e
                for e in split.examples
                if not (e.giver is Giver.MACHINE and name == "train" and e.key in peoples)
            ]
        )
        for name, split in splits.items()
    }


def _schema_like(
    train: Split, question: Question, label_column: str | None, *, is_test: bool
) -> Schema:
    return Schema(
        len(train.examples[0].texts) == 2,
        train.kind,
        label_column,
        answer_optional=is_test,
        trained_on=train.text_columns,
        layout=train.layout,
        labels=question.labels,
        drawn=True,
    )


def _has_random_sample(table: Table, *, quiet: bool) -> bool:
    """Chosen rows are the hard ones, so only rows drawn at random can say how a model will do."""
    if DRAWN not in table.columns:
        return False
    at = table.columns.index(DRAWN)
    count = sum(bool(parse_mark(cell_text(row.values[at]))) for row in table.rows())
    if count < _FEWEST_SAMPLED and not quiet:
        _log.warning(
            "Only %d random texts are labelled, so the scores come from the chosen rows and say "
            "little about the file. Label on until there are %d", count, _USEFUL_SAMPLE,
        )  # fmt: skip
    elif count < _USEFUL_SAMPLE and not quiet:
        _log.warning("With %d random texts, the score is rough and little can be promised", count)
    return count >= _FEWEST_SAMPLED


def _strata(split: Split, question: Question) -> splitting.Rows:
    if question.exclusive:  # In the order of their text, whatever order a model has.
        return np.unique(np.array(split.cells(), object), return_inverse=True)[1]
    return question.strata(question.encode([example.answer for example in split.examples]))


def _take(split: Split, rows: splitting.Rows) -> Split:
    return split._replace(examples=[split.examples[row] for row in rows])


def _with_hold_out(train: Split, settings: DataSettings, question: Question) -> dict[str, Split]:
    kept, held = splitting.hold_out(
        _strata(train, question), settings.dev_share, settings.data_seed
    )
    if not len(held):
        raise SpebertError(
            f"{train.table.name} has too few rows to hold any out. Add rows, or pass --dev_share=0."
        )
    _log.info("No dev file: holding out %s of the training rows, stratified", f"{len(held):,}")
    return {"train": _take(train, kept), "dev": _take(train, held)}


def sampled(train: Split, settings: DataSettings, question: Question) -> Split:
    count = settings.max_train_examples
    if count is None or count >= len(train.examples):
        return train
    if question.exclusive and count < (classes := len(question.labels)):
        raise SpebertError(f"--max_train_examples={count} is fewer than the {classes} classes.")
    return _take(
        train, splitting.stratified_split(_strata(train, question), count, settings.data_seed)[0]
    )


def summary(dataset: Dataset) -> str:
    """What the training rows' answers are."""
    examples, question = dataset.splits["train"].examples, dataset.question
    if question.score_range:
        return "numbers from {:g} to {:g}".format(*question.score_range)
    if not question.labels:
        return f"{len({example.texts[1] for example in examples}):,} distinct answers"
    counts = collections.Counter(label for e in examples for label in e.labels)
    shown = [f"{excerpt(label, 24)} {count:,}" for label, count in counts.most_common()]
    listing = some(shown) if len(shown) <= 4 else f"from {shown[0]} to {shown[-1]}"
    return f"{len(counts):,} labels{' of pairs' if dataset.is_pair else ''} (rows: {listing})"


def pairs_in(problem_type: str, settings: TableSettings) -> bool | None:
    """Whether a row has two texts. None leaves it to the columns."""
    if problem_type == "regression" and not settings.text_pair_column:
        return False
    return {"similarity": True, "retrieval": True}.get(problem_type)


def read_problem(
    settings: DataSettings,
    *,
    problem_type: str = "auto",
    label_separator: str | None = None,
    machine_column: str | None = None,
    language: str | None = None,
    tables: Mapping[str, Table] | None = None,
) -> tuple[str, Dataset]:
    """Returns a key of `PROBLEMS`, and the splits that were given. No row is held out.

    Args:
        settings: which files to read, and how.
        problem_type: a key of `PROBLEMS`, or "auto".
        label_separator: what stands between several labels in a cell.
        machine_column: that of another model's answers, if it is not `machine_label`.
        language: the `--language` flag. Without it, the language is detected.
        tables: tables by split that stand in for the settings' files.
    """
    if problem_type not in ("auto", *PROBLEMS):
        raise SpebertError(
            f"--problem_type={problem_type} is not one of auto, {', '.join(PROBLEMS)}."
            + suggestion(problem_type, PROBLEMS)
        )
    dataset = load_dataset(
        settings,
        kind=PROBLEMS.get(problem_type, LabelSet if label_separator else Question),
        pair=pairs_in(problem_type, settings),
        language=language,
        tables=tables,
        automatic=True,
        separator=label_separator,
        machine_column=machine_column,
    )
    problem = problem_type
    if problem == "auto":
        problem = dataset.question.problem_types[dataset.is_pair]
    _log.info("Problem: %s, %s; language %s", problem, summary(dataset), dataset.language)
    return problem, dataset


def read_labelled(
    source: str | Table,
    settings: TableSettings,
    *,
    question: Question,
    pair: bool | None,
    text_columns: TextColumns,
    file_layout: Mapping[str, Any] | None,
    label_column: str | None = None,
    label_separator: str | None = None,
    drawn: bool = True,
    machine_column: str | None = None,
) -> Split:
    """Reads a file to score a model on. Labels that the model lacks are kept as they are.

    Of a table that says which rows were drawn at random, it reads those, or without `drawn`
    the others.
    """
    layout = FileLayout.from_json(file_layout)
    schema = Schema(
        pair,
        type(question),
        label_column,
        trained_on=text_columns,
        layout=layout,
        separator=label_separator,
        labels=question.labels,
        drawn=drawn,
        machine_column=machine_column,
    )
    split = conforming.without_placeholders(read_split(source, settings, schema), question)
    if all(example.answer is None and example.is_random for example in split.examples):
        raise SpebertError(f"{split.table.name} has no labelled random rows. Do some spot checks.")
    if all(example.answer is None for example in split.examples):
        raise SpebertError(
            f"{split.table.name} is unlabelled: every {question.noun} is -1. Use `spebert predict`."
        )
    if question.score_range:
        checks.stray_numbers(split)
    return conforming.respelled(split, question.labels, layout) if question.labels else split
