"""Fits a head's probabilities, thresholds and intervals to a labelled sample of real traffic."""

import dataclasses
from typing import Any

import numpy as np
import scipy.optimize

from spebert_tf.learning import linear
from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.targets.label import Label
from spebert_tf.targets.label_set import LabelSet
from spebert_tf.trust import familiarity, held_out, recalibration
from spebert_tf.trust.acceptance import Evidence, LabelRule

_FOLDS = 5
_SCALE_PRIOR = 0.7  # Standard deviations: of the logarithm of a scale, and of a shift.
_SHIFT_PRIOR = 2.0
_UNFAMILIAR_SHARE = 0.02  # Of a sample in which every text has a label.


def calibrated(rows: Evidence, gold: np.ndarray, *, none_label: str | None) -> HeadSpec:
    """`rows` are distinct texts. Nothing is kept of an earlier calibration.

    With one label for each text, a `gold` past the head's labels marks one that fits none of them.
    The `none_label` says that there may be such texts. It may also be a class of the head's own.
    """
    head = dataclasses.replace(rows.head, held_out={"none_label": none_label})
    if rule := familiarity.rule_of(rows.head):
        fitted = (
            _none_rule(rows, gold, none_label) if none_label else _lenient_rule(rows.familiarity)
        )
        own = {"weight": rule["weight"], "offset": rule["offset"]}
        head = held_out.with_figures(head, familiarity=own | fitted)
        if none_label:  # Rejecting must leave enough rows for some promise.
            threshold = min(fitted["threshold"], LabelRule.strictest(rows._replace(head=head)))
            head = held_out.with_figures(head, familiarity=own | fitted | {"threshold": threshold})
    if head.labels:
        known = gold < len(head.labels) if isinstance(head.target, Label) else slice(None)
        fit = _recalibration(head, rows.raw_outputs[known], gold[known])
        head = held_out.with_figures(head, recalibration=fit)
    rows = rows._replace(head=head, outputs=recalibration.applied(head, rows.raw_outputs))
    return held_out.summary(rows, gold, "sample")


def _lenient_rule(familiar: np.ndarray) -> dict[str, Any]:
    """Every text of the sample has a label, however little it is like the training rows."""
    lowest = 0.99 * float(np.quantile(familiar, _UNFAMILIAR_SHARE, method="lower"))
    return {"threshold": min(lowest, familiarity.USUAL_THRESHOLD)}


def _none_rule(rows: Evidence, gold: np.ndarray, none_label: str) -> dict[str, Any]:
    """A text is rejected where fitting no label is likelier than its label being right."""
    target, logits = rows.head.target, familiarity.logit(rows.familiarity)
    has_class = gold < len(target.labels)
    is_none = ~has_class | (gold == target.label_ids.get(none_label, -1))
    right = target.decode(rows.raw_outputs) == gold
    matters = right != is_none  # The rows on which rejecting changes the score.
    slope, intercept = _logistic(logits[matters], right[matters])
    return {
        "threshold": float(familiarity.sigmoid(np.array(-intercept / slope))),
        "curve": _logistic(logits, has_class),
    }


def _logistic(logits: np.ndarray, true: np.ndarray) -> list[float]:
    """Platt scaling's slope, which stays positive, and intercept."""
    link = linear.LINKS[LabelSet]
    scale, shifts = _fit(link, logits[:, None], true[:, None].astype(float), shifted=True)
    return [scale, float(shifts[0])]


def _recalibration(head: HeadSpec, raw_outputs: np.ndarray, gold: np.ndarray) -> dict[str, object]:
    """A temperature. Each label also gets a shift if that clearly lowers the cross-validated loss,
    as when the traffic's mix of labels is not the training file's.
    """
    link = linear.LINKS[type(head.target)]
    logits = recalibration.logits_of(head, raw_outputs)
    targets = link.targets(gold, len(head.labels))[:, : len(head.labels)]
    fold_of = np.random.default_rng(0).permutation(len(gold)) % _FOLDS
    losses = np.empty((2, len(gold)))
    for fold in np.unique(fold_of):
        held = fold_of == fold
        for shifted in (False, True):
            scale, shifts = _fit(link, logits[~held], targets[~held], shifted=shifted)
            losses[int(shifted), held] = link.losses(scale * logits[held] + shifts, targets[held])
    scale, shifts = _fit(link, logits, targets, shifted=linear.clearly_lower(losses[1], losses[0]))
    return {"scale": scale, "shifts": shifts.tolist()}


def _fit(
    link: linear.Link, logits: np.ndarray, targets: np.ndarray, *, shifted: bool
) -> tuple[float, np.ndarray]:
    """The likeliest scale and shifts, under normal priors around those that change nothing."""
    spreads = np.r_[_SCALE_PRIOR, np.full(logits.shape[1], _SHIFT_PRIOR if shifted else 0.0)]

    def loss_and_gradient(z_scores: np.ndarray) -> tuple[float, np.ndarray]:
        values = spreads * z_scores
        scaled = np.exp(values[0]) * logits
        errors = link.outputs(scaled + values[1:]) - targets
        gradient = spreads * np.r_[(errors * scaled).sum(), errors.sum(axis=0)] + z_scores
        return link.losses(scaled + values[1:], targets).sum() + z_scores @ z_scores / 2, gradient

    bounds = [(-8, 8)] * len(spreads)
    best = scipy.optimize.minimize(loss_and_gradient, 0 * spreads, jac=True, bounds=bounds).x
    return float(np.exp(spreads[0] * best[0])), spreads[1:] * best[1:]
