"""Runs a model's encoder over any number of sequences."""

import functools
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from spebert_tf.modeling.dropout import Dropout
from spebert_tf.modeling.layout import BATCH_SPEC
from spebert_tf.modeling.model import SentenceModel
from spebert_tf.text.batches import Embeddings, by_length, make_batch
from spebert_tf.text.features import Tokens


def tokens_in_a_batch(model: SentenceModel) -> int:
    """A GPU wants large batches; a CPU is fastest when the activations fit in its cache."""
    values = 2**25 if tf.config.list_logical_devices("GPU") else 2**21
    return max(values // model.spec.encoder.intermediate_size, 1024)


class Embedder:
    """Batches sequences by length under a token budget, and encodes each distinct one once.

    Args:
        model: the model, whose current weights are used.
        most_rows: a limit on the sequences in a batch, beside the token budget.
        tag: take the parts from the model's tagger.
    """

    def __init__(
        self, model: SentenceModel, most_rows: int | None = None, *, tag: bool = False
    ) -> None:
        self.model = model
        self._most_rows = most_rows or (32 if model.padded else None)
        # As a partial: TensorFlow takes one lambda's traces, for several models, for retracing.
        self._embed = tf.function(
            functools.partial(model.embed, dropout=Dropout(), tag=tag),
            input_signature=[BATCH_SPEC],
            autograph=False,
        )

    def __call__(self, sequences: Sequence[Tokens]) -> Embeddings:
        index: dict[Tokens, int] = {}
        order = [index.setdefault(Tokens(*map(tuple, tokens)), len(index)) for tokens in sequences]
        distinct = list(index)
        lengths = [len(tokens.input_ids) for tokens in distinct]
        vectors = np.empty((len(distinct), self.model.spec.embedding_size), np.float32)
        gates = np.empty(len(distinct), np.float32)
        masks: dict[int, np.ndarray] = {}
        for group in by_length(lengths, tokens_in_a_batch(self.model), self._most_rows):
            batch = make_batch([distinct[i] for i in group])
            vectors[group], gates[group], mask = (x.numpy() for x in self._embed(batch))
            masks.update(zip(group, np.split(mask, np.cumsum(batch.lengths)[:-1]), strict=True))
        return Embeddings(vectors[order], gates[order], [masks[i] for i in order])
