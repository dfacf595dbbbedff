"""A small tagger that stands in for the parser when a model is served."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
import tf_keras

from spebert_tf.models.keras.dropout import Dropout
from spebert_tf.models.keras.heads import new_dense
from spebert_tf.models.keras.layout import Layout
from spebert_tf.models.keras.operations import standardize
from spebert_tf.models.stored.model import TAGGER_WINDOW
from spebert_tf.models.stored.spec import ModelSpec
from spebert_tf.text.parts.names import PARTS

_DROPOUT = 0.1


class PartTagger(tf_keras.layers.Layer):
    """Predicts each token's part from the encoder's own states, through one hidden layer.

    It reads the states a quarter and half of the way up, since fine-tuning wears the syntax out of
    the upper ones.
    """

    def __init__(self, spec: ModelSpec, units: int, seed: int) -> None:
        super().__init__(name="tagger")
        depth = spec.encoder.num_hidden_layers
        self._levels = (depth // 4, max(depth // 2, 1))
        self._pre_norm = spec.encoder.pre_norm
        self._pooled = np.isin(range(len(PARTS)), spec.part_ids)
        self.feature_size = len(self._levels) * spec.encoder.hidden_size
        self.hidden = new_dense(len(TAGGER_WINDOW) * self.feature_size, units, seed, "relu")
        self.classifier = new_dense(units, len(PARTS), seed + 1)

    def features(self, states: Sequence[tf.Tensor]) -> tf.Tensor:
        """The embeddings' and each block's [tokens, hidden] -> [tokens, features]."""
        levels = [states[level] for level in self._levels]
        if self._pre_norm:  # Its states grow into the thousands between the norms.
            levels = [standardize(level, 1e-5) for level in levels]
        return tf.concat(levels, axis=-1)

    @staticmethod
    def windows(layout: Layout) -> tf.Tensor:
        """[tokens, window] indexes of tokens. Past its sequence's ends a token stands in itself."""
        own = tf.range(tf.size(layout.positions))[:, None]
        bounds = tf.concat([layout.starts, [tf.size(own)]], 0)
        start, end = (tf.gather(bounds, layout.sequence_ids + i)[:, None] for i in (0, 1))
        near = own + TAGGER_WINDOW
        return tf.where((start <= near) & (near < end), near, own)

    def logits(self, windows: tf.Tensor, dropout: Dropout) -> tf.Tensor:
        """[tokens, window, features] -> [tokens, parts]."""
        hidden = self.hidden(tf.reshape(windows, [-1, len(TAGGER_WINDOW) * self.feature_size]))
        return self.classifier(dropout.apply(hidden, _DROPOUT))

    def part_ids(self, states: Sequence[tf.Tensor], layout: Layout, words: tf.Tensor) -> tf.Tensor:
        """Decides first whether a token is pooled, which is what counts, and then its part.

        `words` is 1 on every token but the special ones.
        """
        chances = tf.nn.softmax(
            self.logits(tf.gather(self.features(states), self.windows(layout)), Dropout())
        )
        chance = words * tf.reduce_sum(chances * self._pooled.astype(np.float32), -1)
        # An empty mask pools every token, so it must be likely as a whole. Otherwise the
        # likeliest token is pooled, even if each token alone is more likely not to be.
        sequences = (layout.sequence_ids, tf.size(layout.starts))
        empty = tf.math.unsorted_segment_prod(1 - chance, *sequences) >= 0.5
        least = tf.where(
            empty, 1.0, tf.minimum(tf.math.unsorted_segment_max(chance, *sequences), 0.5)
        )
        pooled = (chance >= tf.gather(least, layout.sequence_ids)) | self._pooled.all()
        return tf.argmax(
            tf.where(tf.equal(pooled[:, None], self._pooled), chances, -1.0), -1, tf.int32
        )
