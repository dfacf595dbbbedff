"""Predictions, explanations and embeddings for whole tables, streamed from file to file."""

import collections
import itertools
import logging
import math
import pickle
import shlex
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from spebert_tf.core.errors import SpebertError, excerpt
from spebert_tf.core.progress import chunks, progress_bar
from spebert_tf.core.settings.groups import TableSettings
from spebert_tf.data import frames
from spebert_tf.data.cleaning import located
from spebert_tf.data.columns.finding import Columns, Schema, find_columns
from spebert_tf.data.columns.layout import FileLayout
from spebert_tf.data.columns.names import of_question
from spebert_tf.data.lists import EXAMPLES_AT_ONCE
from spebert_tf.data.questions.number import Number
from spebert_tf.data.questions.separators import spell_set
from spebert_tf.data.tables.rows import Column, Row, cell_text
from spebert_tf.data.tables.table import Table
from spebert_tf.data.tables.writing import InMemory, chunk_writer, distinct_names, matrix_writer
from spebert_tf.inference.answers import Answers, Policy
from spebert_tf.inference.aspects import Aspect
from spebert_tf.inference.explaining.evidence import Phrase
from spebert_tf.inference.predictor import Predictor
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.trust import drift, promises

Entries = Sequence[dict[str, Any]]
Chunk = tuple[
    Sequence[Column], Sequence[Answers]
]  # Some rows' own columns, and each head's answers.
_log = logging.getLogger(__name__)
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
_EXPLAINED_AT_ONCE = 128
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


