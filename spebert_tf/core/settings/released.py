"""What the runs of earlier releases assumed without storing it. Lines are added, never changed."""

from collections.abc import Mapping
from typing import Any

# For each setting that a run folder may lack, the value that such a run had. It stays out of a
# default folder's name, so that adding a setting moves no run.
ASSUMED: dict[str, Any] = {"adam_bias_correction": True, "fine_tune": True}
ASSUMED |= {"tuned_question": None}
# Format 1 did not store these.
OPTIMIZER = {
    "weight_decay": 0.01,
    "beta_1": 0.9,
    "beta_2": 0.999,
    "epsilon": 1e-6,
    "max_gradient_norm": 1.0,
}
_DEFAULTS: dict[str, Any] = {
    "init_checkpoint": None,
    "max_seq_length": 128,
    "score_range": None,
    "dev_share": 0.1,
    "max_train_examples": None,
    "data_seed": 0,
    "task": None,
    "padding": "none",
    "part_projection": True,
    "head_dropout": 0.1,
    "train_batch_size": 32,
    "num_train_epochs": 3.0,
    "max_steps": None,
    "warmup_proportion": 0.1,
    "adam_bias_correction": True,
    "class_weight": "none",
    "seed": 42,
    "keep": "last",
    "early_stopping_patience": None,
    "mixed_precision": "none",
    "max_folds": None,
}
_BY_COMMAND: dict[str, dict[str, Any]] = {
    "classifier": {"fusion": "wmean", "parts": "other"},
    "similarity": {"fusion": "concat", "parts": "main"},
    "multitask": {
        "fusion": "none",
        "parts": "main",
        "heads": "similarity,sentiment,paraphrase",
        "schedule": "speedy",
        "pooling": "mean",
        "similarity_head": "cosine",
        "paraphrase_head": "linear",
        "pair_features": "rich",
        "head_dropout": 0.3,
        "head_epochs": 15.0,
        "head_learning_rate": 3e-3,
    },
}
_ENCODERS = {"en": "base", "zh": "chinese"}
_LEARNING_RATES = {
    "tiny": 3e-4,
    "google/bert_uncased_L-2_H-128_A-2": 3e-4,
    "minilm": 1e-4,
    "sentence-transformers/all-MiniLM-L6-v2": 1e-4,
}
# These follow from the data or the encoder, and not from a default.
DERIVED = ("language", "do_lower_case", "num_folds")


def first_defaults(command: str, stored: Mapping[str, Any]) -> dict[str, Any]:
    """The values that a format 1 run would have stored for flags that were not given."""
    language = str(stored.get("language")).split("-")[0]
    return {
        **_DEFAULTS,
        **_BY_COMMAND.get(command, {}),
        "bert_model": _ENCODERS.get(language, "multilingual"),
        "learning_rate": _LEARNING_RATES.get(str(stored.get("bert_model")), 2e-5),
        "part_projection": stored.get("pooling", "cls") == "cls",
    }
