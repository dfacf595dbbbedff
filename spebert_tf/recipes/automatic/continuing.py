"""`--bert_model=RUN`: what a new run keeps of a trained one."""

import dataclasses
import logging

from spebert_tf.core.errors import excerpt, some
from spebert_tf.data import targets
from spebert_tf.data.examples import Dataset
from spebert_tf.hub.encoders import Encoder
from spebert_tf.hub.tensors import open_safetensors
from spebert_tf.learning.linear import Linear
from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.model_folder.shapes import weight_shapes
from spebert_tf.model_folder.spec import ModelSpec
from spebert_tf.settings.automatic import TrainSettings
from spebert_tf.targets.base import Target
from spebert_tf.targets.cells import label_key

_log = logging.getLogger(__name__)
_LINEAR_HEADS = ("softmax", "sigmoid", "regression", "cosine_regression")


def _earlier(encoder: Encoder | None) -> ModelSpec | None:
    is_run = encoder and encoder.source.is_model_folder
    return ModelSpec.read(encoder.source.folder) if encoder and is_run else None


def pair_encoding(settings: TrainSettings, encoder: Encoder | None) -> str:
    """A trained pair model goes on reading pairs in its own way."""
    spec = _earlier(encoder)
    if settings.pair_encoding != "auto" or not spec or not all(h.is_pair for h in spec.heads):
        return settings.pair_encoding
    return "siamese" if spec.pair_encoding == "separate" else "auto"


def earlier_head(encoder: Encoder, target: Target) -> HeadSpec | None:
    """The trained run's head for the same task: the same kind of answer, and a shared label."""
    spec, keys = _earlier(encoder), set(map(label_key, target.labels))
    for head in spec.heads if spec else ():
        same_labels = not keys or keys.intersection(map(label_key, head.labels))
        if type(head.target) is type(target) and head.kind in _LINEAR_HEADS and same_labels:
            return head
    return None


def with_earlier_labels(data: Dataset, encoder: Encoder) -> Dataset:
    """The earlier labels stay, in their order and spelling, and new ones follow."""
    head = earlier_head(encoder, data.target)
    if not head or not head.labels:
        return data
    known = set(map(label_key, head.labels))
    labels = (*head.labels, *(n for n in data.target.labels if label_key(n) not in known))
    if absent := known.difference(map(label_key, data.target.labels)):
        _log.warning(
            "The new file has no rows of %s. Training makes the model forget them, so add some.",
            some(excerpt(label) for label in head.labels if label_key(label) in absent),
        )
    splits = {name: targets.respelled(s, labels, s.layout) for name, s in data.splits.items()}
    return dataclasses.replace(data, splits=splits, target=type(data.target)(labels))


def kept_head(encoder: Encoder, spec: ModelSpec) -> Linear | None:
    """The earlier head's weights, if they fit the new model. It says what was kept."""
    (head,) = spec.heads
    shape = weight_shapes(spec).get(f"heads.{head.name}.weight")
    if not (shape and encoder.source.is_model_folder):
        return None
    earlier, kept, features = earlier_head(encoder, head.target), None, shape[1]
    if earlier and (earlier.kind, earlier.is_pair) == (head.kind, head.is_pair):
        with open_safetensors(encoder.weights()) as stored:
            kept = Linear(*(stored[f"heads.{earlier.name}.{n}"]() for n in ("weight", "bias")))
    if kept is None or kept.weights.shape[1] != features:
        _log.info("Kept the encoder of %s. Its head is for another task, or pooling", encoder.name)
        return None
    new = head.labels[len(kept.bias) :]
    _log.info(
        "Kept the encoder and the head of %s%s. Rows that it has seen flatter the held-out scores",
        encoder.name, f", and added the labels {some(map(excerpt, new))}" if new else "",
    )  # fmt: skip
    return kept
