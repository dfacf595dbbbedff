"""How people spell labels, and no answer at all."""

import re
import unicodedata

from spebert_tf.tables.cells import clean_text, parse_number

_MARKS = dict.fromkeys(("true", "yes", "y", "x", "\u2713"), True)
_MARKS |= dict.fromkeys(("false", "no", "n"), False)
_TAG = r"""</?[a-zA-Z][\w:]*+(?:\s++[\w:-]++=(?:"[^"<]*+"|'[^'<]*+'|[^\s<>]++))*+\s*+/?>"""
_BLANK = re.compile(
    rf"(?:[\s\0-\x1f\u200b-\u200f\u2060\ufeff._\u2010-\u2015\u2026-]|&(?:nbsp|#160|#x[aA]0);|{_TAG})*+"
)


def is_blank(text: str) -> bool:
    """Whether a text holds only spaces, HTML tags, or the dash or dots that mean "no answer"."""
    return bool(_BLANK.fullmatch(text))


def parse_mark(text: str) -> bool | None:
    """Whether a cell of a column for each label is ticked. None if it is no such cell."""
    number = parse_number(text)
    return bool(number) if number in (0, 1) else _MARKS.get(text.strip().casefold())


def label_spelling(text: str) -> str:
    """A label without stray spaces, and a whole number without its `.0`."""
    text = " ".join(clean_text(text).split())
    whole = re.fullmatch(r"\+?(-?\d+)(\.0+|,00?)", text)
    return whole[1] if whole else text


def label_key(label: object) -> str:
    """What the spellings of one label share."""
    return unicodedata.normalize("NFC", str(label)).casefold()
