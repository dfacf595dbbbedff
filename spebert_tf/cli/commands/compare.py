"""Compares runs. Those that differ only in --seed form a setting; the first is the baseline."""

import dataclasses
import json
import logging
from pathlib import Path

from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.options import Options, option

ARGUMENTS = "RUN..."
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class CompareFlags(Options):
    split: str | None = option(
        None, "What to compare on. Default: cv, else dev.", choices=("dev", "test", "cv")
    )
    metric: str | None = option(
        None, "A score of metrics.json. Default: accuracy, spearman (pearson for sickr) or overall."
    )
    json: bool = option(False, "Print JSON, with scores as fractions.")
    output_dir: str | None = option(None, "Also write report.html, report.md and report.json here.")


def run(flags: CompareFlags, folders: list[str]) -> None:
    if not folders:
        raise SpebertError("Give the folders of finished runs, the baseline's first.")
    from spebert_tf.cli.scores import print_report
    from spebert_tf.papers.experiments import cases, comparison
    from spebert_tf.papers.experiments.finished import FinishedRun
    from spebert_tf.papers.experiments.report import TableReport

    distinct = {
        Path(folder).expanduser().resolve(): Path(folder).expanduser() for folder in folders
    }
    runs = [FinishedRun.read(folder) for folder in distinct.values()]
    groups = comparison.group_runs(runs)
    split = flags.split or runs[0].usual_split
    compared = comparison.compare(
        runs[0].config.name, groups, split, flags.metric or runs[0].usual_metric(split)
    )
    report = TableReport(f"Runs on {compared.title}", "", [compared])
    if flags.output_dir:
        baseline, *others = groups
        examples = (
            cases.find_cases(name, (baseline, name), [groups[baseline], groups[name]], split)
            for name in others
        )
        report = dataclasses.replace(report, cases=list(filter(None, examples)))
        report.write(Path(flags.output_dir))
        _log.info("Report: %s", Path(flags.output_dir) / "report.html")
    if not flags.json:
        print_report(report)
        return
    for warning in compared.warnings:
        _log.warning("%s", warning)
    settings = [
        {
            "name": s.name,
            "mean": s.mean,
            "difference": s.difference or 0.0,
            "interval": s.interval or (0.0, 0.0),
            "spread": s.spread,
            "seeds": s.values,
        }
        for s in compared.settings
    ]
    print(
        json.dumps(
            {
                "split": split,
                "metric": compared.metric,
                "settings": settings,
                "warnings": compared.warnings,
            }
        )
    )
