"""From a tally to each group's shares: by the model alone, and with a labelled sample.

rejected = caught * share + false_alarms * (1 - share)

Shapes: G groups, K labels, C columns: the labels, then any that only the sample has. In an
estimate, [1 + G, C], the whole file comes first.
"""

from typing import NamedTuple

import numpy as np

from spebert_tf.apps.summaries.sample import Sample, SampleRows
from spebert_tf.apps.summaries.tally import Tally
from spebert_tf.core.errors import excerpt, some
from spebert_tf.data.questions.spelling import label_key
from spebert_tf.models.stored.calibration import Calibration, NumberErrors
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.trust import familiarity, label_shift, shares
from spebert_tf.trust.shares import Estimate, Moments, Z, wilson

MEAN = "mean"  # What stands for the label, where the model gives a number.
NO_LABEL = "(no label)"
_LEAST_UNEXPLAINED = 0.3  # Without a sample: a model does worse on new texts than it expects to.
# Of the texts that fit no label, the share that a model is taken to catch, until it is calibrated.
_USUALLY_CAUGHT = (0.9, 0.7, 1.0)
_FEWEST_MEASURED = 10
_FEWEST_OTHERS = 100  # Rows outside a group, for their share to widen its range.


class NoLabel(NamedTuple):
    share: Estimate  # Zero unless `is_clear`.
    false_alarms: np.ndarray  # The share of the rejected rows that have a label after all.
    is_clear: bool  # Somewhere, more rows are rejected than false alarms explain.


def fitting_no_label(head: HeadSpec, rejected: np.ndarray, rows: np.ndarray) -> NoLabel:
    """For each of some sets of rows."""
    held_out = head.calibration or Calibration("unknown")
    usual, labelled = held_out.false_alarms or 0.0, held_out.errors.rows if held_out.errors else 0
    signs = shares.differences(rejected, rows, round(usual * labelled), labelled, shares.DOUBT)
    if not (held_out.familiarity and (signs > 0).any()):
        return NoLabel(Estimate(*np.zeros((3, len(rows)))), np.ones(len(rows)), False)
    caught = Estimate(*map(np.array, _USUALLY_CAUGHT))
    if (without := held_out.rows - labelled) >= _FEWEST_MEASURED:
        all_rejected = held_out.familiarity.share * held_out.rows
        caught = wilson(np.clip((all_rejected - usual * labelled) / without, 0, 1), without)
    seen, alarms = wilson(rejected / np.maximum(rows, 1), rows), wilson(np.array(usual), labelled)
    excess = seen.value - usual
    least = excess - np.hypot(seen.value - seen.low, alarms.high - usual)
    most = excess + np.hypot(seen.high - seen.value, usual - alarms.low)
    pairs = ((excess, caught.value), (least, caught.high), (most, caught.low))
    share = Estimate(*(np.clip(part / np.maximum(rate - usual, 0.1), 0, 1) for part, rate in pairs))
    false_alarms = 1 - caught.value * share.value / np.maximum(seen.value, 1e-9)
    return NoLabel(share, np.clip(false_alarms, 1e-3, 1), True)


class ByModel(NamedTuple):
    """The last of its K + 1 columns is the share that fits no label."""

    estimate: Estimate
    uncorrected: np.ndarray  # The mean output.
    finds_none: bool  # Clearly more texts fit no label than the model's false alarms explain.


class Findings(NamedTuple):
    names: list[str]  # [C]
    estimate: Estimate  # [1 + G, C]
    model: ByModel  # With the same columns.
    sample: SampleRows | None
    notes: list[str]


def find(tally: Tally, groups: int, sample: Sample | None, none_label: str | None) -> Findings:
    head, model = tally.head, by_model(tally, groups)
    names = list(head.labels) or [MEAN]
    if not head.question.exclusive:
        none_label = None
    elif sample is None and model.finds_none:
        none_label = none_label or NO_LABEL
    if sample and head.labels:
        names = list(dict.fromkeys([*names, *sample.labels]))
    keys = list(map(label_key, names))
    if none_label and label_key(none_label) not in keys:
        names, keys = [*names, none_label], [*keys, label_key(none_label)]

    width = len(head.labels) or 1
    none_parts = np.zeros(len(names))  # How "fits no label" divides among the columns.
    if sample is None:
        if none_label:
            none_parts[keys.index(label_key(none_label))] = 1
        model = _in_columns(model, width, none_parts)
        estimate, notes = _ranges(tally, model.estimate)
        return Findings(names, estimate, model, None, notes)
    labelled = sample.rows_in(tally, names if head.labels else ())
    unknown = np.nansum(labelled.gold[:, width:], axis=0)
    none_parts[width:] = unknown / max(unknown.sum(), 1)
    model = _in_columns(model, width, none_parts)
    estimate = by_sample(tally, groups, labelled, model.estimate)
    notes = list(sample.notes)
    if lacking := [name for name in names[width:] if name.lower() != "none"]:
        notes.append(f"The model lacks these labels of the sample: {some(map(excerpt, lacking))}.")
    return Findings(names, estimate, model, labelled, notes)


