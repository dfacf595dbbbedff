"""Which labels a model takes for which."""

import collections
from typing import NamedTuple

import numpy as np

from spebert_tf.trust.assessment import Assessment

_MOST_LABELS = 16


class Matrix(NamedTuple):
    columns: list[str]  # The rows' labels, and perhaps a last column for all the others.
    counts: list[list[int]]


def mistaken_rows(assessed: Assessment) -> dict[tuple[int, int], list[int]]:
    """For each true label and each label that was given in its place, the rows' indices."""
    gold, predicted = assessed.gold, assessed.predicted
    pairs = collections.defaultdict(list)
    if gold.ndim == 1:
        for index in np.flatnonzero(gold != predicted).tolist():
            pairs[int(gold[index]), int(predicted[index])].append(index)
    else:
        for index, (true, given) in enumerate(zip(gold > 0, predicted, strict=True)):
            for missed in np.flatnonzero(true & ~given):
                for wrong in np.flatnonzero(given & ~true):
                    pairs[int(missed), int(wrong)].append(index)
    return pairs


def matrix(assessed: Assessment) -> Matrix:
    """Of many labels, those of the commonest errors, so that both sides of a pair are in it."""
    labels, by_class = assessed.target.labels, assessed.scores["per_class"]
    errors = collections.Counter({p: len(rows) for p, rows in mistaken_rows(assessed).items()})
    shown = list(range(len(labels)))
    if len(labels) > _MOST_LABELS:
        confused = [label for pair, _ in errors.most_common() for label in pair]
        shown = list(dict.fromkeys(confused + shown))[:_MOST_LABELS]
    counts = []
    for true in shown:
        own = by_class[labels[true]]
        row = [errors[true, given] for given in shown]
        elsewhere = sum(count for (label, _), count in errors.items() if label == true) - sum(row)
        row[shown.index(true)] = round(own["recall"] * own["examples"])
        counts.append([*row, elsewhere] if len(shown) < len(labels) else row)
    others = ["(all others)"] if len(shown) < len(labels) else []
    return Matrix([labels[index] for index in shown] + others, counts)
