"""How two models' scores differ on the same rows, and whether a loss is beyond noise.

Every score is a function of sums over rows. So the rows are summed once, into groups, and the
statistics cost the same for any number of rows. The copies of a text share a group, because they
are one piece of evidence.

Shapes: N rows, G groups, L labels, S sums.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spebert_tf.data.questions.base import Question, gain
from spebert_tf.data.questions.label import class_scores
from spebert_tf.data.questions.match import by_rank

_MOST_GROUPS = 2000
_SWAPS = 3999
# How often a tie may be called a loss: for the overall score, and for any of the labels. They add
# up to less than one in twenty, because the first is only approximate.
_LEVEL, _LABELS_LEVEL = 0.025, 0.02


class Difference(NamedTuple):
    """From the baseline's score, with its 95% interval."""

    value: float
    low: float
    high: float
    is_loss: bool = False  # Beyond noise, given how many differences were looked at.
    is_gain: bool = False


class LabelChange(NamedTuple):
    examples: int
    precision: float
    recall: Difference
    fixed: int  # Its rows that only this model gives it.
    broken: int
    false_alarm_cost: float  # The F1 that it lost, if its false alarms rose beyond noise.
    score: float  # Its recall.


class Standing(NamedTuple):
    score: float
    difference: Difference
    labels: dict[str, LabelChange]  # Those that some row has.


def standings(
    question: Question,
    metric: str,
    gold: np.ndarray,
    predicted: Sequence[np.ndarray],
    *,
    marks: np.ndarray,
) -> list[Standing]:
    """Of each model, against the first. `marks`, [N], are equal for the copies of a text."""
    import scipy.sparse

    texts, text_of = np.unique(marks, return_inverse=True)
    count, rows = min(len(texts), _MOST_GROUPS), len(gold)
    groups = scipy.sparse.csr_array(
        (np.ones(rows, np.float32), (text_of % count, np.arange(rows))), shape=(count, rows)
    )
    sums = [np.asarray(groups @ _terms(question, metric, gold, own), float) for own in predicted]
    scores = [float(_score(question, metric, own.sum(axis=0))) for own in sums]
    without = [_score(question, metric, own.sum(axis=0) - own) for own in sums]
    unit = 1 / rows if question.labels or question.ranked else 0.0
    overall = [Difference(0.0, 0.0, 0.0)] + [
        _difference(metric, score - scores[0], own - without[0], unit=unit, tried=len(sums) - 1)
        for score, own in zip(scores[1:], without[1:], strict=True)
    ]
    labels = _label_changes(question, gold, predicted, sums) if question.labels else None
    return [Standing(scores[i], own, labels[i] if labels else {}) for i, own in enumerate(overall)]


