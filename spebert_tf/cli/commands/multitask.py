"""Trains Speedy SBERT: one siamese encoder for similarity, sentiment and paraphrase."""

from spebert_tf.cli import training
from spebert_tf.settings.papers import MultitaskSettings

Flags = MultitaskSettings
run = training.run
