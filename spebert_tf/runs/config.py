"""`config.json`: what a run was made with."""

import contextlib
import dataclasses
import importlib.metadata
import platform
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from spebert_tf import __version__
from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings import released
from spebert_tf.core.settings.options import PATH_ENDINGS, Options

FORMAT_VERSION = 4
CONFIG_FILE = "config.json"
_LIBRARIES = (
    "tensorflow", "tensorflow-text", "tf-models-official", "tokenizers", "stanza", "spacy", "numpy",
)  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Config:
    command: str
    name: str
    settings: dict[str, Any]
    data: dict[str, str]  # Checksums by split.
    parser: dict[str, str] | None
    rules: str | None  # Their checksum.
    encoder: dict[str, str]  # Checksums of the architecture, the vocabulary and local weights.
    versions: dict[str, str] = dataclasses.field(default_factory=dict)
    training: dict[str, Any] | None = None  # Steps and speeds, once the model has been saved.
    given: list[str] = dataclasses.field(default_factory=list)  # The settings that were asked for.
    optimizer: dict[str, Any] = dataclasses.field(default_factory=dict)
    labels: dict[str, list[str]] | None = None  # By head, in the model's order.
    encoder_commit: str | None = None  # On the hub.
    recipe: dict[str, Any] | None = None  # What `train` chose.
    fusion_code: str | None = None  # The checksum of a user's own layer.

    @property
    def has_questions(self) -> bool:
        """Whether it asks several, under whose names its metrics then are."""
        return self.command == "train" and len(self.labels or ()) > 1

    def write(self, folder: Path) -> None:
        stored = {"format_version": FORMAT_VERSION, **dataclasses.asdict(self)}
        files.write_json(folder / CONFIG_FILE, stored)


def stored_settings(settings: Options) -> dict[str, Any]:
    """With absolute paths, so that they hold from any working directory."""
    return {
        name: str(Path(value).absolute())
        if isinstance(value, str) and name.endswith(PATH_ENDINGS) and value != "-"
        else value
        for name, value in dataclasses.asdict(settings).items()
    }


def read_config(folder: Path) -> Config | None:
    path = folder / CONFIG_FILE
    if not path.is_file():
        return None
    try:
        version, stored = files.read_with_version(path, FORMAT_VERSION)
        if stored.get("recipe"):
            stored["recipe"] = _upgraded_recipe(stored["recipe"], version)
        config = Config(**stored)
        return config if config.optimizer else _from_format_1(config)
    except TypeError as error:
        raise SpebertError(
            f"{path} is not a run's configuration. Choose another folder."
        ) from error


def _from_format_1(config: Config) -> Config:
    settings = {"adam_bias_correction": released.ASSUMED["adam_bias_correction"]} | config.settings
    defaults = released.first_defaults(config.command, settings)
    return dataclasses.replace(
        config,
        settings=settings,
        given=[name for name, value in defaults.items() if settings.get(name, value) != value],
        optimizer=released.OPTIMIZER | {"bias_correction": settings["adam_bias_correction"]},
    )


def _upgraded_recipe(stored: dict[str, Any], version: int) -> dict[str, Any]:
    """Format 3 wrote format 2's recipe again when it went on with such a run."""
    recipe = {
        "contrastive": False,
        "ordinal": False,
        "fine_tune": True,
        "scored_folds": None,
    } | stored
    recipe.pop("reads_hub_heads", None)
    began = version if recipe.pop("pins_stock_answers", False) else 2
    return (
        {"began_in_format": began}
        | recipe
        | {"scored_folds": recipe["scored_folds"] or recipe["num_folds"]}
    )


def installed_versions(names: Iterable[str]) -> dict[str, str]:
    """Of those distributions that this install has."""
    versions = {}
    for name in names:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions


def current_versions() -> dict[str, str]:
    package = Path(__file__).parents[1]
    sources = sorted(path for pattern in ("*.py", "*.json") for path in package.rglob(pattern))
    versions = {"python": platform.python_version(), "spebert_tf": __version__}
    versions |= installed_versions(_LIBRARIES)
    if (package.parent / ".git").exists():
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            command = ["git", "describe", "--always", "--dirty", "--exclude=*"]
            versions["commit"] = subprocess.check_output(
                command, cwd=package, text=True, stderr=subprocess.DEVNULL, timeout=10
            ).strip()
    source = files.fingerprint([files.file_sha256(path) for path in sources])
    return versions | {"source": source[:16]}
