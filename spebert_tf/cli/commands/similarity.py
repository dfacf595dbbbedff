"""Fine-tunes SpeBERT on scored pairs: --task=stsb, sickr or stsb_zh, or --train_file."""

from spebert_tf.cli import training
from spebert_tf.settings.papers import SimilaritySettings

Flags = SimilaritySettings
run = training.run
