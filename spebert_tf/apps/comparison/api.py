"""From the models' names and a labelled file to a `Matchup`, and the files that show it."""

import contextlib
import dataclasses
import itertools
import logging
import os
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spebert_tf.apps.comparison import page
from spebert_tf.apps.comparison.matchup import (
    Entrant,
    Matchup,
    check_shares_a_label,
    labels_in,
    spelling_of,
)
from spebert_tf.apps.comparison.settings import CompareSettings
from spebert_tf.core.errors import SpebertError, excerpt, suggestion
from spebert_tf.core.progress import progress_bar
from spebert_tf.core.settings.options import name_of
from spebert_tf.data import conforming, frames
from spebert_tf.data.columns.finding import Schema, find_columns, given_columns
from spebert_tf.data.columns.layout import FileLayout
from spebert_tf.data.columns.names import DRAWN, of_question
from spebert_tf.data.datasets import read_labelled
from spebert_tf.data.examples import Example, Split
from spebert_tf.data.opening import check_apart, open_table
from spebert_tf.data.questions import match, separators
from spebert_tf.data.questions.base import Question, Value
from spebert_tf.data.questions.label_set import LabelSet
from spebert_tf.data.reading import machine_answers, read_split
from spebert_tf.data.tables.rows import cell_text, is_table
from spebert_tf.data.tables.table import Table
from spebert_tf.data.tables.writing import check_output_name, chunk_writer
from spebert_tf.inference import evaluating, loading
from spebert_tf.inference.answers import Policy
from spebert_tf.inference.predictor import Predictor
from spebert_tf.models.hub.encoders import EncoderFiles, model_folder
from spebert_tf.models.hub.stored import MODEL_FILE
from spebert_tf.models.stored.seen import marks_of
from spebert_tf.models.stored.spec import HeadSpec, ModelSpec
from spebert_tf.runs import outcome
from spebert_tf.runs.config import read_config
from spebert_tf.runs.folder import METRICS_FILE
from spebert_tf.trust.assessment import Assessment

_log = logging.getLogger(__name__)
COLUMN = "column:"
_FEWEST_ROWS = 2
Texts = Sequence[tuple[str, ...]]


class _Opened(NamedTuple):
    name: str
    source: str  # As `loading.located` gives it.
    predictor: Predictor
    head: HeadSpec

    @property
    def layout(self) -> FileLayout | None:
        return FileLayout.from_json(self.head.file_layout)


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
    if model.startswith(COLUMN) and own not in table.columns:
        raise SpebertError(
            f"{table.name} has no column {excerpt(own)}. Choose a question with --head."
        )
    return COLUMN + own if model.startswith(COLUMN) else model


