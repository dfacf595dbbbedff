"""The head of one of transformers' sequence classifiers, which cross-encoders are too."""

import logging
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spebert_tf.models.hub import families, sentence_modules
from spebert_tf.models.hub.config import EncoderConfig
from spebert_tf.models.hub.sentence_modules import Dense
from spebert_tf.text.tokenizer_files import optional_json

_log = logging.getLogger(__name__)
_Json = dict[str, Any]
_GLUE_PAIRS = ("mnli", "mrpc", "qnli", "qqp", "rte", "stsb", "wnli")


class Classifier(NamedTuple):
    """In our terms: a pooling, dense layers, and a linear head."""

    kind: str
    labels: tuple[str, ...]  # None for a score.
    is_pair: bool  # As far as the folder tells.
    is_cross_encoder: bool  # It says so itself.
    pooling: str
    dense: tuple[Dense, ...]
    input_norm: float | None


def read_classifier(folder: Path, name: str, config: EncoderConfig) -> Classifier | None:
    """None for a plain or a sentence encoder and, with a warning, for a head that we lack."""
    stated = optional_json(folder / "config.json")
    library = optional_json(folder / sentence_modules.SETTINGS_FILE)
    says_cross = library.get("model_type") == "CrossEncoder"
    has_head = "ForSequenceClassification" in str(stated.get("architectures"))
    try:
        if has_head and not sentence_modules.has_pooling(folder):
            return _classifier(stated, library, config, says_cross=says_cross)
        if says_cross:
            raise ValueError("it is not one of transformers' sequence classifiers")
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        _log.warning("Cannot load the head of %s, so it only embeds: %s", name, error)
    return None


def _classifier(
    stated: _Json, library: _Json, config: EncoderConfig, *, says_cross: bool
) -> Classifier:
    unnamed = {str(i): f"LABEL_{i}" for i in range(stated.get("num_labels", 2))}
    by_id = stated.get("id2label") or unnamed
    labels = tuple(str(by_id[str(index)]) for index in range(len(by_id)))
    if len(set(labels)) < len(labels):
        raise ValueError("two of its labels have the same name")
    activation = (
        library.get("activation_fn")
        or stated.get("sentence_transformers", {}).get("activation_fn")
        or stated.get("sbert_ce_default_activation_function")
    )
    kind = _kind(len(labels), stated.get("problem_type"), activation)
    is_cross_encoder = says_cross or bool(activation)
    is_pair = (
        is_cross_encoder
        or kind == "probability"  # text-embeddings-inference too takes one logit for a reranker.
        or str(stated.get("finetuning_task")).replace("-", "").lower() in _GLUE_PAIRS
        or any(label.lower() == "entailment" for label in labels)
    )
    labels = labels if len(labels) > 1 else ()
    return Classifier(kind, labels, is_pair, is_cross_encoder, *_layers(stated, config))


def _kind(outputs: int, problem_type: str | None, activation: str | None) -> str:
    """By a cross-encoder's own activation, and else as transformers' pipeline decides."""
    function = (activation or "").rpartition(".")[2]
    if function not in ("", "Identity", "Sigmoid") and (function, outputs > 1) != ("Softmax", True):
        raise ValueError(f"its activation is {activation}")
    if outputs == 1:
        is_linear = function == "Identity" if function else problem_type == "regression"
        return "regression" if is_linear else "probability"
    if problem_type == "regression":
        raise ValueError(f"it gives {outputs} numbers")
    is_multi = problem_type == "multi_label_classification" or function == "Sigmoid"
    return "sigmoid" if is_multi else "softmax"


def _layers(stated: _Json, config: EncoderConfig) -> tuple[str, tuple[Dense, ...], float | None]:
    """The pooling, the dense layers and the head's `input_norm`."""
    size, activation = config.hidden_size, families.FAMILIES[config.model_type].head.activation
    if activation == "tanh":
        return "cls", (), None
    if not config.pre_norm:
        return "first", (Dense(size, activation),), None
    activation = stated.get("classifier_activation", activation)
    if activation not in ("gelu", "relu"):
        raise ValueError(f"its classifier_activation is {activation}")
    pooling = {"cls": "first", "mean": "mean"}[stated.get("classifier_pooling", "cls")]
    return pooling, (Dense(size, activation), Dense(size + 1, "linear")), math.sqrt(size)


def centring_layer(config: EncoderConfig) -> tuple[np.ndarray, np.ndarray]:
    """The kernel and bias with which ModernBERT's last layer norm becomes a head's `input_norm`.

    They give (x - mean, sqrt(H * epsilon)), whose length is sqrt(H * (variance + epsilon)).
    """
    size = config.hidden_size
    kernel = np.vstack([np.eye(size) - 1 / size, np.zeros(size)])
    bias = np.append(np.zeros(size), math.sqrt(size * config.layer_norm_eps))
    return kernel.astype(np.float32), bias.astype(np.float32)
