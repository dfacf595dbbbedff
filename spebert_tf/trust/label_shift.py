"""Shares and means with no labelled sample, for a file whose mix of labels is not training's.

A model's probabilities lean towards the shares that it was trained on. The EM algorithm of Saerens
et al. (2002) finds the shares under which they agree with themselves. It assumes label shift: each
label's texts read as they did in training, and only their numbers differ.

Shapes: N rows, K columns (labels, or one number).
"""

import numpy as np

from spebert_tf.models.outputs import Outputs
from spebert_tf.models.stored.calibration import LabelErrors, NumberErrors
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.trust.shares import Estimate, Moments, Z, wilson

_ITERATIONS = 30
_DAMPING = 0.9  # The whole correction would blow up the errors of a weak model.
_PRIOR_ROWS = 2  # Imagined rows of each label, so that a few real ones move little.
_CALIBRATION_ROWS = 5  # Imagined held-out rows of each label, on which the model has no bias.


def known_errors(rows: Outputs) -> LabelErrors | NumberErrors:
    """What a model stores about its held-out rows for `corrected`: a few numbers for each label."""
    question, gold, outputs = rows.question, rows.gold.astype(float), rows.values.astype(float)
    if question.numeric:
        slope = np.mean((gold - gold.mean()) * outputs) / max(gold.var(), 1e-30)
        rmse = np.sqrt(np.mean((gold - outputs) ** 2))
        figures = gold.mean(), outputs.mean(), np.clip(slope, 0, 1), rmse
        return NumberErrors(len(gold), *map(float, figures))
    counts, exclusive = question.targets(gold).sum(axis=0), question.exclusive
    # Bias-corrected calibration (Alexandari et al. 2020): odds that give the right totals.
    odds = np.ones(len(counts))
    for _ in range(_ITERATIONS):
        totals = _reweighted(outputs, odds, exclusive).sum(axis=0)
        odds *= (counts + _CALIBRATION_ROWS) / (totals + _CALIBRATION_ROWS * odds)
    shares = (_reweighted(outputs, odds, exclusive).sum(axis=0) + 0.5) / (len(gold) + 1)
    rounded = ([float(f"{value:.5g}") for value in own] for own in (counts, shares, odds))
    return LabelErrors(len(gold), *rounded)


def _reweighted(outputs: np.ndarray, odds: np.ndarray, exclusive: bool) -> np.ndarray:
    """Bayes' rule, for labels that are `odds` times as likely as the model thinks."""
    raised = outputs * odds
    total = raised.sum(axis=1, keepdims=True) if exclusive else raised + 1 - outputs
    return np.asarray(raised / np.maximum(total, 1e-30))


def corrected(
    head: HeadSpec,
    whole: Moments,
    outputs: np.ndarray,
    weights: np.ndarray,
) -> Estimate:
    """`outputs`, [N, K], are all the rows that `whole` describes, or a sample with `weights`.

    Without known errors, the estimate is the mean output.
    """
    question, known = head.question, head.calibration and head.calibration.errors
    if question.numeric:
        own = known if isinstance(known, NumberErrors) else None
        return _corrected_mean(own, whole, question.score_range)
    weights = (weights / weights.sum()).astype(outputs.dtype)
    adjusted, value, held_out = outputs, whole.mean, np.inf
    if isinstance(known, LabelErrors):
        adjusted = _adjusted(known, outputs, weights, whole.rows, question.exclusive)
        value = np.clip(whole.mean + weights @ (adjusted - outputs), 0, 1)
        # A label that has become commoner leans on fewer held-out rows for each of its own.
        held_out = known.rows * np.minimum(1, known.shares / np.maximum(value, 1e-9))
    # The share of a label's variance that the model explains. Its errors are magnified by 1 / that.
    mean = weights @ adjusted
    explained = (weights @ adjusted**2 - mean**2) / np.maximum(mean * (1 - mean), 1e-12)
    explained = np.clip(explained, 0, 1)
    gain = 1 / (1 - _DAMPING * (1 - explained))
    from_rows = np.maximum(explained * gain**2, 1) / whole.rows
    _, low, high = wilson(value, 1 / (from_rows + (1 - explained) * gain**2 / held_out))
    # The correction may be needless, or half enough. A label that the model cannot see may treble.
    doubt = (
        np.abs(value - whole.mean)
        + 2 * value * (1 - value) * (1 - np.minimum(explained * gain, 1)) ** 2
    )
    low, high = value - np.hypot(value - low, doubt), value + np.hypot(high - value, doubt)
    return Estimate(value, np.maximum(low, 0), np.minimum(high, 1))


def _adjusted(
    known: LabelErrors, outputs: np.ndarray, weights: np.ndarray, rows: int, exclusive: bool
) -> np.ndarray:
    """The outputs under the shares that EM finds. A label with few held-out rows moves less."""
    counts, trained, calibration = map(np.array, (known.counts, known.shares, known.odds))
    damping = _DAMPING * counts / (counts + _PRIOR_ROWS)

    def growth(now: np.ndarray, before: np.ndarray) -> np.ndarray:
        return np.asarray(((rows * now + _PRIOR_ROWS) / (rows * before + _PRIOR_ROWS)) ** damping)

    odds = calibration
    for _ in range(_ITERATIONS):
        adjusted = _reweighted(outputs, odds.astype(outputs.dtype), exclusive)
        shares, before = np.minimum(weights @ adjusted, 1), odds
        odds = calibration * growth(shares, trained)
        if not exclusive:
            odds /= growth(1 - shares, 1 - trained)
        if np.allclose(odds, before, rtol=2e-3):
            break
    return adjusted


def _corrected_mean(
    known: NumberErrors | None, whole: Moments, ends: tuple[float, float] | None
) -> Estimate:
    """A regression's outputs move by only `slope` for each step of the true value."""
    value, gain, unseen = whole.mean, 1.0, 0.0
    variance = whole.variance
    if known:
        gain = 1 / (1 - _DAMPING * (1 - known.slope))
        value = known.mean + gain * (whole.mean - known.mean_output)
        unseen = (gain * known.rmse) ** 2 / known.rows
        variance = np.maximum(gain**2 * variance, variance + known.rmse**2)
    span = np.ptp(ends or (0, 0))
    noise = np.sqrt((variance + (span / 2) ** 2 / whole.rows) / whole.rows)  # One imagined row.
    reach = np.hypot(Z * np.sqrt(noise**2 + unseen), value - whole.mean)
    lowest, highest = ends or (-np.inf, np.inf)
    return Estimate(*np.clip([value, value - reach, value + reach], lowest, highest))
