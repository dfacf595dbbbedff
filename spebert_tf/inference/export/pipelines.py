"""A head as one of transformers' sequence classifiers, which `pipeline` runs with no code of ours.

Those read the first token, through a hidden layer and an output layer. A head of `train` reads the
mean of the tokens, scaled to length 1. One more transformer layer computes that: attention without
queries takes the mean, and its layer norm scales it. A question's own query fits there too.

Shapes: H is the hidden size, U the head's units.
"""

import dataclasses
import json
from typing import NamedTuple

import numpy as np

from spebert_tf.core.arrays import unit
from spebert_tf.inference.loading import predictor_for
from spebert_tf.models.hub import families
from spebert_tf.models.hub.config import EncoderConfig
from spebert_tf.models.onnx.int8_texts import sample_texts
from spebert_tf.models.stored.model import StoredModel
from spebert_tf.models.stored.spec import QUERIES, HeadSpec
from spebert_tf.text.tokenizer_files import PROMPT_PIECE
from spebert_tf.text.vocabulary import Vocabulary

Tensors = dict[str, np.ndarray]
_GAIN = 2.0**9  # Twice over, it drowns the residual connection around the attention.
_SMALL = 2.0**-10  # Up to here, tanh is a straight line.
_TOLERANCE = 2e-3  # Of a logit, or of a number's range. A probability moves by a quarter of it.


class DenseLayer(NamedTuple):
    weight: np.ndarray
    bias: np.ndarray
    activation: str

    @classmethod
    def of(cls, tensors: Tensors, name: str, activation: str) -> "DenseLayer":
        return cls(tensors[f"{name}.weight"], tensors[f"{name}.bias"], activation)

    def named(self, name: str) -> Tensors:
        layer = {f"{name}.weight": self.weight, f"{name}.bias": self.bias}
        return {key: np.ascontiguousarray(value, np.float32) for key, value in layer.items()}


class SequenceClassifier(NamedTuple):
    encoder: EncoderConfig
    tensors: Tensors  # The encoder's, under our names.
    hidden: DenseLayer
    output: DenseLayer
    tokenizer: str  # The text of its tokenizer.json.


def sequence_classifier(
    model: StoredModel, head: HeadSpec, output: DenseLayer
) -> SequenceClassifier | None:
    """None if transformers cannot express the model. `output` is the head's linear layer."""
    spec, tensors, config = model.spec, dict(model.weights), model.spec.encoder
    activation = families.FAMILIES[config.model_type].head.activation
    if config.pre_norm or not (tokenizer := _prompted(model.vocabulary)):
        return None
    if not head.input_norm:
        own = {
            ("cls", (), "tanh"): "pooler.dense",
            ("first", ((config.hidden_size, activation),), activation): "dense.0",
        }.get((spec.pooling, spec.dense, activation))
        if not own:
            return None
        hidden = DenseLayer.of(tensors, own, activation)
        return SequenceClassifier(config, tensors, hidden, output, tokenizer)
    if len(output.bias) > config.hidden_size:
        return None
    deeper = model if _ends_normalised(model) else with_pooling_layer(model, head)
    if not deeper:
        return None
    scale = head.input_norm / np.sqrt(config.hidden_size)  # A layer norm gives length sqrt(H).
    kernel = deeper.weights[f"heads.{head.name}.weight"] * scale
    hidden, output = _through(activation, output._replace(weight=kernel))
    return SequenceClassifier(deeper.spec.encoder, dict(deeper.weights), hidden, output, tokenizer)


def with_pooling_layer(model: StoredModel, head: HeadSpec) -> StoredModel | None:
    """A model of this head alone, which gives the same answers from its first token."""
    spec, config, name = model.spec, model.spec.encoder, f"heads.{head.name}.weight"
    # A bias for relative positions is shared by all layers, so none can attend evenly.
    is_plain = spec.pooling == "mean" and not (spec.dense or config.relative_attention_num_buckets)
    if config.pre_norm or not (is_plain and head.input_norm):
        return None
    if (
        turn := _rotation(model, head, head.input_norm * model.weights[name].astype(float))
    ) is None:
        return None
    deeper = dataclasses.replace(config, num_hidden_layers=config.num_hidden_layers + 1)
    query = model.weights[QUERIES][spec.query_of(head)] if head.span else np.zeros(len(turn))
    weights = {**model.weights, **_pooling_layer(deeper, turn, query)}
    weights[name] = (weights[name] @ turn.T).astype(np.float32)
    plain = dataclasses.replace(spec.mean_pooled(head), encoder=deeper, pooling="first")
    return dataclasses.replace(model, spec=plain, weights=weights, references=None)


def _ends_normalised(model: StoredModel) -> bool:
    """Whether all its embeddings have one length, as after `with_pooling_layer`."""
    spec, weights = model.spec, model.weights
    norm = f"encoder.layer.{spec.encoder.num_hidden_layers - 1}.output.LayerNorm."
    is_bare = np.all(weights[f"{norm}weight"] == 1) and not weights[f"{norm}bias"].any()
    return bool(spec.pooling == "first" and not spec.dense and is_bare)


