"""A labelling project as it is stored.

A project is a folder with one SQLite file. `apps.labelling.store` writes it. With several
questions, that is the first one's, and each further one is a project in a folder inside.
"""

import contextlib
import json
import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError, printable

FORMAT_VERSION = 2  # SQLite's `user_version`. 1 has no checksum, and fewer sources of decisions.
STORE_FILE = "labels.sqlite"
MACHINE_FILE, MACHINE_VERSION = "machine.json", 1  # A copy of the file's machine's answers.
QUESTIONS_FILE, QUESTIONS_VERSION = "questions.json", 1  # Their names, where there are several.
CHECKSUM = "checksum"  # The setting that holds the sum of every row's `row_checksum`.
_UNCHECKED = (CHECKSUM, "file", "bert_model", "encoder")  # Settings. A path may be mended by hand.
TABLES = ("settings", "labels", "decisions", "sample")
SCHEMA = """
CREATE TABLE settings (name TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE labels (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL, description TEXT NOT NULL,
    merged_into INTEGER, deleted INTEGER NOT NULL
);
CREATE TABLE decisions (
    id INTEGER PRIMARY KEY AUTOINCREMENT, action INTEGER NOT NULL, key TEXT NOT NULL,
    text TEXT NOT NULL, labels TEXT, source TEXT NOT NULL
);
CREATE INDEX decisions_by_action ON decisions (action);
CREATE TABLE sample (position INTEGER PRIMARY KEY, row INTEGER NOT NULL, key TEXT NOT NULL);
"""


class LabelEntry(NamedTuple):
    """A merge or a deletion only marks the entry, so that it can be undone.

    The name that a label had before it was renamed is an entry with both marks.
    """

    id: int
    name: str
    description: str = ""
    merged_into: int | None = None
    deleted: bool = False

    @property
    def in_use(self) -> bool:
        return self.merged_into is None and not self.deleted

    @property
    def example(self) -> str:
        """The text that stands for the label until it has rows of its own."""
        name = self.name.replace("_", " ")
        return f"{name}: {self.description}" if self.description else name


class Decision(NamedTuple):
    """An entry of the log. A text's last one holds."""

    action: int  # What one undo takes back.
    key: str  # What a text's copies share.
    text: str
    labels: tuple[int, ...] | None  # Empty for "none of these", and None for no answer.
    # For a question: chosen, random, review or kept, check or passed. Else list, cleared or file.
    source: str


class Stored(NamedTuple):
    settings: dict[str, Any]
    labels: dict[int, LabelEntry]
    decisions: list[Decision]
    sample: list[tuple[int, str]]  # The row and key of each draw, in order.


def current_labels(labels: Mapping[int, LabelEntry], ids: Iterable[int]) -> tuple[int, ...] | None:
    """Follows merges and drops deleted labels. It is None if only deleted ones were given."""
    entries = [labels[each] for each in ids]
    kept = set()
    for entry in entries:
        while entry.merged_into is not None:
            entry = labels[entry.merged_into]
        if not entry.deleted:
            kept.add(entry.id)
    return tuple(sorted(kept)) if kept or not entries else None


@contextlib.contextmanager
def worded_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.DatabaseError as error:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR)
        if isinstance(error, sqlite3.OperationalError) and code != sqlite3.SQLITE_ERROR:
            raise SpebertError(f"Cannot use {path}: {error}. What was saved is intact.") from error
        raise _damaged(path, error) from error


def _damaged(path: Path, fault: object) -> SpebertError:
    return SpebertError(
        f"{path} is damaged, or is no labelling project: {printable(str(fault))}. It has not been "
        "changed. Put a copy of it back, or label your last download in a new --project_dir."
    )


def row_checksum(*cells: object) -> int:
    return 0 if cells[0] in _UNCHECKED else zlib.crc32(ascii(cells).encode())


def checksum(connection: sqlite3.Connection) -> int:
    rows = (row for table in TABLES for row in connection.execute(f"SELECT * FROM {table}"))
    return sum(row_checksum(*row) for row in rows)


def read_stored(connection: sqlite3.Connection, path: Path) -> Stored:
    """SQLite notices damage to its own structure, and the checksum damage within a row."""
    with worded_errors(path), connection:
        ask = connection.execute
        ask("BEGIN")  # One state of a project that is being labelled.
        try:
            if not (version := ask("PRAGMA user_version").fetchone()[0]):
                raise ValueError("it has no format version")
            files.check_version(path, version, FORMAT_VERSION)
            if (found := ask("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
                raise ValueError(found.splitlines()[-1])
            log = ask("SELECT action, key, text, labels, source FROM decisions ORDER BY id")
            stored = Stored(
                {name: json.loads(value) for name, value in ask("SELECT * FROM settings")},
                {row[0]: LabelEntry(*row) for row in ask("SELECT * FROM labels ORDER BY id")},
                [
                    Decision(action, key, text, labels and tuple(json.loads(labels)), source)
                    for action, key, text, labels, source in log
                ],
                ask("SELECT row, key FROM sample ORDER BY position").fetchall(),
            )
            used = {label for decision in stored.decisions for label in decision.labels or ()}
            used |= {entry.merged_into for entry in stored.labels.values() if entry.merged_into}
            if used - stored.labels.keys():
                raise ValueError("a label is missing")
            if stored.settings.pop(CHECKSUM, None) not in (None, checksum(connection)):
                raise ValueError(
                    "its rows do not match their checksum. If another program changed them on "
                    f"purpose, delete the row {CHECKSUM!r} of its table of settings"
                )
        except (ValueError, TypeError) as error:
            raise _damaged(path, error) from error
        return stored


def question_names(folder: str | os.PathLike[str]) -> list[str]:
    """None where the project's one question has no name."""
    path = Path(folder, QUESTIONS_FILE)
    return list(files.read_versioned(path, QUESTIONS_VERSION)["names"]) if path.is_file() else []


def question_folder(folder: str | os.PathLike[str], index: int) -> Path:
    return Path(folder, "questions", str(index + 1)) if index else Path(folder)


def write_machine(folder: Path, rows: Sequence[tuple[str, str, tuple[int, ...]]]) -> None:
    """Each row is a key, a text and its labels' ids."""
    if rows:
        stored = {"format_version": MACHINE_VERSION, "rows": rows}
        files.write_text(folder / MACHINE_FILE, json.dumps(stored))
    else:
        files.remove(folder / MACHINE_FILE)


def is_project(name: str | os.PathLike[str]) -> bool:
    return Path(name, STORE_FILE).is_file()
