"""A labelling project as it is stored, and the view of it that training and reports read.

A project is a folder with one SQLite file. `apps.labelling.store` writes it. With several
questions, that is the first one's, and each further one is a project in a folder inside.
"""

import contextlib
import dataclasses
import functools
import json
import os
import sqlite3
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError, printable
from spebert_tf.data.columns.names import DRAWN, GIVER, MACHINE, of_question
from spebert_tf.data.examples import Giver, text_key
from spebert_tf.data.questions.aspects import name_aspects
from spebert_tf.data.tables.table import Table, memory_table

FORMAT_VERSION = 2  # SQLite's `user_version`. 1 has no checksum, and fewer sources of decisions.
STORE_FILE = "labels.sqlite"
MACHINE_FILE, MACHINE_VERSION = "machine.json", 1  # A copy of the file's machine's answers.
QUESTIONS_FILE, QUESTIONS_VERSION = "questions.json", 1  # Their names, where there are several.
_FEWEST_CHOSEN = 4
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


class ProjectRow(NamedTuple):
    text: str
    labels: tuple[str, ...]  # Empty for "none of these".


@dataclasses.dataclass(frozen=True)
class ProjectView:
    """What people have labelled so far."""

    folder: Path
    settings: Mapping[str, Any]  # Such as `file`, `text_columns`, `bert_model` and `none_label`.
    labels: tuple[LabelEntry, ...]
    multi_label: bool
    chosen: list[ProjectRow]  # The distinct texts to train on. No score may come from them.
    sample: dict[int, ProjectRow]  # A uniform sample of the file's rows, by row from 1.
    skipped: dict[int, str]  # The texts of the sample's rows that got no answer, by row.
    unanswered: int  # Rows that were drawn too, but were skipped or not yet asked.
    held_out: set[str]  # The keys of the texts that are in the sample, or are kept for it.
    keys: set[str]  # Of every text that has had a decision.
    entries: Mapping[int, LabelEntry]  # With those that were merged or deleted.

    @property
    def text_columns(self) -> list[str]:
        """Several are joined into one text."""
        return list(next(iter(self.settings.get("text_columns", ())), ["text"]))

    @functools.cached_property
    def machine(self) -> dict[str, ProjectRow]:
        """Another model's answers, by the texts' keys."""
        if not (path := self.folder / MACHINE_FILE).is_file():
            return {}
        answers = {}
        for key, text, ids in files.read_versioned(path, MACHINE_VERSION)["rows"]:
            if (
                self.entries.keys() >= set(ids)
                and (own := current_labels(self.entries, ids)) is not None
            ):
                answers[key] = ProjectRow(text, tuple(self.entries[each].name for each in own))
        return answers

    def table(self) -> Table:
        """The chosen rows, the labels' names and the random rows, as the one reader takes them.

        It has the file's names for the text, so that a model finds the text in new files.
        """
        blanks = [""] * (len(self.text_columns) - 1)

        def answer(row: ProjectRow) -> object:
            single = row.labels[0] if row.labels else self.settings["none_label"]
            return list(row.labels) if self.multi_label else single

        def cells(row: ProjectRow, giver: Giver, number: int | None = None) -> list[object]:
            return [row.text, *blanks, answer(row), giver.value, number is not None, number]

        chosen = {row.text for row in self.chosen}
        learnt = (row for key, row in self.machine.items() if key not in self.held_out)
        rows = [
            *(cells(row, Giver.PERSON) for row in self.chosen),
            *(cells(row, Giver.MACHINE) for row in learnt if row.text not in chosen),
            *(cells(row, Giver.NAME) for row in self._names()),
            *(cells(row, Giver.PERSON, number) for number, row in self.sample.items()),
            *([text, *blanks, "#N/A", "", True, number] for number, text in self.skipped.items()),
        ]
        columns = [*self.text_columns, "label", GIVER, DRAWN, "row"]
        if theirs := {row.text: answer(row) for row in self.machine.values()}:
            rows, columns = [[*row, theirs.get(str(row[0]))] for row in rows], [*columns, MACHINE]
        return memory_table(str(self.folder), columns, rows)

    def _names(self) -> list[ProjectRow]:
        """A row for each description, and for each label that no chosen row has.

        A random row whose label training lacked would not be scored, which would flatter the model.
        """
        seen = {label for row in self.chosen for label in row.labels or (None,)}
        rows = [
            ProjectRow(label.example, (label.name,))
            for label in self.labels
            if label.description or label.name not in seen
        ]
        if None not in seen and any(not row.labels for row in self.sample.values()):
            rows.append(ProjectRow("none of these", ()))
        return rows

    def training_settings(self) -> dict[str, Any]:
        """Those of `train` that follow from the project. It refuses one that cannot be learnt."""
        if self.settings["is_pair"]:
            raise SpebertError(
                f"{self.folder} holds the review of a file of pairs. Download the corrected file "
                "from the page, and train on that."
            )
        learnt = [*self.chosen, *self.machine.values()]
        if len(learnt) < _FEWEST_CHOSEN or len({row.labels for row in learnt}) < 2:
            raise SpebertError(
                f"{self.folder} has {len(self.chosen)} labelled texts to learn from. Training "
                f"needs {_FEWEST_CHOSEN} or more, with at least two different labels. "
                "Label some more."
            )
        of_sets = "aspects" if name_aspects(label.name for label in self.labels) else "multi_label"
        return {
            "problem_type": of_sets if self.multi_label else "single_label",
            "bert_model": self.settings["bert_model"],
            "raw_text": bool(self.settings["reading"].get("raw_text")),
            "text_column": ",".join(self.text_columns) if len(self.text_columns) > 1 else None,
        }


