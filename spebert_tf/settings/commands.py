"""The training commands, by the names that run folders store."""

from spebert_tf.settings.automatic import TrainSettings
from spebert_tf.settings.groups import RunSettings
from spebert_tf.settings.papers import ClassifierSettings, MultitaskSettings, SimilaritySettings

COMMAND_SETTINGS: dict[str, type[RunSettings]] = {
    "train": TrainSettings,
    "classifier": ClassifierSettings,
    "similarity": SimilaritySettings,
    "multitask": MultitaskSettings,
}