def _terms(question: Question, metric: str, gold: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """[N, S]: what each row adds to the sums."""
    import scipy.stats

    if question.labels:
        true, claimed = (question.targets(own).astype(bool) for own in (gold, predicted))
        return np.hstack([true & claimed, claimed, true])
    ones = np.ones(len(gold))
    if question.ranked:
        return np.column_stack([ones, by_rank(predicted)[metric]])
    if metric in ("rmse", "mae"):
        return np.column_stack([ones, np.abs(gold - predicted) ** (2 if metric == "rmse" else 1)])
    x, y = (
        map(scipy.stats.rankdata, (gold, predicted)) if metric == "spearman" else (gold, predicted)
    )
    x, y = x - np.median(x), y - np.median(y)
    return np.column_stack([ones, x, y, x * x, y * y, x * y])


def _score(question: Question, metric: str, sums: np.ndarray) -> np.ndarray:
    """[..., S] -> [...]. It is `question.score`, for many sets of rows at once."""
    if question.labels:
        hits, claimed, true = np.split(sums, 3, axis=-1)
        if metric in ("accuracy", "micro_f1"):
            return np.asarray(2 * hits.sum(-1) / np.maximum((claimed + true).sum(-1), 1))
        by_label = class_scores(hits, claimed, true)[metric.removeprefix("macro_")]
        if metric != "macro_f1" and question.positive is not None:
            return np.asarray(by_label[..., question.positive])
        return np.asarray(by_label.sum(-1) / np.maximum(np.count_nonzero(true, axis=-1), 1))
    means = np.moveaxis(sums[..., 1:] / np.maximum(sums[..., :1], 1), -1, 0)
    if len(means) == 1:
        return np.asarray(np.sqrt(np.abs(means[0])) if metric == "rmse" else means[0])
    x, y, xx, yy, xy = means
    spread = np.sqrt(np.maximum(xx - x * x, 0) * np.maximum(yy - y * y, 0))
    return np.asarray(np.clip((xy - x * y) / np.where(spread > 0, spread, np.inf), -1, 1))


def _difference(
    metric: str, value: float, without: np.ndarray, *, unit: float, tried: int = 1
) -> Difference:
    """The jackknife's interval, from the differences `without` each group.

    `unit` is what one row can move a share. As Bonett and Price do, it allows for one more row each
    way, or a few rows that all agree would look certain. `tried` models face the baseline.
    """
    import scipy.special

    error = np.sqrt(np.var(without) * (len(without) - 1) + 2 * unit**2)
    ends = np.array([1 - _LEVEL, 1 - _LEVEL / tried])
    reach, noise = (error * scipy.special.stdtrit(max(len(without) - 1, 1), ends)).tolist()
    most = 1.0 if unit else np.inf
    low, high, better = max(value - reach, -most), min(value + reach, most), gain(metric, value)
    return Difference(value, low, high, better < -noise, better > noise)


def _label_changes(
    question: Question,
    gold: np.ndarray,
    predicted: Sequence[np.ndarray],
    sums: Sequence[np.ndarray],
) -> list[dict[str, LabelChange]]:
    hits, claimed, true = np.split(np.array(sums), 3, axis=-1)  # Each [models, G, L].
    gained, spared = hits - hits[0], (claimed - hits)[0] - (claimed - hits)
    # With one label a row, a false alarm is another label's miss, so it is already counted.
    lost = _clear_losses(np.concatenate([gained, spared] if question.several else [gained], -1))
    totals, has = true[0].sum(axis=0), question.targets(gold).astype(bool)
    table = class_scores(hits.sum(axis=1), claimed.sum(axis=1), totals)
    caught = [has & question.targets(own).astype(bool) for own in predicted]

    def change(model: int, label: int) -> LabelChange:
        rows, own = int(totals[label]), true[0, :, label] > 0
        net, sizes = gained[model, own, label], true[0, own, label]
        without = (net.sum() - net) / np.maximum(rows - sizes, 1)
        recall = _difference("recall", float(net.sum() / rows), without, unit=(model > 0) / rows)
        broken = int(np.sum(caught[0][:, label] & ~caught[model][:, label]))
        is_noisier = question.several and lost[model, len(totals) + label]
        f1_loss = table["f1"][0, label] - table["f1"][model, label]
        return LabelChange(
            examples=rows,
            precision=float(table["precision"][model, label]),
            recall=Difference(*recall[:3], is_loss=bool(lost[model, label])),
            fixed=broken + int(net.sum()),
            broken=broken,
            false_alarm_cost=max(float(f1_loss), 0.0) if is_noisier else 0.0,
            score=float(table["recall"][model, label]),
        )

    present = np.flatnonzero(totals).tolist()
    return [{question.labels[i]: change(model, i) for i in present} for model in range(len(sums))]


def _clear_losses(gained: np.ndarray) -> np.ndarray:
    """[models, G, counts] -> [models, counts], by Westfall and Young's test.

    Between equal models, each group's answers could as well be swapped. A loss is clear if random
    swaps seldom make the largest loss of any count so large.
    """
    gained = gained[:, gained.any(axis=(0, 2))]
    scaled = gained / np.sqrt(np.maximum(np.square(gained).sum(axis=1, keepdims=True), 1))
    swaps = np.random.default_rng(0).integers(0, 2, (_SWAPS, gained.shape[1]), bool)
    signs = 2 * swaps.astype(np.float32) - 1
    worst = np.sort(np.min([(signs @ own.astype("f")).min(axis=1) for own in scaled], axis=0))
    as_bad = np.searchsorted(worst, scaled.sum(axis=1) + 1e-4)  # Ties count, despite rounding.
    return np.asarray(1 + as_bad <= _LABELS_LEVEL * (1 + _SWAPS))
