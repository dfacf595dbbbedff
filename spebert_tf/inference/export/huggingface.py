"""Writes a folder for transformers' pipeline, for sentence-transformers, or for both."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError, some
from spebert_tf.inference.export import card
from spebert_tf.inference.export.pipelines import (
    DenseLayer,
    SequenceClassifier,
    Tensors,
    sequence_classifier,
    with_pooling_layer,
)
from spebert_tf.models.hub import families, sentence_modules
from spebert_tf.models.hub.config import EncoderConfig
from spebert_tf.models.hub.sentence_modules import EXPORT_FILE
from spebert_tf.models.hub.stored import WEIGHTS_FILE
from spebert_tf.models.hub.tensors import save_safetensors
from spebert_tf.models.stored.model import StoredModel, score_bins
from spebert_tf.models.stored.spec import QUERIES, HeadSpec, ModelSpec
from spebert_tf.models.stored.trained import EXPORT_VERSION
from spebert_tf.text.tokenizer_files import TOKENIZER_FILE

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
    model: StoredModel,
    folder: Path,
    *,
    head: str | None = None,
    overwrite: bool = False,
    source: str | None = None,
) -> str:
    """Writes the folder for one head, by default the first, and says how to get its answers."""
    spec = model.spec
    chosen = spec.head(head if spec.together else head or spec.heads[0].name)
    _check_model(spec, chosen)
    encoder = spec.encoder
    if chosen.span:
        model = _without_queries(model, chosen)
        spec, chosen = model.spec, model.spec.heads[0]
    tensors = dict(model.weights)
    with files.claimed(folder, lambda: _check_target(folder, overwrite)) as scratch:
        classifier = None
        if chosen.kind in LINEAR_HEADS:
            classifier = sequence_classifier(model, chosen, _head_layer(chosen, tensors))
        pad_id = write_tokenizer(scratch, model, classifier)
        model.seen.write(scratch)
        first, last = model.vocabulary.cls_id, model.vocabulary.sep_id
        ids = {"pad": pad_id, "cls": first, "bos": first, "sep": last, "eos": last}
        config = {f"{role}_token_id": index for role, index in ids.items()}
        if classifier:
            write_classifier(scratch, classifier, chosen, config)
        else:
            write_encoder(scratch, spec, config, tensors)
        if not classifier or spec.pooling != "cls":
            write_modules(scratch, model, chosen, classifier)
        card.write_card(
            scratch,
            "huggingface",
            dataclasses.replace(spec, together=False),
            chosen,
            source=source,
            library="transformers" if classifier else "sentence-transformers",
            advice=_advice(chosen, tensors, is_classifier=bool(classifier)),
            is_classifier=bool(classifier),
            has_pooling_layer=(classifier or spec).encoder != encoder,
        )
        description = {
            "format_version": EXPORT_VERSION,
            "head": chosen.name,
            "labels": output_names(chosen),
            "thresholds": chosen.thresholds,
            "layers": spec.encoder.num_hidden_layers,
            "prompt": model.vocabulary.prompt,
            "model": _for_loading_back(spec, chosen, tensors),
            "files": sorted(path.name for path in scratch.iterdir()),
        }
        files.write_json(scratch / EXPORT_FILE, description)
    call = f"SentenceTransformer({str(folder)!r})"
    if classifier:
        call = f"transformers.pipeline('text-classification', {str(folder)!r}, truncation=True)"
    return f"{call} loads it. {_advice(chosen, tensors, is_classifier=bool(classifier))}".strip()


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


def _without_queries(model: StoredModel, head: HeadSpec) -> StoredModel:
    if not model.weights[QUERIES][model.spec.query_of(head)].any():  # It takes the mean.
        return dataclasses.replace(model, spec=model.spec.mean_pooled(head))
    if plain := with_pooling_layer(model, head):
        return plain
    raise SpebertError(
        "This model pools the tokens by attention, which neither library can describe on its "
        "encoder. Export with --format=onnx, or train one question from the pretrained encoder."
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


def _advice(head: HeadSpec, tensors: Tensors, *, is_classifier: bool) -> str:
    """How to get from what the library gives to the model's answer."""
    if head.kind in LINEAR_HEADS:
        needed = {
            f"`encode` gives a column for each of the labels in {EXPORT_FILE}.": not is_classifier,
            "The score is the mean of the labels, weighted by their probabilities.": (
                head.kind == "bins"
            ),
            f"To get the run's labels, apply the thresholds in {EXPORT_FILE}.": head.thresholds,
        }
        return " ".join(sentence for sentence, applies in needed.items() if applies)
    usage = "`encode` gives embeddings. For a pair, "
    if (name := f"heads.{head.name}.weight") not in tensors:
        low, high = head.score_range or (0, 1)
        return f"{usage}the score is {high - low:g} * cosine + {low:g}."
    line = f"{tensors[name].item():.7g} * cosine + {tensors[f'heads.{head.name}.bias'].item():.7g}"
    if head.kind == "cosine_logistic":
        return f"{usage}the second label's probability is sigmoid(10 * ({line}))."
    return f"{usage}the score is {line}."


