"""What a run keeps of a trained one or of a hub classifier, and the head that it starts from."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from spebert_tf.apps.comparison import page
from spebert_tf.apps.comparison.api import against_earlier
from spebert_tf.core.errors import SpebertError, excerpt, some
from spebert_tf.core.settings.commands import TrainSettings
from spebert_tf.data import conforming
from spebert_tf.data.examples import Dataset, Split
from spebert_tf.data.questions.base import Question
from spebert_tf.data.questions.spelling import label_key
from spebert_tf.data.tables.cells import name_key
from spebert_tf.learning.heads import Learner
from spebert_tf.learning.linear import Linear
from spebert_tf.models.hub.encoders import Encoder
from spebert_tf.models.hub.tensors import open_safetensors
from spebert_tf.models.stored.model import weight_shapes
from spebert_tf.models.stored.spec import QUERIES, HeadSpec, ModelSpec, sentence_spec
from spebert_tf.models.stored.trained import head_weights, trained_spec
from spebert_tf.runs.folder import COMPARISON_FILE
from spebert_tf.trust.assessment import Assessment

_log = logging.getLogger(__name__)
_PROTOTYPE_REACH = 8.0  # Of a logit, at the start.
_MANY_LABELS = 50
_LINEAR_HEADS = ("softmax", "sigmoid", "regression", "cosine_regression")


def starting_spec(encoder: Encoder, data: Dataset) -> ModelSpec:
    """A hub classifier keeps its head's pooling only for its own task, or for pairs like its own.

    Otherwise it is mean-pooled, as any plain encoder is.
    """
    reads_alike = data.is_pair and encoder.classifier and encoder.classifier.is_pair
    goes_on = reads_alike or earlier_head(encoder, data)
    return (trained_spec(encoder) if goes_on else None) or sentence_spec(encoder)


def pair_encoding(settings: TrainSettings, encoder: Encoder | None) -> str:
    """A trained pair model goes on reading pairs in its own way."""
    spec = trained_spec(encoder) if encoder else None
    if settings.pair_encoding != "auto" or not spec or not all(h.is_pair for h in spec.heads):
        return settings.pair_encoding
    return "siamese" if spec.pair_encoding == "separate" else "auto"


def earlier_head(encoder: Encoder, data: Dataset) -> HeadSpec | None:
    """The trained run's head for the data's question, or for the first of several that has one."""
    found = (
        _head_for(encoder, own.question, own.file_layout, is_pair=own.is_pair)
        for own in data.each.values() or [data]
    )
    return next(filter(None, found), None)


def _head_for(
    encoder: Encoder, question: Question, layout: Mapping[str, Any] | None, *, is_pair: bool
) -> HeadSpec | None:
    """The head for the same task: the same kind of answer, and a shared label.

    Of several questions it is the one of the column's name. A lone column of another name takes
    the only one that has most of its labels.
    """
    spec, keys = trained_spec(encoder), set(map(label_key, question.labels))
    if not spec or spec.windows:  # A head that shares its work with n-grams is no use without them.
        return None

    def shared(head: HeadSpec) -> float:
        return len(keys.intersection(map(label_key, head.labels))) / len(keys) if keys else 1

    alike = [
        head
        for head in spec.heads
        if type(head.question) is type(question) and head.kind in _LINEAR_HEADS and shared(head)
        if not encoder.classifier or 1 + is_pair in head.arities
    ]
    if not spec.together:
        return next(iter(alike), None)
    asked = (layout or {}).get("question")
    names = set(map(name_key, [asked] if asked else (layout or {}).get("label_names", ())))
    named = [head for head in spec.heads if {name_key(head.name)} == names]
    if named or asked:
        return next((head for head in named if head in alike), None)
    alike = [head for head in alike if shared(head) > 0.5]
    return alike[0] if len(alike) == 1 else None


def with_earlier_labels(data: Dataset, encoder: Encoder) -> Dataset:
    """The earlier labels stay, in their order and spelling, and new ones follow."""
    if data.each:
        each = {name: with_earlier_labels(own, encoder) for name, own in data.each.items()}
        return dataclasses.replace(data, each=each)
    head = earlier_head(encoder, data)
    if not head or not head.labels:
        return data
    known = set(map(label_key, head.labels))
    labels = (*head.labels, *(n for n in data.question.labels if label_key(n) not in known))
    if absent := known.difference(map(label_key, data.question.labels)):
        _log.warning(
            "The new file has no rows of %s. Training makes the model forget them, so add some.",
            some(excerpt(label) for label in head.labels if label_key(label) in absent),
        )
    splits = {name: conforming.respelled(s, labels, s.layout) for name, s in data.splits.items()}
    return dataclasses.replace(
        data, splits=splits, question=dataclasses.replace(data.question, labels=labels)
    )


def _forerunner(encoder: Encoder, head: HeadSpec) -> HeadSpec | None:
    return _head_for(encoder, head.question, head.file_layout, is_pair=head.is_pair)


def has_queries(encoder: Encoder, spec: ModelSpec) -> bool:
    """Whether a head that goes on from an earlier one needs that one's query."""
    return any((own := _forerunner(encoder, head)) and own.span for head in spec.heads)


