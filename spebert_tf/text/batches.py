"""Batches without padding."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from spebert_tf.text.features import Tokens


class Batch(NamedTuple):
    """Sequences laid end to end. Every field is a vector of int32."""

    input_ids: Any  # [tokens]
    segment_ids: Any  # [tokens]
    part_ids: Any  # [tokens]
    lengths: Any  # [sequences]
    # [sequences] Where each one starts in attention's grid, whose rows are as wide as the longest.
    slots: Any


class Embeddings(NamedTuple):
    """What a back end makes of sequences, in their order."""

    vectors: np.ndarray
    gates: np.ndarray
    masks: list[np.ndarray]
    ngram_logits: np.ndarray | None = None  # [sequences, units] To add to the head's own.
    empty_masks: np.ndarray | None = None  # [sequences] Earlier releases' exports do not say.
    aspects: Mapping[str, np.ndarray] | None = None  # The outputs of models/onnx/aspects.py.


def make_batch(sequences: Sequence[Tokens]) -> Batch:
    lengths = [len(sequence.input_ids) for sequence in sequences]
    ids, segments, parts = (
        np.fromiter(itertools.chain.from_iterable(feature), np.int32, sum(lengths))
        for feature in zip(*sequences, strict=True)
    )
    return Batch(ids, segments, parts, np.array(lengths, np.int32), _pack(lengths))


def _pack(lengths: list[int]) -> np.ndarray:
    """Lets short sequences share a row of attention's grid: longest first, into the first gap."""
    width, shortest = max(lengths), min(lengths)
    slots = np.empty(len(lengths), np.int32)
    gaps: dict[int, int] = {}  # The free slots at the end of each row that could still take one.
    new_rows = itertools.count()
    for index in sorted(range(len(lengths)), key=lambda i: -lengths[i]):
        row = next((row for row, gap in gaps.items() if gap >= lengths[index]), None)
        if row is None:
            row = next(new_rows)
        gap = gaps.pop(row, width)
        slots[index] = (row + 1) * width - gap
        if gap - lengths[index] >= shortest:
            gaps[row] = gap - lengths[index]
    return slots


def by_length(
    lengths: Sequence[int], most_tokens: int, most_rows: int | None
) -> Iterator[list[int]]:
    """Groups the indexes of sequences of like length, for inference, where order is free."""
    group: list[int] = []
    tokens = 0
    for index in sorted(range(len(lengths)), key=lambda i: -lengths[i]):
        if group and (tokens + lengths[index] > most_tokens or len(group) == most_rows):
            yield group
            group, tokens = [], 0
        group.append(index)
        tokens += lengths[index]
    if group:
        yield group
