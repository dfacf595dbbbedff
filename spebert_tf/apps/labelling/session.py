"""An open project, and what the routes say about it."""

import collections
import secrets
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from spebert_tf.apps.labelling import machine
from spebert_tf.apps.labelling.browsing import Browser
from spebert_tf.apps.labelling.corpus import BLANK, GivenLabels
from spebert_tf.apps.labelling.learner import BackgroundLearner, Fit
from spebert_tf.apps.labelling.model import NONE, phrases_for
from spebert_tf.apps.labelling.project import QUESTIONS, Answer
from spebert_tf.apps.labelling.training import Labels, Training
from spebert_tf.apps.labelling.turns import Turns
from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError
from spebert_tf.data.questions.aspects import name_aspects
from spebert_tf.inference.explaining.neighbours import SHOWN

Json = dict[str, Any]
_SUGGESTIONS = 9  # One for each digit.
_NEIGHBOURS = 5
_BLIND = ("random", "check")  # The sources of questions that get no hint.
_WAIT_SECONDS = 5.0
_MOST_LABELS_AT_ONCE = 1_000_000
# The flags that describe the form of a file, which a download does not keep.
_FORM = ("skip_rows", "header_row", "sheet", "encoding", "delimiter", "quoting", "input_format")


class Picked(NamedTuple):
    """A label as the page showed it. It has no id if its name was typed."""

    name: str
    id: int | None


