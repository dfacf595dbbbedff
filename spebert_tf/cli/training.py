"""What the training commands do."""

from spebert_tf.settings.groups import RunSettings


def run(settings: RunSettings) -> None:
    from spebert_tf.cli.scores import print_run
    from spebert_tf.recipes.api import train

    print_run(train(settings))
