"""Which groups are set against which, which differences are clear, and which are only leads.

Only people's labels make a difference clear. A model may err differently in each group, as when
the texts name their group, so what its predictions show is a lead, however many rows there are.

Shapes: G groups, C columns, P contrasts.
"""

import calendar
import collections
import datetime
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from spebert_tf.apps.summaries.estimates import Findings
from spebert_tf.apps.summaries.groups import NO_DATE, ByColumn, Grouping, name_of
from spebert_tf.apps.summaries.sample import SampleRows
from spebert_tf.apps.summaries.tally import Tally
from spebert_tf.trust import shares
from spebert_tf.trust.shares import DOUBT, Z

_LEAD_DOUBT = 0.25  # As `DOUBT`, for a lead from the model, and for one from the sample.
_WEAKEST_LEAD, _WEAKEST_HINT = 0.05, 0.01  # Their p-values, however few comparisons there are.
_FEWEST_FOR_MEANS = 20  # Rows with a label, and without it, that a side is expected to have.
_REFUTES = 1.28  # Standard errors by which a sample falls short of a lead.
_POWER = 0.9  # The chance that a lead of the size that it seems to have is then found clear.
_LEADS_TO_SETTLE = 3
_MOST_ROWS_A_SIDE = 1000  # For any lead but the first.


class Contrast(NamedTuple):
    own: list[int]
    others: list[int]
    name: str
    against: str
    kind: str  # value, or over time: weekend, weekday, step, shift or spell.
    marked: list[int]  # The groups that show its mark.


class Disparity(NamedTuple):
    label: str
    contrast: Contrast
    value: float
    other_value: float
    evidence: str  # sample, or model.
    rows_to_settle: int  # Labelled, on each side.

    @property
    def is_higher(self) -> bool:
        return self.value > self.other_value

    @property
    def over_time(self) -> bool:
        return self.contrast.kind != "value"


def contrasts(grouping: Grouping, keys: Sequence[tuple[str, ...]]) -> list[Contrast]:
    """Along each column: in the whole file, and within each value of the others.

    `keys` are the groups that have texts, in order.
    """
    found = []
    for index, column in enumerate(grouping.columns):
        families: dict[tuple[str, ...], dict[str, list[int]]] = {(): {}}
        for key in keys:
            if not (column.period and key[index] == NO_DATE):
                for shared in {(), key[:index] + key[index + 1 :]}:
                    family = families.setdefault(shared, {})
                    family.setdefault(key[index], []).append(grouping.ids[key])
        if len(families) == 2:  # The other columns have one value.
            del families[()]
        for shared, family in families.items():
            values = sorted(family) if column.period else list(family)
            for kind, own, others, name, against in _splits(column, values):
                if not (own and others):
                    continue
                ids, rest = ([g for v in side for g in family[v]] for side in (own, others))
                if against in family or kind in ("weekend", "weekday"):
                    against = name_of((*shared[:index], against, *shared[index:]))
                elif shared:
                    against += f" of {name_of(shared)}"
                is_pooled = len(shared) + 1 < len(grouping.columns)
                marked = [] if is_pooled else ids[:1] if kind == "shift" else ids
                name = name_of((*shared[:index], name, *shared[index:]))
                found.append(Contrast(ids, rest, name, against, kind, marked))
    return found


