"""The files of a model, as transformers and sentence-transformers lay them out."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spebert_tf.core import files
from spebert_tf.hub import families, sentence_modules
from spebert_tf.hub.stored import WEIGHTS_FILE
from spebert_tf.hub.tensors import save_safetensors
from spebert_tf.hub.tokenizer_files import TOKENIZER_FILE
from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.model_folder.shapes import score_bins
from spebert_tf.model_folder.spec import ModelSpec
from spebert_tf.model_folder.stored_model import StoredModel

Tensors = dict[str, np.ndarray]
_TORCH = {
    ours: theirs
    for theirs, ours in (sentence_modules.ACTIVATIONS | sentence_modules.HEAD_ACTIVATIONS).items()
}
# By kind of linear head: what follows its logits, and transformers' name for the problem.
LINEAR_HEADS = {
    "softmax": ("softmax", "single_label_classification"),
    "logistic": ("softmax", "single_label_classification"),
    "bins": ("softmax", "single_label_classification"),
    "sigmoid": ("sigmoid", "multi_label_classification"),
    "regression": ("linear", "regression"),
    "probability": ("sigmoid", "multi_label_classification"),
}


class _Linear(NamedTuple):
    weight: np.ndarray
    bias: np.ndarray
    activation: str

    @classmethod
    def of(cls, tensors: Tensors, name: str, activation: str) -> "_Linear":
        return cls(tensors[f"{name}.weight"], tensors[f"{name}.bias"], activation)

    def named(self, name: str) -> Tensors:
        return {f"{name}.weight": self.weight, f"{name}.bias": self.bias}


def has_pooler(spec: ModelSpec) -> bool:
    """Whether its classifier in transformers is a tanh pooler and a linear layer, as ours is."""
    return families.FAMILIES[spec.encoder.model_type].head.activation == "tanh"


def write_tokenizer(folder: Path, model: StoredModel) -> int:
    """Returns the id that pads."""
    vocabulary, tokens = model.vocabulary, model.vocabulary.tokens
    pad_id = next((tokens.index(token) for token in ("<pad>", "[PAD]") if token in tokens), 0)
    segments = ["token_type_ids"] if model.spec.encoder.type_vocab_size > 1 else []
    settings = {
        # A family's own class would rebuild the tokenizer from its defaults.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": model.spec.max_seq_length,
        "model_input_names": ["input_ids", *segments, "attention_mask"],
        "do_lower_case": vocabulary.do_lower_case,
        "pad_token": tokens[pad_id],
        "split_special_tokens": not vocabulary.tokenizer.get_added_tokens_decoder(),
    }
    files.write_text(folder / TOKENIZER_FILE, vocabulary.description)
    files.write_json(folder / "tokenizer_config.json", settings)
    return pad_id


def _under_hub_names(spec: ModelSpec, tensors: Tensors) -> Tensors:
    return {
        name: np.concatenate([tensors[part] for part in parts])
        for name, parts in families.hub_names(spec.encoder).items()
    }


def _save(folder: Path, config: dict[str, Any], tensors: Tensors) -> None:
    files.write_json(folder / "config.json", config)
    save_safetensors(folder / WEIGHTS_FILE, tensors, {"format": "pt"})


def write_classifier(
    folder: Path, spec: ModelSpec, head: HeadSpec, config: dict[str, Any], tensors: Tensors
) -> None:
    family = families.FAMILIES[spec.encoder.model_type]
    pooler, _, output = family.head
    stored = {
        family.prefix + name: tensor
        for name, tensor in _under_hub_names(spec, tensors).items()
        if not name.startswith("pooler.")
    }
    stored |= _Linear.of(tensors, "pooler.dense", "tanh").named(pooler)
    stored |= _head_layer(head, tensors).named(output)
    task = {
        "architectures": [f"{family.class_name}ForSequenceClassification"],
        "problem_type": LINEAR_HEADS[head.kind][1],
        "id2label": dict(enumerate(output_names(head))),
        "label2id": {label: index for index, label in enumerate(output_names(head))},
    }
    if head.is_pair and head.kind == "regression":  # CrossEncoder would apply a sigmoid.
        config = config | {"sentence_transformers": {"activation_fn": _TORCH["linear"]}}
    _save(folder, config | task, stored)


def write_encoder(folder: Path, spec: ModelSpec, config: dict[str, Any], tensors: Tensors) -> None:
    stored = {
        name: tensor
        for name, tensor in _under_hub_names(spec, tensors).items()
        if has_pooler(spec) or not name.startswith("pooler.")
    }
    class_name = families.FAMILIES[spec.encoder.model_type].class_name
    _save(folder, config | {"architectures": [f"{class_name}Model"]}, stored)


def write_modules(folder: Path, model: StoredModel, head: HeadSpec, tensors: Tensors) -> None:
    """In the layout of that library's version 2, which all later ones read."""
    spec, modules = model.spec, [{"kind": "Transformer", "path": ""}]

    def add(kind: str) -> Path:
        modules.append({"kind": kind, "path": f"{len(modules)}_{kind}"})
        return folder / modules[-1]["path"]

    def add_dense(layer: _Linear) -> None:
        outputs, inputs = layer.weight.shape
        config = {"in_features": inputs, "out_features": outputs, "bias": True}
        is_unit = layer.activation == "unit"
        config["activation_function"] = _TORCH["linear" if is_unit else layer.activation]
        _save(add("Dense"), config, layer.named("linear"))
        if is_unit:
            add("Normalize").mkdir()

    pooling = "first" if spec.pooling == "cls" else spec.pooling
    modes = {
        key: ours == pooling
        for key, ours in sentence_modules.POOLINGS.items()
        if key.startswith("pooling_mode_")
    }
    size = {"word_embedding_dimension": spec.encoder.hidden_size}
    files.write_json(add("Pooling") / "config.json", size | modes)
    if spec.pooling == "cls":
        add_dense(_Linear.of(tensors, "pooler.dense", "tanh"))
    for index, dense in enumerate(spec.dense):
        add_dense(_Linear.of(tensors, f"dense.{index}", dense.activation))
    is_linear = head.kind in LINEAR_HEADS
    if head.input_norm if is_linear else spec.normalize:
        add("Normalize").mkdir()
    if is_linear:
        add_dense(_head_layer(head, tensors))
    listed = [
        {
            "idx": i,
            "name": str(i),
            "path": m["path"],
            "type": f"sentence_transformers.models.{m['kind']}",
        }
        for i, m in enumerate(modules)
    ]
    prompt = model.vocabulary.prompt
    prompts = {
        "prompts": spec.prompts | ({"default": prompt} if prompt else {}),
        "default_prompt_name": "default" if prompt else None,
    }
    files.write_json(folder / sentence_modules.MODULES_FILE, listed)
    files.write_json(folder / "sentence_bert_config.json", {"max_seq_length": spec.max_seq_length})
    files.write_json(folder / sentence_modules.SETTINGS_FILE, prompts)


def _head_layer(head: HeadSpec, tensors: Tensors) -> _Linear:
    weight, bias, activation = _Linear.of(tensors, f"heads.{head.name}", LINEAR_HEADS[head.kind][0])
    if head.kind == "logistic":  # sigmoid(z) is the second half of softmax(0, z).
        weight, bias = (np.concatenate([np.zeros_like(x), x]) for x in (weight, bias))
    return _Linear(weight * np.float32(head.input_norm or 1), bias, activation)


def output_names(head: HeadSpec) -> list[str]:
    if head.kind == "bins":
        return [f"{score:g}" for score in score_bins(head.score_range or (0, 1))]
    return list(head.labels) or ["score"]
