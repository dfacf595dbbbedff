"""The parse cache: trees in SQLite, by parser and by a hash of the text."""

import contextlib
import hashlib
import json
import sqlite3
from collections.abc import Iterable, Iterator, Mapping

from spebert_tf.core import cache, files
from spebert_tf.core.errors import SpebertError
from spebert_tf.text.parts.tree import ParserInfo, Tree, Word

FORMAT_VERSION = 1


class ParseCache:
    """Holds trees rather than parts, so that new rules need no new parse."""

    def __init__(self, parser: ParserInfo) -> None:
        self._path = cache.home() / "parses.sqlite"
        with contextlib.suppress(OSError):  # Its first use will say what is wrong.
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.touch(mode=0o600)
        self._parser = f"{parser.name}/{parser.language}/{parser.model}/{parser.version}"

    def get(self, texts: Iterable[str]) -> dict[str, Tree]:
        """A damaged row counts as missing, and the new parse replaces it."""
        trees = {}
        query = "SELECT CAST(tree AS BLOB) FROM trees WHERE parser = ? AND text_sha256 = ?"
        with self._transaction() as database:
            for text in texts:
                row = database.execute(query, (self._parser, _hash(text))).fetchone()
                if row and (tree := _checked(row[0], text)):
                    trees[text] = tree
        return trees

    def put(self, trees: Mapping[str, Tree]) -> None:
        rows = [
            (self._parser, _hash(t), json.dumps(trees[t], separators=(",", ":"))) for t in trees
        ]
        with self._transaction() as database:
            database.executemany("INSERT OR REPLACE INTO trees VALUES (?, ?, ?)", rows)

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.closing(sqlite3.connect(self._path, timeout=120)) as database, database:
                version = database.execute("PRAGMA user_version").fetchone()[0]
                files.check_version(self._path, version, FORMAT_VERSION)
                if version == 0:
                    database.execute(
                        "CREATE TABLE IF NOT EXISTS trees (parser TEXT, text_sha256 BLOB, "
                        "tree TEXT, PRIMARY KEY (parser, text_sha256))"
                    )
                    database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
                yield database
        except (sqlite3.OperationalError, OSError) as error:
            raise files.write_error(self._path, error) from error
        except sqlite3.DatabaseError as error:
            raise SpebertError(
                f"The parse cache {self._path} is damaged ({error}). Delete it; it will be rebuilt."
            ) from error


def _checked(stored: bytes, text: str) -> Tree | None:
    try:
        tree = [Word(*word) for word in json.loads(stored)]
    except (ValueError, TypeError):
        return None
    is_whole = all(
        tuple(map(type, word)) == (int, int, str, str, int)
        and 0 <= word.start <= word.end <= len(text)
        and -1 <= word.head < len(tree)
        for word in tree
    )
    return tree if is_whole else None


def _hash(text: str) -> bytes:
    return hashlib.sha256(text.encode()).digest()
