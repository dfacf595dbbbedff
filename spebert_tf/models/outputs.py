"""The one record of what a head makes of some rows."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any, Self

import numpy as np

from spebert_tf.core.arrays import logit, sigmoid
from spebert_tf.data.questions.base import Question, Scores
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.text.features import Encoded

LOGIT_KINDS = ("softmax", "sigmoid", "probability")  # Heads that activate one linear layer.


@dataclasses.dataclass(frozen=True)
class Outputs:
    """Each array has one entry for each row. `of` fills in those that are not known.

    Attributes:
        values: probabilities, [rows, labels], or scores, [rows]; for scored matches, ranks.
        raw: `values` before any recalibration.
        vectors: the embeddings, not normalised. Those of a pair lie end to end.
        familiarity: from 0 to 1.
        unreadable: a text is blank, or mostly unknown tokens.
        blank: a text is empty, or only markup or a dash: the row gets no prediction.
        truncated: the model read only the start of a text.
        lengths: of the texts, in characters.
        marks: a hash that is the same for the rows that the model reads alike.
        drifted: the row came with texts that are unlike the held-out ones.
        orphaned: the text fits no label of a question under which this one lies.
        gold: NaN where a row was drawn, and got no answer. It counts against the model.
        gates: the weight of [CLS] in a weighted mean.
        ids: each row's place in its file, from 1.
        repeats: another row has the same text, and stands for it among the distinct texts.
        folds: from 1, or 0 outside cross-validation.
    """

    head: HeadSpec
    values: np.ndarray
    raw: np.ndarray
    vectors: np.ndarray
    familiarity: np.ndarray
    unreadable: np.ndarray
    blank: np.ndarray
    truncated: np.ndarray
    gates: np.ndarray
    ids: np.ndarray
    gold: np.ndarray
    losses: np.ndarray
    repeats: np.ndarray
    folds: np.ndarray
    lengths: np.ndarray
    marks: np.ndarray
    drifted: np.ndarray
    orphaned: np.ndarray

    @classmethod
    def of(cls, head: HeadSpec, values: np.ndarray, **known: np.ndarray) -> Self:
        rows = len(values)
        unknown = {
            **dict.fromkeys(("familiarity", "gates", "gold", "losses"), np.full(rows, np.nan)),
            **dict.fromkeys(("unreadable", "blank", "truncated"), np.zeros(rows, bool)),
            **dict.fromkeys(("repeats", "drifted", "orphaned"), np.zeros(rows, bool)),
            **dict.fromkeys(("ids", "folds", "lengths", "marks"), np.zeros(rows, np.int64)),
            "vectors": np.empty((rows, 0), np.float32),
            "raw": values,
        }
        return cls(head, values, **unknown | known)

    @classmethod
    def joined(cls, chunks: Iterable[Self], *, vectors: bool = True) -> Self:
        """One or more chunks as one. Without `vectors`, those take no memory."""
        parts = [c if vectors else c.replace(vectors=c.vectors[:, :0].copy()) for c in chunks]
        return cls(parts[0].head, *map(np.concatenate, zip(*map(cls._arrays, parts), strict=True)))

    def _arrays(self) -> list[np.ndarray]:
        return [getattr(self, field.name) for field in dataclasses.fields(self)[1:]]

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: np.ndarray | slice) -> Self:
        return type(self)(self.head, *(column[rows] for column in self._arrays()))

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def read_as(self, encoded: Sequence[Encoded]) -> Self:
        """With what the rows' tokens say of them."""
        marks = [hash(tuple([tuple(text.ids) for text in each.texts])) for each in encoded]
        return self.replace(
            truncated=np.array([each.truncated for each in encoded]),
            lengths=np.array([sum([len(text.text) for text in each.texts]) for each in encoded]),
            marks=np.array(marks, np.int64),
        )

    def after_drift(self) -> Self:
        return self.replace(drifted=np.ones(len(self), bool))

    @property
    def overlong(self) -> np.ndarray:
        """A text was cut, and the held-out ones were not cut alike."""
        longest = self.head.calibration and self.head.calibration.longest_cut
        return np.asarray(self.truncated & (self.lengths > longest if longest else True))

    @property
    def uncovered(self) -> np.ndarray:
        """No promise holds for the row."""
        return np.asarray(self.unreadable | self.overlong | self.drifted)

    @property
    def question(self) -> Question:
        return self.head.question

    @functools.cached_property
    def predicted(self) -> np.ndarray:
        return self.question.decode(self.values)

    @property
    def unfamiliar(self) -> np.ndarray:
        rule = self.head.familiarity
        return np.asarray(self.familiarity < (rule.threshold if rule else 0))

    @property
    def fits_none(self) -> np.ndarray:
        """The text fits no label. All false if the model cannot tell."""
        rule = self.head.familiarity
        can_tell = self.question.exclusive and bool(rule and rule.rejects)
        return np.asarray(self.unfamiliar & ~self.blank & can_tell)

    @property
    def chance_of_a_label(self) -> np.ndarray | None:
        """That each text fits some label, if `calibrate` has seen traffic of which some may not."""
        if not (self.head.familiarity and (curve := self.head.familiarity.curve)):
            return None
        return sigmoid(curve[0] * logit(self.familiarity) + curve[1])

    @functools.cached_property
    def scores(self) -> Scores:
        scores = self.question.score_outputs(self.gold, self.values)
        return {"examples": len(self), "loss": float(self.losses.mean()), **scores}

    @property
    def main_score(self) -> float:
        return float(self.scores[self.question.metrics[0]])
