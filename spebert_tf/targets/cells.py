"""How people spell numbers and labels."""

import math
import re
import unicodedata

# What a spreadsheet's failed formula, or an empty JSON value, leaves in a target's place.
NO_VALUE = {"", "#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "[]", "{}"}


def clean_text(text: str) -> str:
    """Replaces half of a surrogate pair, which JSON can hold and UTF-8 cannot."""
    return text if text.isascii() else re.sub("[\ud800-\udfff]", "\ufffd", text)


def parse_number(text: str) -> float | None:
    """A finite number, with a decimal point or comma, or None."""
    text = text.strip().replace("\u2212", "-")
    if not re.fullmatch(r"[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?", text):
        return None
    number = float(text.replace(",", "."))
    return number if math.isfinite(number) else None


def label_spelling(text: str) -> str:
    """A label without stray spaces, and a whole number without its `.0`."""
    text = " ".join(clean_text(text).split())
    whole = re.fullmatch(r"\+?(-?\d+)(\.0+|,00?)", text)
    return whole[1] if whole else text


def label_key(label: object) -> str:
    """What the spellings of one label share."""
    return unicodedata.normalize("NFC", str(label)).casefold()
