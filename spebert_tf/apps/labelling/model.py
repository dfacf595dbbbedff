"""The model in the loop: a linear head on frozen embeddings.

Shapes: N texts, F features, U units. It is a softmax for several labels too, with a text's weight
shared among them, because a sigmoid for each label says no to everything until it has many rows.
"""

import threading
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spebert_tf.apps.labelling.project import Answer
from spebert_tf.core.arrays import softmax, unit
from spebert_tf.data.questions.label import Label
from spebert_tf.inference.explaining.evidence import Inquiry, Phrase, Texts, find_evidence
from spebert_tf.inference.predictor import Predictor
from spebert_tf.learning.heads import Learner
from spebert_tf.learning.linear import Linear

NONE = 0  # The unit for "none of these". Labels' ids start at 1.
_AT_ONCE = 8192
_MOST_CHARACTERS = 20_000
_ONE_AT_A_TIME = threading.Lock()  # Embedding the file and refitting need the cores more.


class Guesses(NamedTuple):
    answers: list[Answer]
    confidence: np.ndarray  # [N]
    margins: np.ndarray  # [N], from the least likely label given to the likeliest other.


class PageModel(NamedTuple):
    head: Linear
    units: tuple[int, ...]  # The label of each.
    cut: float | None = None  # A probability over it gives a further label. None gives just one.

    def probabilities(self, vectors: np.ndarray) -> np.ndarray:
        return softmax(self.head.logits(vectors))

    def giving_as_many(self, answers: Sequence[Answer], vectors: np.ndarray) -> "PageModel":
        """Sets `cut` so that the texts of `vectors` get as many further labels as people gave."""
        further = sum(max(len(answer) - 1, 0) for answer in answers) / max(len(answers), 1)
        if not further:
            return self
        others = np.sort(self.probabilities(vectors), axis=1)[:, :-1]
        return self._replace(cut=float(np.quantile(others, 1 - further / others.shape[1])))

    def guess(self, vectors: np.ndarray) -> Guesses:
        starts = range(0, max(len(vectors), 1), _AT_ONCE)
        answers, confidence, margins = zip(
            *(self._guess(vectors[start : start + _AT_ONCE]) for start in starts), strict=True
        )
        flat = [answer for some in answers for answer in some]
        return Guesses(flat, np.concatenate(confidence), np.concatenate(margins))

    def _guess(self, vectors: np.ndarray) -> Guesses:
        chances, units = self.probabilities(vectors), np.array(self.units)
        best, top = chances.argmax(axis=1), chances.max(axis=1)
        given = best[:, None] == np.arange(len(units))
        answers: list[Answer] = [() if u == NONE else (u,) for u in units[best].tolist()]
        if self.cut is not None:
            given |= (chances > self.cut) & (units != NONE) & (units[best] != NONE)[:, None]
            for row in np.flatnonzero(given.sum(axis=1) > 1):
                answers[row] = tuple(units[given[row]].tolist())
        margins = np.where(given, chances, 1).min(axis=1) - np.where(given, 0, chances).max(axis=1)
        return Guesses(answers, top if self.cut is None else margins, margins)


def soft_targets(answers: Sequence[Answer]) -> tuple[list[int], np.ndarray]:
    """The units that the answers use, and [N, U]."""
    units = sorted({unit for answer in answers for unit in answer or (NONE,)})
    columns = {unit: column for column, unit in enumerate(units)}
    targets = np.zeros((len(answers), len(units)), np.float32)
    for row, answer in zip(targets, answers, strict=True):
        row[[columns[unit] for unit in answer or (NONE,)]] = 1 / max(len(answer), 1)
    return units, targets


def fit_model(vectors: np.ndarray, answers: Sequence[Answer]) -> PageModel | None:
    """There is none until the answers differ."""
    units, targets = soft_targets(answers)
    if len(units) < 2:
        return None
    ((weights, bias),) = Learner(Label(tuple(map(str, units)))).fit(vectors, targets)
    return PageModel(Linear(weights.astype(np.float32), bias.astype(np.float32)), tuple(units))


def phrases_for(
    text: str, labels: dict[str, int], *, model: PageModel, encoder: Predictor
) -> tuple[Phrase, ...]:
    """`labels` are ids by name. One that the model has not learnt yet gets no phrases."""

    def probabilities(examples: Sequence[Texts]) -> np.ndarray:
        return model.probabilities(unit(encoder.encode([text for (text,) in examples])))

    columns = {name: model.units.index(own) for name, own in labels.items() if own in model.units}
    with _ONE_AT_A_TIME:
        question = Inquiry(encoder.as_read((text[:_MOST_CHARACTERS],)), columns)
        return find_evidence(probabilities, [question])[0]
