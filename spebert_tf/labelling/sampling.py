"""The random sample: the start of one random order of the file's rows.

The first fifth of the texts in that order is kept from the model's choices. Were it not, the model
would take the hard rows away, and the sample would flatter it.
"""

import hashlib
from collections.abc import Container, Iterable, Iterator, Sequence

import numpy as np

ONE_IN = 5


class RandomOrder:
    """A row's place depends only on its text, so sorting or growing the file keeps the order."""

    def __init__(self, keys: Sequence[str], rows_of: Sequence[Sequence[int]], seed: int) -> None:
        draws = sorted(
            (hashlib.blake2b(f"{seed} {key} {copy}".encode(), digest_size=8).digest(), row, text)
            for text, (key, rows) in enumerate(zip(keys, rows_of, strict=True))
            for copy, row in enumerate(rows)
        )
        self.rows = [row for _, row, _ in draws]
        self.texts = [text for _, _, text in draws]
        self._places: dict[int, int] = {}  # Where each text first comes.
        for place, text in enumerate(self.texts):
            self._places.setdefault(text, place)
        self.reserve = list(self._places)[: len(self._places) // ONE_IN]
        self.is_reserved = np.zeros(len(keys), bool)
        self.is_reserved[self.reserve] = True

    def sample_size(self, asked: Iterable[int], labelled: Container[int]) -> int:
        """How many rows are in the sample, given the texts that were asked as random ones.

        A text that already has a label when its turn comes joins the sample without a question.
        """
        size = max((self._places.get(text, -1) + 1 for text in asked), default=0)
        while size < len(self.texts) and self.is_reserved[text := self.texts[size]]:
            if text not in labelled and self._places[text] == size:
                break
            size += 1
        return size

    def to_ask(self, size: int) -> Iterator[int]:
        """The texts of a sample of that size, and then those that come next."""
        yield from self.texts[:size]
        yield from self.reserve
