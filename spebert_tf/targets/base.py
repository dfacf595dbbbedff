"""What every kind of answer does."""

import abc
import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

Value = str | float | tuple[str, ...]  # A label, a number or several labels.
Scores = dict[str, Any]  # As metrics.json holds them.

LOWER_IS_BETTER = ("rmse", "mae")


class CellError(ValueError):
    """A cell holds no answer of this kind. The reader adds the file and the line."""


@dataclasses.dataclass(frozen=True)
class Target(abc.ABC):
    """A kind of answer, with the labels or the range that one data set gives it.

    Three kinds of array have a row for each example. `gold` holds encoded values, with NaN for a
    missing one; `outputs` are a head's probabilities or scores; `predicted` are decoded outputs,
    in the form of `gold`.

    Attributes:
        thresholds: the least probability at which a label is given, where they were tuned or set.
        positive_label: the class that precision and recall are about, where a user named it.
    """

    name: ClassVar[str]  # As stored.
    noun: ClassVar[str]  # As messages call one value.
    field: ClassVar[str]  # The attribute of a `Prediction` that holds it.
    head_kind: ClassVar[str]  # The head, and with it the loss, that `train` gives it.
    metrics: ClassVar[tuple[str, ...]]  # Those that a model can be chosen by, the usual one first.

    labels: tuple[str, ...] = ()
    score_range: tuple[float, float] | None = None
    thresholds: Mapping[str, float] = dataclasses.field(default_factory=dict)
    positive_label: str | None = None

    @classmethod
    @abc.abstractmethod
    def read_cell(cls, text: str) -> Value | None:
        """The value that a cell spells, or None if it is missing. Raises `CellError`."""

    @abc.abstractmethod
    def encode(self, values: Sequence[Value | None]) -> np.ndarray:
        """Values to `gold`."""

    def to_record(self, value: Value | None) -> tuple[list[int], float | None]:
        """A record's `label_ids` and `score`."""
        return [-1], None

    @abc.abstractmethod
    def from_record(
        self, label_ids: list[int], score: float | None, text_keys: Iterable[int]
    ) -> Value | None:
        """A value for `encode`. `text_keys` are equal for equal texts."""

    @functools.cached_property
    def label_ids(self) -> dict[Value | None, int]:
        return {label: index for index, label in enumerate(self.labels)}

    @abc.abstractmethod
    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """`outputs` to `predicted`."""

    @abc.abstractmethod
    def spell(self, encoded: np.ndarray, digits: int = 6) -> list[str] | list[float]:
        """Rows of `gold` or `predicted` as cells."""

    @abc.abstractmethod
    def values(self, outputs: np.ndarray) -> list[Value]:
        """`outputs` as a program gets them."""

    def usual_metric(self, *, is_pair: bool) -> str:
        return self.metrics[0]

    @abc.abstractmethod
    def score(self, gold: np.ndarray, predicted: np.ndarray) -> Scores:
        """A split's entry in metrics.json."""

    def score_outputs(self, gold: np.ndarray, outputs: np.ndarray) -> Scores:
        """`score`, with whatever needs more than the decoded outputs."""
        return self.score(gold, self.decode(outputs))

    @abc.abstractmethod
    def trivial(self, gold: np.ndarray) -> list[np.ndarray]:
        """What can be `predicted` without reading a text. The best of them is the baseline."""

    @abc.abstractmethod
    def strata(self, gold: np.ndarray) -> np.ndarray:
        """A number for each row, whose proportions samples and folds keep."""


def gain(metric: str, value: float) -> float:
    """A score, turned so that more is better."""
    return -value if metric in LOWER_IS_BETTER else value


def is_labelled(gold: np.ndarray) -> np.ndarray:
    labelled: np.ndarray = ~np.isnan(gold.reshape(len(gold), -1)[:, 0])
    return labelled
