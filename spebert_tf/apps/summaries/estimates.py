"""From a tally to each group's shares: by the model alone, and with a labelled sample.

rejected = caught * share + false_alarms * (1 - share)

Shapes: G groups, K labels, C columns: the labels, then any that only the sample has. In an
estimate, [1 + G, C], the whole file comes first.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spebert_tf.apps.summaries.sample import Sample
from spebert_tf.apps.summaries.tally import Tally
from spebert_tf.core.errors import SpebertError
from spebert_tf.models.stored.calibration import Calibration
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.trust import label_shift, shares
from spebert_tf.trust.shares import Estimate, Moments, Z, wilson

# Of the texts that fit no label, the share that a model is taken to catch, until it is calibrated.
_USUALLY_CAUGHT = (0.9, 0.7, 1.0)
_FEWEST_MEASURED = 10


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
    noise: np.ndarray  # The standard error that is due to the number of rows.
    uncorrected: np.ndarray  # The mean output.
    finds_none: bool  # Clearly more texts fit no label than the model's false alarms explain.


class SampleRows(NamedTuple):
    """The sample's rows."""

    groups: np.ndarray  # [n]
    fits_none: np.ndarray  # [n], going by the model.
    is_sure: np.ndarray  # [n]
    outputs: np.ndarray  # [n, K]
    gold: np.ndarray  # [n, C]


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
        found, noise = label_shift.corrected(head, whole, outputs[own], own_weights)
        # What was set aside as fitting no label may have had one, and as much may have been missed.
        aside = (1 - weight) * tally.sums[span, 1].sum(axis=0) / rows
        value, least, most = ((1 - share) * end for end in found)
        if none.is_clear:
            least = np.maximum(value - np.hypot(value - least, aside), 0)
            most = np.minimum(value + np.hypot(most - value, aside), 1)
        own_noise = np.sqrt(share * (1 - share) / rows)
        labels = (value, least, most, noise, (1 - share) * whole.mean)
        results.append(np.column_stack([labels, (share, low, high, own_noise, share)]))
    value, low, high, noise, uncorrected = np.stack(results, axis=1)
    return ByModel(Estimate(value, low, high), noise, uncorrected, none.is_clear)


def labelled_rows(tally: Tally, sample: Sample, names: Sequence[str]) -> SampleRows:
    """The answers' rows that are not blank. `names` are the columns' labels; a number has none."""
    both = zip(sample.rows, sample.answers, strict=True)
    found = [(*tally.sampled[row], answer.value) for row, answer in both if row in tally.sampled]
    if not found:
        raise SpebertError(f"Every labelled text of {sample.name} is blank.")
    groups, fits_none, is_sure, outputs, answers = zip(*found, strict=True)
    gold = np.array(answers, float)[:, None] if not names else np.zeros((len(found), len(names)))
    ids = {name: index for index, name in enumerate(names)}
    for own, answer in zip(gold, answers if names else (), strict=False):
        own[[ids[label] for label in (answer if isinstance(answer, tuple) else [answer])]] = 1
    return SampleRows(
        np.array(groups), np.array(fits_none), np.array(is_sure), np.array(outputs), gold
    )


def predictors(tally: Tally, sample: SampleRows, span: slice) -> tuple[np.ndarray, Moments]:
    """What predicts each column in the sample's rows, [n, C], and its moments in some groups.

    A label that the model lacks is predicted by "fits no label".
    """
    width = sample.outputs.shape[1]
    extra = sample.gold.shape[1] - width
    false_alarm = sample.gold[sample.fits_none, :width].any(axis=1)
    scale = (false_alarm.sum() + 1) / (sample.fits_none.sum() + 1)
    outputs = sample.outputs * np.where(sample.fits_none, scale, 1)[:, None]
    rows, mean, variance = tally.moments(span, scale=scale)
    rejected = np.full(extra, tally.rows[span, 1].sum() / rows)
    whole = Moments(rows, np.r_[mean, rejected], np.r_[variance, rejected * (1 - rejected)])
    return np.column_stack([outputs, *[sample.fits_none] * extra]), whole


def by_sample(tally: Tally, groups: int, sample: SampleRows, model: Estimate) -> Estimate:
    """An interval rests on its group's labelled rows. `model` is the estimate without them."""
    head, results = tally.head, []
    seen = np.r_[sample.gold.ravel(), head.score_range or ()]
    for span in _spans(groups)[: 1 if groups == 1 else None]:
        own = (span.start <= sample.groups) & (sample.groups < span.stop)
        outputs, whole = predictors(tally, sample, span)
        if head.labels:
            results.append(shares.powered_shares(sample.gold[own], outputs[own], whole))
        else:
            ends = float(seen.min()), float(seen.max())
            results.append(shares.powered_mean(sample.gold[own], outputs[own], whole, ends))
    value, low, high = np.stack(results * 2 if groups == 1 else results, axis=1)
    if groups > 1:
        labelled = np.bincount(sample.groups, minlength=groups)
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
