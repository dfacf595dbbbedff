"""Every report's charts. These are their geometry, and chart.html.jinja draws them as SVG."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np


class Chart(NamedTuple):
    """Points, or a line through them. The last four fields have an entry for each point."""

    x_title: str
    y_title: str
    points: Sequence[Sequence[float]]
    joined: bool = True
    diagonal: bool = False  # Both axes then have one range.
    percent: bool = False  # The y axis is of shares, and starts at zero.
    band: Sequence[tuple[float, float]] = ()
    names: Sequence[str] = ()  # For the x axis, in a small chart without titles.
    marks: Sequence[str] = ()
    tips: Sequence[str] = ()

    def drawing(self) -> dict[str, Any]:
        points = np.array(self.points, float)
        width, height, bottom = (330, 165, 140) if self.names else (480, 305, 260)
        x_range, y_range = [points.ravel()] * 2 if self.diagonal else points.T
        if self.band:  # One wide interval leaves the picture, and does not flatten the line.
            reach = np.array(self.band) - points[:, 1:]
            most = 2 * np.abs(np.median(reach, axis=0))
            y_range = np.r_[y_range, (points[:, 1:] + np.clip(reach, -most, most)).ravel()]
        if self.percent:
            y_range = np.r_[y_range, 0, 1e-3]
        x_ticks = points[[0, -1], 0] if self.names else ticks(x_range.min(), x_range.max())
        y_ticks = ticks(y_range.min(), y_range.max(), 4 if self.names else 6)
        left, top = 44 if self.names else 60, 14

        def xs(values: np.ndarray) -> list[float]:
            return positions(values, x_ticks, left, width - 20)

        def ys(values: np.ndarray) -> list[float]:
            return positions(values, y_ticks, bottom, top)

        across = xs(points[:, 0])
        lows, highs = (
            list(zip(across, ys(end), strict=False)) for end in np.reshape(self.band, (-1, 2)).T
        )
        x_names = (self.names[0], self.names[-1]) if self.names else map("{:.6g}".format, x_ticks)
        y_names = (f"{100 * y:.3g}%" if self.percent else f"{y:.6g}" for y in y_ticks)
        return {
            "size": (width, height),
            "edges": (left, width - 20, top, bottom),
            "points": list(zip(across, ys(points[:, 1]), strict=True)),
            "band": highs + lows[::-1],
            "x_ticks": list(zip(xs(x_ticks), x_names, strict=True)),
            "y_ticks": list(zip(ys(y_ticks), y_names, strict=True)),
        }


class Bar(NamedTuple):
    name: str
    value: float
    interval: tuple[float, float] | None
    figure: str  # The value as it is written.
    detail: str = ""
    mark: str = ""
    is_reference: bool = False  # It is drawn in grey.


class BarChart(NamedTuple):
    """A row for each bar. It is as wide as its place, and its text keeps its size."""

    title: str
    bars: Sequence[Bar]
    from_zero: bool = True  # Otherwise each value is a dot.

    def drawing(self) -> list[list[float]]:
        """For each bar, in per cent of the width: zero, its value, and its interval's ends."""
        rows = np.array([(0, b.value, *(b.interval or (b.value, b.value))) for b in self.bars])
        shown = rows if self.from_zero else rows[:, 1:]
        axis = ticks(shown.min(), max(shown.max(), 1e-3) if self.from_zero else shown.max())
        return [positions(row, axis, 1, 99) for row in rows]


def ticks(low: float, high: float, steps: int = 6) -> np.ndarray:
    """Round numbers that enclose a range, in about `steps` steps of 1, 2 or 5 by a power of 10."""
    if math.isclose(low, high, rel_tol=1e-5):
        margin = abs(low) / 20 or 0.05
        low, high = low - margin, high + margin
    least = (high - low) / steps
    power = 10.0 ** math.floor(math.log10(least))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= least * 0.999)
    return step * np.arange(math.floor(low / step + 1e-6), math.ceil(high / step - 1e-6) + 1)


def positions(values: np.ndarray, axis: np.ndarray, start: float, end: float) -> list[float]:
    """Where values lie in a picture whose axis, given by its ticks, runs from `start` to `end`."""
    return list(np.interp(values, axis[[0, -1]], [start, end]).round(1).tolist())
