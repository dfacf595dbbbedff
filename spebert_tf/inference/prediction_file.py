"""Spells a model's answers as the columns and cells of `predict`'s output."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from spebert_tf.core.errors import SpebertError
from spebert_tf.data.cleaning import located
from spebert_tf.data.columns.finding import Columns
from spebert_tf.data.columns.names import of_question
from spebert_tf.data.questions.number import Number
from spebert_tf.data.questions.separators import spell_set
from spebert_tf.data.tables.rows import Column, Row, cell_text
from spebert_tf.data.tables.writing import InMemory, chunk_writer, distinct_names
from spebert_tf.inference.answers import Answers
from spebert_tf.inference.aspects import Aspect
from spebert_tf.inference.explaining.evidence import Phrase
from spebert_tf.models.stored.spec import HeadSpec

Entries = Sequence[dict[str, Any]]
# Some rows' own columns, and each head's answers.
Chunk = tuple[Sequence[Column], Sequence[Answers]]
# The optional columns that are not simply a field of `Answers`.
_COLUMNS: dict[str, Callable[[Answers], Column]] = {
    "low": lambda a: _numbers(a, [ends and ends[0] for ends in a.fields["interval"]]),
    "high": lambda a: _numbers(a, [ends and ends[1] for ends in a.fields["interval"]]),
    "clauses": lambda a: list(map(_spell_aspects, a.fields["aspects"])),
    "pooled_words": lambda a: list(map(" ".join, a.fields["pooled_words"])),
    "gate_weight": lambda a: _numbers(a, a.fields["gate_weight"]),
    "confidence": lambda a: _numbers(a, a.fields["confidence"]),
    "familiarity": lambda a: _numbers(a, a.fields["familiarity"]),
}
_WITH_LISTS = (".jsonl", ".parquet")


def in_cells(
    answers: Answers, rows: Sequence[Row], columns: Columns, names: Sequence[str]
) -> Answers:
    """With `evidence` and `nearest` as JSON, and offsets that count in the file's own cells."""
    fields = {
        "evidence": [
            [entry for phrase in phrases for entry in _located(phrase, row, columns, names)]
            for phrases, row in zip(answers.fields["evidence"], rows, strict=True)
        ]
    }
    if "nearest" in answers.fields:
        fields["nearest"] = [[each.to_json() for each in own] for own in answers.fields["nearest"]]
    return answers.adding(**fields)


def _located(
    phrase: Phrase, row: Row, columns: Columns, names: Sequence[str]
) -> Iterator[dict[str, Any]]:
    """The model read the cells cleaned, and joined by spaces. A phrase may run over two."""
    has_several = sum(map(len, columns.texts)) > 1
    first = 0  # Of a cell, in the joined text.
    for position in columns.texts[phrase.text_index or 0]:
        cell = cell_text(row.values[position])
        read, indent = columns.read(cell), len(cell) - len(cell.lstrip())
        start, end = max(phrase.start - first, 0), min(phrase.end - first, len(read))
        if start < end:
            start, end = (indent + at for at in located(cell.strip(), read, start, end))
            entry = Phrase(
                cell[start:end], start, end, phrase.weight, phrase.label, phrase.text_index
            )
            yield entry.to_json() | ({"column": names[position]} if has_several else {})
        first += len(read) + 1 if read else 0


def aspects_in_cells(
    answers: Answers, rows: Sequence[Row], columns: Columns, names: Sequence[str]
) -> Answers:
    """As `in_cells`. Of a clause that runs over two cells, the longer piece is given."""

    def entry(aspect: Aspect, row: Row) -> dict[str, Any]:
        pieces = _located(Phrase("", aspect.start, aspect.end, 0, None, None), row, columns, names)
        piece = max(pieces, key=lambda own: len(own["text"]), default={})
        place = ("text", "start", "end", "column")
        return aspect.to_json() | {key: piece[key] for key in place if key in piece}

    found = zip(answers.fields["aspects"], rows, strict=True)
    return answers.adding(aspects=[[entry(each, row) for each in own] for own, row in found])


def _spell_aspects(entries: Entries) -> str:
    return " | ".join(f"{_one_line(e['text'])} ({e['topic']}:{e['sentiment']})" for e in entries)


