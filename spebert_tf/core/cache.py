"""The cache: where it is, how processes share it, and downloading a file into it."""

import contextlib
import logging
import os
from collections.abc import Iterator
from pathlib import Path

import filelock
import platformdirs

from spebert_tf.core import files
from spebert_tf.core.errors import require

_log = logging.getLogger(__name__)


def home() -> Path:
    """`$SPEBERT_HOME`, or the user's cache folder."""
    chosen = os.environ.get("SPEBERT_HOME") or platformdirs.user_cache_dir("spebert_tf")
    return Path(chosen).expanduser().absolute()


def private(name: str) -> Path:
    """A folder of the cache for what is made from users' texts. Only its owner may open it."""
    folder = home() / name
    with contextlib.suppress(OSError):  # Writing there will say what is wrong.
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o700)
    return folder


@contextlib.contextmanager
def building(path: Path) -> Iterator[None]:
    """Lets one process at a time build the cache entry `path`."""
    lock = filelock.FileLock(path.with_name(f".{path.name}.lock"))
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(timeout=1)
        except filelock.Timeout:
            _log.info("Waiting for another process that is writing %s", path)
            lock.acquire()
    except OSError as error:
        raise files.write_error(path, error) from error
    try:
        files.remove_partial(path.parent, path.name)
        yield
    finally:
        lock.release()


class DownloadError(Exception):
    """The message is the reason. The caller knows the remedy."""


def download(url: str, path: Path, stall_seconds: float) -> None:
    require("pooch", "Downloading")
    import pooch
    import requests

    try:
        pooch.HTTPDownloader(timeout=stall_seconds)(url, str(path), None)
    except requests.RequestException as error:
        status = getattr(error.response, "status_code", None)
        reason = f"HTTP {status}" if status else "the connection failed, broke off or stalled"
        raise DownloadError(reason) from error
