"""What a sentence-transformers folder does with its encoder's states."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError
from spebert_tf.text.tokenizer_files import optional_json

MODULES_FILE = "modules.json"
SETTINGS_FILE = "config_sentence_transformers.json"
EXPORT_FILE = "spebert.json"  # Only in a folder that we exported.
# Our name for each of its poolings, under their present names and their older keys.
POOLINGS = {
    "mean": "mean",
    "cls": "first",
    "max": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_cls_token": "first",
    "pooling_mode_max_tokens": "max",
}
ACTIVATIONS = {
    "torch.nn.modules.activation.Tanh": "tanh",
    "torch.nn.modules.activation.ReLU": "relu",
    "torch.nn.modules.activation.GELU": "gelu",
    "torch.nn.modules.linear.Identity": "linear",
}
HEAD_ACTIVATIONS = {
    "torch.nn.modules.activation.Softmax": "softmax",
    "torch.nn.modules.activation.Sigmoid": "sigmoid",
}


class Dense(NamedTuple):
    units: int
    activation: str  # A value of `ACTIVATIONS`, or "unit", which scales to length 1.


class SentenceModules(NamedTuple):
    pooling: str
    dense: list[tuple[str, Dense]]  # With their folders. One without keeps its first inputs.
    normalize: bool
    max_seq_length: int | None
    head: tuple[str, Dense] | None = None  # The last module of one of our exports.


def are_described(folder: Path) -> bool:
    """Whether every module that has settings has its file."""
    return all(
        (folder / path / "config.json").is_file()
        for kind, path in _listed(folder)
        if kind in ("Pooling", "Dense")
    )


def has_pooling(folder: Path) -> bool:
    """Whether it is a sentence encoder's. A cross-encoder's may list its transformer alone."""
    return len(_listed(folder)) > 1


def read_prompts(folder: Path) -> tuple[str, dict[str, str]]:
    """The default prompt, and all prompts by name."""
    stated = optional_json(folder / SETTINGS_FILE)
    prompts = {name: text for name, text in (stated.get("prompts") or {}).items() if text}
    exported = optional_json(folder / EXPORT_FILE).get("prompt", "")
    return prompts.get(stated.get("default_prompt_name"), exported), prompts


def read_modules(folder: Path, name: str) -> SentenceModules:
    """Refuses what we do not compute. A plain encoder is mean-pooled, as that library does."""
    length = optional_json(folder / "sentence_bert_config.json").get("max_seq_length")
    length = length or optional_json(folder / "tokenizer_config.json").get("model_max_length")
    if not has_pooling(folder):
        return SentenceModules("mean", [], False, length)
    listed = _listed(folder)

    def refuse(what: object) -> SpebertError:
        return SpebertError(
            f"{name} uses {what}. A sentence encoder loads if it has mean, cls or max pooling over "
            "all tokens, then any plain Dense and Normalize modules."
        )

    kinds = ", ".join(kind for kind, _ in listed)
    if not re.fullmatch("Transformer, Pooling(, Dense|, Normalize)*", kinds):
        raise refuse(f"the modules {kinds}")
    pooling = files.read_json(folder / listed[1][1] / "config.json")
    modes: Any = pooling.get("pooling_mode") or [
        key for key, on in pooling.items() if key.startswith("pooling_mode_") and on
    ]
    mode = modes if isinstance(modes, str) else " with ".join(modes)
    if mode not in POOLINGS:
        raise refuse(f"the pooling {mode}")
    if not pooling.get("include_prompt", True) and read_prompts(folder)[1]:
        raise refuse("include_prompt=false")
    layers: list[tuple[str, Dense]] = []
    size = pooling.get("word_embedding_dimension") or pooling.get("embedding_dimension")
    normalize, head = False, None
    for kind, path in listed[2:]:
        if kind == "Normalize":
            normalize = True
            continue
        stated = files.read_json(folder / path / "config.json")
        activation, units = stated.get("activation_function"), stated["out_features"]
        if path == listed[-1][1] and _is_exported_head(folder, activation, units):
            head = path, Dense(units, (ACTIVATIONS | HEAD_ACTIVATIONS)[activation])
            break
        if activation not in ACTIVATIONS or stated.get("use_residual"):
            raise refuse("use_residual" if stated.get("use_residual") else activation)
        layers += [("", Dense(size, "unit"))] if normalize else []
        layers.append((path, Dense(units, ACTIVATIONS[activation])))
        size, normalize = units, False
    kept = optional_json(folder / SETTINGS_FILE).get("truncate_dim")
    if kept and kept < size:  # That library cuts last, so the result is not of length 1.
        layers += [("", Dense(size, "unit"))] if normalize else []
        layers.append(("", Dense(kept, "linear")))
        normalize = False
    return SentenceModules(POOLINGS[mode], layers, normalize, length, head)


def _is_exported_head(folder: Path, activation: str, units: int) -> bool:
    is_score = units == 1 and ACTIVATIONS.get(activation) == "linear"
    return (is_score or activation in HEAD_ACTIVATIONS) and (folder / EXPORT_FILE).is_file()


def _listed(folder: Path) -> list[tuple[str, str]]:
    """Each module's class and folder."""
    path = folder / MODULES_FILE
    try:
        modules = files.read_json(path) if path.is_file() else []
        return [(module["type"].rpartition(".")[2], module["path"]) for module in modules]
    except (AttributeError, KeyError, TypeError) as error:
        raise SpebertError(f"{path} is not a list of sentence-transformers modules.") from error