def compare_on(models: Sequence[str], source: str | Table, settings: CompareSettings) -> Matchup:
    """Checks all that it can before a model runs, and writes the files that `settings` name."""
    _check(models, source, settings)
    names = _names(models)
    with contextlib.ExitStack() as stack:
        opened = {
            name: _open(name, model, settings, stack)
            for name, model in zip(names, models, strict=True)
            if not model.startswith(COLUMN)
        }
        lead = _leading(list(opened.values()))
        split, question = _read(source, settings, lead)
        metric = _metric(question, settings.metric, is_pair=len(split.examples[0].texts) == 2)
        examples = _as_in_file([e for e in split.examples if e.answer is not None], split.table)
        notes = [note for own in opened.values() for note in _cautions(own)]
        if skipped := len(split.examples) - len(examples):
            notes.append(f"{skipped:,} random rows that people skipped are not scored.")
        examples = list(evaluating.with_spelling(examples, settings.none_label))
        labels = (
            [*question.labels, *labels_in(e.answer for e in examples)] if question.labels else []
        )

        marks = marks_of(example.texts for example in examples)
        texts, is_new = {}, np.ones(len(examples), bool)
        for name, own in opened.items():
            other = None if own is lead else _own_texts(own, split, examples, settings)
            texts[name] = other or [example.texts for example in examples]
            is_new &= ~_has_seen(own, marks_of(other) if other else marks)
            _check_labels(own, split, labels)
        if is_new.sum() < _FEWEST_ROWS:
            raise SpebertError(
                f"{split.table.name} has {is_new.sum()} labelled rows that none of the models was "
                "trained or chosen on, which is too few to compare them. Label a random sample of "
                "new texts."
            )
        examples = list(itertools.compress(examples, is_new))
        entrants = {
            name: _column(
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
            entrants[name] = _entrant(own, kept, split, labels, none_label=settings.none_label)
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
    names, model = _names([source, str(run)]), loading.open_model(source)
    on_tensorflow = None if model.spec.needs_parts else False  # Training still holds the devices.
    with loading.predictor_for(model, "auto", on_tensorflow=on_tensorflow) as predictor:
        alike = [head for head in model.spec.heads if head.question.kind == rows.question.kind]
        alike.sort(key=lambda head: -len({*head.labels} & {*rows.head.labels}))
        alike.sort(key=lambda head: not (split.layout and head.name in split.layout.label_names))
        own = _Opened(names[0], source, predictor, (alike or model.spec.heads)[0])
        _check_kind(own, rows.question, names[1])
        _check_labels(own, split, rows.head.labels)
        marks = marks_of(assessed.texts)
        if (is_new := ~_has_seen(own, marks)).sum() < _FEWEST_ROWS:
            raise SpebertError(f"{names[0]} has seen the held-out rows.")
        by_id, rows = {example.id: example for example in split.examples}, rows.take(is_new)
        examples = _as_in_file([by_id[row] for row in rows.ids.tolist()], split.table)
        old = _entrant(own, [e.texts for e in examples], split, rows.head.labels, none_label=None)
    new = Entrant(names[1], rows.question.values(rows.values), _bytes(str(run.absolute())))
    notes = list(_cautions(own))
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


def _names(models: Sequence[str]) -> list[str]:
    """A folder is called by the shortest end of its path that sets it apart."""

    def ends(model: str) -> list[str]:
        path = Path(os.path.abspath(os.path.expanduser(model)))
        if model.startswith(COLUMN) or not path.is_dir():
            return [model]
        parts = (path.parent if path.name == "model" else path).parts
        return ["/".join(parts[-count:]) for count in range(1, len(parts))] or [model]

    choices, names = list(map(ends, models)), list[str]()
    for own in choices:
        taken = {name for other in choices if other != own for name in other}
        name = next((name for name in own if name not in taken), own[-1])
        names.append(name if name not in names else f"{name} ({len(names) + 1})")
    return names


def _open(name: str, model: str, settings: CompareSettings, stack: contextlib.ExitStack) -> _Opened:
    source = loading.located(model)
    fusion = _fusion_of(source, settings.fusion) if settings.fusion else None
    predictor = loading.load(
        source, parser=settings.parser, raw_text=settings.raw_text, fusion=fusion
    )
    spec = stack.enter_context(predictor).spec
    return _Opened(name, source, predictor, spec.head(settings.head if spec.heads[1:] else None))


def _fusion_of(source: str, named: str) -> str | None:
    """Which of the layers that the user has `named` is for this model, if it has one of its own."""
    folder = model_folder(Path(source))
    if not ((folder / MODEL_FILE).is_file() and (spec := ModelSpec.read(folder)).own_layer):
        return None
    if "," not in named:
        return named
    return next((each for each in named.split(",") if each == spec.fusion), None)


def _leading(opened: Sequence[_Opened]) -> _Opened | None:
    """The model in whose way the file is read: the first that was trained on one."""
    trained = [own for own in opened if own.layout and own.layout.width]
    if not opened:
        return None
    lead = (trained or opened)[0]
    for own in opened:
        _check_kind(own, lead.head.question, lead.name)
    return lead


def _check_kind(own: _Opened, question: Question, other: str) -> None:
    are_sets = own.head.question.several and question.several
    if own.head.question.kind != question.kind and not are_sets:
        theirs, ours = own.head.question.problem_types[own.head.is_pair], question.problem_types[0]
        raise SpebertError(
            f"{own.name} is a model for {theirs}, and {other} for {ours}, so they cannot be "
            "compared. An encoder needs `spebert train` first."
        )


def _check_labels(own: _Opened, split: Split, labels: Sequence[str]) -> None:
    if labels:
        spelling = spelling_of(own.head.labels, split, labels, own.layout)
        check_shares_a_label(own.name, labels_in(spelling.values()), set(labels))


def _read(
    source: str | Table, settings: CompareSettings, lead: _Opened | None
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


def _own_texts(
    own: _Opened, split: Split, examples: Sequence[Example], settings: CompareSettings
) -> Texts | None:
    """The rows' texts, if this model was trained on other columns, or reads markup otherwise."""
    head, layout = own.head, split.layout
    assert layout
    reads_alike = own.predictor.raw_text == layout.raw_text
    if head.text_columns in ((), split.text_columns) and reads_alike:
        return None
    names = head.text_columns or split.text_columns
    schema = Schema(head.reads_pairs(settings), trained_on=names, layout=own.layout)
    columns = find_columns(split.table, settings, schema)
    by_line = {row.line: columns.texts_of(row) for row in split.table.rows()}
    return [by_line[example.line] for example in examples]


def _has_seen(own: _Opened, marks: np.ndarray) -> np.ndarray:
    seen = own.predictor.seen
    return np.isin(marks, np.union1d(seen.learnt, seen.tuned))


def _cautions(own: _Opened) -> Iterator[str]:
    if not own.predictor.seen.is_whole:
        yield f"{own.name} does not remember its training rows. Any among these flatter it."
    config = read_config(Path(own.source)) if Path(own.source, METRICS_FILE).is_file() else None
    if config and (reason := outcome.failure(config.command, config.training)):
        yield f"{own.name} did not learn, and is no result: {reason}. {outcome.REMEDY}"


def _entrant(
    own: _Opened, texts: Texts, split: Split, labels: Sequence[str], *, none_label: str | None
) -> Entrant:
    """Its answers are those of `predict`."""
    head, answers = own.head, list[Value | None]()
    policy = Policy(none_label=none_label if head.familiarity else None)
    own.predictor.vectors(texts[:1])  # The first call is the slow one.
    started = time.perf_counter()
    if head.question.ranked:
        answers += _ranks(own.predictor, texts)
    else:
        with progress_bar(own.name, len(texts), "rows") as bar:
            for chunk in own.predictor.answers(texts, policy, head=head.name):
                answers += chunk.fields[head.question.field]
                bar.update(len(chunk.rows))
    speed = len(texts) / (time.perf_counter() - started)
    if labels:
        answers = list(map(spelling_of(answers, split, labels, own.layout).__getitem__, answers))
    return Entrant(own.name, answers, _bytes(own.source), speed)


def _ranks(predictor: Predictor, pairs: Texts) -> list[float]:
    questions, replies = (predictor.encode(side) for side in zip(*pairs, strict=True))
    return list(match.ranks(match.pair_ids(pairs), questions, replies).tolist())


def _bytes(source: str) -> int:
    """Of the files that make up the model."""
    folder = EncoderFiles.named(source).folder
    return sum(path.stat().st_size for path in folder.iterdir() if path.is_file())


def _column(
    name: str,
    split: Split,
    examples: Sequence[Example],
    question: Question,
    *,
    labels: Sequence[str],
    trained: FileLayout | None,
) -> Entrant:
    """Another model's answers, read as a machine's column is. `trained` may name class ids."""
    table, layout, given = split.table, split.layout, name.removeprefix(COLUMN)
    assert layout
    try:
        (position,) = given_columns(table, "column", given)
    except (SpebertError, ValueError):
        raise SpebertError(
            f"{name} must name one column of {table.name}, which has "
            f"{', '.join(map(excerpt, table.columns[:20]))}.{suggestion(given, table.columns)}"
        ) from None
    if question.ranked or position in itertools.chain(
        layout.label_positions, *layout.text_positions
    ):
        raise SpebertError(
            f"{name} is read as the text or as people's labels. Name those with --text_column and "
            "--label_column."
        )
    by_line = {row.line: cell_text(row.values[position]).strip() for row in table.rows()}
    cells = [by_line[example.line] for example in examples]
    if question.several:  # A blank cell gives none of the labels, as `predict` writes it.
        separator = separators.separator_for(cells, labels, layout.label_separator)
        layout = dataclasses.replace(layout, label_separator=separator)
        cells = [cell or "[]" for cell in cells]
    answers = machine_answers(type(question), cells, layout, labels, None)
    if answers.count(None) == len(answers):
        raise SpebertError(f"{name} holds no {question.noun} for any of the labelled rows.")
    if labels:
        answers = list(map(spelling_of(answers, split, labels, trained).__getitem__, answers))
        check_shares_a_label(name, labels_in(answers) or labels, set(labels))
    return Entrant(name, answers)
