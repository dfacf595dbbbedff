"""A question: a name, and a kind of answer. Each kind is a subclass, and no other code names it.

Shapes: N rows, U units of output, which are the labels or one number. `gold` holds encoded answers,
with NaN for a missing one; `outputs` are a head's probabilities or scores; `predicted` are decoded
outputs, in the form of `gold`; `targets`, [N, U], are what a head learns to give.
"""

import abc
import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

Value = str | float | tuple[str, ...]  # A label, a number or several labels.
Scores = dict[str, Any]  # As metrics.json holds them.
Cells = tuple[str, ...]  # A row's answer columns.
Reader = Callable[[Cells], Value | None]
LOWER_IS_BETTER = ("rmse", "mae")


class CellError(ValueError):
    """A cell holds no answer of this kind. The reader adds the file and the line."""


class AnswerColumns(NamedTuple):
    """All of a table's answers, because one cell's meaning can depend on the others."""

    names: Sequence[str]
    rows: Sequence[Cells]  # Those that are filled.
    separator: str | None = None
    decimal_mark: str | None = None
    known: Sequence[str] = ()  # A model's labels.


class Tuning(NamedTuple):
    """Held-out rows on which to choose the probabilities at which labels are given."""

    metric: str
    targets: np.ndarray
    outputs: np.ndarray
    weights: np.ndarray
    class_weights: np.ndarray  # Of each row, under which its outputs were calibrated.


@dataclasses.dataclass(frozen=True)
class Question(abc.ABC):
    """What a model is asked about each text, with the labels or the range of one data set.

    Attributes:
        thresholds: the least probability at which a label is given, where they were tuned or set.
        positive_label: the class that precision and recall are about, where a user named it.
    """

    kind: ClassVar[str]  # As stored.
    problem_types: ClassVar[tuple[str, str]]  # As --problem_type calls it, for a text and a pair.
    noun: ClassVar[str]  # As messages call one answer.
    field: ClassVar[str]  # The attribute of a `Prediction` that holds it.
    head_kinds: ClassVar[tuple[str, ...]]  # The heads that can answer it. `train` takes the first.
    metrics: ClassVar[tuple[str, ...]]  # Those that a model can be chosen by, the usual one first.
    graded_by: ClassVar[tuple[str, ...]]  # Those from 0 to 1 whose lowest sets a report's verdict.
    agreement: ClassVar[str]  # The one that compares two models' answers.
    worst_rows: ClassVar[str]  # What `badness` goes by, in words.
    promised_columns: ClassVar[tuple[str, ...]] = ()  # What --min_precision adds to a file.
    penalty: ClassVar[float]  # On a head's squared weights, for features of total variance 1.

    exclusive: ClassVar[bool] = False  # Labels compete: a text has one, or fits none.
    several: ClassVar[bool] = False  # An answer is a set, which may be empty.
    numeric: ClassVar[bool] = False  # An answer is a quantity.
    by_topic: ClassVar[bool] = False  # A set has topics, each with one sentiment.
    ranked: ClassVar[bool] = False  # It has no column, no link and no promise: texts are ranked.

    labels: tuple[str, ...] = ()
    score_range: tuple[float, float] | None = None
    thresholds: Mapping[str, float] = dataclasses.field(default_factory=dict)
    positive_label: str | None = None
    name: str = dataclasses.field(default="", compare=False)

    @functools.cached_property
    def label_ids(self) -> dict[Value | None, int]:
        return {label: index for index, label in enumerate(self.labels)}

    @property
    def units(self) -> int:
        return len(self.labels) or 1

    @property
    def positive(self) -> int | None:
        """The class that precision, recall and F1 are about. None makes them macro averages."""
        return None

    # Reading and writing.

    @classmethod
    def reader(cls, columns: AnswerColumns) -> Reader:
        """From a row's cells to its answer, or None if it has none. It raises `CellError`."""
        return lambda cells: None

    @abc.abstractmethod
    def encode(self, values: Sequence[Value | None]) -> np.ndarray:
        """Answers to `gold`."""

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """`outputs` to `predicted`."""
        return outputs

    @abc.abstractmethod
    def spell(self, encoded: np.ndarray, digits: int = 6) -> list[str] | list[float]:
        """Rows of `gold` or `predicted` as cells."""

    def values(self, outputs: np.ndarray) -> list[Value]:
        """`outputs` as a program gets them."""
        return list(outputs.tolist())

    def to_record(self, value: Value | None) -> tuple[list[int], float | None]:
        """A record's `label_ids` and `score`."""
        return [-1], None

    @abc.abstractmethod
    def from_record(
        self, label_ids: list[int], score: float | None, text_keys: Iterable[int]
    ) -> Value | None:
        """A value for `encode`. `text_keys` are equal for equal texts."""

    # The link. The gradient of `losses` by the logits is `activated(logits) - targets`.

    def targets(self, encoded: np.ndarray) -> np.ndarray:
        """Rows of `gold` or `predicted` as [N, U]."""
        return encoded.reshape(len(encoded), self.units)

    def activated(self, logits: np.ndarray) -> np.ndarray:
        """[N, U] -> [N, U]."""
        return logits

    def logits_of(self, outputs: np.ndarray) -> np.ndarray:
        """Logits that `activated` turns into these outputs."""
        return outputs

    def losses(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        """[N]."""
        return np.asarray(np.square(logits - targets)[:, 0] / 2)

    def prior_logits(self, targets: np.ndarray) -> np.ndarray:
        """[U]: the best answer that ignores the text."""
        return np.zeros(targets.shape[1], targets.dtype)

    def tuned_thresholds(self, rows: Tuning) -> dict[str, float]:
        return {}

    # Promises and scores.

    def confidence(self, outputs: np.ndarray) -> np.ndarray:
        """[N]: the probability of each predicted answer, for a kind that has labels."""
        return np.full(len(outputs), np.nan)

    def usual_metric(self, *, is_pair: bool) -> str:
        return self.metrics[0]

    @abc.abstractmethod
    def score(self, gold: np.ndarray, predicted: np.ndarray) -> Scores:
        """A split's entry in metrics.json."""

    def score_outputs(self, gold: np.ndarray, outputs: np.ndarray) -> Scores:
        """`score`, with whatever needs more than the decoded outputs."""
        return self.score(gold, self.decode(outputs))

    @abc.abstractmethod
    def in_words(self, scores: Scores) -> str:
        """What an assessment's scores mean, for someone who knows no metric."""

    @abc.abstractmethod
    def badness(self, gold: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        """[N]: how wrong each row is, or 0."""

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


def smoothed_shares(targets: np.ndarray) -> np.ndarray:
    """[U]. A label without rows counts half a row."""
    return np.asarray((targets.sum(axis=0) + 0.5) / (len(targets) + 1))
