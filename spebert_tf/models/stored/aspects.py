"""The weights that tell what a text says about each topic. They add to its one head's logits.

The encoder reads each sentence alone, and in each:

1. A topic scores each token. The softmax of its scores is its attention, and their mean under that
   attention is the topic's logit.
2. A token keeps half of its attention, and shares the rest with its clause. That is the topic's
   mask, under which Equation 5 pools Spe.
3. Equations 8 and 9 fuse Spe with Cle, the mean of all the tokens. The sentiment is read from that.

A label's odds in a text are the sum of its odds in the sentences. The head reads each sentence's
embedding too, and a sentence's share of those odds weighs what it says.

learning/aspects.py fits them, models/keras/aspects.py fine-tunes an encoder through them, and
models/onnx/aspects.py serves them. Shapes: H hidden, T topics, U labels.
"""

from typing import NamedTuple

import numpy as np

from spebert_tf.data.questions.aspects import Aspects

TOKEN_KINDS = "aspects.token_kinds"  # See text/clauses.py.
SCALES = "aspects.scales"  # The calibration of each label's logit.
BARRED = -1e4  # Added to the scores of [CLS], [SEP] and the prompt.


class AspectWeights(NamedTuple):
    topics: np.ndarray  # [T, H]
    topic_bias: np.ndarray  # [T]
    sentiments: np.ndarray  # [U, H]
    sentiment_bias: np.ndarray  # [U]
    gate: np.ndarray  # [1, 2 * H]
    gate_bias: np.ndarray  # [1]

    def named(self) -> dict[str, np.ndarray]:
        return dict(zip(NAMES, self, strict=True))


NAMES = [f"aspects.{a}.{b}" for a in ("topics", "sentiments", "gate") for b in ("weight", "bias")]


def aspect_shapes(question: Aspects, *, hidden: int, vocab_size: int) -> dict[str, tuple[int, ...]]:
    topics, units = len(question.topics), question.units
    shapes = [(topics, hidden), (topics,), (units, hidden), (units,), (1, 2 * hidden), (1,)]
    return dict(zip(NAMES, shapes, strict=True)) | {TOKEN_KINDS: (vocab_size,), SCALES: (units,)}
