"""What a head may promise, and the rows that this rests on. `trust` works the figures out."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Self

Frontier = list[list[float]]  # [value, level] pairs: that threshold or width keeps that promise.

# By `source`, what a promise is worth.
_STANDING = {
    "sample": "a guarantee, with 95% confidence, for traffic like the sample of {rows:,} texts",
    "dev": "an estimate, since the {rows:,} held-out texts also chose and calibrated the model",
    "folds": "an estimate, since the folds' models scored the {rows:,} held-out texts",
    "teacher": "an estimate, since the teacher stood in for the labels of {rows:,} held-out texts",
    "unquantized": "an estimate, since the model scored its {rows:,} texts before int8",
    "unknown": "an estimate, from an earlier release",
}


@dataclasses.dataclass(frozen=True)
class FamiliarityRule:
    """The numbers of trust/familiarity.py."""

    weight: float
    offset: float
    threshold: float  # Below it a text is unfamiliar.
    share: float = 0.0  # Of the distinct held-out texts that are.
    curve: list[float] | None = None  # From familiarity's logit to that of fitting some label.
    of_sample: bool | None = None  # The references are `calibrate`'s texts, and only show drift.

    @property
    def rejects(self) -> bool:
        """Whether an unfamiliar text is taken to fit no label."""
        return not self.of_sample


@dataclasses.dataclass(frozen=True)
class Recalibration:
    """Each label's logit gets the scale and its own shift."""

    scale: float
    shifts: list[float]


@dataclasses.dataclass(frozen=True)
class LabelErrors:
    """For trust/label_shift.py. Each list is by label."""

    rows: int  # Those that have one of the labels.
    counts: list[float]
    shares: list[float]
    odds: list[float]


@dataclasses.dataclass(frozen=True)
class NumberErrors:
    rows: int
    mean: float
    mean_output: float
    slope: float
    rmse: float


@dataclasses.dataclass(frozen=True)
class Calibration:
    """A stored head has it under `held_out`.

    Attributes:
        source: which rows gave the figures, as a key of `_STANDING`.
        frontiers: of precision: one in all, or one for each of several labels. For a number, of
            its interval.
        recall: for each label, a frontier of minus its probability.
        label_rows: how many of the rows have each label.
        false_alarms: the share of the rows with a label that are called unfamiliar.
        longest_cut: the most characters of a cut text that the promises cover, if they cover any.
        on_traffic: `calibrate` made it, and `none_label` is what that was told.
        watched: the rows are spot checks, so someone who saw their figures chose when to stop.
    """

    source: str
    rows: int = 0
    frontiers: Sequence[Frontier] = ()
    errors: LabelErrors | NumberErrors | None = None
    recall: Sequence[Frontier] | None = None
    label_rows: Sequence[int] | None = None
    familiarity: FamiliarityRule | None = None
    false_alarms: float | None = None
    recalibration: Recalibration | None = None
    longest_cut: int | None = None
    on_traffic: bool = False
    none_label: str | None = None
    watched: bool | None = None

    @property
    def standing(self) -> str:
        """Whether the promises are guarantees or estimates, as a sentence."""
        sentence = f"This is {_STANDING[self.source].format(rows=self.rows)}."
        if self.source == "sample":
            return sentence
        return f"{sentence} `spebert calibrate` gives a guarantee for real traffic."

    def quantized(self) -> Self:
        """A guarantee is for the very model that scored the rows, and not for its int8 export."""
        return dataclasses.replace(self, source="unquantized") if self.source == "sample" else self

    def to_json(self) -> dict[str, Any]:
        stored = dataclasses.asdict(
            self, dict_factory=lambda items: {k: v for k, v in items if v is not None}
        )
        if stored.pop("on_traffic"):
            stored["none_label"] = self.none_label
        if self.source == "unknown":
            del stored["source"]
        return stored

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Format 2 has only `rows` and `frontiers`."""
        kinds = {
            "errors": NumberErrors if "rmse" in (stored.get("errors") or ()) else LabelErrors,
            "familiarity": FamiliarityRule,
            "recalibration": Recalibration,
        }
        nested = {key: kind(**stored[key]) for key, kind in kinds.items() if stored.get(key)}
        return cls(**{"source": "unknown", **stored, **nested}, on_traffic="none_label" in stored)
