"""Strict loading of pretrained weights, under whichever names their family gives them."""

import contextlib
import functools
import logging
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import tensorflow as tf

from spebert_tf.core.errors import SpebertError
from spebert_tf.hub import families, sentence_modules
from spebert_tf.hub.config import EncoderConfig
from spebert_tf.hub.encoders import Encoder
from spebert_tf.model_folder.spec import sentence_spec
from spebert_tf.modeling import weights
from spebert_tf.modeling.encoders.transformer import Transformer
from spebert_tf.modeling.model import SentenceModel
from spebert_tf.modeling.weights import Stored

_log = logging.getLogger(__name__)
_ENCODER_PREFIXES = ("embeddings.", "encoder.", "pooler.", "transformer.", "layers.", "final_norm.")
# Buffers and optimiser state that published checkpoints carry beside the weights.
_NOT_WEIGHTS = re.compile(
    r"\.(position_ids|token_type_ids|inv_freq|adam_[mv]|AdamWeightDecayOptimizer(_1)?)$"
)


def pretrained_model(encoder: Encoder) -> SentenceModel:
    """The encoder as a sentence encoder, ready to embed."""
    model = SentenceModel(sentence_spec(encoder), encoder.vocabulary)
    load_pretrained(model, encoder)
    return model


def load_pretrained(model: SentenceModel, encoder: Encoder) -> None:
    """Fills all of `model.pretrained_names`."""
    load_encoder(model.encoder, encoder.weights(), needs_pooler=model.spec.pooling == "cls")
    if not model.dense_modules:
        return
    source = encoder.source
    if source.is_model_folder:
        places = [("", f"dense.{index}") for index in range(len(model.dense_modules))]
    else:
        modules = sentence_modules.read_modules(source.folder, encoder.name)
        places = [(folder, "linear") for folder in modules.dense]
    for layer, (folder, name) in zip(model.dense_modules, places, strict=True):
        path = source.weights(folder)
        with weights.open_safetensors(path) as every:
            stored = {f"{name}.bias": functools.partial(np.zeros, layer.units)}
            own = {key: read for key, read in every.items() if key.startswith(f"{name}.")}
            weights.assign_strictly(weights.layer_weights(name, layer), {**stored, **own}, path)


def load_encoder(encoder: Transformer, path: Path, *, needs_pooler: bool = True) -> None:
    """Loads a safetensors file or one of Google's checkpoints. Their task heads are left out."""
    is_checkpoint = Path(f"{path}.index").is_file()
    with (_open_checkpoint if is_checkpoint else weights.open_safetensors)(path) as raw:
        stored = _under_our_names(raw, encoder.config)
        if stored and not any(name.startswith("pooler.") for name in stored):
            if needs_pooler:
                _log.info("%s has no pooler for [CLS]; it starts from random weights", path)
            size = encoder.config.hidden_size
            random = np.random.default_rng(0)
            stored["pooler.dense.weight"] = lambda: random.normal(0, 0.02, (size, size))
            stored["pooler.dense.bias"] = lambda: np.zeros(size)
        weights.assign_strictly(encoder.named_weights(), stored, path)


def _under_our_names(raw: Stored, config: EncoderConfig) -> dict[str, weights.Read]:
    def share(read: weights.Read, index: int, count: int) -> weights.Read:
        return read if count == 1 else lambda: np.array_split(read(), count)[index]

    prefix, stacked = families.FAMILIES[config.model_type].prefix, families.hub_names(config)
    stored: dict[str, weights.Read] = {}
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


@contextlib.contextmanager
def _open_checkpoint(prefix: Path) -> Iterator[Stored]:
    def reading(name: str) -> weights.Read:
        return lambda: (
            reader.get_tensor(name).T if name.endswith("/kernel") else reader.get_tensor(name)
        )

    try:
        reader = tf.train.load_checkpoint(str(prefix))
        yield {name: reading(name) for name in reader.get_variable_to_shape_map()}
    except (tf.errors.OpError, IndexError) as error:
        raise SpebertError(f"The checkpoint {prefix} is damaged or incomplete: {error}") from error
