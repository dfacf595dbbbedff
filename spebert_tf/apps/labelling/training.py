"""Runs `spebert train PROJECT` for the page, in a process of its own."""

import importlib.util
import re
import subprocess
import threading
import time
from pathlib import Path
from typing import Any

from spebert_tf.core import files, processes
from spebert_tf.core.errors import SpebertError
from spebert_tf.runs.config import read_config
from spebert_tf.runs.folder import METRICS_FILE, REPORT_FILE
from spebert_tf.trust.assessment import title_of

_LINES_SHOWN = 12


class Training:
    """Each start gets the next number in the project's `runs/`, and a log beside it."""

    def __init__(self, project_folder: Path) -> None:
        self._project_folder = project_folder
        self._runs = project_folder / "runs"
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._started = 0.0
        logs = self._runs.glob("*.log")
        self._number = max((int(log.stem) for log in logs if log.stem.isdecimal()), default=0)

    @property
    def folder(self) -> Path:
        return self._runs / str(self._number)

    @property
    def report(self) -> Path:
        return self.folder / REPORT_FILE

    @property
    def _is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def start(self, *, fine_tune: bool) -> None:
        with self._lock:
            if self._is_running:
                raise SpebertError("A model is being trained already.")
            self._runs.mkdir(exist_ok=True)
            self._number, self._started = self._number + 1, time.monotonic()
            flags = [f"--output_dir={self.folder.absolute()}"]
            flags += [] if fine_tune else ["--fine_tune=false"]  # Long texts choose for themselves.
            command = processes.module_command(
                "spebert_tf", "train", self._project_folder.absolute(), *flags
            )
            with self.folder.with_suffix(".log").open("wb") as log:
                self._process = subprocess.Popen(
                    command,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env=processes.environment(),
                )

    def stop(self) -> None:
        with self._lock:
            if self._process:
                self._process.kill()
                self._process.wait()

    def status(self) -> dict[str, Any]:
        """`state` is none, running, done or failed."""
        status = {"state": "none", "can_fine_tune": bool(importlib.util.find_spec("tensorflow"))}
        if not self._number:
            return status
        is_running = self._is_running
        log = self.folder.with_suffix(".log").read_text(encoding="utf-8", errors="replace")
        status |= {"folder": str(self.folder), "log": log.splitlines()[-_LINES_SHOWN:]}
        if is_running:
            return status | {"state": "running", "seconds": round(time.monotonic() - self._started)}
        if not (self.folder / METRICS_FILE).is_file():
            error = re.search("^error: (.*)", log, re.MULTILINE)
            return status | {"state": "failed", "error": error[1] if error else "It was stopped."}
        metrics = files.read_json(self.folder / METRICS_FILE)
        scores = metrics.get("dev") or metrics["cv"]
        name = scores["metric"]
        low, high = scores["intervals"][name]
        score = f"{title_of(scores, name)} is {scores[name]:.0%} (between {low:.0%} and {high:.0%})"
        config = read_config(self.folder)
        # With many chosen rows, a share of them is held out as the dev rows.
        on_sample = "dev" in metrics and config and not (config.recipe or {}).get("dev_share")
        caveat = "" if on_sample else ", but there were too few spot checks to score it on"
        return status | {"state": "done", "score": score + caveat}
