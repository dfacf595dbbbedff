"""What `summarize` found, as JSON and as a table for a spreadsheet."""

import dataclasses
import math
from typing import Any, NamedTuple

from spebert_tf.apps.summaries.comparing import Change
from spebert_tf.apps.summaries.groups import ByColumn, name_of
from spebert_tf.apps.summaries.topics import Topic
from spebert_tf.data.tables.writing import row_writer

FORMAT_VERSION = 1
MEAN = "mean"  # What stands for the label, where the model gives a number.
METHODS = {
    "labelled_sample": "The shares come from {labelled:,} labelled rows, sharpened by the model "
    "(prediction-powered inference). The intervals hold however wrong the model is, provided that "
    "those rows were drawn at random.",
    "corrected": "No labelled sample was given. The shares are the model's, corrected for its "
    "errors on held-out rows. The shares and their intervals assume that these texts read like "
    "those it was trained on, and that only their mix differs.",
    "uncorrected": "No labelled sample was given, and this model stores no record of its errors. "
    "The shares are its mean outputs, and the intervals assume that it has no bias. A model that "
    "is trained or calibrated anew stores that record.",
}


class Share(NamedTuple):
    value: float
    low: float
    high: float


class Group(NamedTuple):
    values: tuple[str, ...]  # One for each column of `by`; none for the whole file.
    rows: int  # Those with a text.
    blank: int
    labelled: int
    shares: dict[str, Share]  # Empty if every text is blank.

    @property
    def name(self) -> str:
        return name_of(self.values)


@dataclasses.dataclass(frozen=True)
class Summary:
    file: str
    is_mean: bool
    method: str  # A key of `METHODS`.
    overall: Group  # Its labels go from the commonest down.
    by: list[ByColumn]
    groups: list[Group]
    changes: list[Change]  # The largest first.
    comparisons: int
    unfamiliar: int | None  # The rows that get no label, if the model can tell.
    has_new_texts: bool  # Those are clearly more than its false alarms.
    topics: list[Topic]
    notes: list[str]
    sample_size: dict[
        str, float
    ]  # `margin`, and the `rows` and `rows_without_model` that it takes.

    @property
    def assumption(self) -> str:
        text = METHODS[self.method].format(labelled=self.overall.labelled)
        return text.replace("shares", "means") if self.is_mean else text

    @property
    def by_title(self) -> str:
        return " and ".join(column.period or column.name for column in self.by)

    @property
    def about_topics(self) -> str:
        if self.unfamiliar is None:
            return "This model cannot tell which texts fit no label, so it shows no new topics."
        text = f"The model finds no label for {self.unfamiliar:,} of the texts"
        if not self.unfamiliar:
            return "The model finds a label for every text."
        if not self.has_new_texts:
            text += ", which its usual errors could explain"
        if not self.topics:
            return f"{text}. They form no group."
        return f"{text}. With the texts close to them, they form these candidates for new labels."

    def marks(self) -> dict[tuple[str, str], str]:
        """By group and label, the direction of its largest change."""
        return {(c.group, c.label): "▲" if c.is_higher else "▼" for c in reversed(self.changes)}

    def main_changes(self, count: int) -> list[Change]:
        """The largest change of each of a few labels."""
        largest: dict[str, Change] = {}
        for change in self.changes:
            largest.setdefault(change.label, change)
        return list(largest.values())[:count]

    def featured_labels(self, count: int) -> list[str]:
        """Those of the largest changes, and then the commonest."""
        changed = [change.label for change in self.main_changes(count * 2 // 3)]
        return list(dict.fromkeys([*changed, *self.overall.shares]))[:count]

    def spell(self, value: float) -> str:
        if not self.is_mean:
            return f"{value:.1%}"
        _, low, high = self.overall.shares[MEAN]
        return f"{value:,.{max(0, 1 - math.floor(math.log10(high - low or 1)))}f}"

    def spell_interval(self, share: Share) -> str:
        return f"{self.spell(share.low)} to {self.spell(share.high)}"

    def tell(self, change: Change) -> str:
        label = "The mean" if self.is_mean else f"The share of “{change.label}”"
        now, other = self.spell(change.value), self.spell(change.other_value)
        if change.over_time:
            verb = "rose" if change.is_higher else "fell"
            return f"{label} {verb} to {now} in {change.group}, from {other} in {change.against}."
        word = "higher" if change.is_higher else "lower"
        return f"{label} is {word} in {change.group} ({now}) than in {change.against} ({other})."

    def to_json(self) -> dict[str, Any]:
        names = [column.name for column in self.by]
        return {
            "format_version": FORMAT_VERSION,
            **self._group_json(self.overall),
            "method": self.method,
            "assumption": self.assumption,
            "groups": {
                group.name: {"by": dict(zip(names, group.values, strict=True))}
                | self._group_json(group)
                for group in self.groups
            },
            "changes": [change._asdict() for change in self.changes],
            "new_topics": [topic._asdict() for topic in self.topics],
            "sample_size": self.sample_size,
            "notes": self.notes,
        }

    def _group_json(self, group: Group) -> dict[str, Any]:
        counts = {"rows": group.rows, "blank": group.blank, "labelled": group.labelled}
        if self.is_mean:
            return counts | {
                "shares": {},
                MEAN: group.shares[MEAN]._asdict() if group.rows else None,
            }
        keys = ("share", "low", "high")
        shares = {label: dict(zip(keys, own, strict=True)) for label, own in group.shares.items()}
        return counts | {"shares": shares}

    def write_table(self, path: str) -> None:
        """A row for each group and label, as a pivot table takes them, after the whole file's."""
        marks: dict[tuple[str, str], list[str]] = {}
        for change in self.changes:
            word = "higher" if change.is_higher else "lower"
            marks.setdefault((change.group, change.label), []).append(
                f"{word} than {change.against}"
            )
        ours = ["label", MEAN if self.is_mean else "share", "low", "high"]
        ours += ["rows", "blank", "labelled", "change"]
        names = [f"by_{c.name}" if c.name in ("", *ours) else c.name for c in self.by]
        with row_writer(path, names + ours) as write:
            for group in (self.overall, *self.groups):
                values = group.values or ["(all)"] * len(names)
                counts = group.rows, group.blank, group.labelled
                for label, share in group.shares.items():
                    marked = "; ".join(marks.get((group.name, label), ()))
                    write([*values, label, *share, *counts, marked])
                if not group.shares:
                    write([*values, "", None, None, None, *counts, ""])
