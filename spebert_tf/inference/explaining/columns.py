"""Explanations as the columns of a file of predictions."""

from collections.abc import Iterator, Sequence
from typing import Any

from spebert_tf.data.columns import Columns
from spebert_tf.inference.answers import Answers
from spebert_tf.inference.explaining.evidence import Phrase
from spebert_tf.tables.rows import Row, cell_text
from spebert_tf.targets.label_set import spell_set

Entries = Sequence[dict[str, Any]]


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
    """The model read the cells stripped, and joined by spaces. A phrase may run over two."""
    has_several = sum(map(len, columns.texts)) > 1
    first = 0  # Of a cell, in the joined text.
    for position in columns.texts[phrase.text_index or 0]:
        cell = cell_text(row.values[position])
        length, indent = len(cell.strip()), len(cell) - len(cell.lstrip())
        start, end = max(phrase.start - first, 0), min(phrase.end - first, length)
        if start < end:
            start, end = start + indent, end + indent
            entry = Phrase(
                cell[start:end], start, end, phrase.weight, phrase.label, phrase.text_index
            )
            yield entry.to_json() | ({"column": names[position]} if has_several else {})
        first += length + 1 if length else 0


def spell_evidence(entries: Entries) -> str:
    """For a cell that a person reads. It names the labels only if there are several."""
    has_several = len({entry["label"] for entry in entries}) > 1
    return " | ".join(
        f"{_one_line(e['text'])} ({e['label'] + ' ' if has_several else ''}{_short(e['weight'])})"
        for e in entries
    )


def spell_nearest(entries: Entries) -> str:
    def answer(label: Any) -> str:
        return spell_set(label) if isinstance(label, tuple) else cell_text(label)

    return " | ".join(
        f"row {e['row']} ({answer(e['label'])}): {_one_line(e['text'])}" for e in entries
    )


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _short(weight: float) -> str:
    return f"{weight:+,.0f}" if abs(weight) >= 10 else f"{weight:+.2g}"
