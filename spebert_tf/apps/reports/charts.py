"""The geometry of the pages' charts. The templates draw them as SVG."""

import math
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

    def drawing(self) -> dict[str, Any]:
        points = np.array(self.points, float)
        ranges = [points.ravel()] * 2 if self.diagonal else points.T
        x_ticks, y_ticks = (ticks(values.min(), values.max()) for values in ranges)

        def xs(values: np.ndarray) -> list[float]:
            return positions(values, x_ticks, _LEFT, _RIGHT)

        def ys(values: np.ndarray) -> list[float]:
            return positions(values, y_ticks, _BOTTOM, _TOP)

        return {
            "edges": (_LEFT, _RIGHT, _TOP, _BOTTOM),
            "points": list(zip(xs(points[:, 0]), ys(points[:, 1]), strict=True)),
            "x_ticks": list(zip(xs(x_ticks), map("{:.6g}".format, x_ticks), strict=True)),
            "y_ticks": list(zip(ys(y_ticks), map("{:.6g}".format, y_ticks), strict=True)),
        }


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
