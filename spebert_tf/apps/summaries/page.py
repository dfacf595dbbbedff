"""The summary as one page with charts."""

import collections
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from spebert_tf.apps.reports import pages
from spebert_tf.apps.reports.charts import Bar, BarChart, Chart
from spebert_tf.apps.summaries.aspects import Portion
from spebert_tf.apps.summaries.groups import name_of
from spebert_tf.apps.summaries.summary import Group, Share, Summary
from spebert_tf.core import files
from spebert_tf.core.errors import shortened

_MOST_CHARTS = 12  # Of labels, for each set of groups.
_MOST_BARS = 16
_MOST_TIMELINES = 6
_MOST_TABLE_ROWS = 400
_FEWEST_ROWS, _ENOUGH_ROWS = 5, 30  # For a group to be drawn.


def write(summary: Summary, path: Path) -> None:
    files.write_text(path, _rendered(summary))


def write_each(each: Mapping[str, Summary], path: Path) -> None:
    files.write_text(path, pages.joined({name: _rendered(own) for name, own in each.items()}))


def _rendered(summary: Summary) -> str:
    labels, marks = summary.featured_labels(_MOST_CHARTS), summary.marks()
    timelines = _timelines(summary)
    drawn = [group for line in timelines.values() for *_, group in _drawable_periods(line)]
    charted, by_group = labels if len(timelines) == 1 else labels[:3], []
    if not timelines and len(drawn := _drawable(summary.groups)) <= _MOST_BARS and drawn:
        for label in labels:
            bars = [
                _bar(summary, g.name, g.shares[label], marks.get((g.id, label), "")) for g in drawn
            ]
            title = "" if summary.is_mean else shortened(label, 80)
            by_group.append(BarChart(title, bars, from_zero=not summary.is_mean))
    considered = sum(map(len, timelines.values())) or len(summary.groups)
    largest = {
        group.id for group in sorted(summary.groups, key=lambda g: -g.rows)[:_MOST_TABLE_ROWS]
    }
    return pages.render(
        Path(__file__).parent / "summary.html.jinja",
        summary=summary,
        labels=labels,
        marks=marks,
        overall=BarChart("", [_bar(summary, *each) for each in summary.overall.shares.items()]),
        by_group=by_group,
        splits=[_split(summary, topic) for topic in summary.aspects],
        trends={
            name: [_trend(summary, periods, label, marks) for label in charted]
            for name, line in timelines.items()
            if len(periods := _drawable_periods(line)) > 1
        },
        undrawn=considered - len(drawn),
        tabled=[group for group in summary.groups if group.id in largest],
        shortened=shortened,
    )


def _drawable(groups: Sequence[Group]) -> list[Group]:
    """A group of a few texts would make a chart's largest movement, and set its scale."""
    usual = np.median([group.rows for group in groups] or [0])
    return [g for g in groups if g.rows >= np.clip(usual / 4, _FEWEST_ROWS, _ENOUGH_ROWS)]


def _drawable_periods(line: Sequence[tuple[int, str, Group]]) -> list[tuple[int, str, Group]]:
    kept = {group.id for group in _drawable([group for *_, group in line])}
    return [period for period in line if period[2].id in kept]


def _bar(summary: Summary, name: str, share: Share, mark: str = "") -> Bar:
    figures = summary.spell(share.value), summary.spell_interval(share)
    return Bar(shortened(name, 80), share.value, (share.low, share.high), *figures, mark)


def _split(summary: Summary, topic: Portion) -> BarChart:
    """Its last bar is not drawn. It gives every topic the same scale."""
    bars = [_bar(summary, own.name, Share(*own[1:4])) for own in topic.sentiments]
    return BarChart("", [*bars, Bar("", 1, None, "")])


def _timelines(summary: Summary) -> dict[str, list[tuple[int, str, Group]]]:
    """The largest sets of groups that differ only in their period, with its number and name."""
    timelines = collections.defaultdict(list)
    for index, column in enumerate(summary.by):
        for group in summary.groups:
            if (period := group.values[index]) in column.timeline:
                others = name_of(group.values[:index] + group.values[index + 1 :])
                timelines[others].append((column.timeline[period], period, group))
    largest = sorted(timelines.items(), key=lambda each: -sum(g.rows for *_, g in each[1]))
    return {name: periods for name, periods in largest[:_MOST_TIMELINES] if len(periods) > 1}


def _trend(
    summary: Summary,
    periods: list[tuple[int, str, Group]],
    label: str,
    marks: dict[tuple[int, str], str],
) -> Chart:
    numbers, names, groups = zip(*periods, strict=True)
    shares = [group.shares[label] for group in groups]
    return Chart(
        summary.by_title,
        label,
        [(number, share.value) for number, share in zip(numbers, shares, strict=True)],
        percent=not summary.is_mean,
        band=[(share.low, share.high) for share in shares],
        names=names,
        marks=[marks.get((group.id, label), "") for group in groups],
        tips=[
            f"{name}: {summary.spell(share.value)} ({summary.spell_interval(share)}), "
            f"{group.rows:,} texts"
            for name, share, group in zip(names, shares, groups, strict=True)
        ],
    )
