"""Scores, from scikit-learn and scipy."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy.stats
import sklearn.metrics

from spebert_tf.data.targets import positive_class

Scores = dict[str, Any]  # As metrics.json holds them.


def label_scores(gold: np.ndarray, predicted: np.ndarray, labels: Sequence[str]) -> Scores:
    """Precision, recall and F1 are the positive label's of two, else macro averages."""
    *by_class, counts = sklearn.metrics.precision_recall_fscore_support(
        gold, predicted, labels=range(len(labels)), zero_division=0
    )
    table = dict(zip(("precision", "recall", "f1"), by_class, strict=True))
    chosen = [positive_class(labels)] if len(labels) == 2 else np.union1d(gold, predicted)
    return {
        "accuracy": float(np.mean(gold == predicted)),
        **{name: float(values[chosen].mean()) for name, values in table.items()},
        "majority_baseline": float(counts.max() / len(gold)),
        "per_class": {
            label: {**{name: float(v[i]) for name, v in table.items()}, "examples": int(counts[i])}
            for i, label in enumerate(labels)
        },
    }


def correlations(gold: np.ndarray, predicted: np.ndarray) -> Scores:
    """Both count as 0 where a constant side leaves them undefined."""
    if np.ptp(gold) == 0 or np.ptp(predicted) == 0:
        return {"pearson": 0.0, "spearman": 0.0}
    gold, predicted = gold.astype(float), predicted.astype(float)
    return {
        "pearson": float(scipy.stats.pearsonr(gold, predicted).statistic),
        "spearman": float(scipy.stats.spearmanr(gold, predicted).statistic),
    }


def over_folds(folds: Sequence[Scores], pooled: Scores) -> Scores:
    """Each score's mean and standard deviation over folds; per-class scores pool the folds."""
    combined = dict(pooled, folds=len(folds))
    for name in ("accuracy", "precision", "recall", "f1", "pearson", "spearman"):
        if name in pooled:
            values = [fold[name] for fold in folds]
            combined[name] = statistics.fmean(values)
            combined[f"{name}_std"] = statistics.stdev(values) if len(values) > 1 else 0.0
    return combined


def multitask_scores(by_head: Mapping[str, Scores]) -> Scores:
    """Speedy SBERT's overall score: the mean of the accuracies and of (Pearson + 1) / 2."""
    found, parts = {}, []
    for head, scores in by_head.items():
        name = "accuracy" if "accuracy" in scores else "pearson"
        found[f"{head}_{name}"] = scores[name]
        found[f"{head}_examples"] = scores["examples"]
        parts.append(scores[name] if name == "accuracy" else (scores[name] + 1) / 2)
    return found | {"overall": statistics.fmean(parts)}
