"""What part pooling averaged, for the models that have it."""

import math
from typing import Any

import numpy as np

from spebert_tf.models.stored.spec import ModelSpec
from spebert_tf.text.batches import Embeddings
from spebert_tf.text.features import Encoded


def pooling_fields(
    spec: ModelSpec, encoded: list[Encoded], embeddings: Embeddings
) -> dict[str, list[Any]]:
    count = len(encoded[0].sequences)
    gates = embeddings.gates.reshape(len(encoded), count).mean(axis=1).tolist()
    empty: Any = [None] * len(encoded)
    if embeddings.empty_masks is not None and spec.fusion != "none":
        empty = embeddings.empty_masks.reshape(len(encoded), count).any(axis=1).tolist()
    return {
        "pooled_words": [
            _pooled_words(example, embeddings.masks[index * count : (index + 1) * count])
            for index, example in enumerate(encoded)
        ],
        "gate_weight": [None if math.isnan(gate) else gate for gate in gates],
        "empty_mask": empty,
    }


def _pooled_words(encoded: Encoded, masks: list[np.ndarray]) -> tuple[str, ...]:
    weights = [mask[1:] for mask in masks]  # Without each [CLS].
    if len(masks) < len(encoded.texts):  # A pair's second text comes before the last [SEP].
        weights.append(masks[0][-1 - len(encoded.texts[1].ids) :])
    words: list[str] = []
    for tokens, own in zip(encoded.texts, weights, strict=True):
        spans: list[tuple[int, int]] = []
        pooled = (span for span, weight in zip(tokens.words, own, strict=False) if weight > 0)
        for start, end in dict.fromkeys(pooled):
            touches = spans and spans[-1][1] == start  # The tokenizer cuts "didn't" in three.
            spans.append((spans.pop()[0] if touches else start, end))
        words += [tokens.text[start:end] for start, end in spans if start < end]
    return tuple(words)
