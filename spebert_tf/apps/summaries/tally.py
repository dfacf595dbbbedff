"""One pass of a model over a table, which keeps sums and small samples but not the rows.

Shapes: G groups, K outputs. An axis of 2 parts the rows that fit a label from those that fit none.
"""

import operator
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse

from spebert_tf.apps.summaries.groups import MOST_GROUPS, Grouping
from spebert_tf.core.arrays import logit, sigmoid
from spebert_tf.core.errors import shortened
from spebert_tf.core.progress import chunks, progress_bar
from spebert_tf.data.columns.finding import Columns
from spebert_tf.data.lists import EXAMPLES_AT_ONCE
from spebert_tf.data.questions.spelling import label_key
from spebert_tf.data.tables.rows import Row
from spebert_tf.data.tables.table import Table
from spebert_tf.models.outputs import Outputs
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.trust.shares import Moments

_MOST_OUTPUTS = 5_000_000  # That are kept for the EM algorithm.
_MOST_CHARACTERS = 1000
_BARELY_FITS = 0.75  # A model rejects only about half of a new topic, so these may join it.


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


class Sampled(NamedTuple):
    group: int
    fits_none: bool
    outputs: np.ndarray


class Tally:
    """`wanted` are the rows, counted from 1, whose outputs are kept in `sampled`.

    A model may have learned `none_label` as a label. Its texts are then searched for topics too.
    """

    def __init__(self, head: HeadSpec, wanted: Collection[int], none_label: str) -> None:
        width = len(head.labels) or 1
        self.head = head
        self.is_none = np.array([label_key(name) == label_key(none_label) for name in head.labels])
        self.blank, self.truncated, self.unfamiliar = np.zeros((3, MOST_GROUPS), int)
        self.rows = np.zeros((MOST_GROUPS, 2), int)
        self.sums, self.squares = np.zeros((2, MOST_GROUPS, 2, width))
        self.given = np.zeros((MOST_GROUPS, width), int)  # How often `events` were true.
        self.outputs = Reservoir(int(np.clip(_MOST_OUTPUTS / width, 20 * MOST_GROUPS, 200_000)))
        self.candidates = Reservoir(5000)  # For new topics: rows that fit a label, and the others.
        self.without_label = 0
        self.sampled: dict[int, Sampled] = {}
        self._wanted = np.array(sorted(wanted), int)
        self._middle: float | None = None
        self._read = 0

    def add(self, groups: np.ndarray, inferred: Outputs, texts: Sequence[tuple[str, ...]]) -> None:
        """A row that is no data keeps its number, and has the group -1 and a blank text."""
        self.blank += np.bincount(groups[inferred.blank & (groups >= 0)], minlength=MOST_GROUPS)
        kept = np.flatnonzero(~inferred.blank)
        numbers, self._read = self._read + 1 + kept, self._read + len(groups)
        if not len(kept):
            return
        groups, fits_none = groups[kept], inferred.fits_none[kept]
        self.truncated += np.bincount(groups[inferred.truncated[kept]], minlength=MOST_GROUPS)
        self.unfamiliar += np.bincount(groups[inferred.unfamiliar[kept]], minlength=MOST_GROUPS)
        outputs = inferred.values[kept].reshape(len(kept), -1)
        given, cells = self.events(outputs, fits_none), 2 * groups + fits_none
        used, own = np.unique(cells, return_inverse=True)
        summing = scipy.sparse.csr_array((np.ones(len(kept)), (own, np.arange(len(kept)))))
        at, precise = np.divmod(used, 2), outputs.astype(float)
        self.rows[at] += np.bincount(own)
        self.sums[at] += summing @ precise
        self.squares[at] += summing @ precise**2
        np.add.at(self.given, at[0], (summing @ given).astype(int))
        self.outputs.add(cells, outputs)
        for i in np.flatnonzero(np.isin(numbers, self._wanted)).tolist():
            found = Sampled(groups[i], fits_none[i], precise[i].copy())
            self.sampled[int(numbers[i])] = found
        if self.head.labels and inferred.vectors.size:
            joined = [" / ".join(texts[index]) for index in kept.tolist()]
            if max(map(len, joined)) > _MOST_CHARACTERS:
                joined = [shortened(text, _MOST_CHARACTERS) for text in joined]
            fits = self._fits(given.sum(axis=1) > 0, inferred.familiarity[kept])
            fits[(given & self.is_none).any(axis=1)] = 0
            facts = numbers, groups, (outputs * ~self.is_none).argmax(axis=1)
            self.without_label += int(np.sum(fits < 0.5))
            strata, vectors = (fits < _BARELY_FITS).astype(int), inferred.vectors[kept]
            self.candidates.add(strata, *facts, fits, np.array(joined, object), vectors)

    def _fits(self, has_label: np.ndarray, familiarity: np.ndarray) -> np.ndarray:
        """Familiarity, moved so that the model's threshold is a half."""
        rule = self.head.familiarity
        if not rule or not self.head.question.exclusive:
            return has_label.astype(float)
        return sigmoid(logit(familiarity) - logit(np.array(rule.threshold)))

    def events(self, outputs: np.ndarray, fits_none: np.ndarray) -> np.ndarray:
        """What tests count, [rows, K]: that a label is given, or that a number is high."""
        if not self.head.labels:
            self._middle = float(np.median(outputs)) if self._middle is None else self._middle
            return outputs > self._middle
        decoded = self.head.question.targets(self.head.question.decode(outputs)) > 0
        return np.asarray(decoded & (outputs > 0) & ~fits_none[:, None])

    def moments(self, groups: slice, *, scale: float = 1.0, weight: float = 1.0) -> Moments:
        """A row that fits no label counts `weight` times, and its outputs `scale` times."""
        rows, sums, squares = (a[groups].sum(axis=0) for a in (self.rows, self.sums, self.squares))
        count = max(rows @ [1, weight], 1e-9)
        mean = [1, weight * scale] @ sums / count
        variance = [1, weight * scale**2] @ squares / count - mean**2
        return Moments(max(round(count), 1), mean, np.maximum(variance, 0))


Infer = Callable[[Sequence[Row], Sequence[tuple[str, ...]]], Outputs]  # Of rows and their texts.


def scan(infer: Infer, table: Table, columns: Columns, grouping: Grouping, tally: Tally) -> None:
    rows = ((row, columns.texts_of(row)) for row in table.rows())
    with progress_bar("Summarizing", None, "rows") as bar:
        for chunk in chunks(rows, EXAMPLES_AT_ONCE, operator.itemgetter(1)):
            own, texts = zip(*chunk, strict=True)
            groups = np.full(len(own), -1)
            if data := [index for index, row in enumerate(own) if not row.aside]:
                groups[data] = grouping.of([own[index] for index in data])
            tally.add(groups, infer(own, texts), texts)
            bar.update(len(chunk))
