"""The geometry of the report's charts. The template draws them as SVG."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 460, 10, 260  # The plot's edges, in a picture of 480 by 305.


class Chart(NamedTuple):
    x_title: str
    y_title: str
    points: Sequence[Sequence[float]]
    joined: bool = True
    diagonal: bool = False  # Both axes then have one range.


def drawing(chart: Chart) -> dict[str, Any]:
    from matplotlib.ticker import MaxNLocator

    points = np.array(chart.points, float)
    ranges = [points.ravel()] * 2 if chart.diagonal else points.T
    locator = MaxNLocator(6, steps=[1, 2, 5, 10])
    x_ticks, y_ticks = (
        np.asarray(locator.tick_values(*locator.nonsingular(v.min(), v.max()))) for v in ranges
    )

    def xs(values: np.ndarray) -> list[float]:
        return list(np.interp(values, x_ticks[[0, -1]], [_LEFT, _RIGHT]).round(1).tolist())

    def ys(values: np.ndarray) -> list[float]:
        return list(np.interp(values, y_ticks[[0, -1]], [_BOTTOM, _TOP]).round(1).tolist())

    return {
        "edges": (_LEFT, _RIGHT, _TOP, _BOTTOM),
        "points": list(zip(xs(points[:, 0]), ys(points[:, 1]), strict=True)),
        "x_ticks": list(zip(xs(x_ticks), map("{:.6g}".format, x_ticks), strict=True)),
        "y_ticks": list(zip(ys(y_ticks), map("{:.6g}".format, y_ticks), strict=True)),
    }