def first_queries(encoder: Encoder, spec: ModelSpec) -> dict[str, np.ndarray]:
    """By stored name, if the model has any. A new question's is zero."""
    if not spec.queries:
        return {}
    queries = np.zeros(weight_shapes(spec)[QUERIES], np.float32)
    for head in spec.heads:
        if (earlier := _forerunner(encoder, head)) and earlier.span:
            row = ModelSpec.read(encoder.source.folder).query_of(earlier)
            with open_safetensors(encoder.weights()) as stored:
                queries[spec.query_of(head)] = stored[QUERIES]()[row]
    return {QUERIES: queries}


def kept_head(encoder: Encoder, spec: ModelSpec) -> Linear | None:
    """The earlier head's weights, if they fit the new model. It says what was kept."""
    (head,) = spec.heads
    shape = weight_shapes(spec).get(f"heads.{head.name}.weight")
    if not (shape and (trained := trained_spec(encoder))):
        return None
    earlier, kept = _forerunner(encoder, head), None
    reads_alike = (
        earlier and 1 + head.is_pair in earlier.arities and (head.span or not earlier.span)
    )
    if earlier and earlier.kind == head.kind and reads_alike:
        kept = Linear(*head_weights(encoder, trained, earlier).values())
    if kept is None or kept.weights.shape[1] != shape[1]:
        _log.info("Kept the encoder of %s. Its head is for another task, or pooling", encoder.name)
        return None
    new = head.labels[len(kept.bias) :]
    _log.info(
        "Kept the encoder and the head of %s%s",
        encoder.name, f", and added the labels {some(map(excerpt, new))}" if new else "",
    )  # fmt: skip
    return kept


def closing_comparison(
    encoder: Encoder, run: Path, assessed: Assessment, split: Split
) -> dict[str, Any]:
    """Against the model that a run went on from, if any. Returns what metrics.json gains."""
    if not trained_spec(encoder):
        return {}
    try:
        matchup = against_earlier(
            encoder.source.hub_name or str(encoder.source.folder), run, assessed, split
        )
    except SpebertError as error:  # The new model is sound all the same.
        _log.info("It was not compared with %s. %s", encoder.name, error)
        return {}
    page.write(matchup, run / COMPARISON_FILE)
    return {"comparison": matchup.to_json(rows=False)}


def first_head(
    learner: Learner,
    features: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    *,
    kept: Linear | None,
    noise: np.ndarray | float = 0.0,
    reach: float = 1.0,
) -> Linear:
    """On the learner's scale. `noise` is a new layer's random weights, and `reach` the share of
    the usual start that labels get.
    """
    if learner.question.numeric:
        return learner.from_own_scale(kept) if kept else learner.fit(features, targets, weights)[0]
    start = noise + reach * _prototypes(features, targets)
    prior = learner.question.prior_logits(targets * weights[:, None])
    head = Linear(start, prior - start @ features.mean(axis=0))
    if kept:
        head.weights[: len(kept.bias)], head.bias[: len(kept.bias)] = kept
    return head


def _prototypes(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Points each label's weights at the mean of its rows.

    With many labels, each gets too few steps to find that direction. With few, a good start leaves
    the encoder less to learn from, and ends worse.
    """
    toward = targets.T @ (features - features.mean(axis=0))
    toward /= np.maximum(np.linalg.norm(toward, axis=1, keepdims=True), 1e-6)
    reach = _PROTOTYPE_REACH * min(len(toward) / _MANY_LABELS, 1)
    return np.asarray(toward * reach / np.linalg.norm(features, axis=1).mean())
