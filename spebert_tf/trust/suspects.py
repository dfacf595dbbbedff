"""Rows that are probably mislabelled, going by predictions that did not see them."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from spebert_tf.data.tables.writing import row_writer
from spebert_tf.trust.assessment import Assessment

_FEWEST_ROWS = 3  # Of a label. With fewer, the model that judges one may have seen none.


class Suspect(NamedTuple):
    row: int
    text: str
    label: str
    suggested: str
    confidence: float  # That the suggestion is right, given that it or the label is.


def find_suspects(assessed: Assessment) -> list[Suspect]:
    """The rows with strong evidence against their label, the most suspect first.

    A model that is often wrong disagrees with many good labels, but seldom at long odds. The odds
    must also hold with the labels' frequencies taken out, or a rare label would be doubted for
    being rare. The best of many rivals wins more often by chance, so more labels need longer odds.
    """
    gold, outputs = (
        assessed.rows.gold,
        np.clip(assessed.rows.values.astype(float), 1e-12, 1 - 1e-12),
    )
    least_odds = 2 + np.sqrt(outputs.shape[1])
    if gold.ndim == 1:
        odds, suggested = _odds_of_the_rival(gold.astype(int), outputs), outputs.argmax(axis=1)
    else:
        by_label = _odds_of_the_opposite(gold > 0, outputs)
        odds = by_label.max(axis=1)
        suggested = (outputs > 0.5) | ((gold > 0) & (by_label < least_odds))
    order = np.argsort(-odds, kind="stable")[: np.count_nonzero(odds >= least_odds)]
    labels, suggestions = (assessed.question.spell(values[order]) for values in (gold, suggested))
    return [
        Suspect(
            int(assessed.rows.ids[index]),
            " / ".join(assessed.texts[index]),
            str(label),
            str(suggestion),
            round(float(odds[index] / (1 + odds[index])), 6),
        )
        for index, label, suggestion in zip(order, labels, suggestions, strict=True)
    ]


def _odds_of_the_rival(gold: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """The likeliest label's against each row's own, [rows]."""
    rival, priors = outputs.argmax(axis=1), outputs.mean(axis=0)
    odds = outputs.max(axis=1) / outputs[np.arange(len(gold)), gold]
    fair = np.minimum(odds, odds * priors[gold] / priors[rival])
    return np.where(np.bincount(gold)[gold] >= _FEWEST_ROWS, fair, 0)


def _odds_of_the_opposite(gold: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """That a given label does not apply, or that a missing one does, [rows, labels]."""
    odds, priors = (
        np.where(gold, (1 - chances) / chances, chances / (1 - chances))
        for chances in (outputs, outputs.mean(axis=0))
    )
    return np.where(gold.sum(axis=0) >= _FEWEST_ROWS, np.minimum(odds, odds / priors), 0)


def write_suspects(path: Path, each: Mapping[str, list[Suspect]], *, by_question: bool) -> None:
    """`each` is by the question's name."""
    columns = (*Suspect._fields, *["question"] * by_question)
    with row_writer(path, columns, warn=False) as write:
        for name, suspects in each.items():
            for suspect in suspects:
                write((*suspect, name)[: len(columns)])
