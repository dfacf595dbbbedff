"""A head's outputs as the predictions that users get."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from spebert_tf.inference.explaining.evidence import Phrase
from spebert_tf.inference.explaining.neighbours import Neighbour
from spebert_tf.inference.policy import Policy
from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.trust import acceptance, familiarity, recall
from spebert_tf.trust.acceptance import Evidence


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


@dataclasses.dataclass(frozen=True)
class Answers:
    """The predictions of a chunk of rows, by column. Writing a file needs no object for each row.

    Attributes:
        outputs: the head's probabilities, [rows, labels], or scores, [rows].
        fields: for attributes of `Prediction`, a value for each row.
    """

    head: HeadSpec
    outputs: np.ndarray
    fields: Mapping[str, Sequence[Any]]

    @classmethod
    def of(
        cls, head: HeadSpec, outputs: np.ndarray, *, blank: np.ndarray, **flags: np.ndarray
    ) -> Self:
        """`flags` are `truncated` and any other booleans of `Prediction`."""
        target = head.target
        values: list[Any] = target.values(outputs)
        for row in np.flatnonzero(blank) if head.labels else ():
            values[row] = () if isinstance(values[row], tuple) else None
        fields = {name: column.tolist() for name, column in (flags | {"blank": blank}).items()}
        return cls(head, outputs, fields | {target.field: values})

    def adding(self, **fields: Sequence[Any]) -> Self:
        return dataclasses.replace(self, fields={**self.fields, **fields})

    def under(self, policy: Policy, rows: Evidence) -> Self:
        """With the fields that a checked policy asks for."""
        head, fields = self.head, dict[str, list[Any]]()
        has_text = ~np.array(self.fields["blank"])
        if policy.min_precision is not None:
            fields |= acceptance.rule_of(head, policy.min_precision).fields(rows)
        if policy.min_recall is not None:
            queue = recall.Queue(head, policy.min_recall, policy.positive_label)
            fields["flagged"] = (queue.flagged(rows) & has_text).tolist()
        if policy.none_label is not None or policy.wants_familiarity:
            fields["familiarity"] = rows.familiarity.tolist()
        if policy.none_label is not None:
            rejected = familiarity.fits_none(head, rows.familiarity) & has_text
            both = zip(self.fields["label"], rejected, strict=True)
            fields["label"] = [policy.none_label if is_none else own for own, is_none in both]
        return self.adding(**fields)

    def predictions(self) -> list[Prediction]:
        labels, nothing = self.head.labels, [None] * len(self.outputs)
        probabilities = [
            dict(zip(labels, row, strict=True)) if labels else {} for row in self.outputs.tolist()
        ]
        fields = {"label": nothing, "score": nothing, "probabilities": probabilities, **self.fields}
        return [
            Prediction(**dict(zip(fields, row, strict=True)))
            for row in zip(*fields.values(), strict=True)
        ]
