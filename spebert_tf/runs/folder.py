"""A run's folder: what it was made with, who may write to it, and which files are ours."""

import contextlib
import dataclasses
import importlib.metadata
import logging
import platform
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError, some
from spebert_tf.settings.groups import RunSettings

_log = logging.getLogger(__name__)
FORMAT_VERSION = 1
CONFIG_FILE = "config.json"
METRICS_FILE = "metrics.json"
METRICS = (
    "accuracy", "precision", "recall", "f1", "pearson", "spearman",
    "sentiment_accuracy", "paraphrase_accuracy", "similarity_pearson", "overall",
)  # fmt: skip
# In the order of removal: a model folder stops being one before it loses its weights.
_OURS = (
    METRICS_FILE, "eval_results.txt", "test_results.tsv", "predictions.tsv",
    "eval/dev.tsv", "eval/test.tsv", "eval/cv.tsv",
    "model/model.json", "model/model.safetensors", "model/vocab.txt",
    "checkpoints/*/step-*", "checkpoints/*/outputs.json",
    "tensorboard/events.out.tfevents.*", "tensorboard/projector_*", CONFIG_FILE,
)  # fmt: skip
_LIBRARIES = ("tensorflow", "tensorflow-text", "tf-models-official", "stanza", "spacy", "numpy")


@dataclasses.dataclass(frozen=True)
class Run:
    """A finished run.

    Attributes:
        folder: what `spebert_tf.load` opens.
        metrics: the content of `metrics.json`, such as `metrics["dev"]["accuracy"]`.
    """

    folder: Path
    metrics: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Config:
    """`config.json`."""

    command: str
    name: str
    settings: dict[str, Any]
    data: dict[str, str]  # Checksums by split.
    parser: dict[str, str] | None
    rules: str | None  # Their checksum.
    encoder: dict[str, str]  # Checksums of the architecture, the vocabulary and local weights.
    versions: dict[str, str] = dataclasses.field(default_factory=dict)
    training: dict[str, Any] | None = None  # Steps and speeds, once the model has been saved.

    def identity(self, kind: type[RunSettings]) -> dict[str, Any]:
        """What decides the result, under the names that messages use."""
        decisive = [o for o in kind.options() if o.rules.affects_result]
        return {
            "the command": self.command,
            **{f"--{o.name}": self.settings.get(o.name, o.default) for o in decisive},
            **{f"the {split} data": checksum[:12] for split, checksum in self.data.items()},
            **{f"the encoder's {part}": checksum[:12] for part, checksum in self.encoder.items()},
            "the parser": self.parser and " ".join(self.parser.values()),
            "the part rules": self.rules and self.rules[:12],
        }


def read_config(folder: Path) -> Config | None:
    path = folder / CONFIG_FILE
    if not path.is_file():
        return None
    try:
        return Config(**files.read_versioned(path, FORMAT_VERSION))
    except TypeError as error:
        raise SpebertError(
            f"{path} is not a run's configuration. Choose another folder."
        ) from error


def current_versions() -> dict[str, str]:
    package = Path(__file__).parents[1]
    sources = sorted(path for pattern in ("*.py", "*.json") for path in package.rglob(pattern))
    found = {"python": platform.python_version()}
    for name in ("spebert_tf", *_LIBRARIES):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    if (package.parent / ".git").exists():
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
            found["commit"] = subprocess.check_output(
                command, cwd=package, text=True, stderr=subprocess.DEVNULL, timeout=10
            ).strip()
    return found | {"source": files.fingerprint([files.file_sha256(path) for path in sources])[:16]}


def default_folder(config: Config, settings: RunSettings) -> Path:
    variant = getattr(settings, "schedule", settings.fusion)
    words = [
        config.name,
        Path(settings.bert_model or "").name,
        str(variant),
        f"seed{settings.seed}",
    ]
    name = re.sub(r"[^\w.-]+", "_", "-".join(words))
    identity = config.identity(type(settings))
    for option in settings.options():
        if not option.rules.in_every_name and getattr(settings, option.name) == option.default:
            del identity[f"--{option.name}"]
    return Path("runs") / f"{name}-{files.fingerprint(identity)[:8]}"


class RunFolder:
    """A folder that this process may train in. Only the chief's is `writable`."""

    def __init__(self, path: Path, config: Config, *, writable: bool) -> None:
        self.path = path
        self.config = config
        self.writable = writable
        self.model = path / "model"
        self.checkpoints = path / "checkpoints"

    def record_training(self, training: dict[str, Any]) -> None:
        self.config = dataclasses.replace(self.config, training=training)
        self.write_config()

    def write_config(self) -> None:
        if self.writable:
            stored = {"format_version": FORMAT_VERSION, **dataclasses.asdict(self.config)}
            files.write_json(self.path / CONFIG_FILE, stored)

    def metrics(self) -> dict[str, Any]:
        path = self.path / METRICS_FILE
        return dict(files.read_json(path)) if path.is_file() else {}


@contextlib.contextmanager
def claim(
    path: Path, config: Config, settings: RunSettings, *, is_chief: bool
) -> Iterator[RunFolder]:
    """Locks the folder, and starts it, resumes it or refuses it."""
    with _locked(path) if is_chief else contextlib.nullcontext():
        saved = read_config(path)
        if (
            saved is None
            and is_chief
            and (foreign := [p for name in _OURS for p in path.glob(name)])
        ):
            raise SpebertError(
                f"{path} is no run's folder, but holds files that a run would replace "
                f"({some(foreign, 3)}). Choose another --output_dir."
            )
        # A start that failed before its first checkpoint left nothing to protect.
        begun = saved and (saved.training or any(path.glob("checkpoints/*/*")))
        if saved and begun and not (settings.overwrite and settings.do_train):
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
                RunFolder(
                    path,
                    dataclasses.replace(saved, command="replaced", training=None),
                    writable=True,
                ).write_config()
                for ours in (p for name in _OURS[:-1] for p in list(path.glob(name))):
                    files.remove(ours)
            folder.write_config()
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


def _check_same(path: Path, saved: Config, config: Config, settings: RunSettings) -> None:
    before, now = saved.identity(type(settings)), config.identity(type(settings))
    ignored = set()
    if not settings.do_train:
        ignored.add("the encoder's weights")
        if not settings.do_eval:
            ignored.add("the test data")  # Predicting a new file changes no stored score.
    differences = [
        f"  {key}: {before.get(key)} there, {now.get(key)} now"
        for key in now | before
        if before.get(key) != now.get(key) and key not in ignored
    ]
    if differences:
        remedy = (
            ", or pass --overwrite to replace that run"
            if settings.do_train
            else ", or drop these flags"
        )
        raise SpebertError(
            "\n".join([f"{path} holds a run with other data or settings:", *differences])
            + f"\nChoose another --output_dir{remedy}."
        )