def _rotation(model: StoredModel, head: HeadSpec, kernel: np.ndarray) -> np.ndarray | None:
    """[H, H]. None if the answers would change.

    A layer norm subtracts the mean, which removes the direction (1, ..., 1). So the embedding is
    first turned until that is a direction which it hardly uses. The encoder's own last norm leaves
    one, along which all embeddings are equal.
    """
    last = model.spec.encoder.num_hidden_layers - 1
    scales = model.weights[f"encoder.layer.{last}.output.LayerNorm.weight"].astype(float)
    unused, texts = 1 / np.where(scales, scales, 1e-45), sample_texts()
    examples = list(zip(*[texts, texts[::-1]][: 1 + head.is_pair], strict=True))
    predictor = predictor_for(model, "builtin", on_tensorflow=False)
    vectors = unit(head.view(predictor.vectors(examples)[:, 0]).astype(float))

    def apart_from(*rows: np.ndarray) -> np.ndarray:
        spanned = np.vstack(rows).T
        return unit(unused - spanned @ np.linalg.lstsq(spanned, unused, rcond=None)[0])

    def error(direction: np.ndarray) -> float:
        kept = unit(vectors - np.outer(vectors @ direction, direction))
        return float(np.abs((kept - vectors) @ kernel.T).max())

    usual = vectors.mean(axis=0)
    best = min(unit(unused), apart_from(usual), apart_from(usual, kernel), key=error)
    low, high = head.score_range if head.kind == "regression" and head.score_range else (0, 4)
    if not error(best) <= _TOLERANCE * (high - low) / 4:
        return None
    mirror = unit(best + np.copysign(len(best) ** -0.5, best.sum()))  # Householder's reflection.
    return np.asarray(np.eye(len(best)) - 2 * np.outer(mirror, mirror))


def _pooling_layer(config: EncoderConfig, turn: np.ndarray, query: np.ndarray) -> Tensors:
    """The last of this encoder's layers. It gives every token the normalised, turned pooling.

    In each attention head, a token's score is its product with `query`.
    """
    layer, identity = f"encoder.layer.{config.num_hidden_layers - 1}.", np.eye(len(turn))
    tensors = {
        name: np.full(shape, name.endswith("LayerNorm.weight"), np.float32)
        for name, shape in config.weight_shapes().items()
        if name.startswith(layer)
    }
    width = config.hidden_size // config.num_attention_heads
    tensors[f"{layer}attention.self.key.weight"][::width] = query
    tensors[f"{layer}attention.self.query.bias"][::width] = np.sqrt(width) * query.any()
    tensors[f"{layer}attention.self.value.weight"][:] = _GAIN * turn
    tensors[f"{layer}attention.output.dense.weight"][:] = _GAIN * identity
    return tensors


def _through(activation: str, linear: DenseLayer) -> tuple[DenseLayer, DenseLayer]:
    """A hidden and an output layer that are this one, since the activation stays straight."""
    units, size = linear.weight.shape
    largest = max(np.linalg.norm(linear.weight, axis=1).max() * np.sqrt(size), 1e-9)
    scale, shift = _SMALL / largest, _SMALL * (activation == "relu")
    kernel = np.pad(linear.weight * scale, ((0, size - units), (0, 0)))
    output = linear._replace(weight=np.eye(units, size) / scale, bias=linear.bias - shift / scale)
    return DenseLayer(kernel, np.full(size, shift), activation), output


def _prompted(vocabulary: Vocabulary) -> str | None:
    """`pipeline` knows no prompt, so the tokenizer adds it, if a text's tokens stay the same."""
    if not (prompt := vocabulary.prompt):
        return vocabulary.description
    texts, template = sample_texts(), vocabulary.template
    ids, *plain = vocabulary.ids([prompt, *texts])
    if vocabulary.ids([prompt + text for text in texts]) != [ids + own for own in plain]:
        return None
    special = {"cls": [template.cls_id], PROMPT_PIECE: ids, "sep": [template.sep_id]}

    def pieces(names: list[str], segment: int) -> list[object]:
        kinds = ("SpecialToken" if name in special else "Sequence" for name in names)
        return [{k: {"id": n, "type_id": segment}} for k, n in zip(kinds, names, strict=True)]

    first = pieces(["cls", PROMPT_PIECE, "A", "sep"], 0)
    second = pieces(["sep"] * (template.separators - 1) + ["B", "sep"], template.second_segment)
    processor = {"type": "TemplateProcessing", "single": first, "pair": first + second}
    tokens = {
        name: {"id": name, "ids": own, "tokens": [vocabulary.tokens[index] for index in own]}
        for name, own in special.items()
    }
    settings = vocabulary.settings() | {"post_processor": processor | {"special_tokens": tokens}}
    return json.dumps(settings, ensure_ascii=False)
