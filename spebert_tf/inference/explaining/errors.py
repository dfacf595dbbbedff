"""Explains the worst errors of a report, at a bounded cost."""

import numpy as np

from spebert_tf.inference.explaining.evidence import Phrase, Question
from spebert_tf.inference.explaining.neighbours import Neighbour
from spebert_tf.inference.explaining.predictions import answered, question
from spebert_tf.inference.inferred import joined
from spebert_tf.inference.predictor import Predictor
from spebert_tf.reports import errors
from spebert_tf.targets.base import Value
from spebert_tf.targets.label import Label
from spebert_tf.targets.match import Match
from spebert_tf.trust.assessment import Assessment

_MOST_CHARACTERS = 10_000  # Of all the texts that get phrases.
_PHRASES = 3  # A mark does not show its weight, so weak ones would mislead.
_NEIGHBOURS = 2


def reasons_for(predictor: Predictor, assessed: Assessment) -> dict[int, errors.Reasons]:
    """By index into the assessment. A fold's model may have made the error: `predictor` is then
    asked what speaks for that wrong answer.
    """
    order = errors.worst(assessed)
    if not order or isinstance(assessed.target, Match):
        return {}
    head, room, questions = predictor.spec.head(assessed.head.name), _MOST_CHARACTERS, []
    for index in order:
        texts = predictor.as_read(assessed.texts[index])
        if (length := sum(map(len, texts))) <= room:
            questions.append(question(head, texts, _wrong_labels(assessed, index)))
            room -= length
        else:
            questions.append(Question(texts, {}))
    evidence = answered(predictor, head, questions)
    nearest: list[tuple[Neighbour, ...]] = [()] * len(order)
    if predictor.training_rows:
        inferred = predictor.infer([assessed.texts[index] for index in order], head=head.name)
        nearest = predictor.training_rows.nearest(joined(inferred), _NEIGHBOURS + 1)
    return {
        index: errors.Reasons(_misleading(assessed, index, phrases), _others(assessed, index, rows))
        for index, phrases, rows in zip(order, evidence, nearest, strict=True)
    }


def _wrong_labels(assessed: Assessment, index: int) -> list[str]:
    labels, predicted = assessed.target.labels, assessed.predicted[index]
    if isinstance(assessed.target, Label):
        return [labels[predicted]]
    return [labels[i] for i in np.flatnonzero(predicted > assessed.gold[index]) if labels]


def _misleading(
    assessed: Assessment, index: int, phrases: tuple[Phrase, ...]
) -> list[list[tuple[int, int]]]:
    """Of a number's phrases, only those that move it the way that it erred."""
    phrases = phrases[:_PHRASES]
    way = 1 if assessed.target.labels else assessed.predicted[index] - assessed.gold[index]
    return [
        [(p.start, p.end) for p in phrases if (p.text_index or 0) == side and p.weight * way > 0]
        for side in range(len(assessed.texts[index]))
    ]


def _others(
    assessed: Assessment, index: int, nearest: tuple[Neighbour, ...]
) -> list[tuple[int, str, Value]]:
    """Without the row itself, which the saved model may have been trained on."""
    others = (n for n in nearest if n.row != assessed.rows[index] or n.similarity < 0.99)
    return [(n.row, n.text, n.label) for n in others][:_NEIGHBOURS]
