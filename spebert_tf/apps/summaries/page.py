"""The summary as one page with charts."""

import collections
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spebert_tf.apps.reports import charts, pages
from spebert_tf.apps.summaries.groups import name_of
from spebert_tf.apps.summaries.summary import Group, Share, Summary
from spebert_tf.core import files
from spebert_tf.core.errors import shortened

_MOST_CHARTS = 12  # Of labels, for each set of groups.
_MOST_BARS = 16
_MOST_TIMELINES = 6
_MOST_TABLE_ROWS = 120
_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 284, 14, 130  # A trend's edges, in a picture of 300 by 155.


class Bar(NamedTuple):
    name: str
    share: Share
    positions: list[float]  # Of the value and the interval's ends, in per cent of the axis.
    mark: str


def write(summary: Summary, path: Path) -> None:
    labels, marks = summary.featured_labels(_MOST_CHARTS), summary.marks()
    overall = list(summary.overall.shares.items())
    groups = [group for group in summary.groups if group.rows]
    timelines = _timelines(summary, groups)
    charted, by_group = labels if len(timelines) == 1 else labels[:3], {}
    if not timelines and len(groups) <= _MOST_BARS:
        for label in labels:
            rows = [(g.name, g.shares[label], marks.get((g.name, label), "")) for g in groups]
            by_group[label] = _bars(summary, rows)
    sizes = sorted((group.rows for group in summary.groups), reverse=True)[:_MOST_TABLE_ROWS]
    page = pages.render(
        Path(__file__).parent / "summary.html.jinja",
        summary=summary,
        labels=labels,
        marks=marks,
        bars=_bars(summary, [(label, share, "") for label, share in overall]),
        by_group=by_group,
        trends={
            name: {label: _trend(summary, periods, label, marks) for label in charted}
            for name, periods in timelines.items()
        },
        tabled=[group for group in summary.groups if group.rows >= sizes[-1]][:_MOST_TABLE_ROWS],
        shortened=shortened,
    )
    files.write_text(path, page)


def _axis(summary: Summary, shares: list[Share]) -> np.ndarray:
    """A share's axis starts at zero."""
    low, high = min(share.low for share in shares), max(share.high for share in shares)
    return charts.ticks(low, high, 3) if summary.is_mean else charts.ticks(0, max(high, 1e-3), 4)


def _bars(summary: Summary, rows: list[tuple[str, Share, str]]) -> list[Bar]:
    if not rows:
        return []
    axis = _axis(summary, [share for _, share, _ in rows])
    return [
        Bar(name, share, charts.positions(np.array(share), axis, 0, 100), mark)
        for name, share, mark in rows
    ]


def _timelines(summary: Summary, groups: list[Group]) -> dict[str, list[tuple[int, str, Group]]]:
    """The largest sets of groups that differ only in their period, with its number and name."""
    timelines = collections.defaultdict(list)
    for index, column in enumerate(summary.by):
        for group in groups:
            if (period := group.values[index]) in column.timeline:
                others = name_of(group.values[:index] + group.values[index + 1 :])
                timelines[others].append((column.timeline[period], period, group))
    largest = sorted(timelines.items(), key=lambda each: -sum(g.rows for *_, g in each[1]))
    return {name: periods for name, periods in largest[:_MOST_TIMELINES] if len(periods) > 1}


def _trend(
    summary: Summary,
    periods: list[tuple[int, str, Group]],
    label: str,
    marks: dict[tuple[str, str], str],
) -> dict[str, Any]:
    numbers, names, groups = zip(*periods, strict=True)
    shares = [group.shares[label] for group in groups]
    axis = _axis(summary, shares)
    xs = charts.positions(np.array(numbers), np.array(numbers), _LEFT, _RIGHT)
    values, lows, highs = (charts.positions(end, axis, _BOTTOM, _TOP) for end in np.array(shares).T)
    spelled = (f"{tick:.6g}" if summary.is_mean else f"{100 * tick:.3g}%" for tick in axis)
    return {
        "edges": (_LEFT, _RIGHT, _BOTTOM),
        "ticks": list(zip(charts.positions(axis, axis, _BOTTOM, _TOP), spelled, strict=True)),
        "band": [*zip(xs, highs, strict=True), *zip(xs[::-1], lows[::-1], strict=True)],
        "points": [
            (x, y, name, share, marks.get((group.name, label), ""))
            for x, y, name, share, group in zip(xs, values, names, shares, groups, strict=True)
        ],
    }
