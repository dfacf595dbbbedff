"""The work of a paper's run, for a rough estimate of its time that needs no TensorFlow."""

from typing import Any

import numpy as np

from spebert_tf.data.examples import Split
from spebert_tf.recipes.plan import Plan
from spebert_tf.recipes.timing import Machine

_BYTES_IN_A_TOKEN = 4.2


def _tokens(split: Split, most: int) -> float:
    return sum(
        min(sum(len(text.encode()) / _BYTES_IN_A_TOKEN + 2 for text in example.texts), most)
        for example in split.examples
    )


def seconds_for(plan: Plan[Any]) -> float:
    """Leaves out downloads and parsing, which happen once for a grid."""
    settings, work = plan.settings, np.zeros(3)
    folds = getattr(settings, "num_folds", 1)
    for head, dataset in plan.datasets.items():
        tokens = {name: _tokens(s, settings.max_seq_length) for name, s in dataset.splits.items()}
        steps = len(dataset.splits["train"].examples) / settings.train_batch_size
        epochs = (
            settings.num_train_epochs if settings.max_steps is None else settings.max_steps / steps
        )
        epochs *= 1 - (folds > 1) / folds
        dev = tokens.get("dev", tokens["train"] / folds * (folds > 1))
        if getattr(settings, "schedule", "") == "speedy" and head != "similarity":
            work += sum(tokens.values()), 0, 0
        else:
            work += (
                dev * max(epochs, 1) + tokens.get("test", 0),
                tokens["train"] * epochs,
                steps * epochs,
            )
    embedded, trained, steps = work * min(folds, getattr(settings, "max_folds", None) or folds)
    records = sum(len(s.examples) for data in plan.datasets.values() for s in data.splits.values())
    return Machine.nominal().seconds(
        plan.spec.encoder, embedded=embedded, trained=trained, steps=steps, records=records
    )
