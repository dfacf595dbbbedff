"""One encoder's embeddings of a run's rows, each computed once."""

import functools
from collections.abc import Callable

import numpy as np

from spebert_tf.hub.vocabulary import Vocabulary
from spebert_tf.learning.learner import label_names
from spebert_tf.model_folder.spec import ModelSpec
from spebert_tf.text.features import Featurizer, Tokens


class Vectors:
    """Shapes are [rows, sequences, size], where a siamese pair has two sequences.

    Args:
        embed_rows: a split and rows of it -> [rows * sequences, size].
        embed_tokens: sequences -> [sequences, size].
        names: a sequence for each label's name, or none.
    """

    def __init__(
        self,
        embed_rows: Callable[[str, np.ndarray], np.ndarray],
        embed_tokens: Callable[[list[Tokens]], np.ndarray],
        names: list[Tokens],
    ) -> None:
        self._embed_rows = embed_rows
        self._embed_tokens = embed_tokens
        self._names = names
        self._known: dict[tuple[str, int], np.ndarray] = {}

    def of(self, split: str, rows: np.ndarray) -> np.ndarray:
        keys = [(split, row) for row in rows.tolist()]
        if new := [key for key in keys if key not in self._known]:
            vectors = self._embed_rows(split, np.array([row for _, row in new]))
            by_row = vectors.reshape(len(new), -1, vectors.shape[-1])
            self._known.update(zip(new, by_row, strict=True))
        return np.array([self._known[key] for key in keys])

    @functools.cached_property
    def of_names(self) -> np.ndarray | None:
        return self._embed_tokens(self._names)[:, None] if self._names else None


def name_tokens(spec: ModelSpec, vocabulary: Vocabulary) -> list[Tokens]:
    """The labels' names as examples, for a model that can read a name as it reads a row."""
    (head,) = spec.heads
    if head.is_pair or spec.needs_parts:
        return []
    featurizer = Featurizer(vocabulary, spec.max_seq_length, "joint", None)
    encoded = featurizer.encode([(name,) for name in label_names(head.labels)])
    return [each.sequences[0] for each in encoded]