def _splits(
    column: ByColumn, values: list[str]
) -> Iterator[tuple[str, list[str], list[str], str, str]]:
    """Each way to set some values against others: its kind, its two sides, and their names."""
    count, period = len(values), column.period
    if count == 2:
        yield "step" if period else "value", values[1:], values[:1], values[1], values[0]
        return
    if not period:
        for at, value in enumerate(values):
            yield "value", [value], values[:at] + values[at + 1 :], value, "the rest"
        return
    if period == "day":
        weekdays = {value: datetime.date.fromisoformat(value).weekday() for value in values}
        sets = [("weekend", {5, 6}, "weekends", "weekdays")]
        if count >= 14:
            sets += [("weekday", {d}, f"{calendar.day_name[d]}s", "other days") for d in range(7)]
        for kind, days, name, against in sets:
            own, others = ([v for v in values if (weekdays[v] in days) == i] for i in (1, 0))
            yield kind, own, others, name, against
    for at, value in enumerate(values[1:], 1):
        yield "step", [value], [values[at - 1]], value, values[at - 1]
        name = value if at == count - 1 else f"{value} and later"
        yield "shift", values[at:], values[:at], name, f"all earlier {period}s"
    width = 1
    while 2 * width <= count:
        for start in range(0, count - width + 1, max(width // 2, 1)):
            own, others = values[start : start + width], values[:start] + values[start + width :]
            name = own[0] if width == 1 else f"{own[0]} to {own[-1]}"
            yield "spell", own, others, name, f"the other {period}s"
        width *= 2


class _Counts(NamedTuple):
    """Of rows that each stand for some of the file's. A skipped row may have any label."""

    sure: np.ndarray  # [G, C]
    possible: np.ndarray  # [G, C]
    rows: np.ndarray  # [G]
    heaviest: np.ndarray  # [G], the greatest weight.

    def on(self, sides: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The first three for each of some sets of groups. A side's heaviest row counts once."""
        unit = np.maximum((sides * self.heaviest).max(axis=1, keepdims=True), 1e-9)
        sure, possible, rows = (
            (sides @ each / unit).round().astype(int)
            for each in (self.sure, self.possible, self.rows[:, None])
        )
        return sure, possible, rows

    def signs(self, own: np.ndarray, others: np.ndarray, doubt: np.ndarray) -> np.ndarray:
        (least, most, rows), (fewest, possible, rest) = self.on(own), self.on(others)
        above = shares.differences(least, rows, possible, rest, doubt)
        if self.sure is self.possible:
            return above
        below = shares.differences(most, rows, fewest, rest, doubt)
        return np.asarray(np.maximum(above, 0) + np.minimum(below, 0))

    def gap(self, own: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Between the sides' shares, with its standard error."""
        (events, most, rows), (other, possible, rest) = self.on(own), self.on(others)
        pooled = (events + other + 0.5) / (rows + rest + 1)
        inverse, other_inverse = (1 / np.maximum(each, 1e-9) for each in (rows, rest))
        error = np.sqrt(pooled * (1 - pooled) * (inverse + other_inverse))
        unknown = ((most - events) * inverse + (possible - other) * other_inverse) / 2
        gap = ((events + most) * inverse - (other + possible) * other_inverse) / 2
        return gap, error + unknown / Z


def _sample_counts(sample: SampleRows, groups: int, *, is_mean: bool) -> _Counts:
    gold = sample.gold
    events = gold > (_middle(gold[sample.answered]) if is_mean else 0)
    sure, heaviest = np.zeros((groups, gold.shape[1])), np.zeros(groups)
    np.add.at(sure, sample.groups, events * sample.weights[:, None])
    np.maximum.at(heaviest, sample.groups, sample.weights)
    skipped = np.bincount(sample.groups, sample.weights * ~sample.answered, groups)
    rows = np.bincount(sample.groups, sample.weights, groups)
    return _Counts(sure, sure + skipped[:, None], rows, heaviest)


def _middle(values: np.ndarray) -> float:
    """A value that parts the others most evenly, even if most of them are the greatest."""
    distinct, counts = np.unique(values, return_counts=True)
    return float(distinct[np.abs(np.cumsum(counts) - values.size / 2).argmin()])


def _mean_gaps(tally: Tally, own: np.ndarray, others: np.ndarray, columns: int) -> np.ndarray:
    """Between the sides' mean outputs, in standard errors. NaN where the rows are too few.

    Probabilities show a difference sooner than counts of predictions do.
    """
    groups = own.shape[1]
    rows, sums, squares = (
        tally.rows[:groups].sum(axis=1),
        *(each[:groups, 0] for each in (tally.sums, tally.squares)),
    )
    size, rest, both = (own @ rows)[:, None], (others @ rows)[:, None], own + others
    mean = both @ sums / (size + rest)
    variance = np.maximum(both @ squares / (size + rest) - mean**2, 1e-12)
    gaps = (own @ sums / size - others @ sums / rest) / np.sqrt(variance * (1 / size + 1 / rest))
    rarest = np.minimum(mean, 1 - mean) if tally.head.labels else 0.5
    gaps = np.where(np.minimum(size, rest) * rarest >= _FEWEST_FOR_MEANS, gaps, np.nan)
    return np.pad(gaps, [(0, 0), (0, columns - gaps.shape[1])], constant_values=np.nan)


def differences(
    tally: Tally, found: Findings, pairs: Sequence[Contrast]
) -> tuple[list[Disparity], list[Disparity]]:
    """The clear ones, the largest first, and the leads, the strongest first."""
    if not pairs:
        return [], []
    groups, columns = found.estimate.value[1:].shape
    rows = tally.rows[:groups].sum(axis=1)
    own, others = np.zeros((2, len(pairs), groups))
    for at, pair in enumerate(pairs):
        own[at, pair.own], others[at, pair.others] = 1, 1
    # Each kind gets an equal part of the doubt, so that a year of days does not drown the weekend.
    kinds = collections.Counter(pair.kind for pair in pairs)
    part = np.array([[len(pairs) / len(kinds) / kinds[pair.kind]] for pair in pairs])
    if columns == 2 and tally.head.question.exclusive:
        part *= 2  # The second label's tests are the first's again.
    lead_doubt = np.minimum(_LEAD_DOUBT * part, _WEAKEST_LEAD * len(pairs) * columns)

    def means(values: np.ndarray) -> list[np.ndarray]:
        return [side * rows @ values[1:] / (side @ rows)[:, None] for side in (own, others)]

    extra = [tally.rows[:groups, 1]] * (columns - tally.given.shape[1])
    given = np.column_stack([tally.given[:groups], *extra])
    counts = {"model": _Counts(given, given, rows, np.ones(groups))}
    value, other = means(found.estimate.value)
    signs = np.sign(value - other)
    # A label that only catches another's errors loses its difference once those are corrected for.
    corrected, plain = (
        np.subtract(*means(each)) for each in (found.model.estimate.value, found.model.uncorrected)
    )
    gap, error = counts["model"].gap(own, others)
    leaning, strength = np.sign(corrected), _mean_gaps(tally, own, others, columns)
    is_lead = np.where(
        np.isnan(strength),
        counts["model"].signs(own, others, lead_doubt) * leaning > 0,
        leaning * strength > -ndtri(lead_doubt / (2 * value.size)),
    )
    is_lead &= np.abs(corrected) > leaning * plain / 2
    strength = leaning * np.where(np.isnan(strength), gap / error, strength)
    clear = hinted = np.zeros_like(is_lead)
    if found.sample is not None:
        people = _sample_counts(found.sample, groups, is_mean=not tally.head.labels)
        counts["sample"], (seen, noise) = people, people.gap(own, others)
        claimed = np.abs(corrected if tally.head.labels else gap)
        is_lead = _unrefuted(is_lead, claimed / noise, leaning * seen / noise, pairs)
        is_lead &= leaning * (value - other) > np.abs(corrected) / 3
        hint_doubt = np.minimum(lead_doubt, _WEAKEST_HINT * value.size)
        clear, hinted = (
            people.signs(own, others, doubt) * signs > 0 for doubt in (DOUBT * part, hint_doubt)
        )
        # However sure the model is, its lead ranks little above what the labels say of it.
        by_people = signs * seen / noise
        strength = np.maximum(np.minimum(strength, 2 + by_people / 2) * is_lead, by_people)
    changes: list[Disparity] = []
    leads: list[Disparity] = []
    # The groups of stronger differences. Without them, a weaker one must remain.
    explained: dict[tuple[int, bool, bool], np.ndarray] = {}
    cells = np.argwhere(is_lead | hinted | clear).tolist()
    for at, column in sorted(cells, key=lambda cell: -round(strength[cell[0], cell[1]], 6)):
        is_clear = bool(clear[at, column])
        evidence = "model" if is_lead[at, column] and not is_clear else "sample"
        kind = column, pairs[at].kind == "value"
        if (stronger := explained.get((*kind, is_clear))) is not None:
            sides = (side[at : at + 1] * ~stronger for side in (own, others))
            left, spread = counts[evidence].gap(*sides)
            if signs[at, column] * left[0, column] < Z * spread[0, column]:
                continue
        for key in {(*kind, is_clear), (*kind, False)}:  # A lead hides no clear difference.
            explained[key] = explained.get(key, False) | (own[at] > 0)
        both = float(value[at, column]), float(other[at, column])
        counted = gap if evidence == "model" else seen
        apart = abs(both[0] - both[1] if tally.head.labels else counted[at, column])
        variance = sum(share * (1 - share) for share in both) if tally.head.labels else 0.5
        needed = _rows_to_settle(apart, variance, DOUBT * part[at, 0] / (2 * value.size))
        difference = Disparity(found.names[column], pairs[at], *both, evidence, needed)
        (changes if is_clear else leads).append(difference)
    return sorted(changes, key=lambda change: -abs(change.value - change.other_value)), leads


def _unrefuted(
    is_lead: np.ndarray, claimed: np.ndarray, seen: np.ndarray, pairs: Sequence[Contrast]
) -> np.ndarray:
    """The model's leads that a sample leaves standing. Gaps are in the sample's standard errors.

    Once the model has misled about groups, or about time, its other such leads need support.
    """
    refuted = is_lead & (seen < np.minimum(claimed / 2, claimed - _REFUTES))
    is_value = np.array([[pair.kind == "value"] for pair in pairs])
    has_misled = np.where(is_value, (refuted & is_value).any(), (refuted & ~is_value).any())
    return np.asarray(is_lead & ~refuted & (~has_misled | (seen > Z)))


def _rows_to_settle(gap: float, variance: float, level: float) -> int:
    """For two shares (Fleiss, Tytun and Ury 1980). `variance` is the sum of theirs."""
    gap = max(gap, 1e-3)
    return int(np.ceil((ndtri(_POWER) - ndtri(level)) ** 2 * variance / gap**2 + 2 / gap))


def settling_rates(leads: Sequence[Disparity], rows: np.ndarray) -> np.ndarray:
    """The share of each group's `rows` to label, to settle the first leads."""
    rates = np.zeros(len(rows))
    first: dict[str, Disparity] = {}  # One label's rise is the others' fall.
    for lead in leads[:_LEADS_TO_SETTLE]:
        first.setdefault(lead.contrast.name, lead)
    for rank, lead in enumerate(first.values()):
        if rank == 0 or lead.rows_to_settle <= _MOST_ROWS_A_SIDE:
            sides = lead.contrast.own, lead.contrast.others
            few, many = sorted(sides, key=lambda side: rows[side].sum())
            # What the smaller side lacks, the larger makes up for, as far as that pays.
            size = min(lead.rows_to_settle, rows[few].sum())
            more = 1 / max(2 / lead.rows_to_settle - 1 / size, 0.5 / lead.rows_to_settle)
            for side, wanted in ((few, size), (many, more)):
                rates[side] = np.maximum(rates[side], wanted / rows[side].sum())
    return np.minimum(rates, 1)
