"""What the training commands do."""

import sys

from spebert_tf.core.settings.commands import TrainSettings
from spebert_tf.core.settings.groups import RunSettings


def run(settings: RunSettings) -> None:
    from spebert_tf.api import train
    from spebert_tf.cli.scores import print_run
    from spebert_tf.papers.api import train_as_in_paper, warn_if_failed

    finished = (train if isinstance(settings, TrainSettings) else train_as_in_paper)(settings)
    print_run(finished)
    sys.stdout.flush()
    warn_if_failed(finished)  # After the scores, so that it is the last word.
