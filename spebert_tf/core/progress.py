"""Working through long inputs: in bounded chunks, and with a progress bar."""

import logging
import sys
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from tqdm import tqdm

_T = TypeVar("_T")
_MOST_CHARACTERS = 2_000_000


def chunks(
    items: Iterable[_T], count: int, texts: Callable[[_T], Iterable[str]]
) -> Iterator[list[_T]]:
    """Yields lists of `count` items, or of fewer where their texts are very long."""
    chunk: list[_T] = []
    characters = 0
    for item in items:
        chunk.append(item)
        characters += sum(map(len, texts(item)))
        if len(chunk) == count or characters > _MOST_CHARACTERS:
            yield chunk
            chunk, characters = [], 0
    if chunk:
        yield chunk


class _Lines:
    """Turns each redraw of a bar into a line, for a log file."""

    def write(self, text: str) -> None:
        if line := text.replace("\x1b[A", "").strip():  # Without a nested bar's cursor moves.
            print(line, file=sys.stderr, flush=True)

    def flush(self) -> None:
        """Each line was flushed."""


def progress_bar(title: str, total: int | None, unit: str, done: int = 0) -> "tqdm[Any]":
    """A bar on stderr, shown when the package's logger shows INFO and the work takes a while."""
    redraws = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return tqdm(
        desc=title,
        total=total,
        initial=done,
        unit=unit,
        disable=not logging.getLogger("spebert_tf").isEnabledFor(logging.INFO),
        file=sys.stderr if redraws else _Lines(),
        delay=1 if redraws else 10,
        mininterval=0.2 if redraws else 30,
        maxinterval=60,
        smoothing=0.05,
        dynamic_ncols=redraws,
    )
