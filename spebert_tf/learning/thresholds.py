"""The probabilities at which labels are given, tuned on held-out rows."""

import numpy as np

_FEWEST_ROWS = 5


def best_threshold(
    true: np.ndarray, chances: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """Half the best F1, which is where calibrated probabilities reach it (Lipton et al., 2014).

    The cut that scores best on the rows themselves would follow their noise.
    """
    weights = np.ones(len(true)) if weights is None else weights
    positives = true * weights
    if positives.sum() < _FEWEST_ROWS:
        return 0.25
    order = np.argsort(-chances, kind="stable")
    f1 = 2 * np.cumsum(positives[order]) / (np.cumsum(weights[order]) + positives.sum())
    return round(float(f1.max()) / 2, 4)


def under_class_weights(threshold: float, true: np.ndarray, class_weights: np.ndarray) -> float:
    """The same cut, for probabilities that were calibrated with a weight for each row's class.

    Weighting a class multiplies its odds, so the threshold's odds must grow by as much.
    """
    if true.all() or not true.any():
        return threshold
    factor = class_weights[true > 0].mean() / class_weights[true == 0].mean()
    return round(float(factor * threshold / (factor * threshold + 1 - threshold)), 4)


def for_label_set(
    gold: np.ndarray, outputs: np.ndarray, metric: str, weights: np.ndarray | None = None
) -> list[float]:
    """Each label's own for the macro average, and one for all for the micro average."""
    if metric == "micro_f1":
        by_cell = None if weights is None else np.repeat(weights, gold.shape[1])
        return [best_threshold(gold.ravel(), outputs.ravel(), by_cell)] * gold.shape[1]
    return [best_threshold(*column, weights) for column in zip(gold.T, outputs.T, strict=True)]
