"""Runs the grid of one of the papers' tables and reports it. Training flags go to every run.

--fusion=MODULE:CLASS adds your own layer to a table of SpeBERT's, as one more row.
"""

import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.commands import MultitaskSettings, TaskSettings
from spebert_tf.core.settings.groups import MAX_SEED
from spebert_tf.core.settings.options import option

if TYPE_CHECKING:
    from spebert_tf.papers.experiments.grid import Job

_log = logging.getLogger(__name__)
_MOST_SEEDS = 1000
_NOT_FOR_A_GRID = ("seed", "records_dir", "do_train", "do_eval", "do_predict", "overwrite")


@dataclass(frozen=True, kw_only=True)
class ReproduceFlags(TaskSettings, MultitaskSettings):
    table: str = option(
        "5", "SpeBERT's 1, 4, 5, 6, 7, 8 or 9; or speedy2, speedy3, speedy4 or speedy5."
    )
    seeds: str = option("1-3", "The seeds, as a comma list or a range.")
    task: str | None = option(None, "The tasks, as a comma list. Default: the table's.")
    scores: bool = option(False, "Your files hold scores, not labels. --score_range implies it.")
    head_dropout: float | None = option(
        None, "Dropout before the heads. Default: the paper's.", low=0, high=0.99
    )  # type: ignore[assignment]
    tagger_tokens: int = option(
        0, "Above 0, each new run fits a tagger and can be exported.", low=0
    )
    output_dir: str | None = option("runs", "The folder for the runs' folders and the report.")
    dry_run: bool = option(False, "List the runs and estimate their time.")
    report_only: bool = option(False, "Train nothing, and report the runs that are finished.")


def run(flags: ReproduceFlags) -> None:
    from spebert_tf.cli.scores import print_report
    from spebert_tf.papers.experiments import grid, report, tables

    own = ("table", "seeds", "scores", "output_dir", "dry_run", "report_only", "task")
    shared = {
        o.name: value
        for o in flags.options()
        if o.name not in own and (value := getattr(flags, o.name)) != o.default
    }
    if refused := next((name for name in _NOT_FOR_A_GRID if name in shared), None):
        raise SpebertError(
            f"--{refused} is for a single run. A grid takes --seeds and data files, and skips what "
            "is finished."
        )
    table, root = tables.find_grid(flags.table), Path(flags.output_dir or "runs")
    only = [task.strip() for task in (flags.task or "").split(",") if task.strip()]
    experiment = grid.Experiment(
        table,
        _seeds(flags.seeds),
        shared,
        only,
        scores=flags.scores or bool(flags.score_range),
        root=root,
    )
    if flags.dry_run:
        _list_runs(experiment.jobs)
        return
    name = re.sub(r"[^\w.-]+", "_", f"table-{table}-{Path(experiment.encoder).name}")
    folder = (
        root
        / "reports"
        / f"{name}-{files.fingerprint([shared, only, *['scores'] * flags.scores])[:8]}"
    )
    report.check_folder(folder)
    if not flags.report_only:
        experiment.run()
    result = experiment.report()
    result.write(folder)
    print_report(result)
    print(f"\nReport: {folder / 'report.html'}")


def _seeds(given: str) -> list[int]:
    seeds: list[int] = []
    for item in given.split(","):
        match = re.fullmatch(r"\s*([0-9]{1,10})(?:-([0-9]{1,10}))?\s*", item)
        span = range(int(match[1]), int(match[2] or match[1]) + 1) if match else range(0)
        if not 0 < len(span) <= _MOST_SEEDS or span[-1] > MAX_SEED:
            raise SpebertError(f"--seeds={given} must be a list or a range, such as 1,2,3 or 1-5.")
        seeds += span
    if len(seeds) == 1 and 1 < seeds[0] <= 20:
        _log.info(
            "--seeds=%s is that one seed. For so many seeds, write --seeds=1-%s", given, given
        )
    return list(dict.fromkeys(seeds))


def _list_runs(jobs: "list[Job]") -> None:
    from spebert_tf.cli.scores import printable
    from spebert_tf.papers.experiments.estimates import seconds_for
    from spebert_tf.papers.experiments.finished import FinishedRun

    left = []
    for job in jobs:
        if run := FinishedRun.find(job.folder):
            state = "failed" if run.failure else "finished"
        else:
            left.append(seconds_for(job.plan))
            state = _duration(left[-1])
        print(f"{state:>9}  {printable(job.whole_command)}")
    print(
        f"\n{len(left)} of {len(jobs)} runs are left: roughly {_duration(sum(left))} on this CPU, "
        "and far less on a GPU."
    )


def _duration(seconds: float) -> str:
    return f"{seconds / 3600:.1f} h" if seconds > 5400 else f"{seconds / 60:.1f} min"