def unchecked(found: Findings, ends: tuple[float, float]) -> Findings:
    """Nothing is known of a machine's errors, so nothing bounds the truth."""
    value = found.estimate.value
    return found._replace(estimate=Estimate(value, *(np.full_like(value, end) for end in ends)))


def _in_columns(model: ByModel, width: int, none_parts: np.ndarray) -> ByModel:
    def spread(values: np.ndarray) -> np.ndarray:
        labels = np.pad(values[:, :width], [(0, 0), (0, len(none_parts) - width)])
        return np.asarray(labels + values[:, width:] * none_parts)

    value, low, high = map(spread, model.estimate)
    estimate = Estimate(value, low, np.minimum(high, 1) if none_parts.any() else high)
    return ByModel(estimate, spread(model.uncorrected), model.finds_none)


def _ranges(tally: Tally, model: Estimate) -> tuple[Estimate, list[str]]:
    """Without a sample, a text that the model cannot judge may have any answer.

    A group's whole departure from the rest may be the model's error, so its range takes in theirs.
    """
    head, groups, notes = tally.head, len(model.value) - 1, []
    rows, unfamiliar = int(tally.rows.sum()), int(tally.unfamiliar.sum())
    unjudged = tally.truncated
    if familiarity.has_drifted(head, unfamiliar, rows):
        unjudged = unjudged + tally.unfamiliar
        notes.append(
            f"{unfamiliar / rows:.0%} of the texts are unlike those that the model knows, and the "
            "ranges allow for any answer in them. A labelled random sample narrows the ranges."
        )
    sizes, counts = (
        np.array([[each[own].sum()] for own in _spans(groups)]) for each in (tally.rows, unjudged)
    )
    share, rest = counts / np.maximum(sizes, 1), rows - sizes
    to_rest = (
        (model.value[0] - model.value) * sizes / np.maximum(rest, 1) * (rest >= _FEWEST_OTHERS)
    )
    _, mean, variance = tally.moments(slice(None))
    usual = mean[0] - 3 * np.sqrt(variance[0]), mean[0] + 3 * np.sqrt(variance[0])
    least, most = (0, 1) if head.labels else head.score_range or usual
    low = np.minimum(model.low, model.low[0] + to_rest) - share * (most - least)
    high = np.maximum(model.high, model.high[0] + to_rest) + share * (most - least)
    low, high = (
        np.maximum(low, np.minimum(least, model.low)),
        np.minimum(high, np.maximum(most, model.high)),
    )
    return Estimate(model.value, low, high), notes


def _spans(groups: int) -> list[slice]:
    return [slice(0, groups), *(slice(group, group + 1) for group in range(groups))]


