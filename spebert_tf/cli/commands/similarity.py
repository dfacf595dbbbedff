"""Fine-tunes SpeBERT on scored pairs: --task=stsb, sickr or stsb_zh, or --train_file."""

from spebert_tf.cli import training
from spebert_tf.core.settings.commands import SimilaritySettings


def run(flags: SimilaritySettings) -> None:
    training.run(flags)
