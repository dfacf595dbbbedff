"""Gives a head its `Calibration`, from labelled rows that it did not train on.

`train` and `distill` have rows of their own, and `calibrate` a sample of real traffic. With one
label for each text, a gold label past the head's own marks a text that fits none of them.
"""

import dataclasses
import itertools

import numpy as np

from spebert_tf.core.arrays import logit, sigmoid
from spebert_tf.data.questions.base import Question, is_labelled
from spebert_tf.data.questions.label_set import LabelSet
from spebert_tf.learning import linear
from spebert_tf.models.outputs import Outputs
from spebert_tf.models.stored.calibration import Calibration, FamiliarityRule, Recalibration
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.trust import familiarity, label_shift, recalibration, recall
from spebert_tf.trust.acceptance import LabelRule, kind_of_rule, true_labels

_FOLDS = 5
_SCALE_PRIOR = 0.7  # Standard deviations: of the logarithm of a scale, and of a shift.
_SHIFT_PRIOR = 2.0
_UNFAMILIAR_SHARE = 0.02  # Of a sample in which every text has a label.
_FEWEST_CUT = 10  # Fewer cut texts, or a smaller share of them, say too little about such texts.
_LEAST_CUT_SHARE = 0.2
_LONGER_CUT = 1.5  # Times the length that nineteen in twenty of them stay within.


def after_training(rows: Outputs, *, cosines: np.ndarray | None, source: str) -> Outputs:
    """The rows with their familiarity, and with a head that has their figures.

    Args:
        cosines: of each row to the nearest reference of the model that scored it.
        source: "dev" if that is the very model that ships.
    """
    if rows.question.ranked:
        return rows
    rule = None
    if cosines is not None:
        own = rows.take(~rows.repeats)
        rule = familiarity.fit(rows.question, own.gold, own.values, cosines[~rows.repeats])
    calibration = Calibration(source, familiarity=rule, longest_cut=_longest_cut(rows))
    head = dataclasses.replace(rows.head, calibration=calibration)
    rows = rows.replace(head=head, familiarity=familiarity.of(head, rows.raw, cosines))
    return rows.replace(head=_with_figures(rows))


def on_traffic(
    rows: Outputs, *, none_label: str | None, watched: bool = False, keeps_answers: bool = False
) -> Outputs:
    """The rows under a head that is fitted to them. Nothing is kept of an earlier calibration.

    The `none_label` says that some texts may fit no label. It may also be a class of the head's.
    With `keeps_answers`, as a hierarchy needs, no label gains on another.
    """
    calibration = Calibration(
        "sample",
        longest_cut=_longest_cut(rows),
        on_traffic=True,
        none_label=none_label,
        watched=watched or None,
    )
    head = dataclasses.replace(rows.head, calibration=calibration)
    if (rule := rows.head.familiarity) and not rule.rejects:
        head = head.calibrated(familiarity=rule)
    elif rule:
        answered = rows.take(is_labelled(rows.gold))
        rule = _none_rule(answered, rule, none_label) if none_label else _lenient_rule(rows, rule)
        head = head.calibrated(familiarity=rule)
        if none_label:  # Rejecting must leave enough rows for some promise.
            threshold = min(rule.threshold, LabelRule.strictest(rows.replace(head=head)))
            head = head.calibrated(familiarity=dataclasses.replace(rule, threshold=threshold))
    if head.labels:
        fit = _recalibration(_with_a_label(rows), may_shift=not keeps_answers)
        head = head.calibrated(recalibration=fit)
    rows = rows.replace(head=head, values=recalibration.applied(head, rows.raw))
    return rows.replace(head=_with_figures(rows))


def with_own_references(rows: Outputs) -> tuple[Outputs, np.ndarray]:
    """For a model that has no references to tell drift by: the rows under some of their own.

    Each row's familiarity goes by the references of the other folds.
    """
    _, distinct, text_of = np.unique(rows.marks, return_index=True, return_inverse=True)
    fold_of = text_of % _FOLDS
    strata = rows.question.strata(rows.question.decode(rows.raw))
    cosines = np.empty(len(rows))
    for fold in np.unique(fold_of):
        held, others = fold_of == fold, distinct[fold_of[distinct] != fold]
        others = others if len(others) else distinct  # The model reads them all alike.
        references = familiarity.references(rows.vectors[others], strata[others])
        cosines[held] = familiarity.nearest_cosines(rows.vectors[held], references)
    rule = familiarity.fit(
        rows.question, rows.gold[distinct], rows.raw[distinct], cosines[distinct]
    )
    calibration = Calibration("sample", familiarity=dataclasses.replace(rule, of_sample=True))
    head = dataclasses.replace(rows.head, calibration=calibration)
    rows = rows.replace(head=head, familiarity=familiarity.of(head, rows.raw, cosines))
    return rows, familiarity.references(rows.vectors[distinct], strata[distinct])


