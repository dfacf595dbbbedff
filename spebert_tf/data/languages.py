"""The language of a set of texts."""

import collections
import logging
from collections.abc import Iterator, Sequence

_log = logging.getLogger(__name__)
_MOST_TEXTS = 300
_PASSAGE_CHARACTERS = 60
_MARGIN = 15.0  # In log-likelihood. Names and slang score about as well in any language.
_FOREIGN_SHARE = 0.2
_VARIETIES = {"pcm": "en", "zxx": "en", "wuu": "zh", "yue": "zh", "ary": "ar", "arz": "ar"}


def detect_language(rows: Sequence[Sequence[str]]) -> str:
    """English, unless a fifth of the texts are clearly not. Then the commonest other language."""
    import py3langid

    votes: collections.Counter[str] = collections.Counter()
    for column in zip(*rows[:: len(rows) // _MOST_TEXTS + 1], strict=True):
        for passage in _passages(column):
            scores = dict(py3langid.rank(passage))
            best = max(scores, key=scores.__getitem__)
            votes[
                _VARIETIES.get(best, best) if scores[best] > scores["en"] + _MARGIN else "en"
            ] += 1
    english = votes.pop("en", 0)
    is_foreign = votes.total() > _FOREIGN_SHARE * (english + votes.total())
    return votes.most_common(1)[0][0] if is_foreign else "en"


def warn_unless_english(rows: Sequence[Sequence[str]], remedy: str) -> None:
    """For commands whose models are English unless told. `remedy` has a %s for the language."""
    if (language := detect_language(rows)) != "en":
        _log.warning(
            "The text does not look English, as the parser and the default encoder are. %s",
            remedy % language,
        )


def _passages(texts: Sequence[str]) -> Iterator[str]:
    """Joins texts that are too short to judge alone."""
    passage = ""
    for text in texts:
        passage += text[:500] + " "
        if len(passage) >= _PASSAGE_CHARACTERS:
            yield passage
            passage = ""
    if passage:
        yield passage
