"""Says which model is better, by how much, and what got worse. The first is the baseline.

With --input_file, a MODEL is a run, an export, a hub name, or column:NAME for predictions that the
file holds. Without it, runs are compared by the scores that they stored, and those that differ only
in --seed form a setting.
"""

import dataclasses
import json
import logging
from pathlib import Path

from spebert_tf.apps.comparison import api, page
from spebert_tf.apps.comparison.entrants import COLUMN
from spebert_tf.apps.comparison.settings import CompareSettings
from spebert_tf.cli.scores import print_comparison, print_question, print_report
from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.options import option

ARGUMENTS = "MODEL..."
_log = logging.getLogger(__name__)
_FOR_STORED_SCORES = {"split", "metric", "json", "output_dir"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class CompareFlags(CompareSettings):
    input_file: str | None = option(None, "A labelled table or project; - is standard input.")
    fail_if_worse: bool = option(
        False, "Exit with status 1 if a model loses beyond noise, overall or for a label."
    )
    split: str | None = option(
        None,
        "Without --input_file: the stored scores to compare. Default: cv, else dev.",
        choices=("dev", "test", "cv"),
    )
    json: bool = option(False, "Print JSON, with scores as fractions.")
    output_dir: str | None = option(None, "Also write report.html and report.json here.")


def run(flags: CompareFlags, models: list[str]) -> int:
    if not models:
        raise SpebertError("Give the models to compare, the baseline first.")
    if flags.input_file:
        return _on_a_file(flags, flags.input_file, models)
    needy = [f"--{name}" for name in sorted(flags.asked() - _FOR_STORED_SCORES)]
    needy += [model for model in models if model.startswith(COLUMN)]
    if needy:
        raise SpebertError(f"{needy[0]} needs --input_file, a table with texts and their labels.")
    _by_stored_scores(flags, models)
    return 0


def _on_a_file(flags: CompareFlags, input_file: str, models: list[str]) -> int:
    if flags.split:
        raise SpebertError("--split is for the scores that runs stored. Drop it, or --input_file.")
    if flags.fail_if_worse and len(models) < 2:
        raise SpebertError("--fail_if_worse needs a baseline and another model.")
    each = api.compare_each(models, input_file, flags)
    results = {name: matchup.to_json() for name, matchup in each.items()}
    if flags.output_dir:
        page.write_each(each, Path(flags.output_dir, "report.html"))
        files.write_json(Path(flags.output_dir, "report.json"), results.get("", results))
        _log.info("Report: %s", Path(flags.output_dir, "report.html"))
    if flags.json:
        for warning in dict.fromkeys(w for result in results.values() for w in result["warnings"]):
            _log.warning("%s", warning)
        print(json.dumps(results.get("", results)))
    for name, result in () if flags.json else results.items():
        if name:
            print_question(name)
        print_comparison(result)
    return int(flags.fail_if_worse and any(result["worse"] for result in results.values()))


def _by_stored_scores(flags: CompareFlags, folders: list[str]) -> None:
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
            "difference": 0.0 if is_zero else s.difference,
            "interval": (0.0, 0.0) if is_zero else s.interval,
            "spread": s.spread,
            "seeds": s.values,
            "failed": s.failed,
        }
        for s in compared.settings
        for is_zero in [s is compared.settings[0] and s.mean is not None]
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
