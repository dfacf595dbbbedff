"""Texts that repeat: with other answers in one file, or nearly so in two files."""

import collections
import re
from collections.abc import Iterator, Sequence

import numpy as np

from spebert_tf.data.examples import Example

_FEWEST_WORDS = 7  # In a shorter text, one word changes the meaning.
_MOST_WORDS = 100


def _words(example: Example) -> tuple[str, ...]:
    """Without case and punctuation, unless the text has nothing else."""
    text = " _ ".join(example.texts).casefold()
    return tuple(re.findall(r"\w+", text)) or (text,)


def first_of_each(examples: Sequence[Example]) -> np.ndarray:
    """For each example, the index of the first with the same words."""
    first: dict[int, int] = {}
    return np.array([first.setdefault(hash(_words(e)), i) for i, e in enumerate(examples)])


def conflicts(examples: Sequence[Example]) -> list[list[Example]]:
    """Groups that have the same words and different answers."""
    first = first_of_each(examples)
    groups: dict[int, list[Example]] = collections.defaultdict(list)
    for index in np.flatnonzero(np.bincount(first)[first] > 1).tolist():
        groups[first[index]].append(examples[index])
    return [group for group in groups.values() if len({e.target for e in group}) > 1]


def near_duplicates(
    train: Sequence[Example], test: Sequence[Example]
) -> list[tuple[Example, Example]]:
    """Each test example with a training example that has the same words, or all but one."""
    index: dict[int, list[int]] = collections.defaultdict(list)
    for place, example in enumerate(test):
        for key in _keys(example):
            index[key].append(place)
    twins: dict[int, Example] = {}
    for example in train:
        for key in _keys(example):
            for place in index.pop(key, ()):
                twins.setdefault(place, example)
    return [(test[place], twins[place]) for place in sorted(twins)]


def _keys(example: Example) -> Iterator[int]:
    words = _words(example)
    yield hash(words)
    if _FEWEST_WORDS <= len(words) <= _MOST_WORDS:
        yield from (hash(words[:i] + words[i + 1 :]) for i in range(len(words)))
