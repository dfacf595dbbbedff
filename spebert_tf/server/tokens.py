"""Texts to tokens and back, for clients that cut their texts to the model's length."""

import itertools
from collections.abc import Sequence
from typing import Any

from spebert_tf.core.errors import SpebertError
from spebert_tf.hub.vocabulary import Vocabulary
from spebert_tf.tables.cells import clean_text

MOST_CHARACTERS = 100_000  # In one request. The answer takes hundreds of bytes for each token.


def tokenize(vocabulary: Vocabulary, text: str, *, framed: bool) -> list[dict[str, Any]]:
    """Offsets count the bytes of UTF-8, as text-embeddings-inference's do."""
    text = clean_text(text)
    (encoding,) = vocabulary.tokenizer.encode_batch([text], add_special_tokens=framed)
    places = [0, *itertools.accumulate(len(character.encode()) for character in text)]
    return [
        {
            "id": index,
            "text": vocabulary.tokens[index] if special else text[start:stop],
            "special": bool(special),
            "start": None if special else places[start],
            "stop": None if special else places[stop],
        }
        for index, (start, stop), special in zip(
            encoding.ids, encoding.offsets, encoding.special_tokens_mask, strict=True
        )
    ]


def decode(vocabulary: Vocabulary, rows: Sequence[list[int]], *, skip_special: bool) -> list[str]:
    size = vocabulary.size
    if any(not 0 <= index < size for row in rows for index in row):
        raise SpebertError(f"This model's token ids run from 0 to {size - 1}.")
    return list(vocabulary.tokenizer.decode_batch(rows, skip_special_tokens=skip_special))
