"""The errors that a user can cause, and small aids for wording them."""

import difflib
import importlib.util
import re
from collections.abc import Iterable

_CONTROL = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f]")


class SpebertError(Exception):
    """A fault in the input or the environment. The message names the cause and the remedy."""


class Interrupted(KeyboardInterrupt):
    """Training was asked to stop, and has saved a checkpoint."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.signal_number = signal_number


def suggestion(word: str, choices: Iterable[str], prefix: str = "") -> str:
    """Returns " Did you mean X?" for the choice nearest to `word`, or nothing."""
    close = difflib.get_close_matches(word, list(choices), n=1)
    return f" Did you mean {prefix}{close[0]}?" if close else ""


def some(items: Iterable[object], most: int = 10) -> str:
    """Joins the first few items for a message and counts the rest."""
    names = [str(item) for item in items]
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest


def printable(text: str) -> str:
    """Spells out, as JSON does, the characters that could steer a terminal. Tabs and LF stay."""
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def require(package: str, purpose: str) -> None:
    """For the packages that a small install leaves out."""
    if importlib.util.find_spec(package) is None:
        raise SpebertError(f"{purpose} needs a package that is missing: `pip install {package}`.")


def excerpt(text: str, most: int = 60) -> str:
    """Quotes the start of a user's text, with control characters escaped."""
    return repr(text if len(text) <= most else text[:most] + "...")


def shortened(text: str, most: int) -> str:
    """Cuts between words. A text with no space near its limit, such as Chinese, is cut there."""
    if len(text) <= most:
        return text
    words = re.sub(r"\s+\S*\Z", "", text[: most + 1])
    return (words if most // 2 <= len(words) <= most else text[:most]) + " …"
