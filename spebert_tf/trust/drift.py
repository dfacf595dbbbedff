"""Whether texts are clearly unlike those that a head's promises rest on.

Both tests compare shares of unfamiliar texts. Copies of a text count once, since they are no
independent trials. Blank texts do not count. Neither test's memory grows with the texts.
"""

import collections
import dataclasses
import math
import threading

import numpy as np
from numpy.typing import ArrayLike

from spebert_tf.models.outputs import Outputs
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.trust import familiarity

REMEDY = "`spebert calibrate`, on about 200 of them drawn at random, restores the promise."
_MOST_TALLIED = 8192
_REMEMBERED = 1000  # A stream's text counts again once this many others have come.
_RISE = 0.25  # The share of the familiar texts that the watch expects drift to make unfamiliar.
_ALARM = math.log(1e9)  # Texts like the held-out ones take a billion to reach it, on average.


@dataclasses.dataclass
class Census:
    """Of a file or a list, which is judged once and as a whole.

    It keeps the texts with the lowest marks, which are a uniform sample of the distinct ones.
    """

    head: HeadSpec
    _marks: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0, np.int64))
    _unfamiliar: np.ndarray = dataclasses.field(default_factory=lambda: np.empty(0, bool))

    def add(self, rows: Outputs) -> None:
        self.add_marked(rows.marks[~rows.blank], rows.unfamiliar[~rows.blank])

    def add_marked(self, marks: ArrayLike, unfamiliar: ArrayLike) -> None:
        marks, firsts = np.unique(np.r_[self._marks, marks], return_index=True)
        unfamiliar = np.r_[self._unfamiliar, unfamiliar][firsts]
        self._marks, self._unfamiliar = marks[:_MOST_TALLIED], unfamiliar[:_MOST_TALLIED]

    def __len__(self) -> int:
        return len(self._marks)

    @property
    def has_drifted(self) -> bool:
        return familiarity.has_drifted(self.head, int(self._unfamiliar.sum()), len(self))

    def describe(self, name: str) -> str:
        assert self.head.familiarity
        return (
            f"The texts of {name} are unlike the model's held-out ones: "
            f"{self._unfamiliar.mean():.0%} are unfamiliar, against "
            f"{self.head.familiarity.share:.0%}."
        )


class Watch:
    """Of a stream, which is judged after every text, for ever: Page's (1954) CUSUM.

    It starts from the highest share that the held-out rows allow, so their luck is no alarm.
    Threads can share it.
    """

    def __init__(self, head: HeadSpec) -> None:
        self.has_drifted = False
        self._evidence = 0.0
        self._recent: collections.OrderedDict[int, None] = collections.OrderedDict()
        self._lock = threading.Lock()
        usual = familiarity.highest_usual_share(head)
        # The log likelihood ratios of a familiar text and of an unfamiliar one.
        self._steps = math.log(1 - _RISE), math.log(1 + _RISE * (1 - usual) / usual)

    def add(self, rows: Outputs) -> bool:
        """Whether the stream has drifted, with these rows."""
        texts = zip(rows.marks.tolist(), rows.unfamiliar.tolist(), rows.blank.tolist(), strict=True)
        with self._lock:
            for mark, unfamiliar, blank in texts:
                if not blank and self._is_new(mark):
                    self._step(self._steps[unfamiliar])
            return self.has_drifted

    def _is_new(self, mark: int) -> bool:
        is_new = mark not in self._recent
        self._recent[mark] = None
        self._recent.move_to_end(mark)
        if len(self._recent) > _REMEMBERED:
            self._recent.popitem(last=False)
        return is_new

    def _step(self, step: float) -> None:
        """An alarm ends once half of its evidence is gone, however long the drift has lasted."""
        self._evidence = min(max(self._evidence + step, 0), _ALARM)
        if self._evidence <= _ALARM / 2 if self.has_drifted else self._evidence == _ALARM:
            self.has_drifted = not self.has_drifted
            self._recent.clear()  # The texts of the earlier state may come back, and must count.
