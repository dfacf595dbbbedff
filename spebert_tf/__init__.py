"""Fine-tune BERT on sentences in TensorFlow, with SpeBERT and Speedy SBERT.

The names in `__all__` are the public interface. Each is imported when it is first used, because
TensorFlow takes seconds to import.
"""

import importlib
import os
import sys
import types
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from spebert_tf.api import train
    from spebert_tf.apps.ask.api import ask
    from spebert_tf.apps.comparison.api import compare
    from spebert_tf.apps.labelling.api import label
    from spebert_tf.apps.labelling.settings import LabelSettings
    from spebert_tf.apps.summaries.api import summarize
    from spebert_tf.core.errors import SpebertError
    from spebert_tf.core.settings.commands import (
        ClassifierSettings,
        MultitaskSettings,
        SimilaritySettings,
        TrainSettings,
    )
    from spebert_tf.engine.records.dataset import read_records
    from spebert_tf.inference.answers import Prediction
    from spebert_tf.inference.aspects import Aspect
    from spebert_tf.inference.calibrating import calibrate
    from spebert_tf.inference.explaining.evidence import Phrase
    from spebert_tf.inference.explaining.neighbours import Neighbour
    from spebert_tf.inference.export.api import export_model
    from spebert_tf.inference.loading import load
    from spebert_tf.inference.predictor import Predictor
    from spebert_tf.models.keras.encoder import PretrainedEncoder
    from spebert_tf.models.keras.fusion import ConcatFusion, MeanFusion, WeightedMeanFusion
    from spebert_tf.models.keras.pooling import PartPooling
    from spebert_tf.papers.spebert.records import write_records
    from spebert_tf.recipes.distill.api import distill
    from spebert_tf.recipes.estimators import TextClassifier, TextRegressor
    from spebert_tf.runs.folder import Run

__version__ = "0.4.0"
__all__ = [
    "Aspect",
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
    "PretrainedEncoder",
    "Run",
    "SimilaritySettings",
    "SpebertError",
    "TextClassifier",
    "TextRegressor",
    "TrainSettings",
    "WeightedMeanFusion",
    "ask",
    "calibrate",
    "compare",
    "distill",
    "export_model",
    "label",
    "load",
    "read_records",
    "summarize",
    "train",
    "write_records",
]
_MODULES = {
    "core.errors": ("SpebertError",),
    "core.settings.commands": (
        "ClassifierSettings",
        "MultitaskSettings",
        "SimilaritySettings",
        "TrainSettings",
    ),
    "inference.loading": ("load",),
    "inference.calibrating": ("calibrate",),
    "inference.answers": ("Prediction",),
    "inference.aspects": ("Aspect",),
    "inference.explaining.evidence": ("Phrase",),
    "inference.explaining.neighbours": ("Neighbour",),
    "inference.predictor": ("Predictor",),
    "apps.ask.api": ("ask",),
    "apps.comparison.api": ("compare",),
    "apps.labelling.api": ("label",),
    "apps.labelling.settings": ("LabelSettings",),
    "models.keras.fusion": ("ConcatFusion", "MeanFusion", "WeightedMeanFusion"),
    "models.keras.encoder": ("PretrainedEncoder",),
    "engine.records.dataset": ("read_records",),
    "papers.spebert.records": ("write_records",),
    "models.keras.pooling": ("PartPooling",),
    "recipes.distill.api": ("distill",),
    "api": ("train",),
    "recipes.estimators": ("TextClassifier", "TextRegressor"),
    "inference.export.api": ("export_model",),
    "apps.summaries.api": ("summarize",),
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


# A pickle names the module of each class in it. These are the modules, and their parents, in which
# earlier releases had public classes.
for _name in (
    "settings", "settings.automatic", "settings.papers", "labelling", "labelling.settings",
    "modeling", "modeling.fusion", "modeling.pooling", "training", "training.run_folder",
):  # fmt: skip
    _moved = sys.modules[f"{__name__}.{_name}"] = types.ModuleType(f"{__name__}.{_name}")
    vars(_moved).update(__getattr__=__getattr__, __path__=[])
