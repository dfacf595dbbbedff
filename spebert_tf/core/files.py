"""Atomic writes, checksums and versioned JSON."""

import contextlib
import glob
import hashlib
import json
import os
import shutil
import stat
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from spebert_tf.core.errors import SpebertError

_PARTIAL = ".partial"


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a scratch name that becomes `path` only if the block succeeds.

    The block makes a file or a folder under that name. A reader sees the old content or the new,
    never a mixture.
    """
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{_PARTIAL}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield scratch
        for written in scratch.rglob("*") if scratch.is_dir() else [scratch]:
            if written.is_file():
                with written.open("rb") as file:
                    os.fsync(file.fileno())
        # A rename cannot replace a folder that holds files, so the old one steps aside first.
        old = scratch.with_suffix(f".old{_PARTIAL}")
        if scratch.is_dir() and path.is_dir():
            path.rename(old)
        scratch.replace(path)
        remove(old)
    except OSError as error:
        if error.errno is None or isinstance(error, ConnectionError | TimeoutError):
            raise
        raise write_error(path, error) from error
    finally:
        with contextlib.suppress(OSError):
            remove(scratch)


def write_error(path: Path, cause: Exception) -> SpebertError:
    """Words a failed write."""
    reason = getattr(cause, "strerror", None) or cause
    return SpebertError(
        f"Cannot write {path}: {reason}. Free some space or choose another place, then run the "
        "command again; what was saved before is intact."
    )


def remove(path: Path) -> None:
    """Deletes a file, link or folder, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def remove_partial(folder: Path, name: str | None = None) -> None:
    """Deletes what killed writers left in `folder`. The caller must hold the folder's lock."""
    for leftover in folder.glob(f".{glob.escape(name) if name else '*'}.*{_PARTIAL}"):
        remove(leftover)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SpebertError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise SpebertError(f"{path} is not valid JSON: {error}.") from error


class NewerFormatError(SpebertError):
    """A stored file comes from a later release."""


def check_version(path: Path, version: object, supported: int) -> None:
    """Refuses a stored format that this release does not know."""
    if not isinstance(version, int):
        raise SpebertError(f"{path} has no format_version, so spebert_tf did not write it.")
    if version > supported:
        raise NewerFormatError(
            f"{path} has format version {version}, and this release reads versions up to "
            f"{supported}. Upgrade spebert_tf."
        )


def read_versioned(path: Path, supported: int) -> dict[str, Any]:
    """Reads one of our JSON files, and returns it without its `format_version`."""
    return read_with_version(path, supported)[1]


def read_with_version(path: Path, supported: int) -> tuple[int, dict[str, Any]]:
    stored = read_json(path)
    version: Any = stored.pop("format_version", None) if isinstance(stored, dict) else None
    check_version(path, version, supported)
    return version, dict(stored)


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def fingerprint(value: object) -> str:
    """The SHA-256 of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def hidden_from(inputs: Iterable[Path]) -> int:
    """The permissions of the group and of others, for each that may not read one of the inputs."""
    mask = 0
    for path in inputs:
        with contextlib.suppress(OSError):
            mode = path.stat().st_mode
            if stat.S_ISREG(mode) or stat.S_ISDIR(mode):
                mask |= (0 if mode & stat.S_IRGRP else 0o070) | (
                    0 if mode & stat.S_IROTH else 0o007
                )
    return mask


def keep_private(folder: Path, *, like: Iterable[Path]) -> None:
    """Closes a folder that is to hold the inputs' texts to whoever may not read those."""
    mode, mask = stat.S_IMODE(folder.stat().st_mode), hidden_from(like)
    if mode & mask:
        with contextlib.suppress(PermissionError):  # Its owner has chosen.
            folder.chmod(mode & ~mask)


@contextlib.contextmanager
def as_private_as(inputs: Iterable[Path]) -> Iterator[None]:
    """Whatever the process makes meanwhile is open only to those who may read the inputs."""
    usual = os.umask(0o077)
    os.umask(usual | hidden_from(inputs))
    try:
        yield
    finally:
        os.umask(usual)
