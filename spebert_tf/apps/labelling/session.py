"""An open project, and what the routes say about it."""

import collections
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from spebert_tf.apps.labelling.browsing import Browser
from spebert_tf.apps.labelling.corpus import BLANK, GivenLabels
from spebert_tf.apps.labelling.learner import BackgroundLearner
from spebert_tf.apps.labelling.model import NONE, phrases_for
from spebert_tf.apps.labelling.project import QUESTIONS
from spebert_tf.apps.labelling.training import Training
from spebert_tf.apps.labelling.turns import Turns
from spebert_tf.core.errors import SpebertError
from spebert_tf.inference.explaining.neighbours import SHOWN

Json = dict[str, Any]
_SUGGESTIONS = 9  # One for each digit.
_NEIGHBOURS = 5
# The flags that describe the form of a file, which a download does not keep.
_FORM = ("skip_rows", "header_row", "sheet", "encoding", "delimiter", "quoting", "input_format")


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

    def close(self) -> None:
        self.training.stop()
        self.learner.close()

    def next(self, tab: str | None, *, only_random: bool = False) -> Json:
        with self.project.lock:
            question = self.questions.next(tab, only_random=only_random)
        if question is None:
            return {"row": None, "text": None, "suggestions": []}
        text, source = question
        ranked = {} if source == "random" else self._ranked(text)
        shown: Json = self.describe(text) | {"random": source == "random"}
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
        model, vectors = self.learner.fit.model, self.learner.vectors
        entries = self.project.labels.entries
        if model is None:
            return dict.fromkeys(entry.name for entry in self.project.labels.in_use)
        chances = model.probabilities(vectors.of_text(text)[None])[0].tolist()
        ranked = sorted(zip(chances, model.units, strict=True), reverse=True)
        return {entries[u].name: round(p, 4) for p, u in ranked if u != NONE and entries[u].in_use}

    def evidence(self, row: int) -> Json:
        """For the suggested labels. The random sample gets none, since that could bias it."""
        project, model, vectors = self.project, self.learner.fit.model, self.learner.vectors
        text = project.corpus.text_at(row)
        with project.lock:
            is_random = text in project.held_out or self.questions.source_of(text) == "random"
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
        return {
            "row": rows[0],
            "text": corpus.texts[text],
            "copies": len(rows),
            "columns": corpus.other_cells(rows[0]),
            "labels": None if answer is None else self.project.labels.names(answer),
            "skipped": text in self.project.skipped,
        }

    def label(self, rows: Sequence[int], names: Sequence[str] | None) -> Json:
        """Without `names` it skips the rows, and one that has a label keeps it."""
        project = self.project
        texts = {project.corpus.text_at(row): row for row in rows}
        if BLANK in texts:
            raise SpebertError(f"Row {texts[BLANK]} has no text to label.")
        with project.changing():
            answer = None if names is None else project.labels.ids(names)
            answers = [project.answers.get(text) if names is None else answer for text in texts]
            sources = [self.questions.source_of(text) for text in texts]
            if names is None:
                sources = ["kept" if source == "review" else source for source in sources]
            action = project.decide(list(zip(texts, answers, sources, strict=True)))
            return {"action": action, "labelled": len(project.answers)}

    def undo(self, action: int | None, tab: str | None) -> Json:
        """An undone question is the next one, and the tab's own comes after it."""
        with self.project.changing():
            undone = self.project.undo(action)
            for text, decision in undone:
                if decision.source in QUESTIONS and self.project.corpus.rows_of[text]:
                    self.questions.take_back(text, decision.source, tab)
        return {"undone": len(undone)}

    def status(self) -> Json:
        project, corpus = self.project, self.project.corpus
        with project.lock:
            fit, sample, answers = self.learner.fit, project.sample, project.answers
            counts: collections.Counter[int] = collections.Counter()
            for answer, texts in collections.Counter(answers.values()).items():
                counts.update(dict.fromkeys(answer or (NONE,), texts))
            answered = sum(text in answers for text in sample)
            return {
                "rows": len(corpus.rows),
                "embedded": corpus.blank_rows + int(self._copies @ self.learner.vectors.is_ready),
                "labelled": len(answers),
                "accuracy": fit.accuracy,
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
                "none": {"name": project.labels.none_label, "count": counts[NONE]},
                "multi_label": project.multi_label,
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
        done = [text for text in self.suspects if not self.questions.is_due(text)]
        changed = sum(map(self._is_corrected, done))
        return {"suspects": len(self.suspects), "done": len(done), "changed": changed}

    def _is_corrected(self, text: int) -> bool:
        project = self.project
        if project.is_from_file(text):
            return False
        *earlier, last = project.log[text]
        if not earlier or earlier[-1].labels != last.labels:
            return True
        return len(set(project.given_to_copies(text).values())) > 1
