"""Finds the questions whose labels lie under another's, and keeps their answers consistent.

The upper question is answered on its own, so it can be sure where the lower one is not. The lower
one then gives its best label among those that may follow that answer.
"""

import collections
import dataclasses
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from spebert_tf.data.examples import Dataset, Giver
from spebert_tf.models.stored.spec import NESTING_MARGIN, HeadSpec, ModelSpec

_FEWEST_REPEATS = 10  # A label's first row says nothing about where its others lie.
_MOST_STRAYS = 0.05  # Of those repeats.
_MOST_OF_CHANCE = 0.2  # Strays, over those that the commonest upper label alone would leave.
_FEWEST_SHARED = 3  # Rows, and their share of a label's, that put it under a further label too.
_LEAST_SHARED = 0.15
_MOST_SHARED = 0.25  # Of the rows may have such a label, as "other" often is.


class Nesting(NamedTuple):
    parent: str
    children: dict[str, list[str]]


def find_nestings(each: Mapping[str, Dataset]) -> dict[str, Nesting]:
    """By the lower question's name. Of several above it, the one with the most labels counts."""
    ranked = [name for name, data in each.items() if data.question.exclusive]
    ranked.sort(key=lambda name: each[name].question.units)
    return {
        name: Nesting(parent, children)
        for index, name in enumerate(ranked)
        for parent in ranked[:index]
        if (children := _children(each[parent], each[name]))
    }


def _children(upper: Dataset, lower: Dataset) -> dict[str, list[str]] | None:
    above = {example.id: example.answer for example in upper.splits["train"].examples}
    pairs = collections.Counter(
        (upper.question.label_ids[above[e.id]], lower.question.label_ids[e.answer])
        for e in {
            (e.key, e.answer): e for e in lower.splits["train"].examples if e.id in above
        }.values()
    )
    counts = np.zeros((upper.question.units, lower.question.units), int)
    for pair, count in pairs.items():
        counts[pair] = count
    rows = counts.sum(axis=0)
    allowed = counts >= np.maximum(_FEWEST_SHARED, _LEAST_SHARED * rows)
    allowed[counts.argmax(axis=0), np.arange(len(rows))] = True
    is_shared = (allowed.sum(axis=0) > 1) | (counts.max(axis=0) < rows / 2)
    plain = counts[:, ~is_shared]
    repeats, strays = plain.sum() - plain.any(axis=0).sum(), plain.sum() - plain.max(axis=0).sum()
    by_chance = plain.sum() - plain.sum(axis=1).max()
    if (
        repeats < _FEWEST_REPEATS
        or rows[is_shared].sum() > _MOST_SHARED * rows.sum()
        or strays > _MOST_STRAYS * repeats
        or strays >= _MOST_OF_CHANCE * by_chance
    ):
        return None
    allowed[:, rows == 0] = False
    childless = ~allowed.any(axis=1)
    allowed[childless] = counts[childless] > 0
    allowed[:, rows == 0] = True  # Nothing says where these lie.
    allowed[~allowed.any(axis=1)] = True
    labels = np.array(lower.question.labels, object)
    return {
        name: list(labels[own]) for name, own in zip(upper.question.labels, allowed, strict=True)
    }


def unplaced(each: Mapping[str, Dataset], head: HeadSpec) -> list[str]:
    """The labels of a lower question whose rows all leave the upper one blank."""
    above = {example.id for example in each[str(head.parent)].splits["train"].examples}
    lower = each[head.name].splits["train"].examples
    placed = {example.answer for example in lower if example.id in above}
    return [label for label in head.labels if label not in placed]


def with_implied(data: Dataset, nestings: Mapping[str, Nesting]) -> Dataset:
    """A lower label fills in a blank above it, where it lies under only one label.

    Such an answer is our own guess, which is learnt and never scored.
    """
    each = dict(data.each)
    for name, (parent, children) in reversed(list(nestings.items())):
        counts = collections.Counter(label for own in children.values() for label in own)
        above = {own: upper for upper in children for own in children[upper] if counts[own] == 1}
        upper = each[parent].splits["train"]
        rows = {
            e.id: e._replace(answer=above[str(e.answer)], giver=Giver.GUESS)
            for e in each[name].splits["train"].examples
            if e.answer in above
        }
        rows |= {example.id: example for example in upper.examples}
        train = upper._replace(examples=[rows[row] for row in sorted(rows)])
        each[parent] = dataclasses.replace(
            each[parent], splits={**each[parent].splits, "train": train}
        )
    return dataclasses.replace(data, each=each)


def nested(logits: np.ndarray, allowed: np.ndarray) -> np.ndarray:
    """Lowers each label that is not `allowed` to just below the best that is. Both are [N, U].

    Only a row that would have contradicted changes, and the likeliest label is still the answer.
    So whatever reads probabilities agrees, and a temperature keeps it so.
    """
    best = np.where(allowed, logits, -np.inf).max(axis=1, keepdims=True)
    return np.where(allowed, logits, np.minimum(logits, best - NESTING_MARGIN))


def logits_in(spec: ModelSpec, head: HeadSpec, own: Callable[[str], np.ndarray]) -> np.ndarray:
    """Those that a model answers by. `own` gives each head's, by its name, before any nesting."""
    if head.parent is None:
        return own(head.name)
    above = logits_in(spec, spec.head(head.parent), own).argmax(axis=1)
    return nested(own(head.name), spec.allowed(head)[above])
