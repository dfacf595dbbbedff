"""`--bert_model=RUN`: what a new run keeps of a trained one, or of a hub classifier."""

import dataclasses
import logging

from spebert_tf.core.errors import excerpt, some
from spebert_tf.data import targets
from spebert_tf.data.examples import Dataset
from spebert_tf.hub.encoders import Encoder
from spebert_tf.learning.linear import Linear
from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.model_folder.shapes import weight_shapes
from spebert_tf.model_folder.spec import ModelSpec, sentence_spec
from spebert_tf.model_folder.trained import head_weights, trained_spec
from spebert_tf.settings.automatic import TrainSettings
from spebert_tf.targets.base import Target
from spebert_tf.targets.cells import label_key

_log = logging.getLogger(__name__)
_LINEAR_HEADS = ("softmax", "sigmoid", "regression", "cosine_regression")


def starting_spec(encoder: Encoder, data: Dataset) -> ModelSpec:
    """A hub classifier keeps its head's pooling only for its own task, or for pairs like its own.

    Otherwise it is mean-pooled, as any plain encoder is.
    """
    reads_alike = data.is_pair and encoder.classifier and encoder.classifier.is_pair
    goes_on = reads_alike or earlier_head(encoder, data.target, is_pair=data.is_pair)
    return (trained_spec(encoder) if goes_on else None) or sentence_spec(encoder)


def pair_encoding(settings: TrainSettings, encoder: Encoder | None) -> str:
    """A trained pair model goes on reading pairs in its own way."""
    spec = trained_spec(encoder) if encoder else None
    if settings.pair_encoding != "auto" or not spec or not all(h.is_pair for h in spec.heads):
        return settings.pair_encoding
    return "siamese" if spec.pair_encoding == "separate" else "auto"


def earlier_head(encoder: Encoder, target: Target, *, is_pair: bool) -> HeadSpec | None:
    """The trained run's head for the same task: the same kind of answer, and a shared label."""
    spec, keys = trained_spec(encoder), set(map(label_key, target.labels))
    # A head that shares its work with n-grams is of no use without them.
    for head in spec.heads if spec and not spec.windows else ():
        if encoder.classifier and 1 + is_pair not in head.arities:
            continue
        same_labels = not keys or keys.intersection(map(label_key, head.labels))
        if type(head.target) is type(target) and head.kind in _LINEAR_HEADS and same_labels:
            return head
    return None


def with_earlier_labels(data: Dataset, encoder: Encoder) -> Dataset:
    """The earlier labels stay, in their order and spelling, and new ones follow."""
    head = earlier_head(encoder, data.target, is_pair=data.is_pair)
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
    if not (shape and (trained := trained_spec(encoder))):
        return None
    earlier, kept = earlier_head(encoder, head.target, is_pair=head.is_pair), None
    if earlier and earlier.kind == head.kind and 1 + head.is_pair in earlier.arities:
        kept = Linear(*head_weights(encoder, trained, earlier).values())
    if kept is None or kept.weights.shape[1] != shape[1]:
        _log.info("Kept the encoder of %s. Its head is for another task, or pooling", encoder.name)
        return None
    new = head.labels[len(kept.bias) :]
    _log.info(
        "Kept the encoder and the head of %s%s. Rows that it has seen flatter the held-out scores",
        encoder.name, f", and added the labels {some(map(excerpt, new))}" if new else "",
    )  # fmt: skip
    return kept
