"""How files spell texts, numbers and missing values."""

import math
import re
from collections.abc import Sequence

# What a spreadsheet's failed formula, or an empty JSON value, leaves in a cell.
NO_VALUE = {"", "#N/A", "#REF!", "#VALUE!", "#NAME?", "#DIV/0!", "#NUM!", "#NULL!", "[]", "{}"}
_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")
_NUMBER_SIGNS = str.maketrans("\u2212\uff0d\uff0e\uff0c", "--.,")  # Minus, and full-width forms.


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


def are_numbers(values: Sequence[str]) -> bool:
    """A few words among them, such as "n/a", change nothing."""
    numbers = sum(
        parse_number(value, ".") is not None or parse_number(value, ",") is not None
        for value in values
    )
    return numbers > 0.8 * len(values)


def name_key(name: str) -> str:
    """A column name without its letter case, spaces and punctuation."""
    return re.sub(r"[\W_]+", "", name).casefold() or name.strip()


def is_formula(text: str) -> bool:
    """Whether a spreadsheet would run it, or would once it had lost its first apostrophes."""
    bare = text.lstrip("'")
    return bool(_FORMULA.match(bare)) and parse_number(bare) is None
