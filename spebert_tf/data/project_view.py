"""What people have labelled in a project, as training and reports read it: as rows, or a table."""

import contextlib
import dataclasses
import functools
import os
import shlex
import sqlite3
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError
from spebert_tf.data import projects
from spebert_tf.data.columns.names import DRAWN, GIVER, MACHINE, of_question
from spebert_tf.data.examples import Giver, text_key
from spebert_tf.data.projects import LabelEntry, current_labels
from spebert_tf.data.questions.aspects import name_aspects
from spebert_tf.data.tables.cells import name_key
from spebert_tf.data.tables.table import Table, memory_table

_FEWEST_CHOSEN = 4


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
        if not (path := self.folder / projects.MACHINE_FILE).is_file():
            return {}
        answers = {}
        for key, text, ids in files.read_versioned(path, projects.MACHINE_VERSION)["rows"]:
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
        by_text = {row.text: row for row in self.machine.values()}
        learnt = (by_text[row.text] for k, row in self.machine.items() if k not in self.held_out)
        rows = [
            *(cells(row, Giver.PERSON) for row in self.chosen),
            *(cells(row, Giver.MACHINE) for row in learnt if row.text not in chosen),
            *(cells(row, Giver.NAME) for row in self._names()),
            *(cells(row, Giver.PERSON, number) for number, row in self.sample.items()),
            *([text, *blanks, "#N/A", "", True, number] for number, text in self.skipped.items()),
        ]
        columns = [*self.text_columns, "label", GIVER, DRAWN, "row"]
        if theirs := {text: answer(row) for text, row in by_text.items()}:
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


def read_project(folder: str | os.PathLike[str]) -> ProjectView:
    path = Path(folder, projects.STORE_FILE)
    with projects.worded_errors(path), contextlib.closing(sqlite3.connect(path)) as connection:
        stored = projects.read_stored(connection, path)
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


def read_questions(folder: str | os.PathLike[str]) -> dict[str, ProjectView]:
    """By name, if there are several."""
    names = projects.question_names(folder)
    own = {name: projects.question_folder(folder, index) for index, name in enumerate(names)}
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


def training_settings(folder: str | os.PathLike[str], asked: str | None = None) -> dict[str, Any]:
    """`ProjectView.training_settings`, for its questions, or those that --label_column names."""
    if not (views := read_questions(folder)):
        return read_project(folder).training_settings()
    keys = set(map(name_key, (asked or "").split(",")))
    views, each = {name: own for name, own in views.items() if name_key(name) in keys} or views, []
    for name, view in views.items():
        try:
            each.append(view.training_settings())
        except SpebertError as error:
            others = shlex.quote(",".join(own for own in views if own != name))
            advice = f" Or train without it: --label_column={others}" * (len(views) > 1)
            raise SpebertError(f"For the question {name!r}: {error}{advice}") from error
    if len(each) == 1:
        return each[0]
    kind = "auto" if any(view.multi_label for view in views.values()) else "single_label"
    return each[0] | {"problem_type": kind, "label_column": ",".join(views)}
