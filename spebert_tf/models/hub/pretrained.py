"""An encoder's pretrained weights, from whichever names their family gives them."""

import functools
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

from spebert_tf.models.hub import families, sentence_modules, tensors
from spebert_tf.models.hub.classifiers import centring_layer
from spebert_tf.models.hub.config import EncoderConfig
from spebert_tf.models.hub.encoders import Encoder
from spebert_tf.models.hub.sentence_modules import Dense
from spebert_tf.models.hub.tensors import Read, Stored

_log = logging.getLogger(__name__)
_ENCODER_PREFIXES = ("embeddings.", "encoder.", "pooler.", "transformer.", "layers.", "final_norm.")
# Buffers and optimiser state that published checkpoints carry beside the weights.
_NOT_WEIGHTS = re.compile(
    r"\.(position_ids|token_type_ids|inv_freq|adam_[mv]|AdamWeightDecayOptimizer(_1)?)$"
)
Layer = tuple[np.ndarray, np.ndarray]  # A kernel, [outputs, inputs], and a bias.
Opener = Callable[[Path], AbstractContextManager[Stored]]


def is_checkpoint(encoder: Encoder) -> bool:
    """Whether its weights are one of Google's checkpoints, which only TensorFlow reads."""
    return Path(f"{encoder.weights()}.index").is_file()


def read_pretrained(
    encoder: Encoder,
    dense: Sequence[Dense],
    *,
    needs_pooler: bool,
    opener: Opener = tensors.open_safetensors,
) -> Iterator[tuple[str, np.ndarray]]:
    """The weights of the transformer and of its `dense` layers, under our names."""
    path, config = encoder.weights(), encoder.config
    with opener(path) as raw:
        stored = _under_our_names(raw, config)
        if encoder.stops_early:
            stored = {name: stored[name] for name in stored.keys() & config.weight_shapes().keys()}
        classifier = None if encoder.checkpoint else encoder.classifier
        if needs_pooler and classifier and classifier.pooling == "cls":
            name = families.FAMILIES[config.model_type].head.hidden  # It acts as the pooler.
            kernel, bias = _layer(path, name, (config.hidden_size, config.hidden_size))
            stored |= {"pooler.dense.weight": lambda: kernel, "pooler.dense.bias": lambda: bias}
        if stored and not any(name.startswith("pooler.") for name in stored):
            if needs_pooler:
                _log.info("%s has no pooler for [CLS]; it starts from random weights", path)
            size = config.hidden_size
            random = np.random.default_rng(0)
            stored["pooler.dense.weight"] = lambda: random.normal(0, 0.02, (size, size))
            stored["pooler.dense.bias"] = lambda: np.zeros(size)
        yield from tensors.read_strictly(config.weight_shapes(), stored, path)
    for index, layer in enumerate(_dense_layers(encoder, dense) if dense else ()):
        yield from zip((f"dense.{index}.weight", f"dense.{index}.bias"), layer, strict=True)


def module_layer(encoder: Encoder, folder: str, shape: tuple[int, ...]) -> Layer:
    """Of a sentence encoder's Dense module."""
    return _layer(encoder.source.weights(folder), "linear", shape)


def classifier_layer(encoder: Encoder, units: int) -> Layer:
    """The last layer of a sequence classifier."""
    path, size = encoder.weights(), encoder.config.hidden_size
    names = families.FAMILIES[encoder.config.model_type].head
    kernel, bias = _layer(path, names.output, (units, size))
    if encoder.config.pre_norm:  # It takes in the layer norm's scale; see `centring_layer`.
        scale, _ = _layer(path, "head.norm", (size,))
        kernel = np.pad(kernel * scale, ((0, 0), (0, 1)))
    return kernel, bias


def _dense_layers(encoder: Encoder, dense: Sequence[Dense]) -> Iterator[Layer]:
    config, source = encoder.config, encoder.source
    sizes = [config.hidden_size, *(layer.units for layer in dense)]
    shapes = list(zip(sizes[1:], sizes, strict=False))
    if source.is_model_folder:
        for index, shape in enumerate(shapes):
            yield _layer(source.weights(), f"dense.{index}", shape)
    elif encoder.classifier:
        yield _layer(encoder.weights(), families.FAMILIES[config.model_type].head.hidden, shapes[0])
        if config.pre_norm:
            yield centring_layer(config)
    else:
        modules = sentence_modules.read_modules(source.folder, encoder.name)
        for (folder, _), shape in zip(modules.dense, shapes, strict=True):
            if folder:
                yield module_layer(encoder, folder, shape)
            else:
                yield np.eye(*shape, dtype=np.float32), np.zeros(shape[0], np.float32)


def _layer(path: Path, name: str, shape: tuple[int, ...]) -> Layer:
    """A layer that has no bias gets one of zeros."""
    shapes = {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    with tensors.open_safetensors(path) as every:
        stored: dict[str, Read] = {f"{name}.bias": functools.partial(np.zeros, shape[0])}
        stored |= {key: read for key, read in every.items() if key.startswith(f"{name}.")}
        (_, kernel), (_, bias) = tensors.read_strictly(shapes, stored, path)
    return kernel, bias


def _under_our_names(raw: Stored, config: EncoderConfig) -> dict[str, Read]:
    def share(read: Read, index: int, count: int) -> Read:
        return read if count == 1 else lambda: np.array_split(read(), count)[index]

    prefix, stacked = families.FAMILIES[config.model_type].prefix, families.hub_names(config)
    stored: dict[str, Read] = {}
    for key, read in raw.items():
        name = _modern_name(key).removeprefix(prefix)
        if name.startswith(_ENCODER_PREFIXES) and not _NOT_WEIGHTS.search(name):
            ours = stacked.get(name, [name])
            stored |= {own: share(read, index, len(ours)) for index, own in enumerate(ours)}
    return stored


def _modern_name(name: str) -> str:
    """Google's checkpoints, and the oldest files on the hub, have TensorFlow 1's names."""
    name = re.sub(r"layer_(\d+)", r"layer.\1", name.replace("/", "."))
    name = re.sub(r"_embeddings$", "_embeddings.weight", name)
    return re.sub(r"\.beta$", ".bias", re.sub(r"\.(gamma|kernel)$", ".weight", name))
