"""Chooses the rows whose labels would teach a model most: uncertainty herding (Bae et al. 2025).

A labelled row covers the rows near it. Each choice is the row that adds the most cover to the rows
that the model is unsure of. With no model yet, these are the centres of the largest groups. Later
they are hard rows with many others like them, and never one outlier or the same case twice.

Shapes: N rows, L labelled rows, F features. The vectors have unit length.
"""

import numpy as np

_MOST_UNSURE = 1500  # The kernel has this many rows and columns.
_REACH = 0.3  # Cover falls by a factor of e over this much cosine.


def choose_rows(
    vectors: np.ndarray, margins: np.ndarray, labelled: np.ndarray, count: int
) -> np.ndarray:
    """Up to `count` indexes of `vectors` [N, F], the best first.

    `margins` [N] run from 0, where the model cannot decide, to 1. `labelled` is [L, F].
    """
    rows = np.argsort(margins, kind="stable")[:_MOST_UNSURE]
    vectors, uncertainty = vectors[rows], (1 - margins[rows]).astype(np.float32)
    kernel = _cover(vectors @ vectors.T)
    covered = _cover((vectors @ labelled.T).max(axis=1, initial=-1))
    gains = np.maximum(kernel - covered, 0) @ uncertainty
    chosen: list[int] = []
    while len(chosen) < min(count, len(rows)):
        # A gain can only fall, so only the best one has to be brought up to date.
        best = int(gains.argmax())
        gains[best] = np.maximum(kernel[best] - covered, 0) @ uncertainty
        if gains[best] >= gains.max():
            chosen.append(best)
            covered, gains[best] = np.maximum(covered, kernel[best]), -np.inf
    return rows[chosen]


def _cover(cosines: np.ndarray) -> np.ndarray:
    return np.asarray(np.exp((cosines - 1) / np.float32(_REACH)))
