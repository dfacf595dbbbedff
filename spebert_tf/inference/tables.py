"""Predictions, explanations and embeddings for whole tables, streamed from file to file."""

import collections
import itertools
import logging
import pickle
import shlex
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from spebert_tf.core.errors import excerpt
from spebert_tf.core.progress import chunks, progress_bar
from spebert_tf.core.settings.groups import TableSettings
from spebert_tf.data import frames
from spebert_tf.data.columns.finding import Columns, Schema, find_columns
from spebert_tf.data.columns.layout import FileLayout
from spebert_tf.data.lists import EXAMPLES_AT_ONCE
from spebert_tf.data.tables.rows import Row, cell_text
from spebert_tf.data.tables.table import Table
from spebert_tf.data.tables.writing import InMemory, matrix_writer
from spebert_tf.inference.answers import Answers, Policy
from spebert_tf.inference.prediction_file import (
    Chunk,
    aspects_in_cells,
    holds_lists,
    in_cells,
    write_predictions,
)
from spebert_tf.inference.predictor import Predictor
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.trust import drift, promises

_log = logging.getLogger(__name__)
_EXPLAINED_AT_ONCE = 128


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
                    each = [aspects_in_cells(each[0], own, columns, table.columns)]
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
        explaining.insert(0, "aspects" if holds_lists(path) else "clauses")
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
