"""A report as Markdown, as one self-contained HTML page, and as JSON."""

import dataclasses
import re
from collections.abc import Sequence
from pathlib import Path

import jinja2

from spebert_tf.apps.reports import pages
from spebert_tf.apps.reports.charts import Bar, BarChart
from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError, shortened
from spebert_tf.papers.experiments.cases import Cases
from spebert_tf.papers.experiments.comparison import Comparison, Setting
from spebert_tf.text.parts.names import PARTS

FORMAT_VERSION = 2  # Format 1 has no `failed` seeds.
_JSON = "report.json"
_TEMPLATES = Path(__file__).parent / "templates"
_FILES = (_JSON, "report.md", "report.html", "report.svg")


@dataclasses.dataclass(frozen=True)
class TableReport:
    title: str
    note: str
    comparisons: Sequence[Comparison]
    cases: Sequence[Cases] = ()

    @classmethod
    def read(cls, path: Path) -> "TableReport":
        stored = files.read_versioned(path, FORMAT_VERSION)
        return cls(
            stored["title"],
            stored["note"],
            [Comparison.from_json(c) for c in stored["comparisons"]],
        )

    @property
    def warnings(self) -> list[str]:
        return list(
            dict.fromkeys(w for comparison in self.comparisons for w in comparison.warnings)
        )

    @property
    def made_with(self) -> str:
        by_key = {
            key: dict.fromkeys(v for c in self.comparisons for v in c.made_with.get(key, ()))
            for key in ("commit", "parser", "hardware")
        }
        return " ".join(
            f"{key.title()}: {'; '.join(values)}." for key, values in by_key.items() if values
        )

    @property
    def commands_left(self) -> list[str]:
        settings = (setting for comparison in self.comparisons for setting in comparison.settings)
        return list(dict.fromkeys(command for setting in settings for command in setting.not_run))

    def markdown(self, *, level: int = 1, picture: str | None = None) -> str:
        return _render_markdown(report=self, heading="#" * level, picture=picture)

    def write(self, folder: Path) -> None:
        """The JSON holds no text of the data, so it can be published."""
        check_folder(folder)
        comparisons = [dataclasses.asdict(comparison) for comparison in self.comparisons]
        stored = {
            "format_version": FORMAT_VERSION,
            "title": self.title,
            "note": self.note,
            "comparisons": comparisons,
        }
        files.write_json(folder / _JSON, stored)
        charts = gains(self.comparisons)
        files.remove(folder / "report.svg")
        if charts:
            files.write_text(folder / "report.svg", picture(charts))
        files.write_text(
            folder / "report.md", self.markdown(picture="report.svg" if charts else None)
        )
        page = pages.render(
            _TEMPLATES / "report.html.jinja",
            report=self,
            charts=charts,
            parts=PARTS[1:],
            cells=cells,
            heading_of=heading_of,
        )
        files.write_text(folder / "report.html", page)


def check_folder(folder: Path) -> None:
    """A report replaces an earlier one, and nothing else."""
    if taken := [name for name in _FILES if (folder / name).exists()]:
        try:
            TableReport.read(folder / _JSON)
        except (SpebertError, KeyError, TypeError):
            raise SpebertError(
                f"{folder / taken[0]} is not a report of ours. Choose another folder."
            ) from None


def gains(comparisons: Sequence[Comparison]) -> list[BarChart]:
    """Each setting's gain over the baseline, ours with its interval above the paper's."""
    charts = []
    for comparison in comparisons:
        baseline, bars = comparison.settings[0], []
        for setting in comparison.settings:
            if not setting.interval or setting.difference is None:
                continue
            gain, low, high = (100 * each for each in (setting.difference, *setting.interval))
            interval = f"{low:+.2f} to {high:+.2f}"
            bars.append(Bar(setting.name, gain, (low, high), f"{gain:+.2f}", interval))
            if setting.paper and baseline.paper:
                gain = 100 * (setting.paper - baseline.paper)
                told = f"{gain:+.2f}", "the paper's run"
                bars.append(Bar(setting.name, gain, None, *told, is_reference=True))
        if bars:
            against = shortened(baseline.name, 40)
            title = f"{heading_of(comparison)}, in points over {against}, with 95% intervals"
            charts.append(BarChart(title, bars))
    return charts


def picture(charts: Sequence[BarChart]) -> str:
    return pages.render(_TEMPLATES / "report.svg.jinja", charts=charts)


def heading_of(comparison: Comparison) -> str:
    metric = comparison.metric.replace("_", " ").removeprefix(f"{comparison.title.lower()} ")
    return f"{comparison.title}: {' '.join(filter(None, [comparison.split, metric]))}"


def cells(comparison: Comparison) -> list[list[str]]:
    """A header and a row for each setting, without empty columns. Scores are in points."""

    def number(value: float | None, sign: str = "") -> str:
        if value is None:
            return ""
        if comparison.split:
            return f"{100 * value:{sign}.2f}"
        return f"{value:,.{0 if value >= 100 else 1}f}"

    def row(setting: Setting) -> list[str]:
        ours = number(setting.mean) or ("did not learn" if setting.failed else "not run")
        return [
            setting.name,
            number(setting.paper),
            ours + (f" ± {number(setting.spread)}" if setting.spread is not None else ""),
            str(len(setting.values) or ""),
            str(len(setting.failed) or ""),
            number(setting.difference, "+"),
            " to ".join(number(end, "+") for end in setting.interval or ()),
            setting.verdict,
        ]

    header = ["setting", "paper", "ours", "seeds", "failed"]
    header += ["difference", "95% interval", "verdict"]
    columns = zip(header, *map(row, comparison.settings), strict=True)
    return [list(line) for line in zip(*(c for c in columns if any(c[1:])), strict=True)]


def _as_markdown_text(value: object) -> str:
    """Keeps a user's text from being read as Markdown, HTML or the end of a cell."""
    text = re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(value))
    return re.sub(r"[\\`*<>&|~$]|\](?=[(\[])|(?<![^\W_])_|_(?![^\W_])|:(?=//)", r"\\\g<0>", text)


def _render_markdown(**values: object) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"text": _as_markdown_text, "cells": cells, "heading": heading_of}
    return environment.get_template("report.md.jinja").render(**values)