def write_tokenizer(folder: Path, model: StoredModel, classifier: SequenceClassifier | None) -> int:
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
    files.write_text(
        folder / TOKENIZER_FILE, classifier.tokenizer if classifier else vocabulary.description
    )
    files.write_json(folder / "tokenizer_config.json", settings)
    return pad_id


def _under_hub_names(config: EncoderConfig, tensors: Tensors) -> Tensors:
    """As in a model with a task head. A family without a tanh head has no pooler."""
    family = families.FAMILIES[config.model_type]
    return {
        family.prefix + name: np.concatenate([tensors[part] for part in parts])
        for name, parts in families.hub_names(config).items()
        if family.head.activation == "tanh" or not name.startswith("pooler.")
    }


def _save(folder: Path, config: dict[str, Any], tensors: Tensors) -> None:
    files.write_json(folder / "config.json", config)
    save_safetensors(folder / WEIGHTS_FILE, tensors, {"format": "pt"})


def write_classifier(
    folder: Path, classifier: SequenceClassifier, head: HeadSpec, config: dict[str, Any]
) -> None:
    family = families.FAMILIES[classifier.encoder.model_type]
    config = config | families.hub_config(classifier.encoder)
    stored = _under_hub_names(classifier.encoder, classifier.tensors)
    stored = {name: tensor for name, tensor in stored.items() if ".pooler." not in name}
    stored |= classifier.hidden.named(family.head.hidden)
    stored |= classifier.output.named(family.head.output)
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
    """transformers would give a classifier that it cannot find random weights, and so answer
    nonsense. One of the wrong shape stops it, and with no architecture it tries no other class.
    """
    name = families.FAMILIES[spec.encoder.model_type].head.output
    stored = _under_hub_names(spec.encoder, tensors)
    stored[f"{name}.weight"] = np.zeros((1, 1), np.float32)
    _save(folder, config | families.hub_config(spec.encoder) | {"architectures": []}, stored)


def write_modules(
    folder: Path, model: StoredModel, head: HeadSpec, classifier: SequenceClassifier | None
) -> None:
    """For sentence-transformers, in the layout of its version 2, which all later ones read."""
    spec, tensors = model.spec, dict(model.weights)
    modules = [{"kind": "Transformer", "path": ""}]

    def add(kind: str) -> Path:
        modules.append({"kind": kind, "path": f"{len(modules)}_{kind}"})
        return folder / modules[-1]["path"]

    def add_dense(layer: DenseLayer) -> None:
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
        add_dense(DenseLayer.of(tensors, "pooler.dense", "tanh"))
    for index, dense in enumerate(spec.dense):
        add_dense(DenseLayer.of(tensors, f"dense.{index}", dense.activation))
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
    prompt = "" if classifier else model.vocabulary.prompt  # A classifier's tokenizer adds it.
    settings: dict[str, Any] = {"max_seq_length": spec.max_seq_length}
    if classifier and classifier.encoder != spec.encoder:  # Its modules take the mean themselves.
        key = families.FAMILIES[spec.encoder.model_type].keys.get("num_hidden_layers")
        settings["config_args"] = {key or "num_hidden_layers": spec.encoder.num_hidden_layers}
    prompts = {
        "prompts": spec.prompts | ({"default": prompt} if prompt else {}),
        "default_prompt_name": "default" if prompt else None,
    }
    files.write_json(folder / sentence_modules.MODULES_FILE, listed)
    files.write_json(folder / "sentence_bert_config.json", settings)
    files.write_json(folder / sentence_modules.SETTINGS_FILE, prompts)


def _head_layer(head: HeadSpec, tensors: Tensors) -> DenseLayer:
    weight, bias, activation = DenseLayer.of(
        tensors, f"heads.{head.name}", LINEAR_HEADS[head.kind][0]
    )
    if head.kind == "logistic":  # sigmoid(z) is the second half of softmax(0, z).
        weight, bias = (np.concatenate([np.zeros_like(x), x]) for x in (weight, bias))
    return DenseLayer(weight * np.float32(head.input_norm or 1), bias, activation)


def output_names(head: HeadSpec) -> list[str]:
    if head.kind == "bins":
        return [f"{score:g}" for score in score_bins(head.score_range or (0, 1))]
    return list(head.labels) or ["score"]
