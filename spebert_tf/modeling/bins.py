"""Similarity scores as distributions over bins, and back."""

import numpy as np
import tensorflow as tf


def scores_to_distributions(scores: tf.Tensor, bins: np.ndarray) -> tf.Tensor:
    """[batch] -> [batch, bins]. A score's two neighbours share its mass: 3.6 gives 0.4 and 0.6."""
    return tf.nn.relu(1 - tf.abs(scores[:, None] - bins) / (bins[1] - bins[0]))


def distributions_to_scores(distributions: tf.Tensor, bins: np.ndarray) -> tf.Tensor:
    """[batch, bins] -> [batch], the expectation."""
    return tf.reduce_sum(distributions * bins, axis=-1)
