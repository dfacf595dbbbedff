"""Writes a project's SQLite file. `data.projects` has its schema."""

import contextlib
import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import filelock

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError
from spebert_tf.data import projects
from spebert_tf.data.projects import Decision, LabelEntry


class Store:
    """One process at a time has a project. Its callers take turns, and write in `transaction`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._path = folder / projects.STORE_FILE
        with contextlib.ExitStack() as stack, projects.worded_errors(self._path):
            stack.callback(_locked(folder).release)
            if not self._path.exists():
                _create(self._path)
            self._connection = sqlite3.connect(self._path, check_same_thread=False)
            stack.callback(self._connection.close)
            self._connection.execute("PRAGMA synchronous = EXTRA")
            self._upgrade()
            self._keep_checksum()
            self.close = stack.pop_all().close

    def _upgrade(self) -> None:
        """Version 2 adds a checksum, which an earlier release would not keep up to date."""
        ask = self._connection.execute
        if not ask("SELECT * FROM settings WHERE name = ?", [projects.CHECKSUM]).fetchone():
            self.read()  # Only a sound project gets one.
            with self.transaction():
                self.put_settings({projects.CHECKSUM: projects.checksum(self._connection)})
                ask(f"PRAGMA user_version = {projects.FORMAT_VERSION}")

    def _keep_checksum(self) -> None:
        """Triggers, which last as long as the connection, add each new row and subtract the old."""
        ask, own = self._connection.execute, f"name = '{projects.CHECKSUM}'"
        self._connection.create_function("row_checksum", -1, projects.row_checksum)
        ask("PRAGMA temp_store = MEMORY")
        ask("PRAGMA recursive_triggers = ON")  # So that a REPLACE counts as a deletion too.
        for table in projects.TABLES:
            columns = [column[1] for column in ask(f"PRAGMA table_info({table})")]
            for event, sign, row in (("INSERT", "+", "new"), ("DELETE", "-", "old")):
                cells = ", ".join(f'{row}."{column}"' for column in columns)
                ask(
                    f"CREATE TEMP TRIGGER {table}_{row} AFTER {event} ON {table} BEGIN UPDATE "
                    f"settings SET value = value {sign} row_checksum({cells}) WHERE {own}; END"
                )

    @property
    def writes(self) -> int:
        """Counts the rows written, whether they were committed or not."""
        return self._connection.total_changes

    def read(self) -> projects.Stored:
        return projects.read_stored(self._connection, self._path)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """All of the block's writes are on the disk when it ends, or none is."""
        with projects.worded_errors(self._path), self._connection:
            yield

    def put_settings(self, settings: Mapping[str, object]) -> None:
        rows = [(name, json.dumps(value)) for name, value in settings.items()]
        self._connection.executemany("REPLACE INTO settings VALUES (?, ?)", rows)

    def put_label(self, entry: LabelEntry) -> None:
        self._connection.execute("REPLACE INTO labels VALUES (?, ?, ?, ?, ?)", entry)

    def next_action(self) -> int:
        """A number that no action has had, even one that was undone."""
        query = "SELECT coalesce(max(seq), 0) + 1 FROM sqlite_sequence"
        return int(self._connection.execute(query).fetchone()[0])

    def add_decisions(self, decisions: Iterable[Decision]) -> None:
        self._connection.executemany(
            "INSERT INTO decisions (action, key, text, labels, source) VALUES (?, ?, ?, ?, ?)",
            (
                (action, key, text, None if labels is None else json.dumps(labels), source)
                for action, key, text, labels, source in decisions
            ),
        )

    def remove_action(self, action: int) -> None:
        self._connection.execute("DELETE FROM decisions WHERE action = ?", [action])

    def remove_given(self, keys: Iterable[str]) -> None:
        """Removes the decisions that give these texts the file's label."""
        self._connection.execute(
            "DELETE FROM decisions WHERE source IN ('file', 'kept', 'passed') "
            "AND key IN (SELECT value FROM json_each(?))",
            [json.dumps(list(keys))],
        )

    def remove_file_labels(self, label_ids: Iterable[int]) -> None:
        """Removes the decisions that came from the file, and these entries of the label list."""
        self._connection.execute("DELETE FROM decisions WHERE source = 'file'")
        self._connection.executemany("DELETE FROM labels WHERE id = ?", zip(label_ids))

    def put_sample(self, start: int, draws: Sequence[tuple[int, str]]) -> None:
        """Replaces the draws from position `start` on."""
        self._connection.execute("DELETE FROM sample WHERE position >= ?", [start])
        rows = ((position, *draw) for position, draw in enumerate(draws, start))
        self._connection.executemany("INSERT INTO sample VALUES (?, ?, ?)", rows)


def _locked(folder: Path) -> filelock.BaseFileLock:
    lock = filelock.FileLock(folder / ".lock", thread_local=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise SpebertError(
            f"Another `spebert label` has {folder} open. Use its page, in as many tabs as you "
            "like, or stop it first."
        ) from None
    except OSError as error:
        raise SpebertError(
            f"Cannot keep the labels in {folder}: {error.strerror}. Choose another --project_dir."
        ) from error
    return lock


def _create(path: Path) -> None:
    version = f"PRAGMA user_version = {projects.FORMAT_VERSION}"
    with files.atomic(path) as scratch, contextlib.closing(sqlite3.connect(scratch)) as connection:
        connection.executescript(f"BEGIN; {projects.SCHEMA} {version}; COMMIT;")
