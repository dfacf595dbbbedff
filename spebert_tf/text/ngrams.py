"""Token 1- and 2-grams as the columns of a table. models/onnx/long_texts.py is the twin.

A token's column is its id. A token and the next one are hashed to a column after those. Sequences
lie end to end, so each [SEP] pairs with a [CLS], and no text's columns depend on its neighbours.
"""

from typing import Any

import numpy as np

_MULTIPLIERS = (1_103_515_245, 214_013_579)
_PRIME = 2**31 - 1


def pair_columns(ids: Any, following: Any, vocab_size: int, buckets: int) -> Any:
    """Takes int64 arrays, or the tensors of a graph."""
    first, second = _MULTIPLIERS
    return (ids * first + following * second) % _PRIME % buckets + vocab_size


def ngram_columns(ids: np.ndarray, vocab_size: int, buckets: int) -> np.ndarray:
    """[tokens] -> [tokens, 2]: the columns of the 1-gram and the 2-gram that start at each."""
    ids = ids.astype(np.int64)
    return np.column_stack([ids, pair_columns(ids, np.roll(ids, -1), vocab_size, buckets)])
