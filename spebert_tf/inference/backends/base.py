"""What a Predictor asks of a back end."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from spebert_tf.text.batches import Embeddings
from spebert_tf.text.features import Tokens


class Backend(Protocol):
    """Several threads may call one at once."""

    dtype: str  # Of the encoder's matrix multiplications.

    @property
    def fingerprint(self) -> str:
        """A checksum of the weights."""

    def embed(self, sequences: Sequence[Tokens]) -> Embeddings:
        """Each sequence's vector, in order."""

    def outputs(self, head: str, embeddings: Embeddings) -> np.ndarray:
        """A head's probabilities or scores. A separately encoded pair takes two vectors."""
