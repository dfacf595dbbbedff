"""The language of a set of texts."""

import collections
import logging
import random
from collections.abc import Iterator, Sequence

_log = logging.getLogger(__name__)
_MOST_TEXTS = 1000
_SHORT_TEXT = 12  # Bytes.
_TEXTS_IN_A_PASSAGE = 8
_MARGIN = 10.0  # In log-likelihood. Names and slang score about as well in any language.
_FOREIGN_SHARE = 0.15
_VARIETIES = {"pcm": "en", "zxx": "en", "wuu": "zh", "yue": "zh", "ary": "ar", "arz": "ar"}


def detect_language(rows: Sequence[Sequence[str]]) -> str:
    """English, unless 15% of the texts clearly are not. Then the commonest other language."""
    return _detect(rows)[0]


def chinese_or_english(rows: Sequence[Sequence[str]]) -> str:
    """The two languages of the papers, whose commands use no other unless they are told to."""
    language, share = _detect(rows)
    if language == "zh" and share > 2 / 3:
        _log.info("The text looks Chinese: using --language=zh")
        return "zh"
    _warn(language, "Pass --language=%s and a multilingual --bert_model, or use `spebert train`.")
    return "en"


def warn_unless_english(rows: Sequence[Sequence[str]], remedy: str) -> None:
    """For commands whose models are English unless told. `remedy` has a %s for the language."""
    _warn(detect_language(rows), remedy)


def _warn(language: str, remedy: str) -> None:
    if language != "en":
        _log.warning(
            "The text does not look English, as the parser and the default encoder are. %s",
            remedy % language,
        )


def _detect(rows: Sequence[Sequence[str]]) -> tuple[str, float]:
    """The language, and the share of the texts that are clearly not English."""
    import py3langid

    # At random, since languages may alternate from row to row.
    sample = random.Random(0).sample(rows, min(len(rows), _MOST_TEXTS))
    votes: collections.Counter[str] = collections.Counter()
    for passage in _passages([text[:300] for row in sample for text in row if text]):
        scores = dict(py3langid.rank(" ".join(passage)))
        best = max(scores, key=scores.__getitem__)
        is_clear = scores[best] > scores["en"] + _MARGIN * len(passage) ** 0.5
        votes[_VARIETIES.get(best, best) if is_clear else "en"] += len(passage)
    total = votes.total()
    share = 1 - votes.pop("en", 0) / total if total else 0
    return votes.most_common(1)[0][0] if share > _FOREIGN_SHARE else "en", share


def _passages(texts: Sequence[str]) -> Iterator[list[str]]:
    """Each text alone, so that English does not drown the rest, unless it is too short to tell."""
    yield from ([text] for text in texts if len(text.encode()) > _SHORT_TEXT)
    short = [text for text in texts if len(text.encode()) <= _SHORT_TEXT]
    for start in range(0, len(short), _TEXTS_IN_A_PASSAGE):
        yield short[start : start + _TEXTS_IN_A_PASSAGE]
