"""Settings side by side on one score: each one's mean over seeds, and its gain over the first."""

import dataclasses
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from spebert_tf.core.errors import SpebertError
from spebert_tf.papers.experiments import intervals
from spebert_tf.papers.experiments.finished import FinishedRun, head_of
from spebert_tf.runs.identity import describe
from spebert_tf.runs.outcome import REMEDY

Groups = Mapping[str, Sequence[FinishedRun]]  # By setting. The first is the baseline.


@dataclasses.dataclass(frozen=True)
class Setting:
    """A row of a comparison. What could not be measured is None."""

    name: str
    values: dict[str, float]  # By seed.
    mean: float | None = None
    spread: float | None = None  # The standard deviation over seeds.
    difference: float | None = None
    interval: Sequence[float] | None = None
    paper: float | None = None
    command: str | None = None  # Without its --seed.
    not_run: Sequence[str] = ()  # The commands of the seeds that are missing.
    failed: Sequence[str] = ()  # The seeds that did not learn. They are not in `values`.

    @property
    def verdict(self) -> str:
        if self.interval is None or self.difference is None:
            return ""
        low, high = self.interval
        return "better" if low > 0 else "worse" if high < 0 else "within noise"


@dataclasses.dataclass(frozen=True)
class Comparison:
    title: str
    metric: str
    split: str | None  # None for a count or a speed, which has no interval.
    settings: Sequence[Setting]
    warnings: Sequence[str] = ()
    # The distinct commits, parsers and hardware of the runs.
    made_with: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Comparison":
        return dataclasses.replace(
            cls(**stored), settings=[Setting(**row) for row in stored["settings"]]
        )


def group_runs(runs: Sequence[FinishedRun]) -> dict[str, list[FinishedRun]]:
    """Runs that differ only in --seed form a setting, which is named by what sets it apart."""
    same_weights: dict[str, str] = {}  # A folder is one encoder, however its path is spelled.
    identities = {}
    for run in runs:
        name = str((run.config.recipe or run.config.settings)["bert_model"])
        name = same_weights.setdefault(run.config.encoder.get("weights", name), name)
        identities[run.folder] = run.identity | {
            ("settings", "bert_model"): name,
            ("settings", "seed"): None,
            ("data", "test"): None,
        }
    keys = dict.fromkeys(key for identity in identities.values() for key in identity)
    differing = [key for key in keys if len({str(i.get(key)) for i in identities.values()}) > 1]
    grouped: dict[tuple[str, ...], list[FinishedRun]] = {}
    for run in runs:
        members = grouped.setdefault(
            tuple(str(identities[run.folder].get(key)) for key in differing), []
        )
        if twin := next((member for member in members if member.seed == run.seed), None):
            raise SpebertError(
                f"{twin.folder} and {run.folder} have the same settings and seed. Give only one."
            )
        members.append(run)
    flags = [key for key in differing if key[0] == "settings"]
    for shown in (flags if differing else [("settings", "fusion")], differing):
        names = [
            " ".join(
                f"{describe(key).removeprefix('--')}={members[0].identity.get(key)}"
                for key in shown
            )
            for members in grouped.values()
        ]
        if len(set(names)) == len(names):
            break
    return dict(zip(names, grouped.values(), strict=True))


def tabulate(
    title: str, metric: str, groups: Groups, value: Callable[[FinishedRun], float]
) -> Comparison:
    """The means and spreads of any figure."""
    settings = []
    for name, runs in groups.items():
        values = {str(run.seed): value(run) for run in sorted(runs, key=lambda run: run.seed)}
        mean = statistics.fmean(values.values()) if values else None
        spread = statistics.stdev(values.values()) if len(values) > 1 else None
        settings.append(Setting(name, values, mean, spread))
    every = [run for runs in groups.values() for run in runs]
    made_with = {
        "commit": [run.config.versions.get("commit") for run in every],
        "parser": [run.identity["parser", ""] for run in every],
        "hardware": [run.training.get("hardware") for run in every],
    }
    distinct = {key: sorted(set(filter(None, values))) for key, values in made_with.items()}
    warnings = []
    if len(distinct["parser"]) > 1:
        warnings.append(
            f"The runs used different parsers ({'; '.join(distinct['parser'])}), so a difference "
            "may be the parser's."
        )
    return Comparison(title, metric, None, settings, warnings, distinct)


def compare(title: str, groups: Groups, split: str, metric: str) -> Comparison:
    """Adds each setting's difference from the first, with its interval.

    A run that did not learn is left out, and named.
    """
    every = [run for runs in groups.values() for run in runs]
    scores = {run.folder: run.score(split, metric) for run in every}
    _check_same_examples(every, split, metric)
    failed = {name: [run for run in runs if run.failure] for name, runs in groups.items()}
    groups = {name: [run for run in runs if not run.failure] for name, runs in groups.items()}
    table = tabulate(title, metric, groups, lambda run: scores[run.folder])
    resampled = [
        [run.resampled(split, metric) for run in sorted(runs, key=lambda run: run.seed)]
        for runs in groups.values()
    ]
    baseline, *others = table.settings
    settings = [baseline]
    for setting, runs in zip(others, resampled[1:], strict=True):
        if baseline.mean is not None and setting.mean is not None:
            same_seeds = list(setting.values) == list(baseline.values)
            setting = dataclasses.replace(
                setting,
                difference=setting.mean - baseline.mean,
                interval=intervals.difference_interval(resampled[0], runs, same_seeds=same_seeds),
            )
        settings.append(setting)
    warnings = list(table.warnings)
    for run in (run for runs in groups.values() for run in runs):
        for name, own in run.answers(split).items():
            is_constant = len(np.unique(own.predicted, axis=0)) == 1 < len(np.unique(own.gold))
            if own.labels and is_constant and name.startswith(head_of(metric)):
                warnings.append(f"The run {run.folder.name} predicts one class for every row.")
    if any(s.interval and min(len(s.values), len(baseline.values)) == 1 for s in settings):
        warnings.append(
            "With one seed, an interval leaves out the variation between seeds, and is too narrow."
        )
    settings = [
        dataclasses.replace(setting, failed=[str(run.seed) for run in failed[setting.name]])
        for setting in settings
    ]
    warnings += [
        f"{title}: {name} did not learn with seed {run.seed}, and is left out: {run.failure}."
        for name, runs in failed.items()
        for run in runs
    ]
    if any(failed.values()):
        warnings.append(f"A mean is of the seeds that learnt, so report the failures too. {REMEDY}")
    return dataclasses.replace(table, split=split, settings=settings, warnings=warnings)


def _check_same_examples(runs: Sequence[FinishedRun], split: str, metric: str) -> None:
    head = head_of(metric)

    def examples(run: FinishedRun) -> tuple[object, ...]:
        held_out = split == "cv" or (run.config.command == "train" and split not in run.config.data)
        source = "train" if held_out else split
        checksums = {
            key: value
            for key, value in run.config.data.items()
            if key.startswith(head) and key.endswith(source)
        }
        return checksums, [
            a.ids.tolist() for name, a in run.answers(split).items() if name.startswith(head)
        ]

    expected = examples(runs[0]) if runs else None
    for run in runs[1:]:
        if examples(run) != expected:
            raise SpebertError(
                f"{runs[0].folder} and {run.folder} were scored on different {split} data, so "
                "their scores cannot be compared. Give --input_file, a labelled file to score them "
                "on, or runs with the same data, --data_seed and folds."
            )
