"""The evidence for a Predictor's answers."""

import functools
import logging
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from spebert_tf.inference.answers import Prediction
from spebert_tf.inference.explaining.evidence import Example, Model, Phrase, Question, find_evidence
from spebert_tf.model_folder.heads import HeadSpec

if TYPE_CHECKING:
    from spebert_tf.inference.predictor import Predictor

_log = logging.getLogger(__name__)


def evidence_for(
    predictor: "Predictor",
    head: HeadSpec,
    examples: Sequence[Example],
    predictions: Sequence[Prediction],
    model: Model | None = None,
) -> list[tuple[Phrase, ...]]:
    """A blank text has none, nor has one that got no label of the model's.

    `model` stands in for `outputs_of`, where the work has to wait its turn.
    """
    questions = []
    for given, each in zip(examples, predictions, strict=True):
        texts = predictor.as_read(given) if each.truncated else given
        labels = each.labels or (each.label,)
        questions.append(Question(texts, {}) if each.blank else question(head, texts, labels))
    return answered(predictor, head, questions, model)


def question(head: HeadSpec, texts: Example, labels: Iterable[str | None]) -> Question:
    ids = head.target.label_ids
    known = {str(label): ids[label] for label in labels if label in ids}
    return Question(texts, known if head.labels else None)


def answered(
    predictor: "Predictor",
    head: HeadSpec,
    questions: Sequence[Question],
    model: Model | None = None,
) -> list[tuple[Phrase, ...]]:
    if not predictor.reads_any_text:
        _warn_of_parses()
        return [()] * len(questions)
    return find_evidence(model or functools.partial(outputs_of, predictor, head.name), questions)


def outputs_of(predictor: "Predictor", head: str, examples: Sequence[Example]) -> np.ndarray:
    return np.concatenate([chunk.outputs for chunk in predictor.infer(examples, head=head)])


@functools.cache
def _warn_of_parses() -> None:
    _log.warning(
        "--parses has no tree for a text with a phrase left out, so `evidence` is empty. For "
        "evidence, leave out --parses, or give --parser=builtin"
    )
