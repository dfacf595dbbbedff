"""Cuts a sequence into sentences and clauses, at punctuation and conjunctions, by token ids alone.

So a graph can do it too, and whoever calls an export needs only its tokenizer. Each token has a
kind, and the kinds in a `WINDOW` around a token say whether either starts there. Stored models
hold their tokens' kinds, so the numbers of `Kind` never change.
"""

import enum
import functools
import itertools
import re
from collections.abc import Sequence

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
    END = 8  # A stop that may end a sentence.
    SHORT = 9  # An abbreviation, such as "Dr".
    PRONOUN = 10  # A sentence that starts with it needs the one before.


CLAUSE, SENTENCE = 1, 2  # What starts at a token.
WINDOW = np.arange(-3, 2)
PLACE_VALUES = len(Kind) ** np.arange(len(WINDOW))[::-1]  # A window's kinds are digits.
_STOP = re.compile("[.!?;:\n\u2026\u061b\u061f\u0964\u104b\u17d4\u3002\uff01\uff1a\uff1b\uff1f]+")
_INNER_STOPS = ";:\u061b\uff1a\uff1b"
_COMMA = re.compile("[,()\u2013\u2014\u060c\u3001\uff08\uff09\uff0c]+|--+")
_PIECE = re.compile("[a-z\xdf-\u052f]")  # In the scripts that put spaces between words.
_OPEN_LINE = re.compile(r"^(?>(.*\S))[^\S\n]*(?=\n(.?))", re.M)
# Chinese is often typed with spaces for marks. A text that is cut into words has shorter runs.
_HAN_GAP = re.compile("[\u3400-\u9fff]{4}(?=[ \u3000]+[\u3400-\u9fff]{3})")
_WRAPPED = 40  # Characters. A longer line may go on in the next.
# By language: the words of each kind. Other languages are cut at punctuation alone.
_LISTED = (Kind.BUT, Kind.AND, Kind.PRONOUN, Kind.SHORT)
_WORDS = {
    "en": (
        "but although though while whereas however yet except because",
        "and or",
        "it they he she",
        "mr mrs ms prof st vs approx",
    ),
    "de": (
        "aber jedoch obwohl sondern während weil allerdings",
        "und oder doch",
        "er sie es",
        "ca fr hr prof",
    ),
    "es": ("pero aunque sino mientras porque", "y o", "él ella ellos ellas", "sr sra dra"),
    "fr": ("mais cependant pourtant toutefois tandis car", "et ou", "il ils elle elles", "mme"),
    "it": ("ma però mentre sebbene tuttavia perché", "e o", "lui lei loro", "dott sig"),
    "nl": ("maar hoewel terwijl echter omdat", "en of", "hij zij ze", "dhr"),
    "pl": ("ale jednak chociaż choć natomiast", "i lub", "on ona oni", "np"),
    "pt": ("mas porém embora enquanto contudo porque", "e ou", "ele ela eles elas", "sr sra dra"),
    "ru": ("но однако хотя зато", "и или", "он она оно они", ""),
    "sv": ("men fast medan eftersom", "och eller", "han hon", ""),
    "tr": ("ama fakat ancak çünkü", "ve veya", "onlar", ""),
    "zh": ("但 但是 可是 不过 然而", "而且 并且", "他 她 它 他们 她们 它们", ""),
}
_ALWAYS_SHORT = ("dr", *"bcdefghjklmnopqruvwxyz")  # Not the ends of "Joe's" and "didn't".


def token_kinds(vocabulary: Vocabulary, language: str, size: int) -> np.ndarray:
    """[size]: the kind of each token id."""
    listed = dict.fromkeys(_ALWAYS_SHORT, Kind.SHORT)
    for own, words in zip(_LISTED, _WORDS.get(language.split("-")[0], ()), strict=False):
        listed |= dict.fromkeys(words.split(), own)
    tokens = vocabulary.tokens[:size]
    spelled = vocabulary.tokenizer.decode_batch([[index] for index in range(len(tokens))])

    def kind(token: str, text: str) -> Kind:
        text = text.strip(" ").removeprefix("##").lower()
        if _STOP.fullmatch(text):
            return Kind.STOP if text[-1] in _INNER_STOPS else Kind.END
        if _COMMA.fullmatch(text):
            return Kind.COMMA
        if text.isdecimal():
            return Kind.DIGITS
        goes_on = token.startswith("##") if vocabulary.is_wordpiece else token[:1] not in "▁Ġ"
        return Kind.PIECE if goes_on and _PIECE.match(text) else listed.get(text, Kind.WORD)

    kinds = np.zeros(size, np.int64)
    kinds[: len(tokens)] = list(map(kind, tokens, spelled))
    kinds[[vocabulary.cls_id, vocabulary.sep_id]] = Kind.FRAME
    return kinds


