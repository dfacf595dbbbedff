"""The student of `spebert distill`: an encoder without attention, and a head.

Shapes: B texts, T tokens in all, D the size of an n-gram's vector.
"""

from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
import tf_keras

from spebert_tf.models.keras import weights as stored
from spebert_tf.models.keras.dropout import Dropout
from spebert_tf.models.keras.heads import HEAD_KINDS
from spebert_tf.models.keras.pooling import PartPooling
from spebert_tf.models.stored.spec import ModelSpec

_PAIR_DROPOUT = 0.1  # A new text has 2-grams that were never seen.


class NgramBatch(NamedTuple):
    """Texts laid end to end."""

    rows: Any  # [T, 2] The table's rows for the 1-gram and the 2-gram that start at each token.
    sequence_ids: Any  # [T] The text that each token is in.


BATCH_SPEC = NgramBatch(tf.TensorSpec([None, 2], tf.int32), tf.TensorSpec([None], tf.int32))


class NgramEncoder(tf_keras.layers.Layer):
    """The mean, over a text's tokens, of each one's vector plus that of its 2-gram.

    `table` has the first values. Its row 0 stands for every n-gram that is not trained.
    """

    def __init__(self, table: np.ndarray) -> None:
        super().__init__(name="ngram_encoder")
        self.table = tf.Variable(table, name="table")
        self._pooling = PartPooling()

    def pooled(self, batch: NgramBatch, dropout: Dropout) -> tf.Tensor:
        """[B, D]."""
        words, pairs = tf.unstack(tf.cast(batch.rows > 0, tf.float32), axis=1)
        shares = tf.stack([words, dropout.apply(pairs, _PAIR_DROPOUT)], axis=1)
        states = tf.reduce_sum(tf.gather(self.table, batch.rows) * shares[..., None], axis=1)
        return self._pooling([states, tf.ones_like(words), batch.sequence_ids])


class Student(tf_keras.Model):
    """The n-gram encoder, one dense layer whose output is the embedding, and the heads."""

    def __init__(self, spec: ModelSpec, table: np.ndarray, seed: int) -> None:
        super().__init__(name="student")
        (layer,) = spec.dense
        self.encoder = NgramEncoder(table)
        initializer = tf_keras.initializers.GlorotUniform(seed)
        self.dense = tf_keras.layers.Dense(
            layer.units, layer.activation, kernel_initializer=initializer
        )
        self.dense.build([None, table.shape[1]])
        self.heads = [HEAD_KINDS[head.kind](head, 1, layer.units, seed) for head in spec.heads]

    def embed(self, batch: NgramBatch, dropout: Dropout) -> tf.Tensor:
        return self.dense(self.encoder.pooled(batch, dropout))

    def named_weights(self) -> dict[str, stored.Weight]:
        named = {
            "table": stored.Weight.as_is(self.encoder.table),
            **stored.layer_weights("dense.0", self.dense),
        }
        for head in self.heads:
            named |= stored.layer_weights(f"heads.{head.spec.name}", head.dense)
        return named
