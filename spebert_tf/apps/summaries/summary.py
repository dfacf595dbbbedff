"""What `summarize` found, as JSON and as a table for a spreadsheet."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from spebert_tf.apps.summaries.aspects import Portion
from spebert_tf.apps.summaries.comparing import Disparity
from spebert_tf.apps.summaries.estimates import MEAN
from spebert_tf.apps.summaries.groups import ByColumn, name_of
from spebert_tf.apps.summaries.topics import Topic
from spebert_tf.data.tables.writing import distinct_names, row_writer
from spebert_tf.trust.machine import MachineScore

FORMAT_VERSION = 1
_ALL = "(all)"
METHODS = {
    "labelled_sample": "The shares come from {labelled:,} labelled rows, by prediction-powered "
    "inference. The 95% intervals hold however wrong the model is, provided that those rows were "
    "drawn at random.",
    "corrected": "No labelled sample was given, so the shares and their ranges are estimates, not "
    "confidence intervals. They are the model's, corrected for its errors on held-out rows.",
    "uncorrected": "No labelled sample was given, so the shares and their ranges are estimates, "
    "not confidence intervals. They are the model's mean outputs, since it stores no record of its "
    "errors. A model that is trained or calibrated anew stores that record.",
    "unchecked": "These shares only count the machine's answers. No person has checked those, so "
    "the true shares could be anything. A labelled random sample gives 95% intervals.",
}


class Share(NamedTuple):
    value: float
    low: float
    high: float


class Group(NamedTuple):
    values: tuple[str, ...]  # One for each column of `by`; none for the whole file.
    id: int  # As a `Contrast` has it.
    rows: int  # Those with a text.
    blank: int
    truncated: int
    labelled: int
    skipped: int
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
    changes: list[Disparity]  # The clear ones, the largest first.
    leads: list[Disparity]  # The strongest first.
    comparisons: int
    unfamiliar: int | None  # The rows that get no label, if the model can tell.
    has_new_texts: bool  # Those are clearly more than its false alarms.
    topics: list[Topic]
    notes: list[str]
    sample_size: dict[str, float]  # With the keys of the JSON.
    of_machine: bool  # It is of a column of answers, and not of a model.
    machine: MachineScore | None
    aspects: list[Portion] = dataclasses.field(default_factory=list)  # The commonest topic first.

    @property
    def is_checked(self) -> bool:
        return self.method == "labelled_sample"

    @property
    def interval(self) -> str:
        return "95% interval" if self.is_checked else "estimated range"

    @property
    def assumption(self) -> str:
        text = METHODS[self.method].format(labelled=self.overall.labelled)
        text += f" The machine has {self.machine}." if self.machine else ""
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

    @property
    def about_differences(self) -> str:
        if not self.leads:
            if self.changes:
                return ""
            return f"The comparisons by {self.by_title} show no clear difference, and no lead."
        if self.overall.labelled >= self.sample_size["rows_for_leads"]:
            return "A lead may be chance. It takes more labelled texts than these to settle it."
        return (
            "A lead is not shown by people's labels yet: it may be chance, or the model may err "
            f"differently in each group. A sample of {self.sample_size['rows_for_leads']:,} rows "
            f"would test the first lead{'s' * (len(self.leads) > 1)}. --sample_file, with the same "
            "--by, draws it."
        )

    def marks(self) -> dict[tuple[int, str], str]:
        """By group and label: filled if it is clear, and hollow for a lead.

        Where there are periods, a mark is always about time.
        """
        over_time = any(column.period for column in self.by)
        return {
            (group, each.label): signs[each.is_higher]
            for differences, signs in ((self.leads, "▽△"), (self.changes, "▼▲"))
            for each in reversed(differences)
            for group in each.contrast.marked
            if each.over_time == over_time
        }

    def main_differences(self, count: int) -> list[Disparity]:
        """The first of each of a few labels, and the clear ones before the leads."""
        first: dict[str, Disparity] = {}
        for difference in (*self.changes, *self.leads):
            first.setdefault(difference.label, difference)
        return list(first.values())[:count]

    def featured_labels(self, count: int) -> list[str]:
        """Those of the largest changes, and then the commonest."""
        changed = [change.label for change in self.main_differences(count * 2 // 3)]
        return list(dict.fromkeys([*changed, *self.overall.shares]))[:count]

    def spell(self, value: float) -> str:
        if not self.is_mean:
            return f"{value:.1%}"
        _, low, high = self.overall.shares[MEAN]
        return f"{value:,.{max(0, 1 - math.floor(math.log10(high - low or 1)))}f}"

    def spell_interval(self, share: Share | Portion) -> str:
        return f"{self.spell(share.low)} to {self.spell(share.high)}"

    def tell(self, change: Disparity) -> str:
        label = "The mean" if self.is_mean else f"The share of “{change.label}”"
        now, other = self.spell(change.value), self.spell(change.other_value)
        _, _, name, against, kind, _ = change.contrast
        is_clear = change in self.changes
        if kind in ("step", "shift"):
            verbs = ("fell", "rose") if is_clear else ("may have fallen", "may have risen")
            return (
                f"{label} {verbs[change.is_higher]} to {now} in {name}, from {other} in {against}."
            )
        said = f"{'is' if is_clear else 'may be'} {'higher' if change.is_higher else 'lower'}"
        at = "on" if kind in ("weekend", "weekday") else "in"
        return f"{label} {said} {at} {name} ({now}) than {at} {against} ({other})."

    def to_json(self) -> dict[str, Any]:
        names = [column.name for column in self.by]
        return {
            "format_version": FORMAT_VERSION,
            **self._group_json(self.overall),
            "method": self.method,
            "interval": self.interval,
            "assumption": self.assumption,
            "groups": {
                group.name: {"by": dict(zip(names, group.values, strict=True))}
                | self._group_json(group)
                for group in self.groups
            },
            "changes": list(map(_difference_json, self.changes)),
            "leads": list(map(_difference_json, self.leads)),
            "new_topics": [topic._asdict() for topic in self.topics],
            "sample_size": self.sample_size,
            "notes": self.notes,
            **(
                {"aspects": {own.name: own.to_json() for own in self.aspects}}
                if self.aspects
                else {}
            ),
            **({"machine": self.machine._asdict()} if self.machine else {}),
        }

    def _group_json(self, group: Group) -> dict[str, Any]:
        counts = {
            key: getattr(group, key)
            for key in ("rows", "blank", "truncated", "labelled", "skipped")
        }
        if self.is_mean:
            return counts | {
                "shares": {},
                MEAN: group.shares[MEAN]._asdict() if group.rows else None,
            }
        keys = ("share", "low", "high")
        shares = {label: dict(zip(keys, own, strict=True)) for label, own in group.shares.items()}
        return counts | {"shares": shares}

    def write_table(self, path: str) -> None:
        write_tables(path, {"": self})

    def table(self) -> list[dict[str, object]]:
        """A row for each group and label, as a pivot table takes them, after the whole file's."""
        marks: dict[tuple[int, str], tuple[list[str], list[str]]] = {}
        for column, differences in enumerate((self.changes, self.leads)):
            for each in differences:
                own, _, name, against, _, _ = each.contrast
                said = f"{'higher' if each.is_higher else 'lower'} than {against}"
                for number in own:
                    cells = marks.setdefault((number, each.label), ([], []))
                    cells[column].append(said if len(own) == 1 else f"{name}: {said}")
        ours = ["label", MEAN if self.is_mean else "share", "low", "high"]
        ours += ["rows", "blank", "labelled", "change", "lead", "truncated", "interval"]
        names = [f"by_{c.name}" if c.name in ("", *ours) else c.name for c in self.by]
        rows = []
        for group in (self.overall, *self.groups):
            values = group.values or [_ALL] * len(names)
            counts = group.rows, group.blank, group.labelled
            for label, share in group.shares.items() or [("", [None] * 3)]:
                marked = map("; ".join, marks.get((group.id, label), ([], [])))
                row = [*values, label, *share, *counts, *marked, group.truncated, self.interval]
                rows.append(dict(zip(names + ours, row, strict=True)))
        return rows


def write_tables(path: str, each: Mapping[str, Summary]) -> None:
    """`each` is by question. Several get a first column that names it."""
    tables = {name: own.table() for name, own in each.items()}
    widest = sorted((rows[0] for rows in tables.values()), key=len, reverse=True)
    names = list(dict.fromkeys(name for row in widest for name in row))
    first = distinct_names(["question"], names, "the_") if len(each) > 1 else []
    with row_writer(path, first + names) as write:
        for question, rows in tables.items():
            for row in rows:
                cells = (row.get(name, None if name in (MEAN, "share") else _ALL) for name in names)
                write([*[question] * len(first), *cells])


def _difference_json(difference: Disparity) -> dict[str, Any]:
    return {
        "label": difference.label,
        "group": difference.contrast.name,
        "against": difference.contrast.against,
        **{
            key: getattr(difference, key)
            for key in ("over_time", "value", "other_value", "evidence")
        },
    }
