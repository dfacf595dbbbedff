"""A rough estimate of a run's time on this CPU, made without TensorFlow."""

import functools
import timeit
from typing import Any

import numpy as np

from spebert_tf.data.examples import Split
from spebert_tf.recipes.planning.plan import Plan

_SET_UP_SECONDS = 10
_SHARE_OF_PEAK = 0.6  # Of a large matrix multiplication's speed, which a whole step reaches.
_SECONDS_TO_UPDATE_A_WEIGHT = 2.5e-9
_BYTES_IN_A_TOKEN = 4.2


@functools.cache
def _flops() -> float:
    matrix = np.ones((1536, 1536), np.float32)
    return (
        _SHARE_OF_PEAK
        * 2
        * len(matrix) ** 3
        / min(timeit.repeat(lambda: matrix @ matrix, number=1, repeat=5))
    )


def _tokens(split: Split, most: int) -> float:
    return sum(
        min(sum(len(text.encode()) / _BYTES_IN_A_TOKEN + 2 for text in example.texts), most)
        for example in split.examples
    )


def seconds_for(plan: Plan[Any]) -> float:
    """Leaves out downloads and parsing, which happen once for a grid."""
    settings, config = plan.settings, plan.spec.encoder
    weights = config.multiplications + config.vocab_size * config.hidden_size
    folds = getattr(settings, "num_folds", 1)
    repeats = min(folds, getattr(settings, "max_folds", None) or folds)
    seconds = float(_SET_UP_SECONDS)
    for head, dataset in plan.datasets.items():
        tokens = {
            name: _tokens(split, settings.max_seq_length) for name, split in dataset.splits.items()
        }
        steps = len(dataset.splits["train"].examples) / settings.train_batch_size
        epochs = (
            settings.num_train_epochs if settings.max_steps is None else settings.max_steps / steps
        )
        epochs *= 1 - (folds > 1) / folds
        if getattr(settings, "schedule", "") == "speedy" and head != "similarity":
            epochs, forward = 0, sum(tokens.values())
        else:
            forward = tokens.get("dev", tokens["train"] / folds * (folds > 1)) * max(
                epochs, 1
            ) + tokens.get("test", 0)
        arithmetic = config.multiplications * (6 * tokens["train"] * epochs + 2 * forward)
        seconds += repeats * (
            arithmetic / _flops() + epochs * steps * weights * _SECONDS_TO_UPDATE_A_WEIGHT
        )
    return seconds
