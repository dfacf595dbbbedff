"""Embeds as many of a run's rows as its time limit allows."""

import logging
import math
import time

import numpy as np

from spebert_tf.core.progress import progress_bar
from spebert_tf.learning.folds import Fold
from spebert_tf.recipes.automatic.long_texts import MOST_EMBEDDED_ROWS
from spebert_tf.recipes.automatic.rows import Rows
from spebert_tf.recipes.automatic.vectors import Vectors

_log = logging.getLogger(__name__)
_MOST_ROWS = 100_000  # A linear head gains little from more.
_FEWEST_ROWS = 48  # They are embedded whatever the time.
_CHARACTERS_AT_ONCE = 50_000
_HELD_OUT_SHARE = 0.3  # Of the time, where one fold is held out.


def embedded_in_time(
    vectors: Vectors, rows: Rows, folds: list[Fold], deadline: float | None, *, is_long: bool
) -> tuple[np.ndarray, list[Fold]]:
    """The training rows that were reached, and the folds with the held-out rows that were.

    The other files are scored whole, so their time is set aside.
    """
    deadline, first = deadline or math.inf, folds[0]
    others = sum(len(rows.labelled(s)) for s in rows.gold if s not in ("train", first.split))
    most = MOST_EMBEDDED_ROWS if is_long else _MOST_ROWS
    if len(folds) == 1:
        now = time.monotonic()
        share = _HELD_OUT_SHARE * (deadline - now)
        own_deadline = now + share if first.split == "train" else math.inf
        held = _embed(vectors, rows, (first.split, _shuffled(first.held)), own_deadline, 0)
        order = _shuffled(first.trained)[:most]
        sample = _embed(vectors, rows, ("train", order), deadline, others)
        sample = np.union1d(sample, held) if first.split == "train" else sample
        folds = [first._replace(held=held)]
    else:
        order = _shuffled(rows.every)[:_MOST_ROWS]
        sample = _embed(vectors, rows, ("train", order), deadline, others)
        folds = [fold._replace(held=np.intersect1d(fold.held, sample)) for fold in folds]
    if len(sample) < len(rows.every):
        _log.info("The embedding's head has a sample of %s rows", f"{len(sample):,}")
    return sample, [fold for fold in folds if len(fold.held)]


def _shuffled(rows: np.ndarray) -> np.ndarray:
    return np.random.RandomState(0).permutation(rows)


def _embed(
    vectors: Vectors, rows: Rows, source: tuple[str, np.ndarray], deadline: float, reserved: int
) -> np.ndarray:
    """Goes on until only the time for `reserved` more rows is left. Returns the rows it reached."""
    split, order = source
    examples = rows.data.splits[split].examples
    characters = np.mean([sum(map(len, examples[row].texts)) for row in order[:1000]])
    at_once = max(int(_CHARACTERS_AT_ONCE / max(float(characters), 1)), _FEWEST_ROWS)
    started, done = time.monotonic(), 0
    with progress_bar("Embedding", len(order), "rows") as bar:
        while done < len(order):
            count = len(vectors.of(split, order[done : done + at_once]))
            bar.update(count)
            done, now = done + count, time.monotonic()
            if now + (reserved + at_once) * (now - started) / done > deadline:
                break
    return np.sort(order[:done])
