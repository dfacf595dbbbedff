"""How people spell numbers and labels."""

import math
import re
import unicodedata

# What a spreadsheet's failed formula, or an empty JSON value, leaves in a target's place.
NO_VALUE = {"", "#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "[]", "{}"}
_NUMBER_SIGNS = str.maketrans("\u2212\uff0d\uff0e\uff0c", "--.,")  # Minus, and full-width forms.
_MARKS = dict.fromkeys(("true", "yes", "y", "x", "\u2713"), True)
_MARKS |= dict.fromkeys(("false", "no", "n"), False)
_TAG = r"""</?[a-zA-Z][\w:]*+(?:\s++[\w:-]++=(?:"[^"<]*+"|'[^'<]*+'|[^\s<>]++))*+\s*+/?>"""
_BLANK = re.compile(
    rf"(?:[\s\0-\x1f\u200b-\u200f\u2060\ufeff._\u2010-\u2015\u2026-]|&(?:nbsp|#160|#x[aA]0);|{_TAG})*+"
)


def is_blank(text: str) -> bool:
    """Whether a text holds only spaces, HTML tags, or the dash or dots that mean "no answer"."""
    return bool(_BLANK.fullmatch(text))


def clean_text(text: str) -> str:
    """Replaces half of a surrogate pair, which JSON can hold and UTF-8 cannot."""
    return text if text.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", text)


def parse_number(text: str, decimal_mark: str | None = None) -> float | None:
    """A finite number, or None.

    Without a `decimal_mark`, either a point or a comma is one. With it, the other may group
    thousands, and a currency or per cent sign is passed over.
    """
    text = text.strip().translate(_NUMBER_SIGNS)
    if decimal_mark:
        text = re.sub(r"^([+-]?)[$€£¥₹]\s?|\s?[%$€£¥₹]$", r"\1", text)
        other = "," if decimal_mark == "." else "."
        group = f"[{other} '\u2019\xa0\u202f]"
        if re.fullmatch(rf"[+-]?[1-9]\d{{0,2}}({group}\d{{3}})+(\{decimal_mark}\d*)?", text):
            text = re.sub(group, "", text)
        elif other in text:
            return None
    if not re.fullmatch(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?", text[:400]):
        return None
    number = float(text[:400].replace(",", "."))
    return number if math.isfinite(number) and len(text) <= 400 else None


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
