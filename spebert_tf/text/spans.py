"""Cuts a text into words, clauses and passages, and leaves one of them out."""

import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple

WORDS_IN_A_PASSAGE = 18

_HAN = "\u3005\u3400-\u9fff\uf900-\ufaff\U00020000-\U0003ffff"
_HIRAGANA, _KATAKANA = "\u3041-\u309f", "\u30a1-\u30fa\u30fc-\u30ff"
_SOUTHEAST_ASIAN = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17d3"  # Thai, Lao, Burmese, Khmer.
_LEADING_VOWELS = "\u0e40-\u0e44\u0ec0-\u0ec4"
_TRAILING_MARKS = (
    "\u0e30-\u0e3a\u0e45-\u0e4e\u0eb0-\u0ebc\u0ec8-\u0ecd\u102b-\u103e\u17b4-\u17d3"  # With vowels.
)
_EMOJI = "\u2600-\u27bf\u2b50\U0001f000-\U0001faff"
_SENTENCE_ENDS = ".!?\n\u2026\u061f\u0964\u104b\u17d4\u3002\uff01\uff1f"
_CLAUSE_ENDS = ',;:()"\u2013\u2014\u060c\u061b\u201c\u201d\u3001\uff08\uff09\uff0c\uff1a\uff1b'
_PUNCTUATION = (
    r"\s\0-/:-@\[-`{-\xa1\xab\xbb\xbf\u200b\u200e-\u205e\u3000-\u303f\u30fb\ufeff\uff01-\uff0f"
    f"{_SENTENCE_ENDS}{_CLAUSE_ENDS}"
)
# By what it is not, because `\w` leaves out accents and the vowels of Indian scripts.
_LETTER = f"[^{_PUNCTUATION}{_HAN}{_HIRAGANA}{_KATAKANA}{_SOUTHEAST_ASIAN}{_EMOJI}]"
_WORD = re.compile(
    "|".join(
        (
            r"https?://[!-~]*[\w/]",
            rf"[#@$]?{_LETTER}+(?:(?:[-'\u2019_*@]+|(?<=\d)[.,:/](?=\d)){_LETTER}+)*%?",
            f"[{_EMOJI}][{_EMOJI}\u200d\ufe0f]*",
            r"[:;]-?[()](?!\w)",  # A smiley.
            # Scripts without spaces are cut finely, and strong neighbours are joined afterwards.
            f"[{_HAN}]|[{_HIRAGANA}]+|[{_KATAKANA}]+",
            f"[{_LEADING_VOWELS}]?[{_SOUTHEAST_ASIAN}][{_TRAILING_MARKS}]*",
        )
    )
)
_BREAKS = re.compile(f"[{_SENTENCE_ENDS}]"), re.compile(f"[{_CLAUSE_ENDS}]| - ")


class Span(NamedTuple):
    text_index: int  # 1 for the second text of a pair.
    start: int
    end: int
    words: int = 1

    def overlaps(self, other: "Span") -> bool:
        same_text = self.text_index == other.text_index
        return same_text and self.start < other.end and other.start < self.end


class Passage(NamedTuple):
    """A short stretch of a text. Its `span` includes the punctuation, so passages tile the text."""

    span: Span
    clauses: list[list[Span]]  # The words of each.


def word_spans(text: str, text_index: int = 0) -> list[Span]:
    return [Span(text_index, *match.span()) for match in _WORD.finditer(text)]


def joined(words: list[Span]) -> Span:
    return words[0]._replace(end=words[-1].end, words=len(words))


def passages(text: str, text_index: int) -> list[Passage]:
    """Cuts at the ends of sentences, else of clauses, else between words."""
    words = word_spans(text, text_index)
    gaps = (text[before.end : after.start] for before, after in itertools.pairwise(words))
    # Before each word: 2 if a sentence ends there, 1 if a clause does.
    breaks = [2, *(2 if _BREAKS[0].search(g) else int(bool(_BREAKS[1].search(g))) for g in gaps)]
    found = []
    for first, stop in _halved(breaks, 0, len(words)) if words else ():
        start = words[first].start if first else 0
        end = words[stop].start if stop < len(words) else len(text)
        cuts = [first, *(i for i in range(first + 1, stop) if breaks[i]), stop]
        clauses = [words[a:b] for a, b in itertools.pairwise(cuts)]
        found.append(Passage(Span(text_index, start, end, stop - first), clauses))
    return found


def _halved(breaks: list[int], first: int, stop: int) -> Iterator[tuple[int, int]]:
    if stop - first <= WORDS_IN_A_PASSAGE:
        yield first, stop
        return
    cut = max(range(first + 2, stop - 1), key=lambda i: (breaks[i], -abs(2 * i - first - stop)))
    yield from _halved(breaks, first, cut)
    yield from _halved(breaks, cut, stop)


def without(text: str, start: int, end: int) -> str:
    """Leaves one space where there were two, and none before a comma or a full stop."""
    before, after = text[:start], text[end:]
    if after[:1] in " .,;:!?":
        return before.removesuffix(" ") + after
    glues_words = all(c.isascii() and c.isalnum() for c in (before[-1:], after[0]))
    return f"{before} {after}" if glues_words else before + after
