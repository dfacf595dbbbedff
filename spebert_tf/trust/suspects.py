"""Rows that are probably mislabelled, going by predictions that did not see them."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from spebert_tf.tables.writing import row_writer
from spebert_tf.trust.assessment import Assessment


class Suspect(NamedTuple):
    row: int
    text: str
    label: str
    suggested: str
    confidence: float  # That the suggestion is right, given that it or the label is.


def find_suspects(assessed: Assessment) -> list[Suspect]:
    """Every row whose prediction differs from its label, the most suspect first."""
    gold, outputs = assessed.gold, assessed.outputs.astype(float)
    if gold.ndim == 1:
        suggested = outputs.argmax(axis=1)
        own = outputs[np.arange(len(gold)), gold.astype(int)]
        odds = outputs.max(axis=1) / np.maximum(own, 1e-30)
    else:
        suggested = outputs > 0.5
        against = np.abs(outputs - gold).max(axis=1)
        odds = against / np.maximum(1 - against, 1e-30)
    order = np.argsort(-odds, kind="stable")[: np.count_nonzero(odds > 1)]
    labels, suggestions = (assessed.target.spell(values[order]) for values in (gold, suggested))
    return [
        Suspect(
            int(assessed.rows[index]),
            " / ".join(assessed.texts[index]),
            str(label),
            str(suggestion),
            round(float(odds[index] / (1 + odds[index])), 6),
        )
        for index, label, suggestion in zip(order, labels, suggestions, strict=True)
    ]


def write_suspects(path: Path, suspects: list[Suspect]) -> None:
    with row_writer(path, Suspect._fields, warn=False) as write:
        for suspect in suspects:
            write(suspect)