def by_model(tally: Tally, groups: int) -> ByModel:
    head = tally.head
    counts = np.array([tally.rows[span].sum(axis=0) for span in _spans(groups)])
    none = fitting_no_label(head, counts[:, 1], counts.sum(axis=1))
    cells, weights, outputs = tally.outputs.rows()
    results: list[np.ndarray] = []
    for index, span in enumerate(_spans(groups)):
        if index and groups == 1:
            results.append(results[0])
            continue
        rows, (share, low, high) = max(counts[index].sum(), 1), (end[index] for end in none.share)
        weight = none.false_alarms[index]  # So far, the rejected rows still count for the labels.
        whole = tally.moments(span, weight=weight)
        own = (span.start <= cells // 2) & (cells // 2 < span.stop)
        own_weights = weights[own] * np.where(cells[own] % 2, weight, 1)
        found = label_shift.corrected(head, whole, outputs[own], own_weights)
        # What was set aside as fitting no label may have had one, and as much may have been missed.
        aside = (1 - weight) * tally.sums[span, 1].sum(axis=0) / rows
        value, least, most = ((1 - share) * end for end in found)
        if none.is_clear:
            least = np.maximum(value - np.hypot(value - least, aside), 0)
            most = np.minimum(value + np.hypot(most - value, aside), 1)
        labels = (value, least, most, (1 - share) * whole.mean)
        results.append(np.column_stack([labels, (share, low, high, share)]))
    value, low, high, uncorrected = np.stack(results, axis=1)
    return ByModel(Estimate(value, low, high), uncorrected, none.is_clear)


def predictors(tally: Tally, sample: SampleRows, span: slice) -> tuple[np.ndarray, Moments]:
    """What predicts each column in the sample's rows, [n, C], and its moments in some groups.

    A label that the model lacks is predicted by "fits no label".
    """
    width = sample.outputs.shape[1]
    extra = sample.gold.shape[1] - width
    false_alarm = np.nan_to_num(sample.gold[sample.fits_none, :width]).any(axis=1)
    scale = (false_alarm.sum() + 1) / (sample.fits_none.sum() + 1)
    outputs = sample.outputs * np.where(sample.fits_none, scale, 1)[:, None]
    rows, mean, variance = tally.moments(span, scale=scale)
    rejected = np.full(extra, tally.rows[span, 1].sum() / rows)
    whole = Moments(rows, np.r_[mean, rejected], np.r_[variance, rejected * (1 - rejected)])
    if sample.is_learnt:  # The model's errors do not show in it, so the labels stand alone.
        return np.zeros_like(sample.gold) + whole.mean, whole._replace(variance=0 * whole.variance)
    return np.column_stack([outputs, *[sample.fits_none] * extra]), whole


def by_sample(tally: Tally, groups: int, sample: SampleRows, model: Estimate) -> Estimate:
    """An interval rests on its group's labelled rows. `model` is the estimate without them."""
    head, results = tally.head, []
    seen = np.r_[sample.gold[sample.answered].ravel(), head.score_range or ()]
    ends = None if head.labels else (float(seen.min()), float(seen.max()))
    for span in _spans(groups)[: 1 if groups == 1 else None]:
        own = (span.start <= sample.groups) & (sample.groups < span.stop)
        outputs, whole = predictors(tally, sample, span)
        gold, weights = sample.gold[own], sample.weights[own]
        results.append(shares.powered(gold, outputs[own], whole, weights=weights, ends=ends))
    value, low, high = np.stack(results * 2 if groups == 1 else results, axis=1)
    if groups > 1:
        labelled = np.bincount(sample.groups[sample.answered], minlength=groups)
        expected = Estimate(*(value[0] + end[1:] - model.value[0] for end in model))
        value[1:] = _steadied(Estimate(value[1:], low[1:], high[1:]), expected, labelled)
    if head.question.exclusive:
        value /= np.maximum(value.sum(axis=1, keepdims=True), 1e-9)
    return Estimate(value, np.minimum(low, value), np.maximum(high, value))


def _steadied(own: Estimate, expected: Estimate, labelled: np.ndarray) -> np.ndarray:
    """Fay and Herriot's estimate: a group with few labelled rows stays near what is `expected`.

    It moves away as far as the groups' own samples depart from that by more than their noise, and
    it stays well inside its own interval.
    """
    noise, doubt = (((each.high - each.low) / (2 * Z)) ** 2 for each in (own, expected))
    gap = own.value - expected.value
    departure = np.maximum(labelled @ (gap**2 - noise) / labelled.sum(), doubt)
    steadied = expected.value + gap * departure / (departure + noise + 1e-30)
    inside = np.clip(steadied, (4 * own.low + own.value) / 5, (4 * own.high + own.value) / 5)
    unlabelled = np.clip(expected.value, own.low, own.high)
    return np.asarray(np.where(labelled[:, None] > 0, inside, unlabelled))


def sample_size(tally: Tally, found: Findings, margin: float | None) -> dict[str, float]:
    """How many labelled rows bring every share of the whole file within a margin."""
    value, rows = found.estimate.value[0], int(tally.rows.sum())
    explained = np.zeros(len(value))
    explained[: tally.given.shape[1]] = tally.moments(slice(None), scale=0).variance
    variance = value * (1 - value)
    if not tally.head.labels:
        known = tally.head.calibration and tally.head.calibration.errors
        variance = explained + (known.rmse**2 if isinstance(known, NumberErrors) else explained)
    unexplained = np.maximum(variance - explained, _LEAST_UNEXPLAINED * variance)
    if found.sample is not None:
        outputs = predictors(tally, found.sample, slice(None))[0][found.sample.answered]
        gold = found.sample.gold[found.sample.answered]
        covariance = np.maximum(np.mean((gold - gold.mean(axis=0)) * outputs, axis=0), 0)
        variance = gold.var(axis=0)
        unexplained = variance - covariance**2 / np.maximum(outputs.var(axis=0), 1e-30)
        unexplained += 4 * variance / len(gold)  # A small sample may have met few of the errors.
        unexplained = np.minimum(unexplained, variance)
    if margin is None:
        margin = 0.05 if tally.head.labels else float(f"{np.sqrt(variance[0]) / 10:.2g}") or 0.05
    step = 1.0 if tally.head.labels else 2 * float(np.sqrt(variance[0]))
    with_it, without = (
        shares.rows_for_margin(margin, variance, each, rows=rows, step=step)
        for each in (unexplained, variance)
    )
    return {"margin": margin, "rows": with_it, "rows_without_model": max(with_it, without)}
