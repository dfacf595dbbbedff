"""A head's outputs as the predictions that users get."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.text.features import Encoded
from spebert_tf.trust import acceptance


@dataclasses.dataclass(frozen=True)
class Prediction:
    """What a model says about one text or pair.

    Attributes:
        label: the predicted label, or None if the answer is not one label.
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


def predictions(
    head: HeadSpec, outputs: np.ndarray, encoded: Sequence[Encoded], min_precision: float | None
) -> list[Prediction]:
    plain = [
        Prediction(
            answer.label,
            dict(answer.probabilities),
            answer.score,
            example.truncated,
            labels=answer.labels,
            unreadable=example.unreadable,
        )
        for answer, example in zip(head.target.answers(outputs), encoded, strict=True)
    ]
    if min_precision is None:
        return plain
    verdicts = acceptance.rule_of(head, min_precision).verdicts(outputs)
    return [
        dataclasses.replace(
            prediction,
            confidence=verdict.confidence,
            accepted=verdict.accepted and not prediction.unreadable,
            interval=verdict.interval,
        )
        for prediction, verdict in zip(plain, verdicts, strict=True)
    ]
