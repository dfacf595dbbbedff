"""Fine-tune BERT on sentences in TensorFlow, with SpeBERT and Speedy SBERT.

The names in `__all__` are the public interface. Each is imported when it is first used, because
TensorFlow takes seconds to import.
"""

import importlib
import os
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spebert_tf.core.errors import SpebertError
    from spebert_tf.export.api import export_model
    from spebert_tf.inference.answers import Prediction
    from spebert_tf.inference.calibrating import calibrate
    from spebert_tf.inference.explaining.evidence import Phrase
    from spebert_tf.inference.explaining.neighbours import Neighbour
    from spebert_tf.inference.loading import load
    from spebert_tf.inference.predictor import Predictor
    from spebert_tf.labelling.api import label
    from spebert_tf.labelling.settings import LabelSettings
    from spebert_tf.modeling.fusion import ConcatFusion, MeanFusion, WeightedMeanFusion
    from spebert_tf.modeling.pooling import PartPooling
    from spebert_tf.recipes.api import train
    from spebert_tf.recipes.distilling.api import distill
    from spebert_tf.recipes.estimators import TextClassifier, TextRegressor
    from spebert_tf.runs.folder import Run
    from spebert_tf.settings.automatic import TrainSettings
    from spebert_tf.settings.papers import ClassifierSettings, MultitaskSettings, SimilaritySettings
    from spebert_tf.summaries.api import summarize

__version__ = "0.3.0"
__all__ = [
    "ClassifierSettings",
    "ConcatFusion",
    "LabelSettings",
    "MeanFusion",
    "MultitaskSettings",
    "Neighbour",
    "PartPooling",
    "Phrase",
    "Prediction",
    "Predictor",
    "Run",
    "SimilaritySettings",
    "SpebertError",
    "TextClassifier",
    "TextRegressor",
    "TrainSettings",
    "WeightedMeanFusion",
    "calibrate",
    "distill",
    "export_model",
    "label",
    "load",
    "summarize",
    "train",
]
_MODULES = {
    "core.errors": ("SpebertError",),
    "settings.automatic": ("TrainSettings",),
    "settings.papers": ("ClassifierSettings", "MultitaskSettings", "SimilaritySettings"),
    "inference.loading": ("load",),
    "inference.calibrating": ("calibrate",),
    "inference.answers": ("Prediction",),
    "inference.explaining.evidence": ("Phrase",),
    "inference.explaining.neighbours": ("Neighbour",),
    "inference.predictor": ("Predictor",),
    "labelling.api": ("label",),
    "labelling.settings": ("LabelSettings",),
    "modeling.fusion": ("ConcatFusion", "MeanFusion", "WeightedMeanFusion"),
    "modeling.pooling": ("PartPooling",),
    "recipes.distilling.api": ("distill",),
    "recipes.api": ("train",),
    "recipes.estimators": ("TextClassifier", "TextRegressor"),
    "export.api": ("export_model",),
    "summaries.api": ("summarize",),
    "runs.folder": ("Run",),
}

# TensorFlow leaves oneDNN off on AMD processors, where it is faster too.
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
