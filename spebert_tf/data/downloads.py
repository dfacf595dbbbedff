"""Finds a benchmark's files, and downloads those that are missing."""

import functools
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from spebert_tf.core import cache, files
from spebert_tf.core.downloads import DownloadError, download
from spebert_tf.core.errors import SpebertError

_log = logging.getLogger(__name__)
TIMEOUT_SECONDS = 30


@functools.cache
def sources() -> dict[str, Any]:
    """Each file's URL, pinned to a commit, and its SHA-256, by `folder/name`."""
    return dict(files.read_json(Path(__file__).with_name("sources.json")))


def task_folder(folder_name: str, data_dir: str | None) -> Path:
    if data_dir:
        return Path(data_dir)
    root = os.environ.get("SPEBERT_DATA_DIR")
    return (Path(root).expanduser() if root else cache.home() / "data") / folder_name


def locate(folder: Path, folder_name: str, names: Sequence[str], terms: str) -> dict[str, Path]:
    """Each file's path. Missing ones go to `folder`, or to the cache if that is read-only."""
    spare = cache.home() / "data" / folder_name
    paths = {name: folder / name if (folder / name).is_file() else spare / name for name in names}
    missing = [name for name, path in paths.items() if not path.is_file()]
    if missing:
        _log.warning("Downloading %s. %s", ", ".join(missing), terms)
    nearest = next(place for place in (folder, *folder.absolute().parents) if place.exists())
    for name in missing:
        paths[name] = (folder if os.access(nearest, os.W_OK) else spare) / name
        _download(f"{folder_name}/{name}", paths[name])
    return paths


def _download(key: str, path: Path) -> None:
    url, expected = sources()[key]["url"], sources()[key]["sha256"]
    if mirror := os.environ.get("SPEBERT_DATA_MIRROR"):
        url = f"{mirror.rstrip('/')}/{key}"
    remedy = (
        f"Save {url} as {path} and run the command again. "
        "`spebert classifier --task=demo` needs no data download."
    )
    with files.atomic(path) as scratch:
        try:
            download(url, scratch, TIMEOUT_SECONDS)
        except DownloadError as error:
            raise SpebertError(f"Cannot download {path.name}: {error}. {remedy}") from error
        actual = files.file_sha256(scratch)
        if expected is None:
            _log.warning("%s has no published checksum; its SHA-256 is %s", path.name, actual)
        elif actual != expected:
            raise SpebertError(
                f"The download of {path.name} has SHA-256 {actual}, not {expected}. {remedy}"
            )
