"""An encoder's pretrained weights, from whichever names their family gives them."""

import functools
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np

from spebert_tf.hub import families, sentence_modules, tensors
from spebert_tf.hub.config import EncoderConfig
from spebert_tf.hub.encoders import Encoder
from spebert_tf.hub.sentence_modules import Dense
from spebert_tf.hub.tensors import Read, Stored

_log = logging.getLogger(__name__)
_ENCODER_PREFIXES = ("embeddings.", "encoder.", "pooler.", "transformer.", "layers.", "final_norm.")
# Buffers and optimiser state that published checkpoints carry beside the weights.
_NOT_WEIGHTS = re.compile(
    r"\.(position_ids|token_type_ids|inv_freq|adam_[mv]|AdamWeightDecayOptimizer(_1)?)$"
)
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
        if stored and not any(name.startswith("pooler.") for name in stored):
            if needs_pooler:
                _log.info("%s has no pooler for [CLS]; it starts from random weights", path)
            size = config.hidden_size
            random = np.random.default_rng(0)
            stored["pooler.dense.weight"] = lambda: random.normal(0, 0.02, (size, size))
            stored["pooler.dense.bias"] = lambda: np.zeros(size)
        yield from tensors.read_strictly(config.weight_shapes(), stored, path)
    if dense:
        yield from _dense_layers(encoder, dense)


def _dense_layers(encoder: Encoder, dense: Sequence[Dense]) -> Iterator[tuple[str, np.ndarray]]:
    source, inputs = encoder.source, encoder.config.hidden_size
    if source.is_model_folder:
        places = [("", f"dense.{index}") for index in range(len(dense))]
    else:
        modules = sentence_modules.read_modules(source.folder, encoder.name)
        places = [(folder, "linear") for folder in modules.dense]
    for index, (layer, (folder, name)) in enumerate(zip(dense, places, strict=True)):
        path, shapes = source.weights(folder), tensors.dense_shapes(name, inputs, layer.units)
        with tensors.open_safetensors(path) as every:
            stored: dict[str, Read] = {f"{name}.bias": functools.partial(np.zeros, layer.units)}
            stored |= {key: read for key, read in every.items() if key.startswith(f"{name}.")}
            for key, value in tensors.read_strictly(shapes, stored, path):
                yield key.replace(name, f"dense.{index}"), value
        inputs = layer.units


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
