"""Plans, runs and reports a table's grid."""

import contextlib
import dataclasses
import gc
import logging
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.commands import COMMAND_SETTINGS, HEADS, MultitaskSettings
from spebert_tf.core.settings.options import is_class_name
from spebert_tf.data import tasks
from spebert_tf.papers.api import train_as_in_paper, warn_if_failed
from spebert_tf.papers.experiments import cases, comparison, tables
from spebert_tf.papers.experiments.comparison import Comparison, Setting
from spebert_tf.papers.experiments.finished import FinishedRun
from spebert_tf.papers.experiments.report import TableReport
from spebert_tf.papers.spebert.plan import plan_task
from spebert_tf.papers.speedy.plan import plan_multitask
from spebert_tf.recipes.plan import Plan

_log = logging.getLogger(__name__)
_ENGLISH_ONLY = ("tiny", "minilm", "large")


class Job(NamedTuple):
    """One run. Cells that mean the same settings share it."""

    plan: Plan[Any]
    settings: Any
    command: str  # Without its --seed.

    @property
    def folder(self) -> Path:
        return Path(self.settings.output_dir)

    @property
    def whole_command(self) -> str:
        command = f"{self.command} --seed={self.settings.seed}"
        if self.folder == self.plan.folder:
            return command
        return f"{command} {shlex.quote(f'--output_dir={self.folder}')}"


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Keeps the description of the data from being logged once for each cell."""
    logger = logging.getLogger("spebert_tf")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


class Experiment:
    """A grid, planned for some seeds.

    Args:
        table: a key of `tables.GRIDS`.
        seeds: each cell is run once for each.
        shared: the settings that every run gets, by name. A user's own fusion is instead one more
            row of a table of SpeBERT's.
        only: the tasks whose columns are wanted. Empty means all.
        scores: the user's own files hold scores.
        root: where the runs' folders lie.
    """

    def __init__(
        self,
        table: str,
        seeds: Sequence[int],
        shared: Mapping[str, object],
        only: Sequence[str],
        *,
        scores: bool,
        root: Path,
    ) -> None:
        self.grid = tables.GRIDS[table]
        self._shared = {name: value for name, value in shared.items() if name != "task"}
        self._own_row = None
        if is_class_name(str(shared.get("fusion"))) and self.grid.columns[0].task != "multitask":
            self._own_row = str(self._shared.pop("fusion"))
            row = tables.PaperRow(self._own_row, {"fusion": self._own_row})
            self.grid = self.grid._replace(rows=[*self.grid.rows, row])
        self._scores = scores
        self._root = root
        self._seeds = seeds
        self._jobs: dict[tuple[str, int], Job] = {}
        self.encoder = str(shared.get("bert_model", "base"))
        self.columns = self._columns(table, only)
        self._cells = {
            (index, row.name): [self._job(column, row, seed) for seed in seeds]
            for index, column in enumerate(self.columns)
            for row in self.grid.rows
        }
        self.columns = [
            _scorable(column, self._cells[index, self.grid.rows[0].name][0].plan)
            for index, column in enumerate(self.columns)
        ]

    def _columns(self, table: str, only: Sequence[str]) -> list[tables.Column]:
        usual = list(self.grid.columns)
        if usual[0].task == "multitask":
            if only:
                raise SpebertError(
                    f"--table={table} is on Speedy SBERT's three tasks. Drop --task."
                )
            heads = {name.strip().lower() for name in str(self._shared.get("heads", "")).split(",")}
            wanted = [c for c in usual if c.metric == "overall" or c.title.lower() in heads]
            return wanted if "heads" in self._shared and wanted else usual
        if "train_file" in self._shared:
            if only:
                raise SpebertError("Give either --task or --train_file, and not both.")
            return self._like(usual, Path(str(self._shared["train_file"])).name, "", self._scores)
        columns = []
        for task in map(tasks.find_task, only):
            own = [column for column in usual if column.task == task.name]
            columns += own or self._like(usual, task.name, task.name, bool(task.score_range))
        return columns or [
            c for c in usual if c.task != "stsb_zh" or self.encoder not in _ENGLISH_ONLY
        ]

    def _like(
        self, usual: Sequence[tables.Column], title: str, task: str, scores: bool
    ) -> list[tables.Column]:
        """The table's columns for data that the paper did not use."""
        if usual[0].split is None:
            return [usual[0]._replace(title=title, task=task)]
        split = "dev" if usual[0].split == "dev" else "test"
        if scores:
            return [tables.Column(title, task, split, "pearson" if task == "sickr" else "spearman")]
        metrics = dict.fromkeys(c.metric for c in usual if c.metric not in ("pearson", "spearman"))
        return [tables.Column(title, task, split, metric) for metric in metrics]

    def _job(self, column: tables.Column, row: tables.PaperRow, seed: int) -> Job:
        task = tasks.TASKS.get(column.task)
        scores = bool(task.score_range) if task else self._scores
        command = (
            "multitask" if column.task == "multitask" else "similarity" if scores else "classifier"
        )
        kind = COMMAND_SETTINGS[command]
        own = {"task": task and task.name, "heads": column.heads, **row.changes}
        own = {name: value for name, value in own.items() if value is not None}
        known = {option.name for option in kind.options()}
        for name in self._shared:
            if (name in own and name != "heads") or name not in known:
                raise SpebertError(
                    f"--{name} does not go with this table, whose runs set it or have no use for "
                    "it."
                )
        others = tuple(f"{head}_" for head in HEADS if column.heads not in (None, head))
        given = {k: v for k, v in self._shared.items() if not k.startswith(others)} | own
        if task and task.language == "zh" and self.encoder == "base":
            given["bert_model"] = "chinese"
        line = shlex.join(
            ["spebert", command, *(f"--{name}={value}" for name, value in given.items())]
        )
        if (line, seed) not in self._jobs:
            # The tagger changes no score. One parser serves every run: the first one's.
            parser = next(
                (j.plan.spec.parser.name for j in self._jobs.values() if j.plan.spec.parser), "auto"
            )
            usual = {"tagger_tokens": 0, "parser": parser.replace("conllu", "auto"), "seed": seed}
            settings: Any = kind(**usual | given)  # type: ignore[arg-type]
            with quietly():
                plan = (
                    plan_multitask(settings)
                    if isinstance(settings, MultitaskSettings)
                    else plan_task(settings)
                )
            first = next(
                (j.plan for j in self._jobs.values() if j.plan.config.data == plan.config.data),
                plan,
            )
            # One copy of the data will do.
            plan = dataclasses.replace(plan, datasets=first.datasets, encoder=first.encoder)
            settings = dataclasses.replace(settings, output_dir=self._root / plan.folder.name)
            twins = (job for job in self._jobs.values() if job.plan.folder == plan.folder)
            self._jobs[line, seed] = next(twins, Job(plan, settings, line))
        return self._jobs[line, seed]

    @property
    def jobs(self) -> list[Job]:
        """The runs to make, seed by seed, so that a grid that is stopped early has whole rows."""
        if self.columns[0].metric == "parameters":
            return []
        ordered = (
            jobs[index] for index in range(len(self._seeds)) for jobs in self._cells.values()
        )
        return list({job.folder: job for job in ordered}.values())

    def run(self) -> None:
        """Skips finished runs, and resumes one that was interrupted."""
        waiting = [job for job in self.jobs if not FinishedRun.find(job.folder)]
        _log.info(
            "%d runs, of which %d are finished", len(self.jobs), len(self.jobs) - len(waiting)
        )
        for number, job in enumerate(waiting, 1):
            _log.info("\nRun %d of %d: %s", number, len(waiting), job.whole_command)
            warn_if_failed(train_as_in_paper(job.settings))
            gc.collect()  # A model is full of cycles, and the next one needs its memory.

    def report(self) -> TableReport:
        """Of the runs that are finished. The other cells say that they were not run."""
        comparisons, examples = [], {}
        own_data = any(
            name.endswith(("train_file", "dev_file", "test_file", "heads")) for name in self._shared
        )
        for index, column in enumerate(self.columns):
            jobs = {row.name: self._cells[index, row.name] for row in self.grid.rows}
            groups = {
                name: [run for job in own if (run := FinishedRun.find(job.folder))]
                for name, own in jobs.items()
            }
            first = next(iter(jobs.values()))[0]
            compared = _measured(column, jobs, groups)
            settings = [
                dataclasses.replace(
                    setting,
                    paper=None
                    if own_data
                    else tables.paper_figure(self.grid, row, column, self.encoder),
                    command=jobs[row.name][0].command,
                    not_run=[
                        job.whole_command
                        for job in jobs[row.name]
                        if self.jobs
                        and str(job.settings.seed) not in (*setting.values, *setting.failed)
                    ],
                )
                for setting, row in zip(compared.settings, self.grid.rows, strict=True)
            ]
            comparisons.append(dataclasses.replace(compared, settings=settings))
            if column.split and column.title not in examples:
                baseline, *others = jobs
                default = "concat" if first.plan.config.command == "similarity" else "wmean"
                other = self._own_row or (default if default in others else others[0])
                names = (baseline, other)
                with quietly():
                    examples[column.title] = cases.find_cases(
                        column.title, names, [groups[n] for n in names], column.split
                    )
        shown = [f"--{name}={value}" for name, value in self._shared.items()]
        paper = "BERT-large" if self.encoder == "large" else "BERT-base"
        notes = [self.grid.note, f"Every run has {shlex.join(shown)}." if shown else ""]
        if any(setting.paper for compared in comparisons for setting in compared.settings):
            notes.append(f"The paper's figures are for {paper}.")
            if self._departs_from_papers_optimiser():
                notes.append("To train with the paper's optimiser, add --noadam_bias_correction.")
        return TableReport(
            self.grid.title,
            " ".join(filter(None, notes)),
            comparisons,
            list(filter(None, examples.values())),
        )

    def _departs_from_papers_optimiser(self) -> bool:
        """SpeBERT's authors trained without Adam's bias correction."""
        scored = any(column.split and column.task != "multitask" for column in self.columns)
        return scored and any(job.plan.settings.adam_bias_correction for job in self._jobs.values())