def _aspects_in_cells(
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


# How the columns that hold lists are spelled in a format that has none.
_LISTS: dict[str, Callable[[Any], str]] = {
    "accepted_labels": spell_set,
    "evidence": spell_evidence,
    "nearest": spell_nearest,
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
    has_lists, written = _has_lists(path), 0
    with chunk_writer(path, names) as write:
        for own, each in results:
            numbers = range(written + 1, written + len(each[0].rows) + 1)
            columns = [numbers, *own]
            for answers, (_, extras), labels in zip(each, heads, marked, strict=True):
                columns += _answer_columns(answers, labels, has_lists)
                columns += [_extra_column(answers, name, has_lists) for name in extras]
            write(columns)
            written += len(numbers)


def _has_lists(path: str | Path | InMemory | None) -> bool:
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


def _row_chunks(table: Table, title: str, size: int = EXAMPLES_AT_ONCE) -> Iterator[list[Row]]:
    with progress_bar(title, None, "rows") as bar:
        for chunk in chunks(table.rows(), size, lambda row: map(cell_text, row.values)):
            yield chunk
            bar.update(len(chunk))


def predict_table(
    predictor: Predictor,
    table: Table,
    columns: Columns,
    path: str | InMemory | None,
    *,
    head: str | None,
    explain: bool = False,
    policy: Policy,
    model_dir: str,
    kept: Sequence[int] | None = None,
    label_columns: bool = False,
) -> None:
    """`kept` are the positions of the input's columns to repeat; by default all."""
    positions = range(len(table.columns)) if kept is None else kept
    heads = predictor.spec.asked(head)
    asked = list(zip(heads, policy._replace(wants_familiarity=True).for_each(heads), strict=True))
    tallies, counts = list(map(drift.Census, heads)), [collections.Counter[str]() for _ in heads]

    def predicted() -> Iterator[Chunk]:
        for rows in _row_chunks(
            table, "Predicting", _EXPLAINED_AT_ONCE if explain else EXAMPLES_AT_ONCE
        ):
            texts = list(map(columns.texts_of, rows))
            for each in predictor.answers_to(texts, asked, explain=explain):
                own, rows = rows[: len(each[0].rows)], rows[len(each[0].rows) :]
                for tally, answers in zip(tallies, each, strict=True):
                    tally.add(answers.rows)
                if explain:
                    each = [in_cells(answers, own, columns, table.columns) for answers in each]
                if predictor.spec.aspects:
                    each = [_aspects_in_cells(each[0], own, columns, table.columns)]
                yield [[row.values[position] for row in own] for position in positions], each

    def settled(index: int, answers: Answers) -> Answers:
        if asked[index][1].promises and tallies[index].has_drifted:
            answers = answers.after_drift(asked[index][1])
        own = counts[index]
        own["rows"] += len(answers.rows)
        for name in ("accepted", "flagged", "unreadable", "blank", "truncated"):
            own[name] += sum(answers.fields.get(name, ()))
        own["overlong"] += int(answers.rows.overlong.sum())
        own["unfamiliar"] += int(np.sum(answers.rows.unfamiliar & ~answers.rows.blank))
        return answers

    # Nothing is promised of a row until all have been seen.
    found = _held_back(predicted(), path) if policy.promises else predicted()
    results = ((own, list(itertools.starmap(settled, enumerate(each)))) for own, each in found)
    explaining = _explaining_columns(predictor) if explain else []
    if predictor.spec.aspects:
        explaining.insert(0, "aspects" if _has_lists(path) else "clauses")
    added = [(spec, ["truncated", *_policy_columns(spec, own), *explaining]) for spec, own in asked]
    own_names = [table.columns[position] for position in positions]
    write_predictions(path, added, own_names, results, label_columns=label_columns)
    if not counts[0]:
        _log.warning("%s has no rows, so nothing was predicted", table.name)
        return
    _log_texts(counts[0], policy)
    for (spec, own), tally, counted in zip(asked, tallies, counts, strict=True):
        if heads[1:] and (own.promises or own.none_label or tally.has_drifted):
            _log.info("For the question %s:", excerpt(spec.name))
        _log_counts(counted, spec, own)
        if tally.has_drifted:
            _warn_of_drift(tally, own, name=table.name, model_dir=model_dir)
        elif spec.calibration and own.promises:
            _log.info("%s", spec.calibration.standing)


def predict_frame(
    predictor: Predictor,
    data: Any,
    settings: TableSettings,
    *,
    head: str | None,
    explain: bool,
    policy: Policy,
) -> Any:
    """A data frame with the columns that a file would get."""
    spec, table = predictor.spec.asked(head)[0], frames.table_of_columns("the frame", data)
    layout, written = FileLayout.from_json(spec.file_layout), InMemory()
    schema = Schema(spec.reads_pairs(settings), trained_on=spec.text_columns, layout=layout)
    columns = find_columns(table, settings, schema)
    _log.info("Reading the frame; %s", columns.describe(table))
    predict_table(
        predictor, table, columns, written,
        head=head, explain=explain, policy=policy, model_dir="MODEL", kept=(),
    )  # fmt: skip
    return frames.with_added(data, written)


def _held_back(results: Iterable[Chunk], path: str | InMemory | None) -> Iterator[Chunk]:
    """Yields the first chunk only after the last is made. They wait in a file without a name."""
    with tempfile.TemporaryFile(dir=Path(path).parent if isinstance(path, str) else None) as file:
        for own, answers in results:
            pickle.dump((own, [each.without_vectors() for each in answers]), file)
        end = file.tell()
        file.seek(0)
        while file.tell() < end:
            yield pickle.load(file)


def _policy_columns(head: HeadSpec, policy: Policy) -> list[str]:
    names = ["familiarity"] if policy.none_label is not None else []
    if policy.min_precision is not None:
        names += head.question.promised_columns
    return [*names, "flagged"] if policy.min_recall is not None else names


def _explaining_columns(predictor: Predictor) -> list[str]:
    pooling = ["pooled_words", "gate_weight", "empty_mask"] if predictor.spec.needs_parts else []
    return [*pooling, "evidence", *(["nearest"] if predictor.training_rows else [])]


def _warn_of_drift(tally: drift.Census, policy: Policy, *, name: str, model_dir: str) -> None:
    withdrawn = ["no row is accepted"] * (policy.min_precision is not None)
    withdrawn += ["every row is flagged"] * (policy.min_recall is not None)
    _log.warning(
        "%s So %s. To restore its promises, label about 200 of them, drawn at random, and run: "
        "spebert calibrate --model_dir=%s --input_file=SAMPLE --output_dir=CALIBRATED%s",
        tally.describe(name), " and ".join(withdrawn) or "its scores say nothing about them",
        shlex.quote(model_dir), " --none_label=none" if tally.head.question.exclusive else "",
    )  # fmt: skip


def _shares(counts: collections.Counter[str]) -> dict[str, str]:
    return {name: f"{count:,} of {counts['rows']:,} rows" for name, count in counts.items()}


def _log_counts(counts: collections.Counter[str], head: HeadSpec, policy: Policy) -> None:
    shares = _shares(counts)
    if policy.none_label is not None:
        _log.info("%s fit no label", shares["unfamiliar"])
    if policy.min_precision is not None and head.labels:
        _log.info("Accepted %s at --min_precision=%g", shares["accepted"], policy.min_precision)
    if policy.min_recall is not None:
        _log.info("Flagged %s at --min_recall=%g", shares["flagged"], policy.min_recall)


def _log_texts(counts: collections.Counter[str], policy: Policy) -> None:
    counts["unreadable"] -= counts["blank"]
    shares = _shares(counts)
    if counts["truncated"]:
        _log.warning("%s were cut, so the model read only their start", shares["truncated"])
    if counts["overlong"] and policy.promises:
        _log.warning("%s %s", shares["overlong"], promises.OVERLONG)
    if counts["blank"]:
        _log.warning("%s have a blank text, so their predictions are empty", shares["blank"])
    if counts["unreadable"]:
        _log.warning(
            "%s are mostly unknown tokens, so their predictions mean little", shares["unreadable"]
        )


def embed_table(
    predictor: Predictor, table: Table, columns: Columns, path: Path
) -> tuple[int, int]:
    """Writes a `.npy` file with one row for each of the table's, and returns its shape."""
    shape = (sum(1 for _ in table.rows()), predictor.encode([]).shape[1])
    with matrix_writer(path, shape) as write:
        for chunk in _row_chunks(table, "Embedding"):
            write(predictor.encode(columns.texts_of(row)[0] for row in chunk))
    return shape
