"""Atomic writes, claimed folders, checksums and versioned JSON."""

import contextlib
import glob
import hashlib
import json
import os
import re
import shutil
import stat
import uuid
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import filelock

from spebert_tf.core.errors import SpebertError, some

_PARTIAL = ".partial"
# What a write makes beside its target: the scratch, the old content, and the writer's lock.
_LEFTOVER = re.compile(r"(\..+\.[0-9a-f]{8})(\.old|\.lock)?\.partial", re.DOTALL)


@contextlib.contextmanager
def atomic(path: Path, *, before_replacing: Callable[[Path], None] | None = None) -> Iterator[Path]:
    """Yields a scratch name that becomes `path` only if the block succeeds.

    The block makes a file or a folder under that name. A reader sees the old content or the new,
    never a mixture, even after a power cut. What killed writers of `path` left is removed.
    """
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{_PARTIAL}")
    with _writing(path), _lock(scratch.with_suffix(f".lock{_PARTIAL}")):
        try:
            remove_partial(path.parent, path.name)
            yield scratch
            for written in (*scratch.rglob("*"), scratch):
                _sync(written)
            if before_replacing:
                before_replacing(scratch)
            # A rename cannot replace a folder that holds files, so the old one steps aside first.
            old = scratch.with_suffix(f".old{_PARTIAL}")
            if scratch.is_dir() and path.is_dir():
                path.rename(old)
            scratch.replace(path)
            _sync(path.parent)
            remove(old)
        finally:
            with contextlib.suppress(OSError):
                remove(scratch)


@contextlib.contextmanager
def claimed(folder: Path, check: Callable[[], object]) -> Iterator[Path]:
    """`atomic` for a command's output folder, which no other command may claim meanwhile.

    Args:
        folder: the block makes its replacement, under the name that it is given.
        check: raises `SpebertError` if the folder may not be replaced. It is called before the
            work and after it. If it then fails, or if files have appeared in the folder, the
            folder is left alone, and the error says where the finished work is kept.
    """
    folder = folder.absolute()

    def check_again(scratch: Path) -> None:
        try:
            if new := sorted({name for name, _ in _listing(folder) - before}):
                raise SpebertError(f"It has new files ({some(new, 3)}).")
            check()
        except SpebertError as error:
            kept = folder.with_name(f"{folder.name}-{uuid.uuid4().hex[:8]}")
            scratch.rename(kept)
            _sync(kept.parent)
            raise SpebertError(
                f"{folder} changed while this command worked, so it was left alone. {error} "
                f"The finished work is in {kept}."
            ) from error

    with _writing(folder), _lock(folder.with_name(f".{folder.name}.claim")) as is_ours:
        if not is_ours:
            raise SpebertError(
                f"Another command is writing {folder}. Wait for it, or choose another folder."
            )
        check()
        before = _listing(folder)
        with atomic(folder, before_replacing=check_again) as scratch:
            yield scratch


def _listing(folder: Path) -> set[tuple[str, int]]:
    return {(str(path.relative_to(folder)), path.lstat().st_mtime_ns) for path in folder.rglob("*")}


@contextlib.contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        if error.errno is None or isinstance(error, ConnectionError | TimeoutError):
            raise
        raise write_error(path, error) from error


@contextlib.contextmanager
def _lock(path: Path) -> Iterator[bool]:
    """Yields False if another holds it. The system frees the lock of a process that is killed."""
    lock = filelock.FileLock(path, thread_local=False)
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        is_ours = False
    except (NotImplementedError, OSError):  # A file system without locks, or a write that fails.
        is_ours = True
    else:
        is_ours = True
    try:
        yield is_ours
    finally:
        if is_ours:
            with contextlib.suppress(OSError):
                path.unlink()
            lock.release()


def _sync(path: Path) -> None:
    """Puts a file's content, or a folder's names, on the disk."""
    if path.is_file():
        with path.open("rb") as file:
            os.fsync(file.fileno())
        return
    with contextlib.suppress(OSError):  # Not every system can sync a folder.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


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
    """Deletes what killed writers left in `folder`. A living writer holds its lock."""
    for leftover in list(folder.glob(f".{glob.escape(name) if name else '*'}.*{_PARTIAL}")):
        if match := _LEFTOVER.fullmatch(leftover.name):
            with _lock(folder / f"{match[1]}.lock{_PARTIAL}") as is_dead:
                if is_dead:
                    with contextlib.suppress(OSError):  # It may be another user's.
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
