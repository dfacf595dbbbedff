"""From the models' names and a labelled file to a `Matchup`, and the files that show it."""

import contextlib
import dataclasses
import itertools
import logging
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from spebert_tf.apps.comparison import page
from spebert_tf.apps.comparison.entrants import (
    COLUMN,
    Opened,
    column_entrant,
    leading,
    open_entrant,
    short_names,
    size_in_bytes,
)
from spebert_tf.apps.comparison.matchup import (
    Entrant,
    Matchup,
    check_shares_a_label,
    labels_in,
)
from spebert_tf.apps.comparison.settings import CompareSettings
from spebert_tf.core.errors import SpebertError, excerpt, suggestion
from spebert_tf.core.settings.options import name_of
from spebert_tf.data import conforming, frames
from spebert_tf.data.columns.finding import Schema, has_column
from spebert_tf.data.columns.layout import FileLayout
from spebert_tf.data.columns.names import DRAWN, of_question
from spebert_tf.data.datasets import read_labelled
from spebert_tf.data.examples import Example, Split
from spebert_tf.data.opening import check_apart, open_table
from spebert_tf.data.questions.base import Question
from spebert_tf.data.questions.label_set import LabelSet
from spebert_tf.data.reading import read_split
from spebert_tf.data.tables.rows import cell_text, is_table
from spebert_tf.data.tables.table import Table
from spebert_tf.data.tables.writing import check_output_name, chunk_writer
from spebert_tf.inference import evaluating, loading
from spebert_tf.models.hub.encoders import model_folder
from spebert_tf.models.hub.stored import MODEL_FILE
from spebert_tf.models.stored.seen import marks_of
from spebert_tf.models.stored.spec import ModelSpec
from spebert_tf.trust.assessment import Assessment

_log = logging.getLogger(__name__)
_FEWEST_ROWS = 2


def compare(models: Iterable[str | os.PathLike[str]], data: Any, **flags: Any) -> dict[str, Any]:
    """Scores models on the same labelled rows, as `spebert compare --json` prints it.

    For models of several questions, each one's result is under its name.

    Args:
        models: runs, exports, hub names or "column:NAME". The first is the baseline.
        data: a file's or a labelling project's name, a data frame, or a dict of columns. For a
            frame, the result also has `rows`: a frame of the columns that `output_file` gets.
        flags: the command's other flags, such as `label_column`, `metric` and `report_file`.
    """
    known = [option.name for option in CompareSettings.options()]
    for name in flags.keys() - set(known):
        raise SpebertError(f"compare has no argument {name}.{suggestion(name, known)}")
    if flags.get("fusion") is not None:
        flags["fusion"] = name_of(flags["fusion"])
    given = [models] if isinstance(models, str | os.PathLike) else list(models)
    if is_table(models) or not all(isinstance(model, str | os.PathLike) for model in given):
        raise SpebertError(
            "Give compare a list of the models' folders or names, and then the data."
        )
    is_file = isinstance(data, str | os.PathLike)
    source = os.path.expanduser(data) if is_file else frames.table_of_columns("data", data)
    results = {}
    each = compare_each([os.fspath(model) for model in given], source, CompareSettings(**flags))
    for name, matchup in each.items():
        rows = {"rows": frames.frame_like(data, matchup.columns())} if frames.is_frame(data) else {}
        results[name] = matchup.to_json() | rows
    return results.get("", results)