def _spell_evidence(entries: Entries) -> str:
    """For a cell that a person reads. It names the labels only if there are several."""
    has_several = len({entry["label"] for entry in entries}) > 1
    return " | ".join(
        f"{_one_line(e['text'])} ({e['label'] + ' ' if has_several else ''}{_short(e['weight'])})"
        for e in entries
    )


def _spell_nearest(entries: Entries) -> str:
    def answer(label: Any) -> str:
        return spell_set(label) if isinstance(label, tuple) else cell_text(label)

    return " | ".join(
        f"row {e['row']} ({answer(e['label'])}): {_one_line(e['text'])}" for e in entries
    )


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _short(weight: float) -> str:
    return f"{weight:+,.0f}" if abs(weight) >= 10 else f"{weight:+.2g}"


# How the columns that hold lists are spelled in a format that has none.
_LISTS: dict[str, Callable[[Any], str]] = {
    "accepted_labels": spell_set,
    "evidence": _spell_evidence,
    "nearest": _spell_nearest,
}


def write_predictions(
    path: str | Path | InMemory | None,
    heads: Sequence[tuple[HeadSpec, Sequence[str]]],
    own_names: Sequence[str],
    results: Iterable[Chunk],
    *,
    label_columns: bool = False,
) -> None:
    """Writes `row`, the input's own columns, and each head's prediction and extra columns.

    `label_columns` adds a 0/1 column for each label. The prediction of a blank text is left empty,
    with its probabilities.
    """
    if label_columns and not any(head.labels for head, _ in heads):
        raise SpebertError("--label_columns needs a model for labels, and this one gives numbers.")
    marked, added = [_in_file_order(head) if label_columns else [] for head, _ in heads], []
    for (head, extras), labels in zip(heads, marked, strict=True):
        ours = ["prediction", *(f"p_{label}" for label in head.labels), *extras]
        ours[1:1] = distinct_names(labels, ["row", *ours], "label_")
        added += [of_question(head.name, name) if heads[1:] else name for name in ours]
    own_names = [name or f"column_{position}" for position, name in enumerate(own_names, 1)]
    names = ["row", *distinct_names(own_names, ["row", *added], "input_"), *added]
    has_lists, written = holds_lists(path), 0
    with chunk_writer(path, names) as write:
        for own, each in results:
            numbers = range(written + 1, written + len(each[0].rows) + 1)
            columns = [numbers, *own]
            for answers, (_, extras), labels in zip(each, heads, marked, strict=True):
                columns += _answer_columns(answers, labels, has_lists)
                columns += [_extra_column(answers, name, has_lists) for name in extras]
            write(columns)
            written += len(numbers)


def holds_lists(path: str | Path | InMemory | None) -> bool:
    return isinstance(path, InMemory) or Path(path or "").suffix.lower() in _WITH_LISTS


def _extra_column(answers: Answers, name: str, has_lists: bool) -> Column:
    if name in _LISTS and not has_lists:
        return list(map(_LISTS[name], answers.fields[name]))
    return _COLUMNS[name](answers) if name in _COLUMNS else answers.fields[name]


def _in_file_order(head: HeadSpec) -> list[str]:
    """The labels, in the order of their columns if training's file had one for each."""
    names = (head.file_layout or {}).get("label_names", ())
    return list(dict.fromkeys([*(name for name in names if name in head.labels), *head.labels]))


def _answer_columns(answers: Answers, marked: Sequence[str], has_lists: bool) -> list[Column]:
    """The prediction, a 0/1 column for each of the `marked` labels, and the probabilities."""
    values, blank = answers.fields[answers.rows.head.question.field], answers.fields["blank"]
    if not answers.rows.head.labels:
        return [_numbers(answers, values)]
    sets = (value if isinstance(value, tuple) else (value,) for value in values)
    given = [None if empty else own for own, empty in zip(sets, blank, strict=True)]
    marks = [[None if own is None else int(label in own) for own in given] for label in marked]
    if "labels" in answers.fields:
        values = [own if own is None or has_lists else spell_set(own) for own in given]
    probabilities = answers.rows.values.astype(float).round(6)
    probabilities[np.flatnonzero(blank)] = np.nan
    return [values, *marks, probabilities]


def _numbers(answers: Answers, values: Sequence[Any]) -> np.ndarray:
    """Keeps their digits on any scale. A blank text, or a bound that is none, gets no number."""
    numbers = np.array(values, float)
    numbers[np.isinf(numbers) | answers.fields["blank"]] = math.nan
    return np.array(Number().spell(numbers))[:, None]
