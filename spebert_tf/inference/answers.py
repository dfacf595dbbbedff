"""What a caller asks about each prediction, and the predictions that it gets."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from spebert_tf.core.errors import SpebertError
from spebert_tf.data.questions.spelling import spelled_as
from spebert_tf.inference.aspects import Aspect
from spebert_tf.inference.explaining.evidence import Phrase
from spebert_tf.inference.explaining.neighbours import Neighbour
from spebert_tf.models.outputs import Outputs
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.trust import acceptance, familiarity, recall

_PROMISED = ("accepted", "accepted_labels", "interval", "flagged")


class Policy(NamedTuple):
    """The arguments of `Predictor.predict` that have these names."""

    min_precision: float | None = None
    none_label: str | None = None
    min_recall: float | None = None
    positive_label: str | None = None
    wants_familiarity: bool = False  # Even if nothing else needs it.
    wants_logits: bool = False  # In place of the probabilities.

    @property
    def promises(self) -> bool:
        return (self.min_precision, self.min_recall) != (None, None)

    @property
    def needs_familiarity(self) -> bool:
        return self.wants_familiarity or self.promises or self.none_label is not None

    def for_each(self, heads: Sequence[HeadSpec]) -> list["Policy"]:
        """Checked. Of several questions, each takes what suits it, and some must take each part."""

        def catches(head: HeadSpec) -> bool:
            given = self.positive_label and spelled_as(head.labels, str(self.positive_label))
            return (given or head.positive_label) in head.labels

        def own(head: HeadSpec) -> "Policy":
            policy = self
            if not head.question.exclusive and any(other.question.exclusive for other in heads):
                policy = policy._replace(none_label=None)
            if not catches(head) and any(map(catches, heads)):
                policy = policy._replace(min_recall=None, positive_label=None)
            return policy.checked(head)

        return list(map(own, heads))

    def checked(self, head: HeadSpec) -> "Policy":
        """Refuses what this head cannot do. A `none_label` that it has gets its spelling."""
        if self.min_precision is not None:
            acceptance.rule_of(head, self.min_precision)
        if self.min_recall is not None:
            recall.Queue(head, self.min_recall, self.positive_label)
        elif self.positive_label is not None:
            raise SpebertError("--positive_label names the label for --min_recall. Give that too.")
        if self.none_label is None:
            return self
        familiarity.check_none_label(head, self.none_label)
        return self._replace(none_label=spelled_as(head.labels, self.none_label))


@dataclasses.dataclass(frozen=True)
class Prediction:
    """What a model says about one text or pair.

    Attributes:
        label: the predicted label, or None if the answer is not one label or a text is blank.
        probabilities: by label, in the model's order; empty for a score.
        score: the score, or None for labels.
        truncated: whether the model saw only the start of the text.
        pooled_words: with `explain`, the words that part pooling averaged.
        gate_weight: with `explain` and `wmean` fusion, the weight of [CLS] against those words.
        labels: the predicted labels, for a model that gives several.
        confidence: with `min_precision`, the probability of the prediction.
        accepted: with `min_precision`, whether the prediction can be used without a person.
        interval: with `min_precision`, the range that holds a number's true value that often.
        unreadable: whether a text is blank or mostly unknown tokens. It is never accepted.
        blank: whether a text is empty, or holds only markup or a dash. It gets no label, and its
            probabilities or score mean nothing.
        familiarity: with `none_label`, from 0 to 1: high for a text like the training rows.
        accepted_labels: with `min_precision`, those of `labels` that can be used without a person.
        flagged: with `min_recall`, whether a person must read the text.
        evidence: with `explain`, the phrases that most support the answer, the strongest first.
        nearest: with `explain`, the most similar training rows, if the run keeps them.
        drifted: with `min_precision` or `min_recall`, whether the text came among texts that are
            unlike the held-out ones. Then none is accepted, and all are flagged.
        aspects: for a model of topics with their sentiments, each of `labels` with its clause.
        empty_mask: with `explain`, whether the text (or one of a pair that is encoded separately)
            had none of the model's sentence parts, so that all its words were pooled.
    """

    label: str | None
    probabilities: dict[str, float]
    score: float | None
    truncated: bool
    pooled_words: tuple[str, ...] | None = None
    gate_weight: float | None = None
    labels: tuple[str, ...] | None = None
    confidence: float | None = None
    accepted: bool | None = None
    interval: tuple[float, float] | None = None
    unreadable: bool = False
    blank: bool = False
    familiarity: float | None = None
    accepted_labels: tuple[str, ...] | None = None
    flagged: bool | None = None
    evidence: tuple[Phrase, ...] | None = None
    nearest: tuple[Neighbour, ...] | None = None
    drifted: bool = False
    aspects: tuple[Aspect, ...] | None = None
    empty_mask: bool | None = None


@dataclasses.dataclass(frozen=True)
class Answers:
    """Some outputs as the fields of `Prediction`, by column, so that a file needs no objects."""

    rows: Outputs
    fields: Mapping[str, Sequence[Any]]

    @classmethod
    def of(cls, rows: Outputs, policy: Policy = Policy()) -> Self:  # noqa: B008
        """With the fields that a checked policy asks for."""
        head, question = rows.head, rows.question
        values: list[Any] = question.values(rows.values)
        for row in np.flatnonzero(rows.blank) if head.labels else ():
            values[row] = () if question.several else None
        for row in np.flatnonzero(rows.fits_none) if policy.none_label is not None else ():
            values[row] = policy.none_label
        fields = {
            name: getattr(rows, name).tolist() for name in ("blank", "truncated", "unreadable")
        }
        if policy.min_precision is not None:
            fields |= acceptance.rule_of(head, policy.min_precision).fields(rows)
        if policy.min_recall is not None:
            queue = recall.Queue(head, policy.min_recall, policy.positive_label)
            fields["flagged"] = queue.flagged(rows).tolist()
        if policy.none_label is not None:
            fields["familiarity"] = rows.familiarity.tolist()
            # What a promise has accepted stands, since the promise is about all such rows.
            for row in np.flatnonzero(rows.orphaned & ~np.array(fields.get("accepted", False))):
                values[row] = policy.none_label
        return cls(rows, fields | {question.field: values})

    def adding(self, **fields: Sequence[Any]) -> Self:
        return dataclasses.replace(self, fields={**self.fields, **fields})

    def after_drift(self, policy: Policy) -> Self:
        """With the promises of the policy withdrawn."""
        withdrawn = self.of(self.rows.after_drift(), policy.checked(self.rows.head))
        kept = {name: own for name, own in self.fields.items() if name not in _PROMISED}
        return withdrawn.adding(**kept, drifted=[True] * len(self.rows))

    def without_vectors(self) -> Self:
        return dataclasses.replace(self, rows=Outputs.joined([self.rows], vectors=False))

    def predictions(self) -> list[Prediction]:
        labels, nothing = self.rows.head.labels, [None] * len(self.rows)
        probabilities = [
            dict(zip(labels, row, strict=True)) if labels else {}
            for row in self.rows.values.tolist()
        ]
        fields = {"label": nothing, "score": nothing, "probabilities": probabilities, **self.fields}
        return [
            Prediction(**dict(zip(fields, row, strict=True)))
            for row in zip(*fields.values(), strict=True)
        ]
