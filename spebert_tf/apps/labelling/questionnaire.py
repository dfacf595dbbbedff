"""A project's questions, each with a session of its own, and the one pass that asks them all.

They share the random order, so a spot check is one for every question.
"""

import threading
from collections.abc import Iterator, Mapping

from spebert_tf.apps.labelling.session import Json, Session
from spebert_tf.apps.labelling.training import Labels
from spebert_tf.core import files

_ASKED_OF_ALL = ("chosen", "random")  # The sources of the texts that get every question.
_Turn = tuple[int, str]  # A text's first row, and its source.


class Questionnaire:
    """`each` is by name. A project's only question has an empty one."""

    def __init__(self, each: Mapping[str, Session]) -> None:
        self.names, self.sessions = list(each), list(each.values())
        self.training = self.sessions[0].training
        self._lock = threading.Lock()
        self._turns: dict[str, _Turn] = {}  # By tab.
        self._begun = 0

    def status(self, session: Session) -> Json:
        if not self.names[1:]:
            return session.status()
        own = {"questions": self.names, "question": self.sessions.index(session)}
        return session.status() | own | {"project_dir": str(self.sessions[0].project.store.folder)}

    def labels_now(self) -> Labels:
        each = [session.labels_now() for session in self.sessions]
        if not each[1:]:
            return each[0]
        return Labels(max(own.labelled for own in each), files.fingerprint(each))

    def renew(self, tab: str) -> None:
        for session in self.sessions:
            with session.project.lock:
                session.questions.renew(tab)

    def release(self, tab: str) -> None:
        self._turns.pop(tab, None)
        for session in self.sessions:
            with session.project.lock:
                session.questions.release(tab)

    def next(self, tab: str, *, only_random: bool, check: bool, undone: int | None) -> Json:
        """A text with its question's `status`. `undone` is the question of an answer taken back.

        The tab's text gets its other questions first. Then come the texts that only some questions
        have, and last a new one, which the questions' models take turns to choose.
        """
        with self._lock:
            session = self._next(tab, only_random, check, undone)
            shown = session.next(tab, only_random=only_random, check=check)
            self._turns.pop(tab, None)
            if shown["row"]:
                with session.project.lock:
                    source = session.questions.source_of(
                        session.project.corpus.text_at(shown["row"])
                    )
                self._turns[tab] = shown["row"], source
        return shown | {"status": self.status(session)}

    def _next(self, tab: str, only_random: bool, check: bool, undone: int | None) -> Session:
        """The session that has lent the tab its text, if there is one left."""
        holding = [own for own in self.sessions if self._held(own, tab)]
        for session in holding:
            if self.sessions.index(session) == undone:
                return session
        if tab in self._turns and (found := self._lent(self._turns[tab], tab)):
            return found
        if holding:
            return holding[0]
        for turn in self._unfinished():
            if (turn[1] == "random" or not only_random) and (found := self._lent(turn, tab)):
                return found
        for _ in self.sessions:
            chooser = self.sessions[self._begun % len(self.sessions)]
            self._begun += 1
            with chooser.project.lock:
                chosen = chooser.questions.next(tab, only_random=only_random, check=check)
            if chosen:
                turn = chooser.project.corpus.rows_of[chosen[0]][0], chosen[1]
                return self._lent(turn, tab) or chooser
        return self.sessions[0]

    def _held(self, session: Session, tab: str) -> bool:
        with session.project.lock:
            return session.questions.lent_to(tab) is not None

    def _unfinished(self) -> Iterator[_Turn]:
        """In the order in which they were asked, so that each sample grows without gaps."""
        for project in (session.project for session in self.sessions):
            with project.lock:
                log = [(text, own) for text, decisions in project.log.items() for own in decisions]
            for text, decision in sorted(log, key=lambda pair: pair[1].action):
                if decision.source in _ASKED_OF_ALL and (rows := project.corpus.rows_of[text]):
                    yield rows[0], decision.source

    def _lent(self, turn: _Turn, tab: str) -> Session | None:
        """Lends the text for its first open question, unless another tab is at work on it."""
        (row, source), first = turn, None
        for session in self.sessions if source in _ASKED_OF_ALL else ():
            text = session.project.corpus.text_at(row)
            with session.project.lock:
                if session.questions.is_taken(text, tab):
                    return None
                first = first or (session if session.project.is_open(text) else None)
        if first:
            with first.project.lock:
                text = first.project.corpus.text_at(row)
                if first.questions.lent_to(tab) not in (None, text):
                    first.questions.release(tab)
                first.questions.lend(text, source, tab)
        return first