def compare_each(
    models: Sequence[str], source: str | Table, settings: CompareSettings
) -> dict[str, Matchup]:
    """On each question that all the models and the file answer; or on the only one, unnamed."""
    _check(models, source, settings)
    folders = (model_folder(Path(loading.located(m))) for m in models if not m.startswith(COLUMN))
    specs = [ModelSpec.read(own) if (own / MODEL_FILE).is_file() else None for own in folders]
    several = [spec for spec in specs if spec and spec.together]
    if settings.head or not several or len(several) < len(specs):
        return {"": compare_on(models, source, settings)}
    heads = [
        h for h in several[0].heads if all(h.name in (o.name for o in s.heads) for s in several)
    ]
    if not heads:
        raise SpebertError("These models share no question, so they cannot be compared.")
    if isinstance(source, str):
        source = open_table(source, settings, layout=FileLayout.from_json(heads[0].file_layout))
    each = {}
    for head in evaluating.answered_in(source, heads, settings.label_column):
        own = [_of_question(model, head.name, source) for model in models]
        suits = settings.metric in head.question.metrics or not any(
            settings.metric in other.question.metrics for other in heads
        )
        flags = dataclasses.replace(
            settings, head=head.name, metric=settings.metric if suits else None,
            none_label=settings.none_label if head.question.exclusive else None,
            output_file=None, report_file=None,
        )  # fmt: skip
        each[head.name] = compare_on(own, source, flags)
    if settings.output_file:
        tables = {name: own.columns() for name, own in each.items()}
        with chunk_writer(
            settings.output_file, ["question", *next(iter(tables.values()))]
        ) as write:
            for name, columns in tables.items():
                cells = [list(map(cell_text, own)) for own in columns.values()]
                write([[name] * len(cells[0]), *cells])
    if settings.report_file:
        page.write_each(each, Path(settings.report_file))
        _log.info("Report: %s", settings.report_file)
    return each


def _of_question(model: str, question: str, table: Table) -> str:
    """`column:machine_label` stands for each question's own, such as `topic.machine_label`."""
    own = of_question(question, model.removeprefix(COLUMN))
    if model.startswith(COLUMN) and not has_column(table, own):
        raise SpebertError(
            f"{table.name} has no column {excerpt(own)}. Choose a question with --head."
        )
    return COLUMN + own if model.startswith(COLUMN) else model


def compare_on(models: Sequence[str], source: str | Table, settings: CompareSettings) -> Matchup:
    """Checks all that it can before a model runs, and writes the files that `settings` name."""
    _check(models, source, settings)
    names = short_names(models)
    with contextlib.ExitStack() as stack:
        opened = {
            name: open_entrant(name, model, settings, stack)
            for name, model in zip(names, models, strict=True)
            if not model.startswith(COLUMN)
        }
        lead = leading(list(opened.values()))
        split, question = _read(source, settings, lead)
        metric = _metric(question, settings.metric, is_pair=len(split.examples[0].texts) == 2)
        examples = _as_in_file([e for e in split.examples if e.answer is not None], split.table)
        notes = [note for own in opened.values() for note in own.cautions()]
        if skipped := len(split.examples) - len(examples):
            notes.append(f"{skipped:,} random rows that people skipped are not scored.")
        examples = list(evaluating.with_spelling(examples, settings.none_label))
        labels = (
            [*question.labels, *labels_in(e.answer for e in examples)] if question.labels else []
        )

        marks = marks_of(example.texts for example in examples)
        texts, is_new = {}, np.ones(len(examples), bool)
        for name, own in opened.items():
            other = None if own is lead else own.own_texts(split, examples, settings)
            texts[name] = other or [example.texts for example in examples]
            is_new &= ~own.has_seen(marks_of(other) if other else marks)
            own.check_labels(split, labels)
        if is_new.sum() < _FEWEST_ROWS:
            raise SpebertError(
                f"{split.table.name} has {is_new.sum()} labelled rows that none of the models was "
                "trained or chosen on, which is too few to compare them. Label a random sample of "
                "new texts."
            )
        examples = list(itertools.compress(examples, is_new))
        entrants = {
            name: column_entrant(
                model,
                split,
                examples,
                question,
                labels=labels,
                trained=lead.layout if lead else None,
            )._replace(name=name)
            for name, model in zip(names, models, strict=True)
            if name not in opened
        }
        for name, own in opened.items():
            kept = list(itertools.compress(texts[name], is_new))
            entrants[name] = own.entrant(kept, split, labels, none_label=settings.none_label)
    matchup = Matchup(
        Path(split.table.name).name,
        question,
        metric,
        examples,
        marks[is_new],
        [entrants[name] for name in names],
        left_out=int(np.sum(~is_new)),
        notes=notes,
        tolerance=settings.tolerance,
    )
    if settings.output_file:
        columns = matchup.columns()
        with chunk_writer(settings.output_file, list(columns)) as write:
            write(list(columns.values()))
    if settings.report_file:
        page.write(matchup, Path(settings.report_file))
        _log.info("Report: %s", settings.report_file)
    return matchup


