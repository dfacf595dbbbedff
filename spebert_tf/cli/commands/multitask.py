"""Trains Speedy SBERT: one siamese encoder for similarity, sentiment and paraphrase."""

from spebert_tf.cli import training
from spebert_tf.core.settings.commands import MultitaskSettings


def run(flags: MultitaskSettings) -> None:
    training.run(flags)
