"""What the training commands do."""

from spebert_tf.core.settings.groups import RunSettings


def run(settings: RunSettings) -> None:
    from spebert_tf.api import train
    from spebert_tf.cli.scores import print_run

    print_run(train(settings))