def against_earlier(earlier: str, run: Path, assessed: Assessment, split: Split) -> Matchup:
    """A new run's answers to its held-out rows, against those of the model that it started from."""
    source, rows = loading.located(earlier), assessed.rows
    if rows.question.ranked:  # A held-out rank is among the answers of its own fold.
        raise SpebertError("For matching texts, use `spebert compare --input_file`.")
    names, model = short_names([source, str(run)]), loading.open_model(source)
    on_tensorflow = None if model.spec.needs_parts else False  # Training still holds the devices.
    with loading.predictor_for(model, "auto", on_tensorflow=on_tensorflow) as predictor:
        alike = [head for head in model.spec.heads if head.question.kind == rows.question.kind]
        alike.sort(key=lambda head: -len({*head.labels} & {*rows.head.labels}))
        alike.sort(key=lambda head: not (split.layout and head.name in split.layout.label_names))
        own = Opened(names[0], source, predictor, (alike or model.spec.heads)[0])
        own.check_kind(rows.question, names[1])
        own.check_labels(split, rows.head.labels)
        marks = marks_of(assessed.texts)
        if (is_new := ~own.has_seen(marks)).sum() < _FEWEST_ROWS:
            raise SpebertError(f"{names[0]} has seen the held-out rows.")
        by_id, rows = {example.id: example for example in split.examples}, rows.take(is_new)
        examples = _as_in_file([by_id[row] for row in rows.ids.tolist()], split.table)
        old = own.entrant([e.texts for e in examples], split, rows.head.labels, none_label=None)
    new = Entrant(names[1], rows.question.values(rows.values), size_in_bytes(str(run.absolute())))
    notes = list(own.cautions())
    if assessed.chose_thresholds:
        notes.append(
            f"{names[1]} did not learn these rows, but they helped to choose and calibrate it, "
            "which flatters it a little."
        )
    return Matchup(
        assessed.title,
        rows.question,
        assessed.metric,
        examples,
        marks[is_new],
        [old._replace(texts_per_second=None), new],
        left_out=int(np.sum(~is_new)),
        notes=notes,
    )


def _check(models: Sequence[str], source: str | Table, settings: CompareSettings) -> None:
    if not models:
        raise SpebertError("Give the models to compare, the baseline first.")
    if settings.report_file and not settings.report_file.lower().endswith(".html"):
        raise SpebertError(f"--report_file={settings.report_file} must end in .html.")
    check_output_name(settings.output_file)
    for flag in ("output_file", "report_file") if isinstance(source, str) else ():
        check_apart(getattr(settings, flag), str(source), flag=flag)


def _read(
    source: str | Table, settings: CompareSettings, lead: Opened | None
) -> tuple[Split, Question]:
    """Without a model, the file says what kind of answer it has."""
    names, layout = (lead.head.text_columns, lead.layout) if lead else ((), None)
    if isinstance(source, str):
        source = open_table(source, settings, trained_on=names, layout=layout)
    column, separator = settings.label_column, settings.label_separator
    if not lead:
        kind = LabelSet if separator else Question
        schema = Schema(None, kind, column, separator=separator, drawn=True)
        split = read_split(source, settings, schema)
        answered = [example for example in split.examples if example.answer is not None]
        question = conforming.question_of(split._replace(examples=answered), None, strict=False)
        return conforming.conform({"train": split}, question, strict=False)["train"], question
    split = read_labelled(
        source,
        settings,
        question=lead.head.question,
        pair=lead.head.reads_pairs(settings),
        text_columns=names,
        file_layout=lead.head.file_layout,
        label_column=column,
        label_separator=separator,
    )
    if lead.head.labels:
        used = labels_in(example.answer for example in split.examples)
        check_shares_a_label(lead.name, lead.head.labels, used)
    return split, lead.head.question


def _as_in_file(examples: list[Example], table: Table) -> list[Example]:
    """The reader numbers the random rows, and the others, among themselves."""
    if DRAWN not in table.columns:
        return examples
    numbers = {row.line: number for number, row in enumerate(table.rows(), 1)}
    return [example._replace(id=numbers[example.line]) for example in examples]


def _metric(question: Question, metric: str | None, *, is_pair: bool) -> str:
    if metric and metric not in question.metrics:
        raise SpebertError(f"--metric={metric} is not one of {', '.join(question.metrics)}.")
    return metric or question.usual_metric(is_pair=is_pair)