def _longest_cut(rows: Outputs) -> int | None:
    """It goes by the texts alone, so it may choose the rows to test."""
    lengths = rows.lengths[rows.truncated & ~rows.repeats]
    if len(lengths) < max(_FEWEST_CUT, _LEAST_CUT_SHARE * np.sum(~rows.repeats)):
        return None
    return int(_LONGER_CUT * np.quantile(lengths, 0.95))


def _unfamiliar_share(rows: Outputs) -> float:
    """Of the distinct texts. Where some recur, those of much more traffic are mostly rare ones,
    for which the texts that came once stand (Good, 1953).
    """
    once = ~np.isin(rows.marks, rows.marks[rows.repeats])
    return max(float(rows.unfamiliar[own].mean()) for own in (~rows.repeats, once) if own.any())


def _with_a_label(rows: Outputs) -> Outputs:
    """One for each text, since its copies say nothing more about the model's errors."""
    has_one = rows.gold < rows.question.units if rows.question.exclusive else is_labelled(rows.gold)
    return rows.take(has_one & ~rows.repeats)


def _with_figures(rows: Outputs) -> HeadSpec:
    question, known = rows.question, _with_a_label(rows)
    head = rows.head.calibrated(
        rows=int(np.sum(~rows.repeats)),
        frontiers=kind_of_rule(question).frontiers(rows),
        errors=label_shift.known_errors(known),
    )
    if head.labels:
        label_rows = true_labels(rows)[~rows.repeats].sum(axis=0).tolist()
        head = head.calibrated(recall=recall.frontiers(rows), label_rows=label_rows)
    if rule := head.familiarity:
        head = head.calibrated(
            familiarity=dataclasses.replace(rule, share=_unfamiliar_share(rows)),
            false_alarms=float(known.fits_none.mean()) if question.exclusive else None,
        )
    return head


def _lenient_rule(rows: Outputs, rule: FamiliarityRule) -> FamiliarityRule:
    """Every text of the sample has a label, however little it is like the training rows."""
    lowest = 0.99 * float(np.quantile(rows.familiarity, _UNFAMILIAR_SHARE, method="lower"))
    return FamiliarityRule(rule.weight, rule.offset, min(lowest, familiarity.USUAL_THRESHOLD))


def _none_rule(rows: Outputs, rule: FamiliarityRule, none_label: str) -> FamiliarityRule:
    """A text is rejected where fitting no label is likelier than its label being right."""
    question, gold, logits = rows.question, rows.gold, logit(rows.familiarity)
    has_class = gold < question.units
    is_none = ~has_class | (gold == question.label_ids.get(none_label, -1))
    right = question.decode(rows.raw) == gold
    matters = right != is_none  # The rows on which rejecting changes the score.
    slope, intercept = _platt(logits[matters], right[matters])
    threshold = float(sigmoid(np.array(-intercept / slope)))
    return FamiliarityRule(rule.weight, rule.offset, threshold, curve=_platt(logits, has_class))


def _platt(logits: np.ndarray, true: np.ndarray) -> list[float]:
    """Platt scaling's slope, which stays positive, and intercept."""
    fit = _fit(LabelSet(), logits[:, None], true[:, None].astype(float), shifted=True)
    return [fit.scale, *fit.shifts]


def _recalibration(rows: Outputs, *, may_shift: bool) -> Recalibration:
    """A temperature. Each label also gets a shift if that clearly lowers the cross-validated loss,
    as when the traffic's mix of labels is not the training file's.
    """
    question = rows.question
    logits, targets = question.logits_of(rows.raw), question.targets(rows.gold)
    if not may_shift:
        return _fit(question, logits, targets, shifted=False)
    fold_of = np.random.default_rng(0).permutation(len(rows)) % _FOLDS
    losses = np.empty((2, len(rows)))
    for fold, shifted in itertools.product(np.unique(fold_of), (0, 1)):
        held = fold_of == fold
        fit = _fit(question, logits[~held], targets[~held], shifted=bool(shifted))
        losses[shifted, held] = question.losses(
            fit.scale * logits[held] + fit.shifts, targets[held]
        )
    return _fit(question, logits, targets, shifted=linear.clearly_lower(losses[1], losses[0]))


def _fit(
    question: Question, logits: np.ndarray, targets: np.ndarray, *, shifted: bool
) -> Recalibration:
    prior = linear.Prior(_SCALE_PRIOR, 0.0, _SHIFT_PRIOR * shifted * np.eye(logits.shape[1]))
    scales, shift = linear.fit_scaling(question, logits[None], targets, np.ones(len(logits)), prior)
    return Recalibration(float(scales[0, 0]), shift.tolist())
