#!/usr/bin/env python3
"""Writes docs/results.md and its plot from the reports in docs/results/; --print only prints.

To add a result, copy a report.json of `spebert reproduce` to docs/results/ENCODER-TABLE-NAME.json.
"""

import dataclasses
import sys
from pathlib import Path

from spebert_tf.core import files
from spebert_tf.experiments import charts
from spebert_tf.experiments.report import Report

DOCS = Path(__file__).parents[1] / "docs"
PLOTTED = "tiny-5-*.json"
OPENING = """\
# Results

<!-- Written by tools/results_page.py from results/*.json, which hold each score and command. -->

Our runs beside the papers' figures. Scores are in points, as the mean ± the standard deviation over
seeds; a difference is from the first row. [Experiments](experiments.md) explains the intervals. No
setting was chosen for one row and not for the others, and no seed was left out.

The papers used BERT-base, so for `tiny` compare the differences and not the scores. We parsed with
spaCy, and SpeBERT's authors with Stanford's parser. The Quora training file was a 10% cut.

Our BERT-base runs on STS-B fall short of the paper's by one to three points, with and without
parts, and we have not established why. One known difference is that the paper builds on BERT's own
optimiser, which omits Adam's bias correction and so takes steps at least 1.5 times as large
throughout a run this short.

![Each setting's gain over plain BERT-Tiny](results/gains.png)

"""


def page() -> str:
    sections = []
    for path in sorted((DOCS / "results").glob("*.json")):
        report = Report.read(path)
        columns = ", ".join(dict.fromkeys(found.title for found in report.comparisons))
        title = f"{report.title} ({path.name.partition('-')[0]}: {columns})"
        sections.append(dataclasses.replace(report, title=title).markdown(level=2))
    return OPENING + "".join(sections).rstrip() + "\n"


def main() -> None:
    if "--print" in sys.argv:
        print(page(), end="")
        return
    files.write_text(DOCS / "results.md", page())
    reports = map(Report.read, sorted((DOCS / "results").glob(PLOTTED)))
    plotted = [
        found for report in reports for found in report.comparisons if charts.can_plot(found)
    ]
    (DOCS / "results" / "gains.png").write_bytes(charts.gains(plotted))


if __name__ == "__main__":
    main()
