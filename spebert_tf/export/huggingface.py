"""Writes a folder for transformers or, where it has no such head, for sentence-transformers."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError, some
from spebert_tf.hub import families, sentence_modules
from spebert_tf.hub.stored import WEIGHTS_FILE
from spebert_tf.hub.tensors import save_safetensors
from spebert_tf.hub.tokenizer_files import TOKENIZER_FILE
from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.model_folder.shapes import score_bins
from spebert_tf.model_folder.spec import ModelSpec
from spebert_tf.model_folder.stored_model import StoredModel

FORMAT_VERSION = 1
_DESCRIPTION = "spebert.json"
_Tensors = dict[str, np.ndarray]
_TORCH = {ours: theirs for theirs, ours in sentence_modules.ACTIVATIONS.items()} | {
    "softmax": "torch.nn.modules.activation.Softmax",
    "sigmoid": "torch.nn.modules.activation.Sigmoid",
}
# The families whose classifier in transformers is a tanh pooler and a linear layer, as ours is,
# with its names for the two.
_ROBERTA_HEAD = ("classifier.dense", "classifier.out_proj")
_CLASSIFIERS = {
    "bert": ("bert.pooler.dense", "classifier"),
    **dict.fromkeys(("roberta", "xlm-roberta", "mpnet"), _ROBERTA_HEAD),
}
# By kind of linear head: what follows its logits, and transformers' name for the problem.
_LINEAR_HEADS = {
    "softmax": ("softmax", "single_label_classification"),
    "logistic": ("softmax", "single_label_classification"),
    "bins": ("softmax", "single_label_classification"),
    "sigmoid": ("sigmoid", "multi_label_classification"),
    "regression": ("linear", "regression"),
}


class _Linear(NamedTuple):
    weight: np.ndarray
    bias: np.ndarray
    activation: str

    @classmethod
    def of(cls, tensors: _Tensors, name: str, activation: str) -> "_Linear":
        return cls(tensors[f"{name}.weight"], tensors[f"{name}.bias"], activation)

    def named(self, name: str) -> _Tensors:
        return {f"{name}.weight": self.weight, f"{name}.bias": self.bias}


def export(
    model: StoredModel, folder: Path, *, head: str | None = None, overwrite: bool = False
) -> str:
    """Writes the folder for one head, by default the first, and says how to get its answers."""
    spec = model.spec
    chosen = spec.head(head or spec.heads[0].name)
    _check_model(spec, chosen)
    _check_target(folder, overwrite)
    tensors = dict(model.weights)
    as_classifier = (
        chosen.kind in _LINEAR_HEADS
        and spec.encoder.model_type in _CLASSIFIERS
        and spec.pooling == "cls"
        and not (spec.dense or chosen.input_norm or model.vocabulary.prompt)
    )
    with files.atomic(folder.absolute()) as scratch:
        pad_id = _write_tokenizer(scratch, model)
        config = {"pad_token_id": pad_id} | families.hub_config(spec.encoder)
        if as_classifier:
            _write_classifier(scratch, spec, chosen, config, tensors)
        else:
            _write_encoder(scratch, spec, config, tensors)
            _write_modules(scratch, model, chosen, tensors)
        usage = _usage(folder, chosen, tensors, as_classifier=as_classifier)
        files.write_text(scratch / "README.md", f"Exported by spebert_tf.\n\n{usage}\n")
        description = {
            "format_version": FORMAT_VERSION,
            "head": chosen.name,
            "labels": _labels(chosen),
            "thresholds": chosen.thresholds,
            "files": sorted(path.name for path in scratch.iterdir()),
        }
        files.write_json(scratch / _DESCRIPTION, description)
    return usage


def _check_model(spec: ModelSpec, head: HeadSpec) -> None:
    if spec.fusion != "none":
        raise SpebertError(
            "This model pools sentence parts, which transformers cannot. Train it with "
            "--fusion=none, or export with --format=onnx."
        )
    if head.kind in _LINEAR_HEADS and spec.sequences_of(head) == 2:
        raise SpebertError(
            f"The head {head.name} reads two embeddings side by side, which neither library's "
            "folder can describe. Choose another --head, or export with --format=onnx."
        )


def _check_target(folder: Path, overwrite: bool) -> None:
    if folder.is_file():
        raise SpebertError(f"--export_dir={folder} is a file. Choose a new folder.")
    present = {path.name for path in folder.iterdir()} if folder.is_dir() else set()
    ours = set()
    if _DESCRIPTION in present:
        earlier = files.read_versioned(folder / _DESCRIPTION, FORMAT_VERSION)
        ours = {_DESCRIPTION, *earlier.get("files", ())}
    if foreign := sorted(present - ours):
        raise SpebertError(
            f"--export_dir={folder} holds other files ({some(foreign, 3)}). Choose a new folder."
        )
    if present and not overwrite:
        raise SpebertError(f"--export_dir={folder} already holds an export. Pass --overwrite.")


def _write_tokenizer(folder: Path, model: StoredModel) -> int:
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


def _under_hub_names(spec: ModelSpec, tensors: _Tensors) -> _Tensors:
    return {
        name: np.concatenate([tensors[part] for part in parts])
        for name, parts in families.hub_names(spec.encoder).items()
    }


def _save(folder: Path, config: dict[str, Any], tensors: _Tensors) -> None:
    files.write_json(folder / "config.json", config)
    save_safetensors(folder / WEIGHTS_FILE, tensors, {"format": "pt"})


def _write_classifier(
    folder: Path, spec: ModelSpec, head: HeadSpec, config: dict[str, Any], tensors: _Tensors
) -> None:
    family = families.FAMILIES[spec.encoder.model_type]
    pooler, output = _CLASSIFIERS[spec.encoder.model_type]
    stored = {
        family.prefix + name: tensor
        for name, tensor in _under_hub_names(spec, tensors).items()
        if not name.startswith("pooler.")
    }
    stored |= _Linear.of(tensors, "pooler.dense", "tanh").named(pooler)
    stored |= _head_layer(head, tensors).named(output)
    task = {
        "architectures": [f"{family.class_name}ForSequenceClassification"],
        "problem_type": _LINEAR_HEADS[head.kind][1],
        "id2label": dict(enumerate(_labels(head))),
        "label2id": {label: index for index, label in enumerate(_labels(head))},
    }
    _save(folder, config | task, stored)


def _write_encoder(
    folder: Path, spec: ModelSpec, config: dict[str, Any], tensors: _Tensors
) -> None:
    has_pooler = spec.encoder.model_type in _CLASSIFIERS
    stored = {
        name: tensor
        for name, tensor in _under_hub_names(spec, tensors).items()
        if has_pooler or not name.startswith("pooler.")
    }
    class_name = families.FAMILIES[spec.encoder.model_type].class_name
    _save(folder, config | {"architectures": [f"{class_name}Model"]}, stored)


def _write_modules(folder: Path, model: StoredModel, head: HeadSpec, tensors: _Tensors) -> None:
    """In the layout of that library's version 2, which all later ones read."""
    spec, modules = model.spec, [{"kind": "Transformer", "path": ""}]

    def add(kind: str) -> Path:
        modules.append({"kind": kind, "path": f"{len(modules)}_{kind}"})
        return folder / modules[-1]["path"]

    def add_dense(layer: _Linear) -> None:
        outputs, inputs = layer.weight.shape
        config = {"in_features": inputs, "out_features": outputs, "bias": True}
        config["activation_function"] = _TORCH[layer.activation]
        _save(add("Dense"), config, layer.named("linear"))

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
    is_linear = head.kind in _LINEAR_HEADS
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
    files.write_json(folder / "config_sentence_transformers.json", prompts)