def _scorable(column: tables.Column, plan: Plan[Any]) -> tables.Column:
    """The column on its own split if the data has that, else on one that it has."""
    if column.split is None:
        return column
    splits = next(iter(plan.datasets.values())).splits
    labelled = [
        name
        for name in (column.split, "dev", "test")
        if name in splits and any(e.answer is not None for e in splits[name].examples)
    ]
    if getattr(plan.settings, "num_folds", 1) > 1:
        return column._replace(split="cv")
    if not labelled:
        raise SpebertError(
            "There is nothing to score the runs on. Give --dev_file or a --dev_share."
        )
    return column._replace(split=labelled[0])


def _measured(
    column: tables.Column, jobs: Mapping[str, Sequence[Job]], groups: comparison.Groups
) -> Comparison:
    if column.split:
        return comparison.compare(column.title, groups, column.split, column.metric)
    if column.metric == "parameters":
        from spebert_tf.models.keras.model import SentenceModel

        counts = {
            name: SentenceModel(job.plan.spec, job.plan.encoder.vocabulary).parameter_count()
            for name, (job, *_) in jobs.items()
        }
        return Comparison(
            column.title,
            column.metric,
            None,
            [Setting(name, {}, count) for name, count in counts.items()],
        )

    def of_first_stage(run: FinishedRun) -> float:
        return float(next(iter(run.training["stages"].values()))[column.metric])

    return comparison.tabulate(column.title, column.metric, groups, of_first_stage)
