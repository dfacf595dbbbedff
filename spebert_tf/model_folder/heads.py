"""A head's description: what it answers, and how its training file was read."""

import dataclasses
import functools
from typing import Any

from spebert_tf.data.columns import TextColumns
from spebert_tf.settings.groups import TableSettings
from spebert_tf.targets.base import Target
from spebert_tf.targets.label import Label
from spebert_tf.targets.label_set import LabelSet
from spebert_tf.targets.match import Match
from spebert_tf.targets.number import Number

# By kind of head. modeling/heads.py has the arithmetic of each.
TARGETS: dict[str, type[Target]] = {
    "softmax": Label,
    "logistic": Label,
    "cosine_logistic": Label,
    "sigmoid": LabelSet,
    "bins": Number,
    "regression": Number,
    "probability": Number,
    "cosine": Number,
    "cosine_regression": Number,
    "match": Match,
}


@dataclasses.dataclass(frozen=True)
class HeadSpec:
    """Calibration and the scale of numbers are in the head's weights, so exports share them."""

    name: str
    kind: str  # A key of `TARGETS`.
    is_pair: bool
    labels: tuple[str, ...] = ()
    score_range: tuple[float, float] | None = None
    pair_features: str = "concat"  # For a linear head on a pair that is encoded separately.
    dropout: float = 0.1
    text_columns: TextColumns = ()  # Of the training file, if it had a header.
    input_norm: float | None = None  # A linear head first scales each embedding to this length.
    thresholds: dict[str, float] = dataclasses.field(default_factory=dict)
    positive_label: str | None = None
    file_layout: dict[str, Any] | None = None  # How the training file was read.
    held_out: dict[str, Any] | None = None  # What `min_precision` goes by.
    text_or_pair: bool = False  # It takes both, as a hub classifier does. `is_pair` is a guess.

    def reads_pairs(self, settings: TableSettings) -> bool | None:
        """Whether to read a table as pairs. None leaves it to the flags and the columns' names."""
        if self.text_or_pair and (settings.text_column or not self.is_pair):
            return None
        return self.is_pair

    @property
    def arities(self) -> tuple[int, ...]:
        """How many texts an example may have."""
        return (1, 2) if self.text_or_pair else (1 + self.is_pair,)

    @property
    def units(self) -> int:
        """The logits of a head that `train` fits."""
        return len(self.labels) or 1

    @functools.cached_property
    def target(self) -> Target:
        kind = TARGETS[self.kind]
        return kind(self.labels, self.score_range, self.thresholds, self.positive_label)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "HeadSpec":
        columns = tuple(map(tuple, stored.get("text_columns", ())))
        return dataclasses.replace(cls(**stored | targets_from_json(stored)), text_columns=columns)


def targets_from_json(stored: dict[str, Any]) -> dict[str, Any]:
    """The `labels` and `score_range` entries, which records store in the same way."""
    return {
        "labels": tuple(stored["labels"]),
        "score_range": stored["score_range"] and tuple(stored["score_range"]),
    }