def _head_layer(head: HeadSpec, tensors: _Tensors) -> _Linear:
    weight, bias, activation = _Linear.of(
        tensors, f"heads.{head.name}", _LINEAR_HEADS[head.kind][0]
    )
    if head.kind == "logistic":  # sigmoid(z) is the second half of softmax(0, z).
        weight, bias = (np.concatenate([np.zeros_like(x), x]) for x in (weight, bias))
    return _Linear(weight * np.float32(head.input_norm or 1), bias, activation)


def _labels(head: HeadSpec) -> list[str]:
    if head.kind == "bins":
        return [f"{score:g}" for score in score_bins(head.score_range or (0, 1))]
    return list(head.labels) or ["score"]


def _usage(folder: Path, head: HeadSpec, tensors: _Tensors, *, as_classifier: bool) -> str:
    encode = f"SentenceTransformer({str(folder)!r}).encode({'pairs' if head.is_pair else 'texts'})"
    if head.kind in _LINEAR_HEADS:
        if as_classifier:
            usage = f"transformers.pipeline('text-classification', {str(folder)!r}) loads it."
        else:
            usage = f"{encode} gives a column for each of the labels in {_DESCRIPTION}."
        if head.kind == "bins":
            usage += " The score is the mean of the labels, weighted by their probabilities."
        if head.thresholds:
            usage += f" To get the run's labels, apply the thresholds in {_DESCRIPTION}."
        return usage
    usage = f"SentenceTransformer({str(folder)!r}).encode(texts) gives embeddings. For a pair, "
    if (name := f"heads.{head.name}.weight") not in tensors:
        low, high = head.score_range or (0, 1)
        return f"{usage}the score is {high - low:g} * cosine + {low:g}."
    line = f"{tensors[name].item():.7g} * cosine + {tensors[f'heads.{head.name}.bias'].item():.7g}"
    if head.kind == "cosine_logistic":
        return f"{usage}the second label's probability is sigmoid(10 * ({line}))."
    return f"{usage}the score is {line}."
