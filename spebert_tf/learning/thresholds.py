"""The probabilities at which labels are given, tuned on held-out rows."""

import numpy as np

_FEWEST_ROWS = 5


def best_threshold(true: np.ndarray, chances: np.ndarray) -> float:
    """Half the best F1, which is where calibrated probabilities reach it (Lipton et al., 2014).

    The cut that scores best on the rows themselves would follow their noise.
    """
    if true.sum() < _FEWEST_ROWS:
        return 0.25
    hits = np.cumsum(true[np.argsort(-chances, kind="stable")])
    f1 = 2 * hits / (np.arange(1, len(true) + 1) + true.sum())
    return round(float(f1.max()) / 2, 4)


def for_label_set(gold: np.ndarray, outputs: np.ndarray, metric: str) -> list[float]:
    """Each label's own for the macro average, and one for all for the micro average."""
    if metric == "micro_f1":
        return [best_threshold(gold.ravel(), outputs.ravel())] * gold.shape[1]
    return list(map(best_threshold, gold.T, outputs.T))
