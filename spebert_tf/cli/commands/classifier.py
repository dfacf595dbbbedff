"""Fine-tunes SpeBERT on labels: --task=sst2, mr, cr, sst5, quora or demo, or --train_file."""

from spebert_tf.cli import training
from spebert_tf.core.settings.commands import ClassifierSettings


def run(flags: ClassifierSettings) -> None:
    training.run(flags)
