"""Texts to vectors, for one encoder. A head is fitted on these, whichever encoder gave them."""

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from spebert_tf.core.progress import chunks
from spebert_tf.inference.explaining.evidence import Texts
from spebert_tf.inference.predictor import Predictor

_AT_ONCE = 1024


class Embedder:
    """Embeds each distinct example once. Vectors are [examples, sequences, size], not normalised.

    `embed` gives them for examples that are new. A siamese pair has two sequences.
    """

    def __init__(self, embed: Callable[[list[Texts]], np.ndarray]) -> None:
        self._embed = embed
        self._known: dict[Texts, np.ndarray] = {}

    @classmethod
    def of(cls, predictor: Predictor) -> Self:
        """With the encoder's own prompt and pooling."""
        return cls(
            lambda new: np.concatenate(list(map(predictor.vectors, chunks(new, _AT_ONCE, tuple))))
        )

    def __call__(self, examples: Sequence[Texts]) -> np.ndarray:
        if new := [example for example in dict.fromkeys(examples) if example not in self._known]:
            self._known.update(zip(new, self._embed(new), strict=True))
        return np.array([self._known[example] for example in examples])
