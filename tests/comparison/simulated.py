"""Pairs of models whose true scores are known."""

import numpy as np

from spebert_tf.data.questions.label import Label
from spebert_tf.data.questions.label_set import LabelSet
from spebert_tf.data.questions.number import Number
from spebert_tf.trust.differences import standings


def _rights(random, chances, shared):
    """Whether each model is right. On a `shared` part of the rows they have the same luck."""
    luck = random.random(chances.shape)
    return np.where(random.random(luck.shape[1:]) < shared, luck[0], luck) < chances


def one_label(random, sizes, *, recall=0.85, loss=0.0, shared=0.5, models=2):
    """`sizes` are each label's rows. The last model loses `loss` of the first label's recall."""
    gold = np.repeat(np.arange(len(sizes)), sizes)
    chances = np.full((models, len(gold)), recall)
    chances[-1, gold == 0] -= loss
    wrong = (gold + random.integers(1, len(sizes), chances.shape)) % len(sizes)
    predicted = np.where(_rights(random, chances, shared), gold, wrong)
    return Label(tuple(map(str, range(len(sizes))))), gold, predicted


def several_labels(random, sizes, *, rows=600, recall=0.85, loss=0.0, shared=0.5):
    gold = np.array([random.permutation(rows) < size for size in sizes]).T
    chances = np.array([np.where(gold, recall, 0.98)] * 2)
    chances[1, gold[:, 0], 0] -= loss
    predicted = _rights(random, chances, shared) == gold
    return LabelSet(tuple(map(str, range(len(sizes))))), gold.astype(float), predicted


def numbers(random, rows, *, loss=0.0):
    """Each model's error has variance 1, as the truth has. `loss` adds to the second's."""
    gold, common = random.normal(size=(2, rows))
    own = random.normal(size=(2, rows)) * np.sqrt([[0.5], [0.5 + loss]])
    return Number(), gold, gold + common * np.sqrt(0.5) + own


def compared(question, gold, predicted, metric=None, copies=1):
    rows = np.repeat(np.arange(len(gold)), copies)
    metric = metric or question.usual_metric(is_pair=False)
    return standings(question, metric, gold[rows], predicted[:, rows], marks=rows)


def fails(found):
    """As `--fail_if_worse` decides."""
    return any(
        own.difference.is_loss
        or any(label.recall.is_loss or label.false_alarm_cost for label in own.labels.values())
        for own in found
    )
