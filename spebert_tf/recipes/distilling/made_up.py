"""New texts for the teacher to answer, made from the given ones (Tang et al., 2019).

They show the student what each word does apart from the words that it happened to stand beside.
"""

import random
from collections.abc import Sequence

_DROPPED = 0.3  # Of a text's words.


def made_up_texts(texts: Sequence[str], count: int, seed: int) -> list[str]:
    """Up to `count` texts, each unlike the others and the given ones."""
    draw = random.Random(seed)
    ways = (_span, _thinned, _spliced)
    made: dict[str, None] = {}
    for number in range(count):
        first, second = draw.choice(texts), draw.choice(texts)
        space = " " if " " in first else ""  # Without spaces, characters stand for words.
        words = (text.split() if space else list(text) for text in (first, second))
        made[space.join(ways[number % len(ways)](draw, *words))] = None
    given = {"", *texts}
    return [text for text in made if text not in given]


def _span(draw: random.Random, words: list[str], _: list[str]) -> list[str]:
    length = draw.randint(min(2, len(words)), len(words))
    start = draw.randint(0, len(words) - length)
    return words[start : start + length]


def _thinned(draw: random.Random, words: list[str], _: list[str]) -> list[str]:
    return [word for word in words if draw.random() > _DROPPED]


def _spliced(draw: random.Random, words: list[str], others: list[str]) -> list[str]:
    """The start of one text, and the end of another."""
    share = draw.uniform(0.2, 0.8)
    return words[: round(share * len(words))] + others[round(share * len(others)) :]
