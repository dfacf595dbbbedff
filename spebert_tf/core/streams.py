"""Working through long inputs in bounded chunks."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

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
