"""Similarity scores as distributions over bins, and back."""

import numpy as np
import tensorflow as tf


def score_bins(score_range: tuple[float, float]) -> np.ndarray:
    """The score at each bin: the range's whole numbers if it has 3 to 11, else 6 even steps."""
    low, high = score_range
    whole = float(low).is_integer() and float(high).is_integer() and 2 <= high - low <= 10
    return np.linspace(low, high, int(high - low) + 1 if whole else 6, dtype=np.float32)


def scores_to_distributions(scores: tf.Tensor, bins: np.ndarray) -> tf.Tensor:
    """[batch] -> [batch, bins]. A score's two neighbours share its mass: 3.6 gives 0.4 and 0.6."""
    return tf.nn.relu(1 - tf.abs(scores[:, None] - bins) / (bins[1] - bins[0]))


def distributions_to_scores(distributions: tf.Tensor, bins: np.ndarray) -> tf.Tensor:
    """[batch, bins] -> [batch], the expectation."""
    return tf.reduce_sum(distributions * bins, axis=-1)
