"""Arithmetic that serving needs too. SciPy has some, but takes longer to import than a model."""

import numpy as np


def unit(vectors: np.ndarray) -> np.ndarray:
    """Each vector of the last axis, at length 1. A zero vector stays zero."""
    return np.asarray(vectors / np.sqrt((vectors * vectors).sum(-1, keepdims=True) + 1e-24))


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    """[rows, size]. The vectors of a pair that is encoded separately count as one."""
    return unit(vectors.reshape(len(vectors), -1).astype(np.float32, copy=False))


def sigmoid(logits: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.asarray(1 / (1 + np.exp(-logits)))


def logit(chances: np.ndarray) -> np.ndarray:
    chances = np.clip(chances.astype(float), 1e-30, 1 - 1e-8)
    return np.asarray(np.log(chances) - np.log1p(-chances))


def softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return np.asarray(odds / odds.sum(axis=-1, keepdims=True))


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True)))
