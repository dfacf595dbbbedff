"""Which groups are set against which, and which of their differences are marked.

Shapes: G groups, C columns, P pairs of sides.
"""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spebert_tf.apps.summaries.groups import NO_DATE, Grouping, name_of
from spebert_tf.trust import shares
from spebert_tf.trust.shares import Z


class Contrast(NamedTuple):
    group: int
    others: list[int]
    against: str  # The others, in words.
    over_time: bool


class Change(NamedTuple):
    label: str
    group: str
    against: str
    over_time: bool
    value: float
    other_value: float
    evidence: str  # sample, or model.

    @property
    def is_higher(self) -> bool:
        return self.value > self.other_value


class Counts(NamedTuple):
    events: np.ndarray  # [G, C]
    rows: np.ndarray  # [G]


def comparisons(grouping: Grouping, keys: Sequence[tuple[str, ...]]) -> list[Contrast]:
    """Among groups that differ in one column: each value against the rest, each period against the
    one before, and the last period against all the earlier ones. `keys` are in order.
    """
    found = []
    for index, column in enumerate(grouping.columns):
        families = collections.defaultdict(list)
        for key in keys:
            if not (column.period and key[index] == NO_DATE):
                families[key[:index] + key[index + 1 :]].append(key)
        for shared, family in families.items():
            ids, names = [grouping.ids[key] for key in family], list(map(name_of, family))
            timed, within = column.period is not None, f" of {name_of(shared)}" if shared else ""
            if timed or len(ids) == 2:
                steps = zip(ids[1:], ids, names, strict=False)
                found += [Contrast(own, [other], name, timed) for own, other, name in steps]
            if len(ids) > 2 and timed:
                found.append(Contrast(ids[-1], ids[:-1], f"all earlier {column.period}s", True))
            elif len(ids) > 2:
                found += [
                    Contrast(own, [g for g in ids if g != own], f"the rest{within}", False)
                    for own in ids
                ]
    return found


class Sides:
    """Sums and means over the two sides of each comparison, each [P, C]."""

    def __init__(self, pairs: Sequence[Contrast], rows: np.ndarray) -> None:
        self._own = [pair.group for pair in pairs]
        self._others = np.zeros((len(pairs), len(rows)))
        for others, pair in zip(self._others, pairs, strict=True):
            others[pair.others] = 1
        self._weights = self._others * rows / (self._others @ rows)[:, None]

    def values(self, by_group: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return by_group[self._own], self._weights @ by_group

    def gap(self, by_group: np.ndarray) -> np.ndarray:
        return np.asarray(np.subtract(*self.values(by_group)))

    def signs(self, counts: Counts, doubt: float) -> np.ndarray:
        events, rows = counts.events, counts.rows[:, None]
        others, other_rows = ((self._others @ each).round().astype(int) for each in (events, rows))
        return shares.differences(events[self._own], rows[self._own], others, other_rows, doubt)

    def confirmed(
        self, signs: np.ndarray, corrected: np.ndarray, noise: np.ndarray, uncorrected: np.ndarray
    ) -> np.ndarray:
        """Drops the differences that vanish once the model's confusions are corrected for."""
        gap = signs * self.gap(corrected)
        error = np.sqrt(noise[self._own] ** 2 + self._weights**2 @ noise**2)
        return np.asarray(signs * ((gap > Z * error) & (gap > signs * self.gap(uncorrected) / 2)))
