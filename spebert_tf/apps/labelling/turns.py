"""Which text to ask about next, and which tab has it."""

import itertools
import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from spebert_tf.apps.labelling.learner import BackgroundLearner
from spebert_tf.apps.labelling.project import ONE_IN, REVIEWS

LEASE_SECONDS = 15 * 60  # After this long without a sign of its tab, a text is asked again.
_MOST_WAIT_SECONDS = 5.0


class Lease(NamedTuple):
    source: str  # chosen, random, check or review.
    tab: str | None
    renewed: float


class Turns:
    """Call each method under the project's lock. With `suspects`, only they are asked about."""

    def __init__(
        self, learner: BackgroundLearner, suspects: Mapping[int, object] | None = None
    ) -> None:
        self._learner = learner
        self._project = learner.project
        self._suspects = suspects
        self._leases: dict[int, Lease] = {}
        self._returned: list[tuple[int, str]] = []  # From a closed tab, which may be reloading.

    def next(self, tab: str | None, *, only_random: bool, check: bool) -> tuple[int, str] | None:
        """A text that nobody else has, with its source. A tab keeps its text until it answers.

        With `check`, the spot checks of the file's own labels come first.
        """
        expired = time.monotonic() - LEASE_SECONDS
        self._leases = {
            text: lease
            for text, lease in self._leases.items()
            if lease.renewed > expired and self.is_due(text, lease.source)
        }
        own = [(text, lease.source) for text, lease in self._leases.items() if tab == lease.tab]
        question = own[0] if tab and own else self._new(tab, only_random, check)
        if question:
            self.lend(*question, tab)
        return question

    def lent_to(self, tab: str) -> int | None:
        """The text that the tab has yet to answer."""
        own = (text for text, lease in self._leases.items() if lease.tab == tab)
        return next((text for text in own if self.is_due(text, self._leases[text].source)), None)

    def is_taken(self, text: int, tab: str) -> bool:
        """Whether another tab has yet to answer it."""
        lease = self._leases.get(text)
        is_live = lease and lease.renewed > time.monotonic() - LEASE_SECONDS
        return bool(lease and is_live and lease.tab != tab and self.is_due(text, lease.source))

    def lend(self, text: int, source: str, tab: str | None) -> None:
        self._leases[text] = Lease(source, tab, time.monotonic())

    def renew(self, tab: str) -> None:
        for text, lease in self._leases.items():
            if lease.tab == tab:
                self.lend(text, lease.source, tab)

    def release(self, tab: str) -> None:
        for text in [text for text, lease in self._leases.items() if lease.tab == tab]:
            self._returned.append((text, self._leases.pop(text).source))

    def take_back(self, text: int, source: str, tab: str | None) -> None:
        """Makes an undone question the next one. The text that the tab has now comes after it."""
        self._leases.pop(text, None)
        source = {"kept": "review", "passed": "check"}.get(source, source)
        if tab:
            self.release(tab)
            self.lend(text, source, tab)
        else:
            self._returned.append((text, source))

    def source_of(self, text: int) -> str:
        """Why a text was asked, or "list" if it was not."""
        if self._suspects is not None and text in self._suspects:
            return "review"
        lease = self._leases.get(text)
        return lease.source if lease and self.is_due(text, lease.source) else "list"

    def is_due(self, text: int, source: str) -> bool:
        if source == "check":
            return self._project.is_unchecked(text)
        if self._suspects is None:
            return self._project.is_open(text)
        return all(each.source not in REVIEWS for each in self._project.log.get(text, ()))

    def _new(self, tab: str | None, only_random: bool, check: bool) -> tuple[int, str] | None:
        while self._returned:
            text, source = self._returned.pop()
            if self._first_free([text], source):
                return text, source
        if self._suspects is not None:
            return self._first_free(self._suspects, "review")
        if check and (question := self._check()):
            return question
        if only_random:
            return self._random() or self._check() or self._chosen(tab)
        asked = self._project.questions_answered + len(self._leases)
        one_in = 2 if self._project.machine else ONE_IN  # Spot checks then measure two models.
        if asked % one_in == one_in - 1:
            return self._random() or self._chosen(tab)
        return self._chosen(tab) or self._random()

    def _check(self) -> tuple[int, str] | None:
        return self._first_free(self._project.order.reserve, "check")

    def _random(self) -> tuple[int, str] | None:
        return self._first_free(self._project.order.to_ask(self._project.sample_size), "random")

    def _chosen(self, tab: str | None) -> tuple[int, str] | None:
        """A script that has emptied the queue waits for a refit. A person gets any free text."""
        if question := self._first_free(self._learner.fit.queue, "chosen"):
            return question
        if not tab:
            self._learner.wait(_MOST_WAIT_SECONDS)
        order, held_out = self._project.order, self._project.held_out
        rest = (t for t in reversed(order.texts) if not order.is_reserved[t] and t not in held_out)
        return self._first_free(itertools.chain(self._learner.fit.queue, rest), "chosen")

    def _first_free(self, texts: Iterable[int], source: str) -> tuple[int, str] | None:
        free = (text for text in texts if text not in self._leases and self.is_due(text, source))
        return next(((text, source) for text in free), None)
