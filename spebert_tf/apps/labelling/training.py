"""Runs `spebert train PROJECT` for the page, in a process of its own."""

import contextlib
import importlib.util
import re
import subprocess
import threading
import time
from pathlib import Path
from typing import Any, NamedTuple

from spebert_tf.core import files, processes
from spebert_tf.core.errors import SpebertError
from spebert_tf.runs.config import Config, read_config
from spebert_tf.runs.folder import AGREEMENT, METRICS_FILE
from spebert_tf.trust.assessment import title_of

FORMAT_VERSION = 1  # Of the record of a run's labels.
_LINES_SHOWN = 12
_TOO_FEW = ", but there were too few spot checks to score it on"


class Labels(NamedTuple):
    """What a project's labels were at one moment."""

    labelled: int
    fingerprint: str


class Training:
    """Each start gets the next number in the project's `runs/`, with a log and its `Labels`."""

    def __init__(self, project_folder: Path) -> None:
        self._project_folder = project_folder
        self._runs = project_folder / "runs"
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._started = 0.0
        logs = self._runs.glob("*.log")
        self._number = max((int(log.stem) for log in logs if log.stem.isdecimal()), default=0)

    @property
    def finished(self) -> Path | None:
        """The last run that finished."""
        folders = (self._runs / str(n) for n in range(self._number - self._is_running, 0, -1))
        return next((folder for folder in folders if (folder / METRICS_FILE).is_file()), None)

    @property
    def _is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def start(self, labels: Labels, *, fine_tune: bool) -> None:
        with self._lock:
            if self._is_running:
                raise SpebertError("A model is being trained already.")
            self._runs.mkdir(exist_ok=True)
            folder = self._runs / str(self._number + 1)
            record = {"format_version": FORMAT_VERSION, **labels._asdict()}
            files.write_json(folder.with_suffix(".json"), record)
            flags = [f"--output_dir={folder.absolute()}"]
            flags += [] if fine_tune else ["--fine_tune=false"]  # Long texts choose for themselves.
            command = processes.module_command(
                "spebert_tf", "train", self._project_folder.absolute(), *flags
            )
            with folder.with_suffix(".log").open("wb") as log:
                self._process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env=processes.environment(),
                )
            self._number, self._started = self._number + 1, time.monotonic()

    def stop(self) -> None:
        with self._lock:
            if self._process:
                self._process.kill()
                self._process.wait()

    def status(self, labels: Labels | None = None) -> dict[str, Any]:
        """`state` is none, running, done or failed. `folder` and `score` are of the last model."""
        status: dict[str, Any] = {"can_fine_tune": bool(importlib.util.find_spec("tensorflow"))}
        if not self._number:
            return status | {"state": "none"}
        is_running, latest = self._is_running, self._runs / str(self._number)
        log = latest.with_suffix(".log").read_text(encoding="utf-8", errors="replace")
        status["log"] = log.splitlines()[-_LINES_SHOWN:]
        if folder := self.finished:
            status |= {"folder": str(folder), "score": _score(folder)}
            with contextlib.suppress(SpebertError):  # Without the record, its age is unknown.
                then = files.read_versioned(folder.with_suffix(".json"), FORMAT_VERSION)
                status |= {"labelled": then["labelled"], "is_current": Labels(**then) == labels}
        if is_running:
            return status | {"state": "running", "seconds": round(time.monotonic() - self._started)}
        if folder == latest:
            return status | {"state": "done"}
        error = re.search("^error: (.*)", log, re.MULTILINE)
        return status | {"state": "failed", "error": error[1] if error else "It was stopped."}


def _score(folder: Path) -> str:
    metrics, config = files.read_json(folder / METRICS_FILE), read_config(folder)
    if not (config and config.has_questions):
        return _in_words(metrics, config)
    each = [f"“{name}” {_in_words(own, config)}" for name, own in metrics.items()]
    if all(own.endswith(_TOO_FEW) for own in each):
        each[:-1] = [own.removesuffix(_TOO_FEW) for own in each[:-1]]
    return "; its ".join(each)


def _in_words(metrics: dict[str, Any], config: Config | None) -> str:
    scores = metrics.get("dev") or metrics.get("cv") or metrics[AGREEMENT]
    name = scores["metric"]
    low, high = scores["intervals"][name]
    score = f"{title_of(scores, name)} is {scores[name]:.0%} (between {low:.0%} and {high:.0%})"
    # With many chosen rows, a share of them is held out as the dev rows.
    has_share = not config or (config.recipe or {}).get("dev_share")
    on_sample = "dev" in metrics and ("cv" in metrics or AGREEMENT in metrics or not has_share)
    return score + ("" if on_sample else _TOO_FEW)
