"""Opens what is compared, a model or a file's column, and takes its answers to the rows."""

import contextlib
import dataclasses
import itertools
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from spebert_tf.apps.comparison.matchup import (
    Entrant,
    check_shares_a_label,
    labels_in,
    spelling_of,
)
from spebert_tf.apps.comparison.settings import CompareSettings
from spebert_tf.core.errors import SpebertError, excerpt, suggestion
from spebert_tf.core.progress import progress_bar
from spebert_tf.data.columns.finding import Schema, find_columns, given_columns
from spebert_tf.data.columns.layout import FileLayout
from spebert_tf.data.examples import Example, Split
from spebert_tf.data.questions import match, separators
from spebert_tf.data.questions.base import Question, Value
from spebert_tf.data.reading import machine_answers
from spebert_tf.data.tables.rows import cell_text
from spebert_tf.inference import loading
from spebert_tf.inference.answers import Policy
from spebert_tf.inference.predictor import Predictor
from spebert_tf.models.hub.encoders import EncoderFiles, model_folder
from spebert_tf.models.hub.stored import MODEL_FILE
from spebert_tf.models.stored.spec import HeadSpec, ModelSpec
from spebert_tf.runs import outcome
from spebert_tf.runs.config import read_config
from spebert_tf.runs.folder import METRICS_FILE

COLUMN = "column:"
Texts = Sequence[tuple[str, ...]]


class Opened(NamedTuple):
    name: str
    source: str  # As `loading.located` gives it.
    predictor: Predictor
    head: HeadSpec

    @property
    def layout(self) -> FileLayout | None:
        return FileLayout.from_json(self.head.file_layout)

    def check_kind(self, question: Question, other: str) -> None:
        are_sets = self.head.question.several and question.several
        if self.head.question.kind != question.kind and not are_sets:
            theirs, ours = (
                self.head.question.problem_types[self.head.is_pair],
                question.problem_types[0],
            )
            raise SpebertError(
                f"{self.name} is a model for {theirs}, and {other} for {ours}, so they cannot be "
                "compared. An encoder needs `spebert train` first."
            )

    def check_labels(self, split: Split, labels: Sequence[str]) -> None:
        if labels:
            spelling = spelling_of(self.head.labels, split, labels, self.layout)
            check_shares_a_label(self.name, labels_in(spelling.values()), set(labels))

    def own_texts(
        self, split: Split, examples: Sequence[Example], settings: CompareSettings
    ) -> Texts | None:
        """The rows' texts, if it was trained on other columns, or reads markup otherwise."""
        head, layout = self.head, split.layout
        assert layout
        reads_alike = self.predictor.raw_text == layout.raw_text
        if head.text_columns in ((), split.text_columns) and reads_alike:
            return None
        names = head.text_columns or split.text_columns
        schema = Schema(head.reads_pairs(settings), trained_on=names, layout=self.layout)
        columns = find_columns(split.table, settings, schema)
        by_line = {row.line: columns.texts_of(row) for row in split.table.rows()}
        return [by_line[example.line] for example in examples]

    def has_seen(self, marks: np.ndarray) -> np.ndarray:
        seen = self.predictor.seen
        return np.isin(marks, np.union1d(seen.learnt, seen.tuned))

    def failure(self) -> str | None:
        """Why its run is no result."""
        folder = Path(self.source)
        run = folder.parent if folder.name == "model" else folder
        config = read_config(run) if (run / METRICS_FILE).is_file() else None
        return outcome.failure(config.command, config.training) if config else None

    def cautions(self) -> Iterator[str]:
        if not self.predictor.seen.is_whole:
            yield f"{self.name} does not remember its training rows. Any among these flatter it."
        if reason := self.failure():
            yield f"{self.name} did not learn, and is no result: {reason}. {outcome.REMEDY}"

    def entrant(
        self, texts: Texts, split: Split, labels: Sequence[str], *, none_label: str | None
    ) -> Entrant:
        """Its answers are those of `predict`."""
        head, answers = self.head, list[Value | None]()
        policy = Policy(none_label=none_label if head.familiarity else None)
        self.predictor.vectors(texts[:1])  # The first call is the slow one.
        started = time.perf_counter()
        if head.question.ranked:
            answers += _ranks(self.predictor, texts)
        else:
            with progress_bar(self.name, len(texts), "rows") as bar:
                for chunk in self.predictor.answers(texts, policy, head=head.name):
                    answers += chunk.fields[head.question.field]
                    bar.update(len(chunk.rows))
        speed = len(texts) / (time.perf_counter() - started)
        if labels:
            answers = list(
                map(spelling_of(answers, split, labels, self.layout).__getitem__, answers)
            )
        return Entrant(self.name, answers, size_in_bytes(self.source), speed, not self.failure())


def short_names(models: Sequence[str]) -> list[str]:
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


def open_entrant(
    name: str, model: str, settings: CompareSettings, stack: contextlib.ExitStack
) -> Opened:
    source = loading.located(model)
    fusion = _fusion_of(source, settings.fusion) if settings.fusion else None
    predictor = loading.load(
        source, parser=settings.parser, raw_text=settings.raw_text, fusion=fusion
    )
    spec = stack.enter_context(predictor).spec
    return Opened(name, source, predictor, spec.head(settings.head if spec.heads[1:] else None))


def _fusion_of(source: str, named: str) -> str | None:
    """Which of the layers that the user has `named` is for this model, if it has one of its own."""
    folder = model_folder(Path(source))
    if not ((folder / MODEL_FILE).is_file() and (spec := ModelSpec.read(folder)).own_layer):
        return None
    if "," not in named:
        return named
    return next((each for each in named.split(",") if each == spec.fusion), None)


def leading(opened: Sequence[Opened]) -> Opened | None:
    """The model in whose way the file is read: the first that was trained on one."""
    trained = [own for own in opened if own.layout and own.layout.width]
    if not opened:
        return None
    lead = (trained or opened)[0]
    for own in opened:
        own.check_kind(lead.head.question, lead.name)
    return lead


def _ranks(predictor: Predictor, pairs: Texts) -> list[float]:
    questions, replies = (predictor.encode(side) for side in zip(*pairs, strict=True))
    return list(match.ranks(match.pair_ids(pairs), questions, replies).tolist())


def size_in_bytes(source: str) -> int:
    """Of the files that make up the model."""
    folder = EncoderFiles.named(source).folder
    return sum(path.stat().st_size for path in folder.iterdir() if path.is_file())


def column_entrant(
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