def question_names(folder: str | os.PathLike[str]) -> list[str]:
    """None where the project's one question has no name."""
    path = Path(folder, QUESTIONS_FILE)
    return list(files.read_versioned(path, QUESTIONS_VERSION)["names"]) if path.is_file() else []


def question_folder(folder: str | os.PathLike[str], index: int) -> Path:
    return Path(folder, "questions", str(index + 1)) if index else Path(folder)


def read_questions(folder: str | os.PathLike[str]) -> dict[str, ProjectView]:
    """By name, if there are several."""
    names = question_names(folder)
    own = {name: question_folder(folder, index) for index, name in enumerate(names)}
    return {name: read_project(place) for name, place in own.items() if names[1:]}


def project_table(folder: str | os.PathLike[str]) -> Table:
    """`ProjectView.table`, with each question's columns under its name if there are several.

    A text that one question keeps for its sample teaches none.
    """
    if not (views := read_questions(folder)):
        return read_project(folder).table()
    texts = next(iter(views.values())).text_columns
    held_out = set().union(*(view.held_out for view in views.values()))
    rows: dict[tuple[object, ...], dict[str, object]] = {}
    for name, view in views.items():
        table, own = view.table(), {GIVER: of_question(name, GIVER), "label": name}
        own[MACHINE] = of_question(name, MACHINE)
        for values in (row.values for row in table.rows()):
            cells = dict(zip(table.columns[len(texts) :], values[len(texts) :], strict=True))
            if cells[DRAWN] or text_key(str(values[0])) not in held_out:
                key = values[0], cells["row"], cells[GIVER] == Giver.NAME and name
                row = rows.setdefault(key, {texts[0]: values[0]})
                row |= {own.get(column, column): cell for column, cell in cells.items()}
    used = dict.fromkeys([*texts, *views, *(column for row in rows.values() for column in row)])
    return memory_table(
        str(folder), list(used), [list(map(row.get, used)) for row in rows.values()]
    )


def training_settings(folder: str | os.PathLike[str]) -> dict[str, Any]:
    """`ProjectView.training_settings`, for all of its questions."""
    if not (views := read_questions(folder)):
        return read_project(folder).training_settings()
    each = []
    for name, view in views.items():
        try:
            each.append(view.training_settings())
        except SpebertError as error:
            raise SpebertError(f"For the question {name!r}: {error}") from error
    kind = "auto" if any(view.multi_label for view in views.values()) else "single_label"
    return each[0] | {"problem_type": kind, "label_column": ",".join(views)}


def write_machine(folder: Path, rows: Sequence[tuple[str, str, tuple[int, ...]]]) -> None:
    """Each row is a key, a text and its labels' ids."""
    if rows:
        stored = {"format_version": MACHINE_VERSION, "rows": rows}
        files.write_text(folder / MACHINE_FILE, json.dumps(stored))
    else:
        files.remove(folder / MACHINE_FILE)


def is_project(name: str | os.PathLike[str]) -> bool:
    return Path(name, STORE_FILE).is_file()


def read_project(folder: str | os.PathLike[str]) -> ProjectView:
    path = Path(folder, STORE_FILE)
    with worded_errors(path), contextlib.closing(sqlite3.connect(path)) as connection:
        stored = read_stored(connection, path)
    answers = {}
    for key, decision in {each.key: each for each in stored.decisions}.items():
        ids = None if decision.labels is None else current_labels(stored.labels, decision.labels)
        if ids is not None:
            answers[key] = ProjectRow(decision.text, tuple(stored.labels[i].name for i in ids))
    # The sample will reach a reserved text, and a model that was trained earlier is scored on it.
    held_out = set(stored.settings.get("reserved", ()))
    held_out -= {each.key for each in stored.decisions if each.source == "chosen"}
    held_out |= {key for _, key in stored.sample}
    held_out |= {each.key for each in stored.decisions if each.source == "random"}
    texts = {each.key: each.text for each in stored.decisions}
    sample = {row: answers[key] for row, key in stored.sample if key in answers}
    return ProjectView(
        Path(folder),
        stored.settings,
        tuple(entry for entry in stored.labels.values() if entry.in_use),
        stored.settings.get("multi_label") or any(len(a.labels) > 1 for a in answers.values()),
        [answer for key, answer in answers.items() if key not in held_out],
        sample,
        {row: texts[key] for row, key in stored.sample if key in texts and key not in answers},
        len(stored.sample) - len(sample),
        held_out,
        set(texts),
        stored.labels,
    )
