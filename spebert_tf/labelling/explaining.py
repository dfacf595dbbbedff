"""Why the model in the loop suggests a label for a text."""

import threading
from collections.abc import Sequence

import numpy as np

from spebert_tf.inference.explaining.evidence import Example, Phrase, Question, find_evidence
from spebert_tf.inference.predictor import Predictor, unit
from spebert_tf.labelling.model import Model

_MOST_CHARACTERS = 20_000
_ONE_AT_A_TIME = threading.Lock()  # Embedding the file and refitting need the cores more.


def phrases_for(
    text: str, labels: dict[str, int], *, model: Model, encoder: Predictor
) -> tuple[Phrase, ...]:
    """`labels` are ids by name. One that the model has not learnt yet gets no phrases."""

    def probabilities(examples: Sequence[Example]) -> np.ndarray:
        return model.probabilities(unit(encoder.encode([text for (text,) in examples])))

    columns = {name: model.units.index(own) for name, own in labels.items() if own in model.units}
    with _ONE_AT_A_TIME:
        question = Question(encoder.as_read((text[:_MOST_CHARACTERS],)), columns)
        return find_evidence(probabilities, [question])[0]
