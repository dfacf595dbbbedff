"""The words and phrases that tell a group of texts from the others."""

import collections
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, kana, Han: a token a character.
_LETTER = rf"(?:[^\W_{_UNSPACED}]|[\u0300-\u036f\u0900-\u0963\u0966-\u0dff])"  # With vowel marks.
_KATAKANA = "[\u30a1-\u30fa\u30fc]{2,}"  # A run of it is a word.
_PARTICLES = "のをにはがでともへや"  # Japanese ones, which neither start nor end a phrase.
_KANA = re.compile("[\u3041-\u30fc]")
# No phrase ends inside one: a compound, a lone kanji with its ending, or hiragana up to a particle.
_HAN, _ENDING = "[\u3400-\u9fff]", f"(?:(?![{_PARTICLES}])[\u3041-\u3096])"
_JAPANESE_WORD = re.compile(f"{_HAN}{{2,9}}|{_HAN}?{_ENDING}{{1,8}}")
_CHARACTER = re.compile(f"[{_UNSPACED}]")
_TOKEN = re.compile(rf"{_KATAKANA}|[{_UNSPACED}]|{_LETTER}+(?:['-]{_LETTER}+)*")
_CLAUSE_END = re.compile("[.,;:!?()\n\u3001\u3002\uff01\uff0c\uff1f]")
_WORD = 3  # A word's length, in characters of a script without spaces.
_LONGEST = 3 * _WORD
_MOST_CHARACTERS = 1000  # Of a text.
_LEAST_RATIO = 3  # A phrase must be this many times as common in the group as outside it.
_LEAST_SCORE = 6  # Chance gives a small group's common words about this much.
_LONGER_GAINS = 1.25  # For each further word: "exchange rate" says more than "rate".


def telling_phrases(
    groups: Sequence[Sequence[str]], others: Iterable[str] = (), *, count: int = 5
) -> list[list[str]]:
    """Each group's best phrases, against the other groups and `others`. There may be none.

    A phrase in k of the group's texts, a share p, and a share q of the rest scores k log(p / q).
    Common words are common on both sides, so no language needs a list of stop words.
    """
    counted = [_texts_with(group) for group in groups]
    rest = list(others)
    everywhere = _texts_with(rest)
    for own in counted:
        everywhere.update(own)
    total = len(rest) + sum(map(len, groups))
    best = []
    for group, own in zip(groups, counted, strict=True):
        outside = total - len(group)
        ratios = {  # Smoothed, since a phrase may be in none of the rest.
            phrase: texts / len(group) / ((everywhere[phrase] - texts + 0.5) / (outside + 5))
            for phrase, texts in own.items()
        }
        scores = {
            phrase: own[phrase] * math.log(ratio) * _LONGER_GAINS ** _words_in(phrase)
            for phrase, ratio in ratios.items()
            if own[phrase] >= min(2, len(group)) and _is_telling(phrase, ratios)
        }
        best.append(_distinct(scores, count))
    return best


def _length(token: str) -> int:
    return 1 if _CHARACTER.fullmatch(token) else _WORD


def _words_in(phrase: str) -> float:
    return sum(map(_length, _TOKEN.findall(phrase))) / _WORD


def _is_telling(phrase: str, ratios: Mapping[str, float]) -> bool:
    """So are its first and last words, which rules out "track the" beside "track"."""
    if len(phrase) <= 2 and phrase.isascii():  # Such as "in", which alone says nothing.
        return False
    first, *_, last = _TOKEN.findall(phrase) * 2
    if first in _PARTICLES or last in _PARTICLES:
        return False
    return min(ratios.get(part, math.inf) for part in (phrase, first, last)) >= _LEAST_RATIO


def _texts_with(texts: Iterable[str]) -> collections.Counter[str]:
    return collections.Counter(phrase for text in texts for phrase in set(_phrases(text)))


def _phrases(text: str) -> Iterator[str]:
    plain = text[:_MOST_CHARACTERS].lower().replace("\u2019", "'")
    for clause in _CLAUSE_END.split(plain):
        spans = [(*token.span(), _length(token[0])) for token in _TOKEN.finditer(clause)]
        words = _JAPANESE_WORD.finditer(clause) if _KANA.search(clause) else ()
        inside = {at for word in words for at in range(word.start() + 1, word.end())}
        for first, (start, _, _) in enumerate(spans):
            room = _LONGEST
            for _, end, length in spans[first : first + _LONGEST]:
                if (room := room - length) < 0:
                    break
                if end - start > 1 and not (clause[start:end].isdigit() or {start, end} & inside):
                    yield " ".join(clause[start:end].split())


def _distinct(scores: Mapping[str, float], count: int) -> list[str]:
    """The best phrases that share no token."""
    chosen: list[str] = []
    used: set[str] = set()
    least = max(_LEAST_SCORE, max(scores.values(), default=0) / 4)
    for phrase in sorted(scores, key=lambda phrase: (-scores[phrase], phrase)):
        if len(chosen) == count or scores[phrase] < least:
            break
        if used.isdisjoint(tokens := _TOKEN.findall(phrase)):
            chosen.append(phrase)
            used.update(tokens)
    return chosen
