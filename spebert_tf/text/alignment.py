"""Carries parts from a parser's words to tokens, by character offsets."""

from collections.abc import Sequence

from spebert_tf.hub.vocabulary import Vocabulary
from spebert_tf.parts.extractor import Span


def word_spans(vocabulary: Vocabulary, prompt: str, text: str) -> list[tuple[int, int]]:
    """For each token of `prompt + text`, the characters of `text` whose part it takes.

    For WordPiece they are its whole word. The other tokenizers' words run from space to space,
    which in Chinese is a sentence, so there they are the token's own.
    """
    whole = prompt + text
    # Unlike `encode`, this lets other threads run meanwhile.
    (encoding,) = vocabulary.tokenizer.encode_batch([whole], add_special_tokens=False)
    words: list[list[int]] = []  # Start, end and the number of tokens.
    previous = None
    for (start, end), word in zip(encoding.offsets, encoding.word_ids, strict=True):
        # Byte-level tokens overlap where they share a character.
        if words and (start < words[-1][1] or (vocabulary.is_wordpiece and word == previous)):
            words[-1][1:] = max(end, words[-1][1]), words[-1][2] + 1
        else:
            words.append([start, end, 1])
        previous = word
    spans = []
    limits = [start for start, *_ in words[1:]] + [len(whole)]
    for (start, end, count), limit in zip(words, limits, strict=False):
        while start < end and whole[start].isspace():
            start += 1
        while start < end < limit and not whole[end].isspace():
            end += 1  # Over what the tokenizer dropped, such as an accent.
        spans += [(max(start - len(prompt), 0), max(end - len(prompt), 0))] * count
    return spans


def align(token_words: Sequence[tuple[int, int]], words: Sequence[Span]) -> list[int]:
    """Gives each token the part of the parser's word that its own word overlaps most.

    Both lists are in the text's order. A tie goes to the earlier word; no overlap means `none`.
    """
    parts = []
    first = 0
    for start, end in token_words:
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
