"""What the three training commands do."""

from spebert_tf.settings.papers import MultitaskSettings, TaskSettings


def run(settings: TaskSettings | MultitaskSettings) -> None:
    from spebert_tf.cli.scores import print_run
    from spebert_tf.recipes.api import train

    print_run(train(settings))