class Session:
    """`suspects` make it a review: each is a text, with the labels that a run suggests for it."""

    def __init__(
        self,
        learner: BackgroundLearner,
        given: GivenLabels,
        suspects: Mapping[int, Sequence[str]] | None,
    ) -> None:
        self.learner = learner
        self.project = learner.project
        self.given = given
        self.suspects = suspects
        self.questions = Turns(learner, suspects)
        self.browser = Browser(learner)
        self.training = Training(self.project.store.folder)
        self._copies = np.array(list(map(len, self.project.corpus.rows_of)))
        self._opening = secrets.token_hex(4)  # Tells a page that the program was started again.
        self._labels = -1, Labels(0, "")  # With the project's version then.

    def close(self) -> None:
        self.training.stop()
        self.learner.close()

    def next(self, tab: str | None, *, only_random: bool = False, check: bool = False) -> Json:
        with self.project.lock:
            question = self.questions.next(tab, only_random=only_random, check=check)
            if question is None:
                return {"row": None, "text": None, "suggestions": []}
            text, source = question
            shown: Json = self.describe(text) | {"random": source in _BLIND}
        ranked = {} if source in _BLIND else self._ranked(text)
        if source == "check":
            shown["labels"] = None
        if self.suspects is not None:
            suggested = list(self.suspects[text])
            shown |= self._suspect_copy(text, suggested)
            neighbours = self.browser.neighbours(text, _NEIGHBOURS)
            shown |= {"suggested": suggested, "neighbours": list(map(self.describe, neighbours))}
            ranked = dict.fromkeys([*suggested, *(shown["labels"] or ()), *ranked])
        best = list(ranked)[:_SUGGESTIONS]
        return shown | {"suggestions": best, "probabilities": [ranked[name] for name in best]}

    def _suspect_copy(self, text: int, suggested: Sequence[str]) -> Json:
        """Of copies that disagree, the one with the rarest label that is not the suggested one."""
        project = self.project
        copies = project.given_to_copies(text) if project.is_from_file(text) else {}
        counts, names = collections.Counter(copies.values()), project.labels.names
        if len(counts) < 2 or project.answers.get(text) not in counts:  # Or each row adds a label.
            return {}
        row = min(copies, key=lambda r: ({*names(copies[r])} == {*suggested}, counts[copies[r]]))
        none = project.labels.none_label
        tally = ", ".join(f"{' + '.join(names(a)) or none} ({n})" for a, n in counts.items())
        columns = [("Labels of the copies", tally), *project.corpus.other_cells(row)]
        return {"row": row, "labels": names(copies[row]), "columns": columns}

    def _ranked(self, text: int) -> dict[str, float | None]:
        """The labels' probabilities by name, the likeliest first."""
        fit, entries = self.learner.fit, self.project.labels.entries
        model, vectors = fit.model, fit.vectors
        if model is None:
            return dict.fromkeys(entry.name for entry in self.project.labels.in_use)
        chances = model.probabilities(vectors.of_text(text)[None])[0].tolist()
        ranked = sorted(zip(chances, model.units, strict=True), reverse=True)
        return {entries[u].name: round(p, 4) for p, u in ranked if u != NONE and entries[u].in_use}

    def evidence(self, row: int) -> Json:
        """For the suggested labels. The random sample gets none, since that could bias it."""
        project, fit = self.project, self.learner.fit
        model, vectors = fit.model, fit.vectors
        text = project.corpus.text_at(row)
        with project.lock:
            is_random = text in project.held_out or self.questions.source_of(text) in _BLIND
            ids = {entry.name: entry.id for entry in project.labels.in_use}
        if text == BLANK or model is None or (is_random and self.suspects is None):
            return {"evidence": [], "nearest": []}
        (guess,) = model.guess(vectors.of_text(text)[None]).answers
        names = (self.suspects or {}).get(text) or [name for name in ids if ids[name] in guess]
        labels = {name: ids[name] for name in names if name in ids}
        found = phrases_for(
            project.corpus.texts[text], labels, model=model, encoder=vectors.encoder
        )
        return {
            "evidence": [phrase.to_json() for phrase in found],
            "nearest": list(map(self.describe, self.browser.neighbours(text, SHOWN))),
        }

    def describe(self, text: int) -> Json:
        """A text at its first row, with the labels that a person gave it, or null."""
        corpus, answer = self.project.corpus, self.project.answers.get(text)
        rows = corpus.rows_of[text]
        is_blind = self.project.order.is_reserved[text] or text in self.project.asked_at_random
        return {
            "row": rows[0],
            "seen": self.project.state_of(text),
            "text": corpus.texts[text],
            "copies": len(rows),
            "columns": corpus.other_cells(rows[0], blind=is_blind),
            "labels": None if answer is None else self.project.labels.names(answer),
            "skipped": text in self.project.skipped,
        }

    def listed(self, texts: Sequence[int], most_characters: int) -> list[Json]:
        """As `describe`, with the model's guess. A longer text is `cut`."""
        guesses, rows = self.browser.shown_guesses(texts), []
        with self.project.lock:
            for text, guess in zip(texts, guesses, strict=True):
                row = self.describe(text)
                row["guess"] = None if guess is None else self.project.labels.names(guess)
                row["reserved"] = bool(self.project.order.is_reserved[text])
                row["cut"] = len(row["text"]) > most_characters
                if row["cut"]:
                    row["text"] = row["text"][:most_characters].rsplit(" ", 1)[0] + " …"
                rows.append(row)
        return rows

    def _texts(self, rows: Sequence[int | str]) -> list[int]:
        """Each is a row's number, or the `seen` of a description, which must still be true."""
        project = self.project
        texts = {
            project.unchanged(row) if isinstance(row, str) else project.corpus.text_at(row): row
            for row in rows
        }
        if BLANK in texts:
            raise SpebertError(f"Row {texts[BLANK]} has no text to label.")
        return list(texts)

    def _ids(self, labels: Sequence[str | Picked]) -> set[int]:
        own = self.project.labels
        ids = set(own.ids(label for label in labels if isinstance(label, str)))
        for name, seen in (label for label in labels if not isinstance(label, str)):
            ids.add(own.as_typed(name) if seen is None else own.named(name, seen).id)
        return ids

    def label(self, rows: Sequence[int | str], labels: Sequence[str | Picked]) -> Json:
        with self.project.changing():
            texts, answer = self._texts(rows), tuple(sorted(self._ids(labels)))
            return self._decide([(text, answer, self.questions.source_of(text)) for text in texts])

    def amend(self, rows: Sequence[str], *, add: Sequence[Picked], drop: Sequence[Picked]) -> Json:
        """The texts keep their other labels. One that loses its last has no answer again."""
        with self.project.changing():
            texts, added, dropped = self._texts(rows), self._ids(add), self._ids(drop)
            decisions = []
            for text in texts:
                before = set(self.project.answers.get(text, ()))
                if (after := (before | added) - dropped) != before:
                    source = self.questions.source_of(text) if after else "cleared"
                    decisions.append((text, tuple(sorted(after)) or None, source))
            return self._decide(decisions)

    def clear(self, rows: Sequence[str]) -> Json:
        with self.project.changing():
            labelled = [text for text in self._texts(rows) if text in self.project.answers]
            return self._decide([(text, None, "cleared") for text in labelled])

    def skip(self, row: int | str) -> Json:
        """A text that has a label keeps it."""
        with self.project.changing():
            (text,) = self._texts([row])
            source = self.questions.source_of(text)
            source = {"review": "kept", "check": "passed"}.get(source, source)
            return self._decide([(text, self.project.answers.get(text), source)])

    def _decide(self, decisions: Sequence[tuple[int, Answer | None, str]]) -> Json:
        """The reply has the labels and the state of the first text, as they are stored."""
        if not decisions:
            raise SpebertError("That changes no label.")
        if sum(len(answer or ()) for _, answer, _ in decisions) > _MOST_LABELS_AT_ONCE:
            raise SpebertError(f"Give at most {_MOST_LABELS_AT_ONCE:,} labels in one request.")
        action, first = self.project.decide(decisions), self.describe(decisions[0][0])
        counts = {"texts": len(decisions), "labelled": self._labelled}
        return {"action": action, "labels": first["labels"], "seen": first["seen"], **counts}

    @property
    def _labelled(self) -> int:
        """The texts that have left the file do not count."""
        corpus, answers = self.project.corpus, self.project.answers
        return len(answers) - sum(
            text in answers for text in range(corpus.texts_in_file, len(corpus.texts))
        )

    def undo(self, action: int | None, tab: str | None, seen: str = "") -> Json:
        """An undone question is the next one, and the tab's own comes after it."""
        with self.project.changing():
            undone = self.project.undo(action, seen)
            for text, decision in undone:
                if decision.source in QUESTIONS and self.project.corpus.rows_of[text]:
                    self.questions.take_back(text, decision.source, tab)
        return {"undone": len(undone)}

    def labels_now(self) -> Labels:
        project = self.project
        with project.lock:
            if self._labels[0] != project.version:
                answers = sorted((project.corpus.keys[t], a) for t, a in project.answers.items())
                labels = [entry[:3] for entry in project.labels.in_use]
                fingerprint = files.fingerprint([answers, labels, project.multi_label])
                self._labels = project.version, Labels(len(answers), fingerprint)
            return self._labels[1]

    def guesses(self, wanted: bool | None) -> list[Answer] | None:
        """Of every text, for a download. By default there are some if they beat the baseline."""
        if wanted is False:
            return None
        self.learner.wait(_WAIT_SECONDS, for_embedding=True)
        fit = self.learner.fit
        vectors = fit.vectors
        with self.project.lock:
            of_machine = machine.status(self.project)
        if not (wanted or _is_worth_guessing(fit, of_machine)):
            return None
        if fit.model is None or fit.accuracy is None:
            raise SpebertError("The model's guesses are not measured yet. Do more spot checks.")
        if self.learner.failure or not vectors.is_ready.all():
            raise SpebertError(
                "The model has not read the whole file yet. Wait for it, or download the file "
                "without its guesses."
            )
        return fit.model.guess(vectors.matrix).answers

    def status(self) -> Json:
        project, corpus = self.project, self.project.corpus
        with project.lock:
            fit, sample, answers = self.learner.fit, project.sample, project.answers
            counts: collections.Counter[int] = collections.Counter()
            for answer, texts in collections.Counter(answers.values()).items():
                counts.update(dict.fromkeys(answer or (NONE,), texts))
            answered = sum(text in answers for text in sample)
            of_machine = machine.status(project)
            return {
                "rows": len(corpus.rows),
                "embedded": corpus.blank_rows + int(self._copies @ self.learner.vectors.is_ready),
                "labelled": self._labelled,
                "accuracy": fit.accuracy,
                "baseline": fit.baseline,
                "stage": fit.stage,
                "is_worth_guessing": _is_worth_guessing(fit, of_machine),
                "file_accuracy": fit.file_accuracy,
                "machine": of_machine,
                "can_check": bool(project.given)
                and any(map(project.is_unchecked, project.order.reserve)),
                "opening": self._opening,
                "version": project.version,
                "fitted": fit.version,
                "curve": fit.curve,
                "acceptance": fit.acceptance,
                "sample": {"answered": answered, "unanswered": len(sample) - answered},
                "texts": corpus.texts_in_file,
                "labelled_rows": int(self._copies[list(answers)].sum()),
                "blank_rows": corpus.blank_rows,
                "skipped": len(project.skipped),
                "labels": [
                    {
                        "id": e.id,
                        "name": e.name,
                        "description": e.description,
                        "count": counts[e.id],
                    }
                    for e in project.labels.in_use
                ],
                "restorable": [
                    {"id": e.id, "name": e.name, "into": project.labels.names([e.id])}
                    for e in project.labels.restorable()
                ],
                "none": {"name": project.labels.none_label, "count": counts[NONE]},
                "multi_label": project.multi_label,
                "by_topic": name_aspects(
                    own.name for own in project.labels.entries.values() if own.in_use
                ),
                "learning": fit.version != self.learner.version,
                "failure": self.learner.failure,
                "file": Path(project.settings["file"]).name,
                "project_dir": str(project.store.folder),
                "has_label_column": bool(corpus.columns.targets),
                "form_flags": [n for n in _FORM if project.settings["reading"][n] is not None],
                "review": self._review_status(),
            }

    def _review_status(self) -> Json | None:
        if self.suspects is None:
            return None
        done = {text for text in self.suspects if not self.questions.is_due(text, "review")}
        changed = set(filter(self._is_corrected, self.project.decided))
        counts = {"done": len(done), "changed": len(changed), "kept": len(done - changed)}
        return {"suspects": len(self.suspects), **counts}

    def _is_corrected(self, text: int) -> bool:
        project = self.project
        answer, log = project.answers.get(text), project.log[text]
        if given := project.given_to_copies(text):
            return any(own != answer for own in given.values())
        if project.corpus.columns.targets:
            return answer is not None and bool(project.corpus.rows_of[text])
        return len(log) > 1 and log[-2].labels != log[-1].labels


def _is_worth_guessing(fit: Fit, of_machine: Json | None) -> bool:
    """A machine's answers are better guesses, unless the spot checks say otherwise."""
    theirs = (of_machine or {}).get("accuracy")
    beats_it = not theirs or (fit.accuracy and fit.accuracy["value"] > theirs["value"])
    return fit.is_worth_guessing and bool(beats_it)
