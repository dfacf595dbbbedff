"""Trains the best model that a file of your own allows, and reports how far to trust it.

FILE may also be the folder of a `spebert label` project.
"""

import dataclasses

from spebert_tf.cli import training
from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.commands import TrainSettings

ARGUMENTS = "FILE"


def run(flags: TrainSettings, files: list[str]) -> None:
    if len(files) + bool(flags.train_file) != 1:
        raise SpebertError(
            "Give one file to train on: spebert train FILE. --dev_file and --test_file take others."
        )
    training.run(dataclasses.replace(flags, train_file=flags.train_file or files[0]))
