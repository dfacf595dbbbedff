"""The report's plot: each setting's gain over the baseline, ours beside the paper's."""

import io
import textwrap
import warnings
from collections.abc import Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from spebert_tf.papers.experiments.comparison import Comparison

_OURS, _PAPER = "#2f6fb2", "#c9ccd1"


def can_plot(comparison: Comparison) -> bool:
    return any(setting.interval for setting in comparison.settings)


def gains(comparisons: Sequence[Comparison]) -> bytes:
    """A PNG with a panel for each comparison."""
    rows = [sum(1 for setting in each.settings if setting.interval) for each in comparisons]
    figure = Figure(
        figsize=(7.5, sum(1.15 + 0.42 * count for count in rows)), dpi=110, layout="constrained"
    )
    panels = figure.subplots(
        len(rows), squeeze=False, height_ratios=[count + 0.5 for count in rows]
    )[:, 0]
    for axes, comparison in zip(panels, comparisons, strict=True):
        _draw(axes, comparison)
    legend = {
        label: handle
        for axes in panels
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=2, frameon=False)
    picture = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # The default font lacks some names' glyphs.
        figure.savefig(picture, format="png", metadata={"Software": None})
    return picture.getvalue()


def _draw(axes: Axes, comparison: Comparison) -> None:
    baseline = comparison.settings[0]
    shown = [setting for setting in comparison.settings if setting.interval]
    for row, setting in enumerate(shown):
        assert setting.interval and setting.difference is not None
        gain, reach = 100 * setting.difference, 100 * (setting.interval[1] - setting.difference)
        shift = 0.0
        if setting.paper and baseline.paper:
            shift = 0.18
            axes.barh(
                row + shift,
                100 * (setting.paper - baseline.paper),
                0.34,
                color=_PAPER,
                label="the paper's single run",
            )
        axes.barh(
            row - shift,
            gain,
            0.34,
            xerr=reach,
            capsize=3,
            color=_OURS,
            label="ours, with its 95% interval",
        )
    names = [textwrap.fill(setting.name, 32) for setting in shown]
    axes.set_yticks(range(len(shown)), names, parse_math=False)
    axes.set_ylim(len(shown) - 0.4, -0.6)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.use_sticky_edges = False
    axes.set_title(comparison.title, loc="left", fontweight="bold", parse_math=False)
    against = textwrap.shorten(baseline.name, 40)
    axes.set_xlabel(
        f"points of {comparison.split} {comparison.metric.replace('_', ' ')} over {against}",
        parse_math=False,
    )
    axes.spines[["top", "right"]].set_visible(False)
