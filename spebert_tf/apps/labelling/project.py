"""A project's random order, labels and decisions. Each change is stored before it is acknowledged.

The first fifth of the texts in that order is kept from the model's choices. Were it not, the model
would take the hard rows away, and the sample would flatter it.
"""

import contextlib
import hashlib
import threading
from collections.abc import Container, Iterable, Iterator, Sequence

import numpy as np

from spebert_tf.apps.labelling.corpus import Corpus
from spebert_tf.apps.labelling.label_list import LabelList, StaleError
from spebert_tf.apps.labelling.store import Store
from spebert_tf.core.errors import SpebertError, excerpt, some
from spebert_tf.data.projects import Decision, current_labels

ONE_IN = 5
Answer = tuple[int, ...]  # The ids of a text's labels. It is empty for "none of these".
REVIEWS = ("review", "kept")  # The sources of decisions on a suspect: a label picked, or left.
CHECKS = ("check", "passed")  # Likewise for a spot check of a label that the file gave.
QUESTIONS = ("chosen", "random", *REVIEWS, *CHECKS)  # The sources of decisions that were asked for.
_AS_IN_FILE = ("file", "kept", "passed")


class RandomOrder:
    """A row's place depends only on its text, so sorting or growing the file keeps the order."""

    def __init__(self, keys: Sequence[str], rows_of: Sequence[Sequence[int]], seed: int) -> None:
        draws = sorted(
            (hashlib.blake2b(f"{seed} {key} {copy}".encode(), digest_size=8).digest(), row, text)
            for text, (key, rows) in enumerate(zip(keys, rows_of, strict=True))
            for copy, row in enumerate(rows)
        )
        self.rows = [row for _, row, _ in draws]
        self.texts = [text for _, _, text in draws]
        self._places: dict[int, int] = {}  # Where each text first comes.
        for place, text in enumerate(self.texts):
            self._places.setdefault(text, place)
        self.reserve = list(self._places)[: len(self._places) // ONE_IN]
        self.is_reserved = np.zeros(len(keys), bool)
        self.is_reserved[self.reserve] = True

    def reach(self, texts: Iterable[int]) -> int:
        """How many rows of the order it takes to hold these texts."""
        return max((self._places.get(text, -1) + 1 for text in texts), default=0)

    def sample_size(self, asked: Iterable[int], labelled: Container[int]) -> int:
        """How many rows are in the sample, given the texts that were asked as random ones.

        A text that already has a label when its turn comes joins the sample without a question.
        """
        size = self.reach(asked)
        while size < len(self.texts) and self.is_reserved[text := self.texts[size]]:
            if text not in labelled and self._places[text] == size:
                break
            size += 1
        return size

    def to_ask(self, size: int) -> Iterator[int]:
        """The texts of a sample of that size, and then those that come next."""
        yield from self.texts[:size]
        yield from self.reserve


class Project:
    """Texts are indexes of the corpus. Hold `lock` to read, and be in `changing` to write."""

    def __init__(self, store: Store, corpus: Corpus) -> None:
        self.store = store
        self.corpus = corpus
        self.lock = threading.Condition()
        self.version = 0  # Counts the changes. Each one notifies `lock`.
        self.given: dict[int, Answer] = {}  # The file's own labels, by row.
        self.machine: dict[int, Answer] = {}  # Another model's answers, by text.
        self._load()
        self.order = RandomOrder(corpus.keys, corpus.rows_of, self.settings["seed"])
        self.sample_size = 0
        with self.changing():  # The rows may have moved since the sample was stored.
            store.put_sample(0, [])
            reserved = [corpus.keys[text] for text in self.order.reserve]
            if reserved != self.settings.get("reserved"):
                store.put_settings({"reserved": reserved})

    def _load(self) -> None:
        stored = self.store.read()
        self.settings, self.sample_size = stored.settings, len(stored.sample)
        self.labels = LabelList(self.store, stored.labels, stored.settings["none_label"])
        self.log: dict[int, list[Decision]] = {}
        self.answers: dict[int, Answer] = {}  # In the order in which they were first given.
        self.skipped: set[int] = set()
        self.asked_at_random: set[int] = set()
        self.checked: set[int] = set()  # The file's label has had a spot check.
        self.decided: set[int] = set()  # Someone has labelled or skipped it on the page.
        self.questions_answered = 0
        self._add(stored.decisions)

    def _add(self, decisions: Iterable[Decision]) -> None:
        for decision in decisions:
            text = self.corpus.index_of(decision.key, decision.text)
            self.log.setdefault(text, []).append(decision)
            self.questions_answered += decision.source in QUESTIONS
            self._refresh(text)

    def _refresh(self, text: int) -> None:
        log, answer = self.log.get(text, []), None
        sources = {decision.source for decision in log}
        for texts, is_among in (
            (self.skipped, log and log[-1].labels is None and log[-1].source != "cleared"),
            (self.asked_at_random, "random" in sources),
            (self.checked, sources.intersection(CHECKS)),
            (self.decided, sources.difference(_AS_IN_FILE)),
        ):
            (texts.add if is_among else texts.discard)(text)
        if log and log[-1].labels is not None:
            answer = current_labels(self.labels.entries, log[-1].labels)
        if answer is None:
            self.answers.pop(text, None)
        else:
            self.answers[text] = answer

    @contextlib.contextmanager
    def changing(self) -> Iterator[None]:
        """One transaction. If it fails, the project goes back to what is stored."""
        with self.lock:
            writes = self.store.writes
            try:
                with self.store.transaction():
                    yield
                    if self.labels.take_regrouped():
                        for text in self.log:
                            self._refresh(text)
                    self._store_sample()
            except BaseException:
                if self.store.writes != writes:
                    self._load()
                raise
            self.version += 1
            self.lock.notify_all()

    def _store_sample(self) -> None:
        size = self.order.sample_size(self.asked_at_random, self.answers)
        start, keys = min(size, self.sample_size), self.corpus.keys
        draws = zip(self.order.rows[start:size], self.order.texts[start:size], strict=True)
        self.store.put_sample(start, [(row, keys[text]) for row, text in draws])
        self.sample_size = size

    def decide(self, answers: Sequence[tuple[int, Answer | None, str]]) -> int:
        """Takes each text with its answer, None to skip it, and its source. Returns the action."""
        action, corpus = self.store.next_action(), self.corpus
        decisions = [
            Decision(action, corpus.keys[text], corpus.texts[text], answer, source)
            for text, answer, source in answers
        ]
        self.store.add_decisions(decisions)
        self._add(decisions)
        return action

    def forget_given(self, texts: Sequence[int]) -> None:
        self.store.remove_given(self.corpus.keys[text] for text in texts)
        for text in texts:
            log = self.log[text]
            self.questions_answered -= sum(each.source in _AS_IN_FILE[1:] for each in log)
            self.log[text] = [each for each in log if each.source not in _AS_IN_FILE]
            self._refresh(text)

    def state_of(self, text: int) -> str:
        """Names a text and its answer. A write may bring it back, to say what it saw."""
        answer = self.answers.get(text)
        return f"{self.corpus.keys[text]}:{'-' if answer is None else '+'.join(map(str, answer))}"

    def text_of(self, state: str) -> int | None:
        """The text that a `state_of` names, wherever in the file it is now."""
        text = self.corpus.index.get(state.partition(":")[0])
        return text if text is not None and self.corpus.rows_of[text] else None

    def unchanged(self, state: str) -> int:
        """As `text_of`, but it refuses a text whose answer has changed since."""
        if (text := self.text_of(state)) is None:
            raise StaleError("Nothing was saved: that text is no longer in the file.")
        if state != self.state_of(text):
            answer = self.answers.get(text)
            now = "no label" if answer is None else self.labels.names(answer) or "none of these"
            raise StaleError(
                f"Nothing was saved: row {self.corpus.rows_of[text][0]:,} was changed meanwhile, "
                f"and now has {now if isinstance(now, str) else some(map(excerpt, now))}."
            )
        return text

    def undo(self, action: int | None, state: str = "") -> list[tuple[int, Decision]]:
        """Takes back an action, by default the last. Returns its texts and decisions.

        `state` names one of its texts, since another project's actions have the same numbers.
        """
        undoable = [(text, d) for text, log in self.log.items() for d in log if d.source != "file"]
        action = action or max((decision.action for _, decision in undoable), default=0)
        undone = [(text, decision) for text, decision in undoable if decision.action == action]
        texts = {text for text, _ in undone}
        if state and self.text_of(state) not in texts:
            raise StaleError("That has been taken back already.")
        if not undone:
            raise SpebertError("There is nothing to undo.")
        if any(decision.action > action and text in texts for text, decision in undoable):
            raise StaleError("That was not taken back, since the label has been changed again.")
        self.store.remove_action(action)
        for text, decision in undone:
            self.log[text].remove(decision)
            self.questions_answered -= decision.source in QUESTIONS
            self._refresh(text)
        return undone

    def set_multi_label(self, wanted: bool) -> None:
        if not wanted and (count := self._with_several_labels()):
            raise SpebertError(f"Some texts have several labels ({count:,}). Give them one first.")
        self.store.put_settings({"multi_label": wanted})
        self.settings["multi_label"] = wanted

    def _with_several_labels(self) -> int:
        return sum(len(answer) > 1 for answer in self.answers.values())

    @property
    def multi_label(self) -> bool:
        return bool(self.settings["multi_label"] or self._with_several_labels())

    @property
    def sample(self) -> list[int]:
        """The text of each row that has been drawn."""
        return self.order.texts[: self.sample_size]

    @property
    def held_out(self) -> set[int]:
        """The texts that are never trained on."""
        return self.asked_at_random.union(self.sample)

    def machine_answer(self, text: int) -> Answer | None:
        """After any merges and deletions."""
        own = self.machine.get(text)
        return None if own is None else current_labels(self.labels.entries, own)

    def has_had(self, text: int, answer: Answer) -> bool:
        """Whether any decision gave the text this answer, after any merges and deletions."""
        given = (each.labels for each in self.log.get(text, ()) if each.labels is not None)
        entries = self.labels.entries
        return current_labels(entries, answer) in (current_labels(entries, own) for own in given)

    def is_open(self, text: int) -> bool:
        return text not in self.answers and text not in self.skipped

    def is_from_file(self, text: int) -> bool:
        """Whether nobody has labelled or skipped the text on the page."""
        return text not in self.decided

    def is_unchecked(self, text: int) -> bool:
        """Whether it has the file's label, which a spot check could measure."""
        return text in self.answers and text not in self.decided and text not in self.checked

    def given_to_copies(self, text: int) -> dict[int, Answer]:
        """By row, the labels that the file gives a text, after any merges and deletions."""
        rows = (row for row in self.corpus.rows_of[text] if row in self.given)
        answers = ((row, current_labels(self.labels.entries, self.given[row])) for row in rows)
        return {row: answer for row, answer in answers if answer is not None}
