"""Draws the conclusions from a tally, and from a labelled sample if there is one.

Shapes: G groups, K labels, C columns: the labels, then any that the model lacks.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from spebert_tf.apps.summaries import estimates
from spebert_tf.apps.summaries.comparing import Change, Contrast, Counts, Sides
from spebert_tf.apps.summaries.estimates import ByModel, SampleRows
from spebert_tf.apps.summaries.sample import Sample
from spebert_tf.apps.summaries.summary import MEAN
from spebert_tf.apps.summaries.tally import Tally
from spebert_tf.core.errors import excerpt, some
from spebert_tf.data.questions.spelling import label_key
from spebert_tf.models.stored.calibration import NumberErrors
from spebert_tf.trust import familiarity, shares
from spebert_tf.trust.shares import Estimate

NO_LABEL = "(no label)"
_SAMPLE_DOUBT = 0.002  # The chance that a random sample is called skewed.
_LEAST_UNEXPLAINED = 0.3  # Without a sample: a model does worse on new texts than it expects to.


class Findings(NamedTuple):
    names: list[str]  # [C]
    estimate: Estimate  # [1 + G, C]
    model: ByModel  # With the same columns.
    sample: SampleRows | None
    notes: list[str]


def find(tally: Tally, groups: int, sample: Sample | None, none_label: str | None) -> Findings:
    head, model = tally.head, estimates.by_model(tally, groups)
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
        return Findings(names, model.estimate, model, None, _model_notes(tally))
    labelled = estimates.labelled_rows(tally, sample, names if head.labels else ())
    unknown = labelled.gold[:, width:].sum(axis=0)
    none_parts[width:] = unknown / max(unknown.sum(), 1)
    model = _in_columns(model, width, none_parts)
    estimate = estimates.by_sample(tally, groups, labelled, model.estimate)
    notes = [*sample.notes, *_sample_notes(tally, labelled, names)]
    return Findings(names, estimate, model, labelled, notes)


def _in_columns(model: ByModel, width: int, none_parts: np.ndarray) -> ByModel:
    def spread(values: np.ndarray) -> np.ndarray:
        labels = np.pad(values[:, :width], [(0, 0), (0, len(none_parts) - width)])
        return np.asarray(labels + values[:, width:] * none_parts)

    value, low, high = map(spread, model.estimate)
    estimate = Estimate(value, low, np.minimum(high, 1) if none_parts.any() else high)
    return ByModel(estimate, spread(model.noise), spread(model.uncorrected), model.finds_none)


def _model_notes(tally: Tally) -> list[str]:
    rows = int(tally.rows.sum())
    note = (
        f"{tally.unfamiliar / rows:.0%} of the texts are unlike those that the model knows. It is "
        "likely to misread others too, so label a random sample before you quote these figures."
    )
    return [note] if familiarity.has_drifted(tally.head, tally.unfamiliar, rows) else []


def _sample_notes(tally: Tally, sample: SampleRows, names: Sequence[str]) -> list[str]:
    """A random sample has about the same predictions and groups as the rest of the file."""
    used = np.flatnonzero(tally.rows.sum(axis=1))
    events = tally.events(sample.outputs, sample.fits_none).sum(axis=0)
    in_groups = np.bincount(sample.groups, minlength=used[-1] + 1)[used]
    own = np.r_[events, sample.fits_none.sum(), in_groups]
    whole = np.r_[tally.given.sum(axis=0), tally.rows[:, 1].sum(), tally.rows[used].sum(axis=1)]
    size = len(sample.gold)
    rest = max(tally.rows.sum() - size, 0)

    def departs(own: ArrayLike, whole: ArrayLike) -> np.ndarray:
        others = np.clip(np.subtract(whole, own), 0, rest)
        return shares.differences(own, size, others, rest, _SAMPLE_DOUBT)

    notes = []
    if departs(own, whole).any():
        notes.append(
            "The labelled rows do not look like a random sample: they differ from the rest of the "
            "file by more than chance. If they were picked, these intervals do not hold."
        )
    if departs([sample.is_sure.sum()], [tally.sure])[0] > 0:
        notes.append(
            "The model is surer of the labelled rows than of the others, as if it had been trained "
            "on them. If it was, these intervals are too narrow: label a new sample."
        )
    if unknown := [name for name in names[sample.outputs.shape[1] :] if name.lower() != "none"]:
        notes.append(f"The model lacks these labels of the sample: {some(map(excerpt, unknown))}.")
    return notes


def marked_changes(
    tally: Tally, found: Findings, pairs: Sequence[Contrast], group_names: Sequence[str]
) -> list[Change]:
    """The model's predictions on all rows can show a change, and so can the sample's answers."""
    if not pairs:
        return []
    groups, model, sample = len(group_names), found.model, found.sample
    rows = tally.rows[:groups].sum(axis=1)
    sides, doubt = Sides(pairs, rows), shares.DOUBT / (1 if sample is None else 2)
    extra = [tally.rows[:groups, 1]] * (len(found.names) - tally.given.shape[1])
    signs = sides.signs(Counts(np.column_stack([tally.given[:groups], *extra]), rows), doubt)
    corrected = model.estimate.value[1:]
    signs = sides.confirmed(signs, corrected, model.noise[1:], model.uncorrected[1:])
    values, others = sides.values(found.estimate.value[1:])
    by_model = signs * (values - others) > np.abs(sides.gap(corrected)) / 2  # The sample agrees.
    by_sample = np.zeros_like(by_model)
    if sample is not None:
        events = np.zeros((groups, len(found.names)), int)
        is_high = sample.gold > (0 if tally.head.labels else _middle(sample.gold))
        np.add.at(events, sample.groups, is_high)
        counts = Counts(events, np.bincount(sample.groups, minlength=groups))
        by_sample = sides.signs(counts, doubt) * (values - others) > 0
    marked = [
        Change(
            found.names[column],
            group_names[pairs[pair].group],
            pairs[pair].against,
            pairs[pair].over_time,
            float(values[pair, column]),
            float(others[pair, column]),
            "sample" if by_sample[pair, column] else "model",
        )
        for pair, column in np.argwhere(by_model | by_sample)
    ]
    return sorted(marked, key=lambda change: -abs(change.value - change.other_value))


def _middle(values: np.ndarray) -> float:
    """A value that parts the others most evenly, even if most of them are the greatest."""
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[np.abs(np.cumsum(counts) - values.size / 2).argmin()])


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
        gold, outputs = found.sample.gold, estimates.predictors(tally, found.sample, slice(None))[0]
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
