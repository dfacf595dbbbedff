"""The pictures that TensorBoard shows."""

import warnings
from collections.abc import Callable, Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from spebert_tf.targets.base import Target
from spebert_tf.targets.label import Label
from spebert_tf.targets.number import Number

_MOST_NAMED_LABELS = 20
_MOST_CELLS = 200  # On a side. More labels than that share cells.


def _axes() -> tuple[Figure, Axes]:
    figure = Figure(figsize=(5, 4.5), dpi=100, layout="constrained")  # Not pyplot: no global state.
    return figure, figure.subplots()


def _pixels(figure: Figure) -> np.ndarray:
    canvas = FigureCanvasAgg(figure)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The default font lacks some labels' glyphs.
        canvas.draw()  # type: ignore[no-untyped-call]
    return np.asarray(canvas.buffer_rgba())  # type: ignore[no-untyped-call]


def confusion_matrix(target: Target, gold: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    labels = [label[:18] for label in target.labels]
    cells, ends = min(len(labels), _MOST_CELLS), (-0.5, len(labels) - 0.5)
    counts = np.histogram2d(gold, predicted, cells, [ends, ends])[0].astype(int)
    figure, axes = _axes()
    axes.imshow(counts, cmap="Blues", vmin=0)
    axes.set(xlabel="predicted", ylabel="gold")
    if len(labels) <= _MOST_NAMED_LABELS:
        axes.set_xticks(range(len(labels)), labels, rotation=45, ha="right", parse_math=False)
        axes.set_yticks(range(len(labels)), labels, parse_math=False)
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if count > counts.max() / 2 else "black"
            axes.text(column, row, str(count), ha="center", va="center", color=colour)
    return _pixels(figure)


def predicted_against_gold(target: Target, gold: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    figure, axes = _axes()
    axes.scatter(gold, predicted, s=8, alpha=0.4, linewidths=0)
    ends = [gold.min(), gold.max()]
    axes.plot(ends, ends, color="grey", linewidth=1)
    axes.set(xlabel="gold", ylabel="predicted")
    return _pixels(figure)


def part_weights(weights: Mapping[str, float]) -> np.ndarray:
    figure, axes = _axes()
    axes.barh(list(weights), list(weights.values()))
    axes.axvline(1 / len(weights), color="grey", linewidth=1)
    axes.set(xlabel="learned weight (the line is where each starts)")
    return _pixels(figure)


FOR_KIND: dict[type[Target], Callable[[Target, np.ndarray, np.ndarray], np.ndarray]] = {
    Label: confusion_matrix,
    Number: predicted_against_gold,
}
