"""The answers that have been paid for, and the texts that still need one."""

import contextlib
import json
import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any

from spebert_tf.core import cache, files
from spebert_tf.core.errors import SpebertError

FORMAT_VERSION = 1  # SQLite's `user_version`.


class AnswerStore:
    """Both are on disk, so memory stays flat. The texts are in a temporary table."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._run = database.execute
        self._run("CREATE TABLE IF NOT EXISTS answers (key TEXT PRIMARY KEY, labels TEXT)")
        self._run("CREATE TEMP TABLE waiting (key TEXT UNIQUE, texts TEXT, own_key TEXT)")

    def get(self, key: str) -> tuple[bool, list[Any] | None]:
        """Whether there was a reply, and its labels if it was valid, or each question's."""
        found = self._run("SELECT labels FROM answers WHERE key = ?", (key,)).fetchone()
        return bool(found), json.loads(found[0]) if found else None

    def put(self, key: str, labels: list[Any] | None) -> None:
        self._run("REPLACE INTO answers VALUES (?, ?)", (key, json.dumps(labels)))

    def add_waiting(self, key: str, texts: Sequence[str], own_key: str) -> bool:
        """Returns False for a copy."""
        row = (key, json.dumps(texts), own_key)
        return bool(self._run("INSERT OR IGNORE INTO waiting VALUES (?, ?, ?)", row).rowcount)

    def waiting(self) -> Iterator[tuple[str, list[str], str]]:
        """Each is fetched alone, because an open query would keep the log from being emptied."""
        query, number = "SELECT * FROM waiting WHERE rowid = ?", 0
        while found := self._run(query, (number := number + 1,)).fetchone():
            yield found[0], json.loads(found[1]), found[2]


@contextlib.contextmanager
def open_answers(question: object) -> Iterator[AnswerStore]:
    """The store of one server, model and prompt. A second process waits, and so pays for none."""
    path = cache.private("answers") / f"{files.fingerprint(question)[:32]}.sqlite"
    with cache.building(path):
        try:
            database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            with contextlib.closing(database):
                version = database.execute("PRAGMA user_version").fetchone()[0]
                files.check_version(path, version, FORMAT_VERSION)
                # Each answer is its own commit, which outlives a kill without waiting for the disk.
                database.executescript(
                    "PRAGMA locking_mode = EXCLUSIVE; PRAGMA journal_mode = WAL; "
                    f"PRAGMA synchronous = NORMAL; PRAGMA user_version = {FORMAT_VERSION}"
                )
                yield AnswerStore(database)
        except sqlite3.OperationalError as error:
            raise files.write_error(path, error) from error
        except sqlite3.DatabaseError as error:
            raise SpebertError(f"{path} is damaged: {error}. Delete it to ask anew.") from error
