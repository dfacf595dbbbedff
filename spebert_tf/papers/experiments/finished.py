"""A finished run, read back from its folder."""

import csv
import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.commands import HEADS
from spebert_tf.data.questions.label import Label
from spebert_tf.data.questions.label_set import LabelSet
from spebert_tf.data.questions.match import Match
from spebert_tf.data.questions.number import Number
from spebert_tf.data.questions.separators import read_set
from spebert_tf.data.tables.writing import as_text_cell
from spebert_tf.papers.experiments import intervals
from spebert_tf.runs import outcome
from spebert_tf.runs.config import Config, read_config
from spebert_tf.runs.folder import AGREEMENT, METRICS, METRICS_FILE
from spebert_tf.runs.identity import Key, identity


class RunAnswers(NamedTuple):
    """A head's rows of `eval/<split>.tsv`. Labels are ids."""

    ids: np.ndarray
    gold: np.ndarray
    predicted: np.ndarray
    labels: tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class FinishedRun:
    folder: Path
    config: Config
    metrics: dict[str, Any]
    _answers_read: dict[str, dict[str, RunAnswers]] = dataclasses.field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    @classmethod
    def find(cls, folder: Path) -> "FinishedRun | None":
        config = read_config(folder)
        if config and config.has_questions:
            raise SpebertError(
                f"{folder} answers several questions, whose stored scores cannot be compared. Give "
                "--input_file, and for one question --head."
            )
        if config and config.training and (folder / METRICS_FILE).is_file():
            return cls(folder, config, files.read_json(folder / METRICS_FILE))
        return None

    @classmethod
    def read(cls, folder: Path) -> "FinishedRun":
        if run := cls.find(folder):
            return run
        raise SpebertError(
            f"{folder} holds no finished, evaluated run. Leave it out, or run its command again to "
            "finish it. To compare any models on a labelled file, give --input_file."
        )

    @property
    def seed(self) -> int:
        return int(self.config.settings["seed"])

    @property
    def training(self) -> dict[str, Any]:
        return self.config.training or {}

    @property
    def failure(self) -> str | None:
        """Why its scores are no result, if they are none."""
        return outcome.failure(self.config.command, self.training)

    @functools.cached_property
    def identity(self) -> dict[Key, Any]:
        return identity(self.config)

    @property
    def usual_split(self) -> str:
        return next(split for split in ("cv", "dev", "test", AGREEMENT) if split in self.metrics)

    def usual_metric(self, split: str) -> str:
        """The papers': Pearson for SICK-R, and Spearman for other scores."""
        scores, papers = (
            self._scores(split),
            "pearson" if self.config.name == "sickr" else "spearman",
        )
        order = (scores.get("metric"), "overall", "accuracy", papers)
        return next(name for name in order if name in METRICS and name in scores)

    def _scores(self, split: str) -> dict[str, Any]:
        if split not in self.metrics:
            raise SpebertError(
                f"{self.folder} has no {split} scores. Choose a --split of "
                f"{', '.join(split for split in ('cv', 'dev', 'test') if split in self.metrics)}, "
                "or give --input_file, a labelled file to score the models on."
            )
        return dict(self.metrics[split])

    def score(self, split: str, metric: str) -> float:
        scores = self._scores(split)
        if metric not in scores or metric not in METRICS:
            known = ", ".join(name for name in METRICS if name in scores)
            raise SpebertError(
                f"{self.folder} cannot be compared on {metric}. Choose a --metric of {known}."
            )
        return float(scores[metric])

    def answers(self, split: str) -> dict[str, RunAnswers]:
        """By head. It needs no `model/`, which people delete to save space."""
        if split not in self._answers_read:
            self._answers_read[split] = self._read_answers(split)
        return self._answers_read[split]

    def _read_answers(self, split: str) -> dict[str, RunAnswers]:
        scores, path = self._scores(split), self.folder / "eval" / f"{split}.tsv"
        heads = [head for head in HEADS if f"{head}_examples" in scores] or [self.config.command]
        try:
            with path.open(encoding="utf-8", newline="") as file:
                rows = sorted(csv.DictReader(file, delimiter="\t"), key=lambda row: int(row["id"]))
            return {
                head: _answers([row for row in rows if row.get("head", head) == head], head, scores)
                for head in heads
            }
        except (OSError, KeyError, TypeError, ValueError, csv.Error) as error:
            raise SpebertError(
                f"{path} is missing or damaged ({error}). Evaluate the run again with --do_eval."
            ) from error

    def resampled(self, split: str, metric: str) -> intervals.Resampled:
        score, answers = self.score(split, metric), self.answers(split)

        def deviations(head: str, name: str) -> np.ndarray:
            _, gold, predicted, labels = answers[head]
            kind = LabelSet if gold.ndim == 2 else Label if labels else Number
            question = (Match if name in Match.metrics else kind)(
                labels, positive_label=self.metrics[split].get("positive_label")
            )
            stream = HEADS.index(head) if head in HEADS else 0
            return intervals.resample_score(question, name, gold, predicted, stream)

        if metric != "overall":
            head = head_of(metric)
            name = metric.removeprefix(f"{head}_") if head else metric
            return intervals.Resampled(score, deviations(head or next(iter(answers)), name))
        parts = [
            deviations(head, "accuracy") if own.labels else deviations(head, "pearson") / 2
            for head, own in answers.items()
        ]
        return intervals.Resampled(score, np.mean(parts, axis=0))


def head_of(metric: str) -> str:
    """The task that a multitask score is about. Any other score gives an empty string."""
    return next((head for head in HEADS if metric.startswith(f"{head}_")), "")


def _answers(rows: Sequence[dict[str, str]], head: str, scores: dict[str, Any]) -> RunAnswers:
    if len(rows) != scores.get(f"{head}_examples", scores.get("examples")):
        raise ValueError(f"its rows are not those that {METRICS_FILE} counts")
    columns = [[row[name] for row in rows] for name in ("gold", "prediction")]
    labels = tuple(scores.get("per_class", ()))
    if f"{head}_accuracy" in scores:
        labels = tuple(sorted({*columns[0], *columns[1]}))
    ids = {as_text_cell(label): index for index, label in enumerate(labels)}
    if "micro_f1" in scores:
        gold, predicted = (_label_sets(cells, labels) for cells in columns)
    else:
        gold, predicted = (
            np.array([ids[cell] if labels else float(cell) for cell in cells]) for cells in columns
        )
    return RunAnswers(np.array([int(row["id"]) for row in rows]), gold, predicted, labels)


def _label_sets(cells: Sequence[str], labels: tuple[str, ...]) -> np.ndarray:
    """A cell may have gained the apostrophe that keeps a spreadsheet from running it."""
    plain = (cell[1:] if cell == as_text_cell(cell[1:]) else cell for cell in cells)
    return LabelSet(labels).encode([read_set(cell) for cell in plain])
