#!/usr/bin/env python3
"""Writes docs/results.md and its plot from the reports in docs/results/; --print only prints.

To add a result, copy the report.json of `spebert reproduce` there. A file named
ENCODER-TABLE-NAME.json becomes a section. The files in base/ set SpeBERT against BERT on BERT-base,
and become the rows of one table. The prose is in results.md.jinja, beside this script.
"""

import dataclasses
import shlex
import sys
from pathlib import Path

import jinja2

from spebert_tf.core import files
from spebert_tf.experiments import charts
from spebert_tf.experiments.comparison import Comparison, Setting
from spebert_tf.experiments.report import Report, heading_of

TOOLS = Path(__file__).parent
DOCS = TOOLS.parent / "docs"
PLOTTED = "tiny-5-*.json"


def reports(pattern: str) -> list[Report]:
    return [Report.read(path) for path in sorted((DOCS / "results").glob(pattern))]


def sections(encoder: str) -> str:
    shown = []
    for report in reports(f"{encoder}-*.json"):
        columns = ", ".join(dict.fromkeys(found.title for found in report.comparisons))
        shown.append(dataclasses.replace(report, title=f"{report.title} ({columns})"))
    return "".join(report.markdown(level=3) for report in shown).rstrip()


def flags_of(setting: Setting) -> dict[str, str]:
    return dict(word[2:].split("=", 1) for word in shlex.split(setting.command or "")[2:])


def bert_and_spebert(found: Comparison) -> Comparison:
    """Table 5 names SpeBERT by its fusion."""
    default = "wmean" if found.metric == "accuracy" else "concat"
    kept = [row for row in found.settings if row.name in ("BERT", "SpeBERT", default)]
    return dataclasses.replace(found, settings=kept)


def base_row(found: Comparison) -> list[str]:
    bert, spebert = found.settings
    flags = flags_of(bert)
    gain = ""
    if spebert.interval and spebert.difference is not None:
        low, high = (100 * end for end in spebert.interval)
        gain = f"{100 * spebert.difference:+.2f} ({low:+.2f} to {high:+.2f})"
    scores = (bert.paper, bert.mean, spebert.paper, spebert.mean)
    return [
        heading_of(found),
        f"{float(flags.get('num_train_epochs', 3)):g}",
        "off" if flags.get("adam_bias_correction") == "False" else "on",
        flags.get("mixed_precision", "float32"),
        *("not run" if score is None else f"{100 * score:.2f}" for score in scores),
        gain,
    ]


def page() -> str:
    pairs = [bert_and_spebert(c) for report in reports("base/*.json") for c in report.comparisons]
    template = jinja2.Template(
        (TOOLS / "results.md.jinja").read_text(),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    base = Report("", "", sorted(pairs, key=base_row))
    return str(template.render(base=base, base_row=base_row, sections=sections))


def main() -> None:
    if "--print" in sys.argv:
        print(page(), end="")
        return
    files.write_text(DOCS / "results.md", page())
    plotted = [c for report in reports(PLOTTED) for c in report.comparisons if charts.can_plot(c)]
    (DOCS / "results" / "gains.png").write_bytes(charts.gains(plotted))


if __name__ == "__main__":
    main()
