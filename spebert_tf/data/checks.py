"""Checks of rows that can be read, but may not mean what they seem to."""

import collections
import logging
import shlex
from collections.abc import Sequence

import numpy as np

from spebert_tf.core.errors import SpebertError, excerpt, some
from spebert_tf.data import examples
from spebert_tf.data.examples import Example, Split
from spebert_tf.data.questions import separators
from spebert_tf.data.questions.base import Value
from spebert_tf.data.questions.spelling import MISSING_CODE
from spebert_tf.data.tables.cells import parse_number

_log = logging.getLogger(__name__)


def check_training_rows(split: Split) -> None:
    if split.kind.exclusive or split.kind.numeric:
        stray_numbers(split)
    if split.kind.exclusive or split.kind.several:
        _rare_labels(split)
    if split.kind.exclusive:
        _hidden_label_sets(split)


def _lines(split: Split, rows: Sequence[Example]) -> str:
    return f"{split.table.grid.unit} {some(example.line for example in rows)}"


def _warn(split: Split, rows: Sequence[Example], finding: str, remedy: str) -> None:
    _log.warning("%s: %s (%s). %s", split.table.name, finding, _lines(split, rows), remedy)


def refuse_codes(split: Split, known: tuple[float, float] | None = None) -> None:
    """Stops at a code for "no answer" among scores, unless the `known` range has room for it."""
    strays, low, high = _strays(split, least_share=0)
    codes = {c: v for c, v in strays.items() if MISSING_CODE.fullmatch(f"{v:.15g}")}
    if codes := {c: v for c, v in codes.items() if not (known and known[0] <= v <= known[1])}:
        rows, finding, listing = _worded(split, codes, low, high)
        ends = f"{min(low, *codes.values()):.15g},{max(high, *codes.values()):.15g}"
        raise SpebertError(
            f"{split.table.name}: {finding} ({_lines(split, rows)}). To leave them out, pass "
            f"--missing_values={listing}. If they are real, train with --score_range={ends}."
        )


def stray_numbers(split: Split) -> None:
    """Such a code among labels, or a slip that is far from nearly every other number."""
    strays, low, high = _strays(split, least_share=0.02)
    if strays:
        rows, finding, listing = _worded(split, strays, low, high)
        _warn(split, rows, finding, f"To leave them out, pass --missing_values={listing}.")


def _strays(split: Split, *, least_share: float) -> tuple[dict[Value, float], float, float]:
    """Also the range of the other numbers, without this share of them at each end."""
    cells = collections.Counter(example.answer for example in split.examples)
    numbers = {cell: parse_number(str(cell)) for cell in cells if cell is not None}
    if None in numbers.values():
        return {}, 0, 0
    value_of = {cell: float(number or 0) for cell, number in numbers.items()}
    codes = {cell for cell, value in value_of.items() if MISSING_CODE.fullmatch(f"{value:.15g}")}
    rest = [cell for cell in value_of if cell not in codes]
    if len(rest) < 3:
        return {}, 0, 0
    values = np.repeat([value_of[cell] for cell in rest], [cells[cell] for cell in rest])
    low = float(np.quantile(values, least_share, method="higher"))
    high = float(np.quantile(values, 1 - least_share, method="lower"))

    def is_stray(cell: object, value: float) -> bool:
        distance = max(low - value, value - high)
        if cell in codes:
            return bool(distance >= high - low or (value < 0 <= values.min() and high - low > 2))
        return isinstance(cell, float) and bool(distance > 10 * (high - low))

    return {c: v for c, v in value_of.items() if low < high and is_stray(c, v)}, low, high


def _worded(
    split: Split, strays: dict[Value, float], low: float, high: float
) -> tuple[list[Example], str, str]:
    rows = [example for example in split.examples if example.answer in strays]
    listing = ",".join(f"{value:.15g}" for value in sorted(strays.values())[:10])
    finding = f"{len(rows):,} rows have {listing}, where the others run from {low:g} to {high:g}"
    return rows, finding, listing


def _rare_labels(split: Split) -> None:
    counts = collections.Counter(label for e in split.examples for label in e.labels)
    rare = {label: e.line for e in split.examples for label in e.labels if counts[label] == 1}
    if rare:
        places = (f"{excerpt(label)} ({split.table.grid.unit} {n})" for label, n in rare.items())
        lines = ",".join(map(str, sorted(set(rare.values()))[:10]))
        _log.warning(
            "%s: labels with one row only, perhaps mistyped: %s. To leave out rows that are no "
            "data, such as further header rows, pass --skip_rows=%s.",
            split.table.name, some(places), lines,
        )  # fmt: skip


def _hidden_label_sets(split: Split) -> None:
    """Signs that rows with one label each were meant to have several."""
    labels = {str(example.answer) for example in split.examples}
    known = set(map(separators.key_of, labels))
    for separator in "|;,#/+&":
        split_up = {label: label.split(separator) for label in labels if separator in label}
        joined = {
            label
            for label, own in split_up.items()
            if known.issuperset(map(separators.key_of, own))
        }
        if rows := [example for example in split.examples if example.answer in joined]:
            finding = (
                f"{excerpt(min(joined))} is read as one label, though its parts are labels too"
            )
            _warn(
                split,
                rows,
                finding,
                f"For several labels a row, pass --label_separator={shlex.quote(separator)}.",
            )
    groups = examples.conflicts(split.examples)
    if len(groups) > max(2, 0.02 * len(split.examples)):
        finding = f"{len(groups):,} texts are repeated with different labels"
        remedy = "To learn all the labels of each, pass --problem_type=multi_label to `train`."
        _warn(split, [example for group in groups for example in group], finding, remedy)
