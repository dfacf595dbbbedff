"""Scores over several folds or tasks."""

import statistics
from collections.abc import Mapping, Sequence

from spebert_tf.targets.base import Scores


def over_folds(folds: Sequence[Scores], pooled: Scores) -> Scores:
    """Each score's mean and standard deviation over folds; per-class scores pool the folds."""
    combined = dict(pooled, folds=len(folds))
    for name in ("accuracy", "macro_f1", "precision", "recall", "f1", "pearson", "spearman"):
        if name in pooled:
            values = [fold[name] for fold in folds]
            combined[name] = statistics.fmean(values)
            combined[f"{name}_std"] = statistics.stdev(values) if len(values) > 1 else 0.0
    return combined


def multitask_scores(by_head: Mapping[str, Scores]) -> Scores:
    """Speedy SBERT's overall score: the mean of the accuracies and of (Pearson + 1) / 2."""
    combined, parts = {}, []
    for head, scores in by_head.items():
        name = "accuracy" if "accuracy" in scores else "pearson"
        combined[f"{head}_{name}"] = scores[name]
        combined[f"{head}_examples"] = scores["examples"]
        parts.append(scores[name] if name == "accuracy" else (scores[name] + 1) / 2)
    return combined | {"overall": statistics.fmean(parts)}
