"""Cuts a sequence into clauses, at punctuation and conjunctions, by its token ids alone.

So a graph can do it too, and whoever calls an export needs only its tokenizer. Each token has a
kind, and the kinds in a `WINDOW` around a token say whether a clause starts there. Stored models
hold their tokens' kinds, so the numbers of `Kind` never change.
"""

import enum
import functools
import itertools
import re

import numpy as np

from spebert_tf.text.vocabulary import Vocabulary


class Kind(enum.IntEnum):
    WORD = 0
    PIECE = 1  # It continues a word.
    DIGITS = 2
    FRAME = 3  # [CLS] and [SEP]. It also stands for what lies outside the sequence.
    STOP = 4
    COMMA = 5
    BUT = 6  # A conjunction that nearly always starts a clause.
    AND = 7  # One that may also join two words.


WINDOW = np.arange(-3, 2)
PLACE_VALUES = len(Kind) ** np.arange(len(WINDOW))[::-1]  # A window's kinds are digits.
_STOP = re.compile("[.!?;:\n\u2026\u061b\u061f\u0964\u104b\u17d4\u3002\uff01\uff1a\uff1b\uff1f]+")
_COMMA = re.compile("[,()\u2013\u2014\u060c\u3001\uff08\uff09\uff0c]+|--+")
_PIECE = re.compile("[a-z\xdf-\u052f]")  # In the scripts that put spaces between words.
# By language: the words of the kinds BUT and AND. Other languages are cut at punctuation alone.
_CONJUNCTIONS = {
    "en": ("but although though while whereas however yet except because", "and or so"),
    "de": ("aber jedoch obwohl sondern während weil allerdings", "und oder doch"),
    "es": ("pero aunque sino mientras porque", "y o"),
    "fr": ("mais cependant pourtant toutefois tandis car", "et ou"),
    "it": ("ma però mentre sebbene tuttavia perché", "e o"),
    "nl": ("maar hoewel terwijl echter omdat", "en of"),
    "pl": ("ale jednak chociaż choć natomiast", "i lub"),
    "pt": ("mas porém embora enquanto contudo porque", "e ou"),
    "ru": ("но однако хотя зато", "и или"),
    "sv": ("men fast medan eftersom", "och eller"),
    "tr": ("ama fakat ancak çünkü", "ve veya"),
    "zh": ("但 但是 可是 不过 然而", "而且 并且"),
}


def token_kinds(vocabulary: Vocabulary, language: str, size: int) -> np.ndarray:
    """[size]: the kind of each token id."""
    buts, ands = (own.split() for own in _CONJUNCTIONS.get(language.split("-")[0], ("", "")))
    conjunctions = dict.fromkeys(buts, Kind.BUT) | dict.fromkeys(ands, Kind.AND)
    tokens = vocabulary.tokens[:size]
    spelled = vocabulary.tokenizer.decode_batch([[index] for index in range(len(tokens))])

    def kind(token: str, text: str) -> Kind:
        text = text.strip(" ").removeprefix("##").lower()
        if _STOP.fullmatch(text) or _COMMA.fullmatch(text):
            return Kind.STOP if _STOP.fullmatch(text) else Kind.COMMA
        if text.isdecimal():
            return Kind.DIGITS
        goes_on = token.startswith("##") if vocabulary.is_wordpiece else token[:1] not in "▁Ġ"
        return Kind.PIECE if goes_on and _PIECE.match(text) else conjunctions.get(text, Kind.WORD)

    kinds = np.zeros(size, np.int64)
    kinds[: len(tokens)] = list(map(kind, tokens, spelled))
    kinds[[vocabulary.cls_id, vocabulary.sep_id]] = Kind.FRAME
    return kinds


def _starts_clause(third: Kind, second: Kind, last: Kind, this: Kind, following: Kind) -> bool:
    if this in (Kind.FRAME, Kind.STOP, Kind.COMMA):
        return False
    if last in (Kind.STOP, Kind.COMMA):
        is_number = second == this == Kind.DIGITS
        follows_lone_word = last == Kind.COMMA and third >= Kind.FRAME and this < Kind.BUT
        return not (is_number or follows_lone_word)
    if following == Kind.PIECE:  # "but" + "ter"
        return False
    if this == Kind.BUT:
        return last < Kind.FRAME
    return this == Kind.AND and max(third, second, last) < Kind.FRAME  # Not in "The food and wine".


@functools.cache
def clause_starts() -> np.ndarray:
    """By the number that a token's window spells: 1 if a clause starts there."""
    windows = itertools.product(Kind, repeat=len(WINDOW))
    return np.fromiter(itertools.starmap(_starts_clause, windows), np.int8)


def clause_ids(kinds: np.ndarray) -> np.ndarray:
    """From the kinds of one whole sequence's tokens to their clauses, which count from 0."""
    near = np.clip(np.arange(len(kinds))[:, None] + WINDOW, 0, len(kinds) - 1)
    return np.asarray(clause_starts()[kinds[near] @ PLACE_VALUES].cumsum())


def first_text_token(vocabulary: Vocabulary) -> int:
    """Its position in a sequence, after [CLS] and any prompt."""
    return 1 + vocabulary.count_tokens([vocabulary.prompt.rstrip()])[0]
