"""How people spell labels, and no answer at all."""

import ast
import csv
import functools
import json
import re
import unicodedata
from typing import NamedTuple

from spebert_tf.core.errors import SpebertError, excerpt
from spebert_tf.data.tables.cells import clean_text, name_key, parse_number

# The numbers by which surveys and data sets mean "no answer".
MISSING_CODE = re.compile(r"-?9+[5-9]?(\.9+)?|-?(7{2,}|8{2,})|-[178]|-10{2,}")
_MARKS = dict.fromkeys(("true", "yes", "y", "x", "\u2713"), True)
_MARKS |= dict.fromkeys(("false", "no", "n"), False)
_FULL_WIDTH = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)}
_WORD_GAP = re.compile(r"(?<=[^\W_])[_ ]++(?=\w)|(?<=[^\W\d_])-(?=[^\W\d_])")
_DESCRIBED = re.compile(r"(?<=[^<>])=")  # A label may be ">=5".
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
    """What the spellings of one label share, such as `LEAD_GEN`, `lead-gen` and `Lead gen.`."""
    text = unicodedata.normalize("NFC", str(label)).translate(_FULL_WIDTH).casefold()
    return _WORD_GAP.sub(" ", text[:-1] if text[-1:] == "." and text[-2:-1].isalpha() else text)


def described_labels(flag: str) -> list[tuple[str, str]]:
    """Each name of `--labels=a,b=description`, with its description."""
    cells = next(csv.reader([" ".join(flag.split())], skipinitialspace=True))
    items = (_DESCRIBED.split(cell, maxsplit=1) for cell in cells)
    return [(name.strip(), "".join(about).strip()) for name, *about in items if name.strip()]


class Wording(NamedTuple):
    """One question of `--questions='topic: a,b=description; tags[]: c,d'`."""

    name: str
    labels: str  # As `--labels` has them.
    several: bool


def described_questions(flag: str) -> list[Wording]:
    questions, keys = [], {"", "row", "text", "drawnatrandom"}
    for part in filter(str.strip, flag.split(";")):
        start, _, labels = (own.strip() for own in part.partition(":"))
        name = " ".join(start.removesuffix("[]").split())
        if name_key(name) in keys or re.search("[,=.]", name) or not name.isprintable():
            raise SpebertError(
                f"--questions: {excerpt(name)} cannot be a question's name, or is there twice. "
                "Write them as 'topic: billing,delivery; sentiment: positive,negative'."
            )
        keys.add(name_key(name))
        questions.append(Wording(name, labels, start.endswith("[]")))
    return questions


def list_items(text: str) -> list[str] | None:
    """The labels of a cell that a program printed as a list, or None if it is no list.

    That is JSON, a Python list, tuple or set, a NumPy array, Label Studio's `{"choices": ["a"]}`,
    or spaCy's `{"a": 1.0, "b": 0.0}`.
    """
    text = text.strip()
    if text[:1] + text[-1:] not in ("[]", "{}", "()"):
        return None
    if re.fullmatch(r"\[('[^']*'\s+)+'[^']*'\]", text):  # Python would join these strings.
        return re.findall("'([^']*)'", text)
    for parse in (json.loads, ast.literal_eval):
        try:
            items = parse(text)
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            continue
        if isinstance(items, dict) and all(value in (0, 1) for value in items.values()):
            items = [label for label, value in items.items() if value]
        elif isinstance(items, dict) and len(items) == 1:
            (items,) = items.values()
        kinds = (str, int, float) if isinstance(items, list) else (str,)  # "(0, 5)" is a range.
        if isinstance(items, list | tuple | set) and all(isinstance(i, kinds) for i in items):
            return list(map(str, items))
    return None


@functools.lru_cache(maxsize=64)
def spelled_as(labels: tuple[str, ...], typed: str) -> str:
    """A label that a user typed, as one of `labels` spells it if any does."""
    label = typed if typed in labels else label_spelling(typed)
    same = (own for own in labels if label_key(own) == label_key(label))
    return label if label in labels else next(same, label)
