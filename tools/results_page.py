#!/usr/bin/env python3
"""Writes docs/results.md and its plot from the reports in docs/results/; --print only prints.

To add a result, copy the report.json of `spebert reproduce` there. A file named
ENCODER-TABLE-NAME.json becomes a section. The files in base/ set SpeBERT against BERT on BERT-base,
and become the rows of one table. Those in stsb/ and controls/ are from `spebert compare`, and are
named by the prose, which is in results.md.jinja, beside this script.
"""

import dataclasses
import shlex
import sys
from pathlib import Path

import jinja2

from spebert_tf.cli import flags
from spebert_tf.core import files
from spebert_tf.core.settings.commands import COMMAND_SETTINGS
from spebert_tf.papers.experiments import tables
from spebert_tf.papers.experiments.comparison import Comparison, Setting
from spebert_tf.papers.experiments.report import TableReport, gains, heading_of, picture

TOOLS = Path(__file__).parent
DOCS = TOOLS.parent / "docs"
PLOTTED = "tiny-5-*.json"
CHOSEN_BY_TABLE = ("task", "bert_model", "fusion")
DEPARTURES = {
    "num_train_epochs": "{:g} of 3 epochs",
    "max_folds": "{} of 10 folds",
    "mixed_precision": "{}",
    "adam_bias_correction": "bias correction",
}


def reports(pattern: str) -> list[TableReport]:
    return [TableReport.read(path) for path in sorted((DOCS / "results").glob(pattern))]


def sections(pattern: str) -> str:
    shown = []
    for report in reports(pattern):
        columns = ", ".join(dict.fromkeys(each.title for each in report.comparisons))
        shown.append(dataclasses.replace(report, title=f"{report.title} ({columns})"))
    return "".join(report.markdown(level=3) for report in shown).rstrip()


def departures(setting: Setting) -> list[str]:
    """Every flag by which a run departs from the defaults, which are the paper's settings."""
    _, command, *words = shlex.split(setting.command or "")
    kind = COMMAND_SETTINGS[command]
    own, usual = flags.parse(kind, words)[0], kind()
    marks = []
    for name in kind.decisive():
        value, default = getattr(own, name), getattr(usual, name)
        if name not in CHOSEN_BY_TABLE and (value or None) != (default or None):
            marks.append(DEPARTURES.get(name, f"`--{name}={{}}`").format(value))
    return marks


def bert_and_spebert(comparison: Comparison) -> Comparison:
    """Table 5 names SpeBERT by its fusion."""
    default = "wmean" if comparison.metric == "accuracy" else "concat"
    kept = [row for row in comparison.settings if row.name in ("BERT", "SpeBERT", default)]
    return dataclasses.replace(comparison, settings=kept)


def points(score: float | None) -> str:
    return "not run" if score is None else f"{100 * score:.2f}"


def gain(setting: Setting) -> str:
    if not setting.interval or setting.difference is None:
        return ""
    low, high = (100 * end for end in setting.interval)
    return f"{100 * setting.difference:+.2f} ({low:+.2f} to {high:+.2f})"


def base_row(comparison: Comparison) -> list[str]:
    bert, spebert = comparison.settings
    scores = (bert.paper, bert.mean, spebert.paper, spebert.mean)
    marks = departures(bert) if bert.command else []
    return [heading_of(comparison), *map(points, scores), gain(spebert), ", ".join(marks)]


def without_and_with_parts(name: str) -> str:
    plain, parts = (
        TableReport.read(DOCS / "results" / "stsb" / f"{name}.json").comparisons[0].settings
    )
    return f"{points(plain.mean)} | {points(parts.mean)} | {gain(parts)}"


def with_control(name: str) -> str:
    """The cells of runs without parts, with parts and with all tokens, in that order."""
    settings = (
        TableReport.read(DOCS / "results" / "controls" / f"{name}.json").comparisons[0].settings
    )
    scores = [f"{points(each.mean)} ± {points(each.spread)}" for each in settings]
    return " | ".join([str(len(settings[0].values)), *scores, *map(gain, settings[1:])])


def distance(comparison: Comparison) -> tuple[int, int]:
    """From the paper's row: the scores that are missing, and then the departures."""
    missing = sum(setting.mean is None for setting in comparison.settings)
    return missing, len(departures(comparison.settings[0]))


def table_4(measured: list[Comparison]) -> list[Comparison]:
    """For each data set, the runs that are nearest to the paper's settings."""
    grid, rows = tables.GRIDS["4"], []
    for column in grid.columns:
        own = [c for c in measured if (c.title, c.split) == (column.title, column.split)]
        papers = [
            Setting(row.name, {}, paper=tables.paper_figure(grid, row, column, "base"))
            for row in grid.rows
        ]
        empty = Comparison(column.title, column.metric, column.split, papers)
        rows.append(min(own, key=distance, default=empty))
    return rows


def in_paper(table: str, title: str, encoder: str) -> list[float]:
    """A column of the paper's own table."""
    grid = tables.GRIDS[table]
    column = next(column for column in grid.columns if column.title == title)
    return [tables.paper_figure(grid, row, column, encoder) or 0.0 for row in grid.rows]


def page() -> str:
    pairs = [bert_and_spebert(c) for report in reports("base/*.json") for c in report.comparisons]
    controls = [c for report in reports("controls/*.json") for c in report.comparisons]
    template = jinja2.Template(
        (TOOLS / "results.md.jinja").read_text(),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    first = table_4(pairs)
    bert, spebert = in_paper("4", "STS-B", "large")
    millions = round(in_paper("7", "STS-B", "large")[1] / 1e6)
    standard, frozen = in_paper("speedy4", "Sentiment", "base")

    def from_paper(title: str, row: int) -> str:
        ours = next(each for each in first if each.title == title).settings[row].mean or 0.0
        gap = 100 * (ours - in_paper("4", title, "base")[row])
        return f"{abs(gap):.1f} {'above' if gap > 0 else 'below'}"

    return str(
        template.render(
            table_4=list(map(base_row, first)),
            others=sorted(base_row(each) for each in pairs if each not in first),
            made_with=TableReport("", "", pairs + controls).made_with,
            speedy=reports("base-speedy5-all.json")[0].comparisons,
            shortened=reports("base-speedy5-short.json")[0].comparisons,
            large={"bert": bert, "spebert": spebert, "millions": millions},
            papers_speed_up=f"{frozen / standard:g}",
            from_paper=from_paper,
            gain=gain,
            points=points,
            sections=sections,
            with_control=with_control,
            stsb=without_and_with_parts,
        )
    )


def main() -> None:
    if "--print" in sys.argv:
        print(page(), end="")
        return
    files.write_text(DOCS / "results.md", page())
    plotted = [comparison for report in reports(PLOTTED) for comparison in report.comparisons]
    files.write_text(DOCS / "results" / "gains.svg", picture(gains(plotted)))


if __name__ == "__main__":
    main()
