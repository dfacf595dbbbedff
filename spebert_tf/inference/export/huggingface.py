"""Writes a folder for transformers or, where it has no such head, for sentence-transformers."""

import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError, some
from spebert_tf.models.hub import families, sentence_modules
from spebert_tf.models.hub.sentence_modules import EXPORT_FILE
from spebert_tf.models.hub.stored import WEIGHTS_FILE
from spebert_tf.models.hub.tensors import save_safetensors
from spebert_tf.models.stored.model import StoredModel, score_bins
from spebert_tf.models.stored.spec import HeadSpec, ModelSpec
from spebert_tf.models.stored.trained import EXPORT_VERSION
from spebert_tf.text.tokenizer_files import TOKENIZER_FILE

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


def export(
    model: StoredModel, folder: Path, *, head: str | None = None, overwrite: bool = False
) -> str:
    """Writes the folder for one head, by default the first, and says how to get its answers."""
    spec = model.spec
    chosen = spec.head(head if spec.together else head or spec.heads[0].name)
    _check_model(spec, chosen)
    tensors = dict(model.weights)
    as_classifier = (
        chosen.kind in LINEAR_HEADS
        and has_pooler(spec)
        and spec.pooling == "cls"
        and not (spec.dense or chosen.input_norm or model.vocabulary.prompt)
    )
    with files.claimed(folder, lambda: _check_target(folder, overwrite)) as scratch:
        pad_id = write_tokenizer(scratch, model)
        model.seen.write(scratch)
        first, last = model.vocabulary.cls_id, model.vocabulary.sep_id
        ids = {"pad": pad_id, "cls": first, "bos": first, "sep": last, "eos": last}
        config = {f"{role}_token_id": index for role, index in ids.items()}
        config |= families.hub_config(spec.encoder)
        if as_classifier:
            write_classifier(scratch, spec, chosen, config, tensors)
        else:
            write_encoder(scratch, spec, config, tensors)
            write_modules(scratch, model, chosen, tensors)
        usage = _usage(folder, chosen, tensors, as_classifier=as_classifier)
        files.write_text(scratch / "README.md", f"Exported by spebert_tf.\n\n{usage}\n")
        description = {
            "format_version": EXPORT_VERSION,
            "head": chosen.name,
            "labels": output_names(chosen),
            "thresholds": chosen.thresholds,
            "model": _for_loading_back(spec, chosen, tensors),
            "files": sorted(path.name for path in scratch.iterdir()),
        }
        files.write_json(scratch / EXPORT_FILE, description)
    return usage


def _for_loading_back(spec: ModelSpec, head: HeadSpec, tensors: Tensors) -> dict[str, Any]:
    """What the libraries' own files cannot say. models/stored/trained.py reads it."""
    # Held-out figures need the training rows' embeddings, which a folder for the hub must not have.
    kind = "softmax" if head.kind == "logistic" else head.kind
    written = dataclasses.replace(head, kind=kind, calibration=None)
    line = [tensors.get(f"heads.{head.name}.{part}") for part in ("weight", "bias")]
    return {
        "head": written.to_json(),
        "pair_encoding": spec.pair_encoding,
        "normalize": spec.normalize,
        "cosine": [x.item() for x in line if x is not None and head.kind not in LINEAR_HEADS],
    }


def _check_model(spec: ModelSpec, head: HeadSpec) -> None:
    if head.parent:
        raise SpebertError(
            f"The answers to {head.name} keep to those to {head.parent}, which neither library's "
            "folder can describe. Choose another --head, or export with --format=onnx."
        )
    if spec.fusion != "none":
        raise SpebertError(
            "This model pools sentence parts, which transformers cannot. Train it with "
            "--fusion=none, or export with --format=onnx."
        )
    if head.kind in LINEAR_HEADS and spec.sequences_of(head) == 2:
        raise SpebertError(
            f"The head {head.name} reads two embeddings side by side, which neither library's "
            "folder can describe. Choose another --head, or export with --format=onnx."
        )


def _check_target(folder: Path, overwrite: bool) -> None:
    if folder.is_file():
        raise SpebertError(f"--export_dir={folder} is a file. Choose a new folder.")
    present = {path.name for path in folder.iterdir()} if folder.is_dir() else set()
    ours = set()
    if EXPORT_FILE in present:
        earlier = files.read_versioned(folder / EXPORT_FILE, EXPORT_VERSION)
        ours = {EXPORT_FILE, *earlier.get("files", ())}
    if foreign := sorted(present - ours):
        raise SpebertError(
            f"--export_dir={folder} holds other files ({some(foreign, 3)}). Choose a new folder."
        )
    if present and not overwrite:
        raise SpebertError(f"--export_dir={folder} already holds an export. Pass --overwrite.")


def _usage(folder: Path, head: HeadSpec, tensors: Tensors, *, as_classifier: bool) -> str:
    encode = f"SentenceTransformer({str(folder)!r}).encode({'pairs' if head.is_pair else 'texts'})"
    if head.kind in LINEAR_HEADS:
        if as_classifier:
            usage = (
                f"transformers.pipeline('text-classification', {str(folder)!r}, truncation=True) "
                "loads it."
            )
        else:
            usage = f"{encode} gives a column for each of the labels in {EXPORT_FILE}."
        if head.kind == "bins":
            usage += " The score is the mean of the labels, weighted by their probabilities."
        if head.thresholds:
            usage += f" To get the run's labels, apply the thresholds in {EXPORT_FILE}."
        return usage
    usage = f"SentenceTransformer({str(folder)!r}).encode(texts) gives embeddings. For a pair, "
    if (name := f"heads.{head.name}.weight") not in tensors:
        low, high = head.score_range or (0, 1)
        return f"{usage}the score is {high - low:g} * cosine + {low:g}."
    line = f"{tensors[name].item():.7g} * cosine + {tensors[f'heads.{head.name}.bias'].item():.7g}"
    if head.kind == "cosine_logistic":
        return f"{usage}the second label's probability is sigmoid(10 * ({line}))."
    return f"{usage}the score is {line}."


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
