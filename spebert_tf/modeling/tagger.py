"""A small tagger that stands in for the parser when a model is served."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf
import tf_keras

from spebert_tf.modeling.dropout import Noise
from spebert_tf.modeling.heads import new_dense
from spebert_tf.modeling.spec import ModelSpec
from spebert_tf.parts.names import PARTS

_MOST_BLOCKS = 4
_DROPOUT = 0.1


class PartTagger(tf_keras.layers.Layer):
    """Predicts each piece's part from the encoder's own states, through one hidden layer."""

    def __init__(self, spec: ModelSpec, units: int, seed: int) -> None:
        super().__init__(name="tagger")
        depth = spec.encoder.num_hidden_layers
        self._blocks = sorted({depth * i // _MOST_BLOCKS for i in range(_MOST_BLOCKS)})
        self._pooled = np.isin(range(len(PARTS)), spec.part_ids)
        self.feature_size = len(self._blocks) * spec.encoder.hidden_size
        self.hidden = new_dense(self.feature_size, units, seed, "relu")
        self.classifier = new_dense(units, len(PARTS), seed + 1)

    def features(self, states: Sequence[tf.Tensor]) -> tf.Tensor:
        """Each block's [tokens, hidden] -> [tokens, features], of up to four spaced blocks."""
        return tf.concat([states[block] for block in self._blocks], axis=-1)

    def logits(self, features: tf.Tensor, noise: Noise) -> tf.Tensor:
        hidden = self.hidden(noise.dropout(features, _DROPOUT))
        return self.classifier(noise.dropout(hidden, _DROPOUT))

    def part_ids(self, states: Sequence[tf.Tensor]) -> tf.Tensor:
        """Decides first whether a piece is pooled, which is what counts, and then its part."""
        chances = tf.nn.softmax(self.logits(self.features(states), Noise()))
        pooled = tf.reduce_sum(chances * self._pooled.astype(np.float32), -1, keepdims=True) > 0.5
        return tf.argmax(tf.where(tf.equal(pooled, self._pooled), chances, -1.0), -1, tf.int32)
