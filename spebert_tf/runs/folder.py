"""A run's folder: who may write to it, and which files are ours."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError, some
from spebert_tf.core.settings.groups import RunSettings
from spebert_tf.data.questions.label import positive_class
from spebert_tf.runs import identity
from spebert_tf.runs.config import CONFIG_FILE, Config, current_versions, read_config

_log = logging.getLogger(__name__)
METRICS_FILE = "metrics.json"
REPORT_FILE = "report.html"
COMPARISON_FILE = "comparison.html"  # With the model that the run went on from.
SUSPECTS_FILE = "suspect_labels.csv"
TRAINING_ROWS_FILE = "training_rows.npz"
RECORDS_FOLDER = "records.partial"  # Those of `train`, which hold its texts, until it ends.
ESTIMATOR_MARK = ".estimator"  # In a run that the estimator's next fit may replace.
# Keys of metrics.json: our model's scores against a machine's labels, and the machine's own.
AGREEMENT, MACHINE = "agreement", "machine"
METRICS = (
    "accuracy", "macro_f1", "micro_f1", "precision", "recall", "f1", "pearson", "spearman",
    "recall_at_1", "mrr_at_10", "ndcg_at_10",
    "sentiment_accuracy", "paraphrase_accuracy", "similarity_pearson", "overall",
)  # fmt: skip
_CHECKPOINTS = tuple(
    f"checkpoints/*/{name}"
    for name in ("step-*", "outputs.json", "encoder.safetensors", "vectors.safetensors")
)
# In the order of removal: a model folder stops being one before it loses its weights.
_OURS = (
    METRICS_FILE, "eval_results.txt", "test_results.tsv", "predictions.tsv",
    "eval/dev.tsv", "eval/test.tsv", "eval/cv.tsv", "eval/agreement.tsv",
    REPORT_FILE, SUSPECTS_FILE, ESTIMATOR_MARK, TRAINING_ROWS_FILE, COMPARISON_FILE,
    "model/model.json", "model/model.safetensors", "model/vocab.txt", "model/tokenizer.json",
    "model/references.npy", "model/seen.npz", RECORDS_FOLDER,
    *_CHECKPOINTS, "tensorboard/events.out.tfevents.*", "tensorboard/projector_*", CONFIG_FILE,
)  # fmt: skip


class OtherRunError(SpebertError):
    """The folder holds a run with other data or settings."""


@dataclasses.dataclass(frozen=True)
class Run:
    """A finished run.

    Attributes:
        folder: what `spebert_tf.load` opens.
        metrics: the content of `metrics.json`, such as `metrics["dev"]["accuracy"]`.
    """

    folder: Path
    metrics: dict[str, Any]


def has_begun(folder: Path, config: Config) -> bool:
    """A start that failed before its first checkpoint left nothing to protect."""
    return bool(config.training) or any(folder.glob("checkpoints/*/*"))


class RunFolder:
    """A folder that this process may train in. Only the chief's is `writable`."""

    def __init__(self, path: Path, config: Config, *, writable: bool) -> None:
        self.path = path
        self.config = config
        self.writable = writable
        self.model = path / "model"
        self.checkpoints = path / "checkpoints"

    def update(self, **changes: Any) -> None:
        """Changes and writes `config.json`."""
        self.config = dataclasses.replace(self.config, **changes)
        if self.writable:
            self.config.write(self.path)

    def remove_checkpoints(self) -> None:
        """Leaves whatever else a user has put there."""
        files.remove(self.path / RECORDS_FOLDER)
        for ours in (p for name in _CHECKPOINTS for p in list(self.path.glob(name))):
            files.remove(ours)
        for place in (*self.checkpoints.glob("*"), self.checkpoints):
            with contextlib.suppress(OSError):
                place.rmdir()

    @property
    def global_step(self) -> int:
        return int((self.config.training or {})["global_step"])

    def metrics(self) -> dict[str, Any]:
        return read_metrics(self.path)


@contextlib.contextmanager
def claim(
    path: Path, config: Config, settings: RunSettings, *, is_chief: bool
) -> Iterator[RunFolder]:
    """Locks the folder, and starts it, resumes it or refuses it."""
    with _locked(path) if is_chief else contextlib.nullcontext():
        saved = read_config(path)
        if is_chief:
            files.keep_private(path, like=settings.input_paths())
        if (
            saved is None
            and is_chief
            and (foreign := [p for name in _OURS for p in path.glob(name)])
        ):
            raise SpebertError(
                f"{path} is no run's folder, but holds files that a run would replace "
                f"({some(foreign, 3)}). Choose another --output_dir."
            )
        if saved:
            _check_inputs(path, settings)
        if saved and has_begun(path, saved) and not (settings.overwrite and settings.do_train):
            _check_same(path, saved, config, settings)
            if saved.versions.get("source") != current_versions()["source"]:
                _log.warning("spebert_tf's source has changed since this run began")
            folder = RunFolder(path, saved, writable=is_chief)
        else:
            folder = RunFolder(
                path, dataclasses.replace(config, versions=current_versions()), writable=is_chief
            )
            if saved and is_chief:
                # From here on a kill must not leave the old run looking finished, or resumable.
                dataclasses.replace(saved, command="replaced", training=None).write(path)
                for ours in (p for name in _OURS[:-1] for p in list(path.glob(name))):
                    files.remove(ours)
            folder.update()
        if is_chief:
            for place in (path, path / "eval", folder.model):
                files.remove_partial(place)
        yield folder


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    lock = filelock.FileLock(path / ".lock")
    try:
        path.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise SpebertError(
            f"Another run is using {path}. Wait for it, or choose another --output_dir."
        ) from None
    except OSError as error:
        raise files.write_error(path, error) from error
    try:
        yield
    finally:
        lock.release()


def _check_inputs(path: Path, settings: RunSettings) -> None:
    """A user may have corrected the labels in one of the run's own tables."""
    ours = {own.resolve() for name in _OURS for own in path.glob(name)}
    for given in settings.input_paths():
        if given.resolve() in ours:
            raise SpebertError(
                f"This run would replace its input {given}. Move that file, or choose another "
                "--output_dir."
            )


def _check_same(path: Path, saved: Config, config: Config, settings: RunSettings) -> None:
    ignored = set()
    if not settings.do_train:
        ignored.add(("encoder", "weights"))
        if not settings.do_eval:
            ignored.add(("data", "test"))  # Predicting a new file changes no stored score.
    if differences := identity.differences(saved, config, ignored):
        remedy = (
            ", or pass --overwrite to replace that run"
            if settings.do_train
            else ", or drop these flags"
        )
        raise OtherRunError(
            "\n  ".join([f"{path} holds a run with other data or settings:", *differences])
            + f"\nChoose another --output_dir{remedy}."
        )


def read_metrics(folder: Path) -> dict[str, Any]:
    """Of a run that may have none yet. Format 1 did not name the class that F1 is about."""
    metrics = (
        dict(files.read_json(folder / METRICS_FILE)) if (folder / METRICS_FILE).is_file() else {}
    )
    for scores in metrics.values():
        if "f1" in scores and "positive_label" not in scores:
            labels = tuple(scores["per_class"])
            scores["positive_label"] = labels[positive_class(labels)] if len(labels) == 2 else None
    return metrics
