"""Means of weights. On few rows much of what a fine-tuning learns is chance, which they cancel."""

from collections.abc import Mapping, Sequence

import numpy as np

from spebert_tf.learning.linear import Linear

_Weights = Mapping[str, np.ndarray]


def blended(pretrained: _Weights, tuned: _Weights, share: float) -> dict[str, np.ndarray]:
    return {name: (1 - share) * pretrained[name] + share * tuned[name] for name in pretrained}


def blended_head(first: Linear, trained: Linear, share: float) -> Linear:
    return Linear(*(a + share * (b - a) for a, b in zip(first, trained, strict=True)))


def mean_of(encoders: Sequence[_Weights]) -> dict[str, np.ndarray]:
    return {name: np.mean([each[name] for each in encoders], axis=0) for name in encoders[0]}
