"""Carries parts from a parser's words to word pieces, by character offsets."""

from collections.abc import Sequence

import numpy as np

from spebert_tf.parts.extractor import Span


def character_offsets(text: str, byte_offsets: Sequence[int]) -> list[int]:
    """The tokenizer counts UTF-8 bytes, and parsers count characters."""
    if text.isascii():
        return list(byte_offsets)
    is_first_byte = (np.frombuffer(text.encode(), np.uint8) & 0xC0) != 0x80
    offsets: list[int] = np.searchsorted(np.flatnonzero(is_first_byte), byte_offsets).tolist()
    return offsets


def align(piece_words: Sequence[tuple[int, int]], words: Sequence[Span]) -> list[int]:
    """Gives each piece the part of the parser's word that its own word overlaps most.

    Both lists are in the text's order. A tie goes to the earlier word; no overlap means `none`.
    """
    parts = []
    first = 0
    for start, end in piece_words:
        while first < len(words) and words[first].end <= start:
            first += 1
        part = most = 0
        for index in range(first, len(words)):
            word = words[index]
            if word.start >= end:
                break
            overlap = min(end, word.end) - max(start, word.start)
            if overlap > most:
                part, most = word.part, overlap
        parts.append(part)
    return parts
