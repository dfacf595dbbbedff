"""Predictions, explanations and embeddings for whole tables, streamed from file to file."""

import collections
import logging
import math
import pickle
import shlex
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from spebert_tf.core.errors import SpebertError
from spebert_tf.core.progress import chunks, progress_bar
from spebert_tf.core.settings.groups import TableSettings
from spebert_tf.data import frames
from spebert_tf.data.cleaning import located
from spebert_tf.data.columns.finding import Columns, Schema, find_columns
from spebert_tf.data.columns.layout import FileLayout
from spebert_tf.data.lists import EXAMPLES_AT_ONCE
from spebert_tf.data.questions.number import Number
from spebert_tf.data.questions.separators import spell_set
from spebert_tf.data.tables.rows import Column, Row, cell_text
from spebert_tf.data.tables.table import Table
from spebert_tf.data.tables.writing import InMemory, chunk_writer, distinct_names, matrix_writer
from spebert_tf.inference.answers import Answers, Policy
from spebert_tf.inference.explaining.evidence import Phrase
from spebert_tf.inference.predictor import Predictor
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.trust import drift, promises

Entries = Sequence[dict[str, Any]]
Chunk = tuple[Sequence[Column], Answers]  # Some rows' own columns, and their answers.
_log = logging.getLogger(__name__)
# The optional columns that are not simply a field of `Answers`.
_COLUMNS: dict[str, Callable[[Answers], Column]] = {
    "low": lambda a: _numbers(a, [ends and ends[0] for ends in a.fields["interval"]]),
    "high": lambda a: _numbers(a, [ends and ends[1] for ends in a.fields["interval"]]),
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
    head: HeadSpec,
    own_names: Sequence[str],
    results: Iterable[Chunk],
    *,
    extras: Sequence[str] = (),
    label_columns: bool = False,
) -> None:
    """Writes `row`, the input's own columns, the prediction, and the `extras`.

    `label_columns` adds a 0/1 column for each label. The prediction of a blank text is left empty,
    with its probabilities.
    """
    marked = _in_file_order(head) if label_columns else []
    ours = ["prediction", *(f"p_{label}" for label in head.labels), *extras]
    marked_names = distinct_names(marked, ["row", *ours], "label_")
    own_names = [name or f"column_{position}" for position, name in enumerate(own_names, 1)]
    own_names = distinct_names(own_names, ["row", *ours, *marked_names], "input_")
    names = ["row", *own_names, ours[0], *marked_names, *ours[1:]]
    has_lists = isinstance(path, InMemory) or Path(path or "").suffix.lower() in _WITH_LISTS
    written = 0
    with chunk_writer(path, names) as write:
        for own, answers in results:
            numbers = range(written + 1, written + len(answers.rows) + 1)
            more = [_extra_column(answers, name, has_lists) for name in extras]
            write([numbers, *own, *_answer_columns(answers, marked, has_lists), *more])
            written += len(numbers)


def _extra_column(answers: Answers, name: str, has_lists: bool) -> Column:
    if name in _LISTS and not has_lists:
        return list(map(_LISTS[name], answers.fields[name]))
    return _COLUMNS[name](answers) if name in _COLUMNS else answers.fields[name]


def _in_file_order(head: HeadSpec) -> list[str]:
    """The labels, in the order of their columns if training's file had one for each."""
    if not head.labels:
        raise SpebertError("--label_columns needs a model for labels, and this one gives numbers.")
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
    counts: collections.Counter[str] = collections.Counter()
    spec = predictor.spec.head(head)
    policy = policy.checked(spec)._replace(wants_familiarity=True)
    tally = drift.Tally(spec)

    def predicted() -> Iterator[Chunk]:
        for rows in _row_chunks(
            table, "Predicting", _EXPLAINED_AT_ONCE if explain else EXAMPLES_AT_ONCE
        ):
            texts = list(map(columns.texts_of, rows))
            for answers in predictor.answers(texts, policy, head=head, explain=explain):
                own, rows = rows[: len(answers.rows)], rows[len(answers.rows) :]
                tally.add(answers.rows)
                answers = in_cells(answers, own, columns, table.columns) if explain else answers
                yield [[row.values[position] for row in own] for position in positions], answers

    def results() -> Iterator[Chunk]:
        """Nothing is promised of a row until all have been seen."""
        for own, answers in _held_back(predicted(), path) if policy.promises else predicted():
            if policy.promises and tally.has_drifted:
                answers = answers.after_drift(policy)
            counts["rows"] += len(answers.rows)
            for name in ("accepted", "flagged", "unreadable", "blank", "truncated"):
                counts[name] += sum(answers.fields.get(name, ()))
            counts["overlong"] += int(answers.rows.overlong.sum())
            counts["unfamiliar"] += int(np.sum(answers.rows.unfamiliar & ~answers.rows.blank))
            yield own, answers

    extras = ["truncated", *_policy_columns(spec, policy)]
    if explain:
        extras += _explaining_columns(predictor)
    own_names = [table.columns[position] for position in positions]
    write_predictions(path, spec, own_names, results(), extras=extras, label_columns=label_columns)
    if not counts:
        _log.warning("%s has no rows, so nothing was predicted", table.name)
        return
    _log_counts(counts, spec, policy)
    if tally.has_drifted:
        _warn_of_drift(tally, policy, name=table.name, model_dir=model_dir)
    elif spec.calibration and policy.promises:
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
    spec, table = predictor.spec.head(head), frames.table_of_columns("the frame", data)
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
            pickle.dump((own, answers.without_vectors()), file)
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


def _warn_of_drift(tally: drift.Tally, policy: Policy, *, name: str, model_dir: str) -> None:
    withdrawn = ["no row is accepted"] * (policy.min_precision is not None)
    withdrawn += ["every row is flagged"] * (policy.min_recall is not None)
    _log.warning(
        "%s So %s. To restore its promises, label about 200 of them, drawn at random, and run: "
        "spebert calibrate --model_dir=%s --input_file=SAMPLE --output_dir=CALIBRATED%s",
        tally.describe(name), " and ".join(withdrawn) or "its scores say nothing about them",
        shlex.quote(model_dir), " --none_label=none" if tally.head.question.exclusive else "",
    )  # fmt: skip


def _log_counts(counts: collections.Counter[str], head: HeadSpec, policy: Policy) -> None:
    counts["unreadable"] -= counts["blank"]
    shares = {name: f"{count:,} of {counts['rows']:,} rows" for name, count in counts.items()}
    if policy.none_label is not None:
        _log.info("%s fit no label", shares["unfamiliar"])
    if policy.min_precision is not None and head.labels:
        _log.info("Accepted %s at --min_precision=%g", shares["accepted"], policy.min_precision)
    if policy.min_recall is not None:
        _log.info("Flagged %s at --min_recall=%g", shares["flagged"], policy.min_recall)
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
