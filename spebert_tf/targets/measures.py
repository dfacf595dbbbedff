"""The scores of `metrics.json`, computed for a thousand resamples at once.

scikit-learn takes one sample at a time; the tests hold these equal to its values.
"""

import functools
import warnings
from collections.abc import Callable, Sequence

import numpy as np
import scipy.stats

from spebert_tf.targets.base import Target
from spebert_tf.targets.label import Label
from spebert_tf.targets.match import Match, by_rank

# Gold and predicted values, [..., examples], to a score, [...].
Metric = Callable[[np.ndarray, np.ndarray], np.ndarray]


def _accuracy(gold: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    return np.asarray(np.mean(gold == predicted, axis=-1))


def _pearson(gold: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # A constant side counts as 0.
        return np.asarray(np.nan_to_num(scipy.stats.pearsonr(gold, predicted, axis=-1).statistic))


def _spearman(gold: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    return _pearson(*(scipy.stats.rankdata(values, axis=-1) for values in (gold, predicted)))


def _by_class(
    name: str, classes: Sequence[int], gold: np.ndarray, predicted: np.ndarray
) -> np.ndarray:
    total = present = np.zeros(gold.shape[:-1])
    for label in classes:
        is_gold, is_predicted = gold == label, predicted == label
        true, claimed = is_gold.sum(-1), is_predicted.sum(-1)
        below = {"precision": claimed, "recall": true, "f1": (true + claimed) / 2}[name]
        total = total + (is_gold & is_predicted).sum(-1) / np.maximum(below, 0.5)
        present = present + (true + claimed > 0)
    return np.asarray(total / np.maximum(present, 1))


def measure(name: str, labels: Sequence[str] = (), positive_label: str | None = None) -> Metric:
    """Labels are given as their ids, and the answers of matching pairs as their ranks."""
    plain: dict[str, Metric] = {"accuracy": _accuracy, "pearson": _pearson, "spearman": _spearman}
    if name in Match.metrics:
        return lambda gold, ranks: by_rank(ranks)[name].mean(axis=-1)
    positive = Label(tuple(labels), positive_label=positive_label).positive
    classes = range(len(labels)) if positive is None or name == "macro_f1" else [positive]
    return plain.get(name) or functools.partial(_by_class, name.removeprefix("macro_"), classes)


def of_label_sets(name: str, target: Target, gold: np.ndarray, predicted: np.ndarray) -> Metric:
    """Several labels do not fit in one number, so this metric takes the indexes of rows."""

    def score(rows: np.ndarray) -> float:
        return float(target.score(gold[rows], predicted[rows])[name])

    return lambda rows, _: np.apply_along_axis(score, -1, rows.astype(int))