@functools.cache
def starts_table() -> np.ndarray:
    """By the number that a token's window spells: `SENTENCE`, `CLAUSE` or 0."""
    window = np.indices([len(Kind)] * len(WINDOW), np.int8).reshape(len(WINDOW), -1)
    third, second, last, this, following = window
    is_mark = np.isin(window, (Kind.FRAME, Kind.STOP, Kind.COMMA, Kind.END))
    is_word = ~is_mark & ~np.isin(window, (Kind.BUT, Kind.AND))
    is_number = (second == Kind.DIGITS) & (this == Kind.DIGITS)
    is_title = (second == Kind.SHORT) & (last == Kind.END)
    follows_lone_word = (last == Kind.COMMA) & ~is_word[0] & is_word[3]
    at_mark = is_mark[2] & (last != Kind.FRAME) & ~(is_number | is_title | follows_lone_word)
    at_and = (this == Kind.AND) & is_word[:3].all(axis=0)  # Not in "The food and wine".
    at_conjunction = ((this == Kind.BUT) & is_word[2] | at_and) & (following != Kind.PIECE)
    starts_clause = ~is_mark[3] & (at_mark | at_conjunction)
    # A sentence of one word stays with its neighbours: "Parking? A nightmare."
    ends = Kind.FRAME, Kind.STOP, Kind.END
    is_lone = np.isin(third, ends) & ~is_mark[1] | np.isin(following, ends)
    leans_back = is_lone | np.isin(this, (Kind.PIECE, Kind.PRONOUN))
    starts_sentence = starts_clause & (last == Kind.END) & ~leans_back
    return np.where(starts_sentence, SENTENCE, starts_clause * CLAUSE).astype(np.int8)


def _starts(kinds: np.ndarray) -> np.ndarray:
    near = np.clip(np.arange(len(kinds))[:, None] + WINDOW, 0, len(kinds) - 1)
    return np.asarray(starts_table()[kinds[near] @ PLACE_VALUES])


def clause_ids(kinds: np.ndarray) -> np.ndarray:
    """From the kinds of one whole sequence's tokens to their clauses, which count from 0."""
    return np.cumsum(_starts(kinds) >= CLAUSE)


def sentences(ids: Sequence[int], kinds: np.ndarray, first: int) -> list[list[int]]:
    """Each as a sequence of its own, with the [CLS], the prompt and the [SEP] of the whole."""
    cuts = [at for at in np.flatnonzero(_starts(kinds) == SENTENCE).tolist() if at > first]
    spans = itertools.pairwise([first, *cuts, len(ids) - 1])
    return [[*ids[:-1][:first], *ids[start:stop], ids[-1]] for start, stop in spans]


def missing_stops(text: str) -> list[int]:
    """Where only a line break or a space ends a sentence. Most tokenizers would drop those."""
    lines = [
        line.end(1)
        for line in (_OPEN_LINE.finditer(text) if "\n" in text else ())
        if not (_STOP.match(line[1][-1]) or line[1][-1] in ",\u3001\uff0c")
        and not (len(line[1]) > _WRAPPED and line[2].islower())
    ]
    return lines if text.isascii() else sorted(lines + [g.end() for g in _HAN_GAP.finditer(text)])


def with_stops(text: str) -> str:
    spans = itertools.pairwise([0, *missing_stops(text), len(text)])
    return ".".join(text[start:stop] for start, stop in spans)


def first_text_token(vocabulary: Vocabulary) -> int:
    """Its position in a sequence, after [CLS] and any prompt."""
    return 1 + vocabulary.count_tokens([vocabulary.prompt.rstrip()])[0]
