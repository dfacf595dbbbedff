"""A random sample of a stream of rows, in bounded memory."""

import numpy as np


class Reservoir:
    """About `budget` rows: all those of small strata, and an equal number from each large one.

    A row draws a random key, and stays while that is below its stratum's limit, which only falls.
    """

    def __init__(self, budget: int) -> None:
        self._budget = budget
        self._random = np.random.default_rng(0)
        self._seen = np.zeros(0, int)
        self._parts: list[list[np.ndarray]] = []

    def add(self, strata: np.ndarray, *columns: np.ndarray) -> None:
        seen = np.bincount(strata, minlength=len(self._seen))
        seen[: len(self._seen)] += self._seen
        self._seen = seen
        self._parts.append(self._kept([self._random.random(len(strata)), strata, *columns]))
        if sum(len(keys) for keys, *_ in self._parts) > 1.3 * self._budget:
            self.rows()

    def rows(self) -> list[np.ndarray]:
        """Of the rows that stayed: the strata, how many rows each stands for, and the columns."""
        self._parts = [list(map(np.concatenate, zip(*map(self._kept, self._parts), strict=True)))]
        _, strata, *columns = self._parts[0]
        return [strata, self._seen[strata] / np.bincount(strata)[strata], *columns]

    def _kept(self, part: list[np.ndarray]) -> list[np.ndarray]:
        sizes = np.sort(self._seen)
        if sizes.sum() <= self._budget:
            return part
        # The most rows of one stratum, if the smaller strata keep all of theirs.
        level = np.max((self._budget - np.cumsum(sizes) + sizes) / np.arange(len(sizes), 0, -1))
        kept = part[0] * self._seen[part[1]] < level
        return [column[kept] for column in part]
