"""Checkpoints and finished folds: a folder for each, with checksums, written atomically."""

import dataclasses
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError
from spebert_tf.engine.optimizer import AdamW
from spebert_tf.models.hub.tensors import open_safetensors, save_safetensors
from spebert_tf.models.keras import weights as stored
from spebert_tf.runs import identity
from spebert_tf.runs.config import Config, read_config

_log = logging.getLogger(__name__)
FORMAT_VERSION = 3
_STATE_FILE = "state.json"
_KEPT = 2
Snapshot = dict[str, np.ndarray]
Mark = dict[str, Any]  # Which stage of which run wrote a checkpoint.
_FILE = "outputs.json"


@dataclasses.dataclass
class Progress:
    """All that a stage needs to go on, beside its tensors.

    The schedule, the data order and dropout are functions of the step.
    """

    step: int = 0
    updates: int = 0  # Fewer than the steps only where float16 overflowed.
    loss_scale: float = 1.0
    steps_at_scale: int = 0
    evaluated_step: int = 0
    best_score: float | None = None
    best_step: int = 0
    epochs_since_best: int = 0
    examples: int = 0
    timed_examples: int = 0  # Without the steps that trace a graph.
    seconds: float = 0.0
    shortened_to: int | None = None  # The last step, where a time limit brought it forward.
    mark: Mark | None = None  # Formats 1 and 2 have none.
    final_loss: dict[str, float] | None = None  # A finished fold's; see runs/outcome.py.

    @property
    def examples_per_second(self) -> float:
        return self.timed_examples / self.seconds if self.seconds else 0.0


class Checkpoints:
    """The checkpoints of one stage. Only the chief is `writable`."""

    def __init__(
        self, folder: Path, optimizer: AdamW, *, run: Config | None, writable: bool = True
    ) -> None:
        self._folder = folder
        self._mark = _mark_of(run, folder.name)
        self._writable = writable
        self._groups: dict[str, Mapping[str, tf.Variable]] = {
            "weights": optimizer.variables,
            "first_moments": optimizer.first_moments,
            "second_moments": optimizer.second_moments,
        }

    def save(self, progress: Progress, best: Snapshot | None, *, kept: int = _KEPT) -> None:
        if not self._writable:
            return
        target = self._folder / f"step-{progress.step:09d}"
        progress.mark = self._mark  # A finished fold is saved with it too.
        files.remove_partial(self._folder)
        with files.atomic(target) as scratch:
            scratch.mkdir()
            for name, variables in self._groups.items():  # In turn, to copy a third at a time.
                save_safetensors(scratch / f"{name}.safetensors", snapshot(variables))
            if best is not None:
                save_safetensors(scratch / "best.safetensors", best)
            state = {
                "progress": dataclasses.asdict(progress),
                "sha256": {
                    path.name: files.file_sha256(path) for path in sorted(scratch.iterdir())
                },
            }
            header = {"format_version": FORMAT_VERSION, "fingerprint": files.fingerprint(state)}
            files.write_json(scratch / _STATE_FILE, header | state)
        # Any that are later than this one were found damaged when the stage resumed.
        sound = [path for path in self._newest_first() if path.name <= target.name]
        for path in set(self._newest_first()) - set(sound[:kept]):
            files.remove(path)

    def restore(self) -> tuple[Progress, Snapshot | None] | None:
        """Loads the newest sound checkpoint, and returns its progress and best weights."""
        for folder in self._newest_first():
            try:
                progress = _verified(folder)
            except files.NewerFormatError:
                raise
            except SpebertError as error:
                _log.warning("Passing over the damaged checkpoint %s: %s", folder, error)
                continue
            _check_mark(folder, progress, self._mark)
            for name, variables in self._groups.items():
                path = folder / f"{name}.safetensors"
                with open_safetensors(path) as tensors:
                    named = {key: stored.Weight.as_is(v) for key, v in variables.items()}
                    # The checksums vouch for them, and the loop explains a divergence.
                    stored.assign_strictly(named, tensors, path, any_values=True)
            if not (folder / "best.safetensors").is_file():
                return progress, None
            with open_safetensors(folder / "best.safetensors") as tensors:
                return progress, {name: read() for name, read in tensors.items()}
        return None

    def _newest_first(self) -> list[Path]:
        return sorted(self._folder.glob("step-*"), reverse=True)


def snapshot(variables: Mapping[str, tf.Variable]) -> Snapshot:
    return {name: variable.numpy() for name, variable in variables.items()}


def _verified(folder: Path) -> Progress:
    state = files.read_versioned(folder / _STATE_FILE, FORMAT_VERSION)
    if state.pop("fingerprint", None) != files.fingerprint(state):
        raise SpebertError(f"{_STATE_FILE} does not match its own checksum.")
    for name, expected in state["sha256"].items():
        if not (folder / name).is_file() or files.file_sha256(folder / name) != expected:
            raise SpebertError(f"{name} does not match its checksum.")
    return Progress(**state["progress"])


def _mark_of(run: Config | None, stage: str) -> Mark:
    decisive = identity.identity(run) if run else {}
    return {"stage/": stage} | {"/".join(key): value for key, value in decisive.items()}


def _check_mark(path: Path, progress: Progress, ours: Mark) -> None:
    """A setting that only one of two releases has is no difference."""
    theirs = progress.mark or ours
    for key in theirs | ours:
        section, _, name = key.partition("/")
        is_shared = key in theirs and key in ours
        if theirs.get(key) != ours.get(key) and (is_shared or section != "settings"):
            raise SpebertError(
                f"{path} was written by another run ({identity.describe((section, name))}: "
                f"{theirs.get(key)} there, {ours.get(key)} here). Move it away and run the "
                "command again, or pass --overwrite to start anew."
            )


def save_fold(folder: Path, outputs: Mapping[str, np.ndarray], progress: Progress) -> None:
    """Stores the fold's outputs, and then drops its checkpoints."""
    arrays = {
        name: {"dtype": str(array.dtype), "values": np.where(np.isnan(array), None, array).tolist()}  # type: ignore[call-overload]
        for name, array in outputs.items()
    }
    stored = {
        "format_version": FORMAT_VERSION,
        "progress": dataclasses.asdict(progress),
        "arrays": arrays,
    }
    files.write_json(folder / _FILE, stored)
    for checkpoint in list(folder.glob("step-*")):
        files.remove(checkpoint)


def load_fold(folder: Path) -> tuple[dict[str, np.ndarray], Progress] | None:
    """`folder` is a stage's, in a run's `checkpoints`."""
    if not (folder / _FILE).is_file():
        return None
    stored = files.read_versioned(folder / _FILE, FORMAT_VERSION)
    arrays = {name: np.array(a["values"], a["dtype"]) for name, a in stored["arrays"].items()}
    progress = Progress(**stored["progress"])
    _check_mark(folder, progress, _mark_of(read_config(folder.parents[1]), folder.name))
    return arrays, progress
