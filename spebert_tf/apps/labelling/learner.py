"""Embeds, refits and chooses in the background, so that no request has to."""

import dataclasses
import functools
import logging
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from spebert_tf.apps.labelling import machine, progress
from spebert_tf.apps.labelling.encoders import Rivals
from spebert_tf.apps.labelling.model import PageModel, fit_model
from spebert_tf.apps.labelling.project import Answer, Project
from spebert_tf.apps.labelling.vectors import CorpusVectors
from spebert_tf.data.projects import LabelEntry, current_labels
from spebert_tf.learning.selection import choose_rows

_log = logging.getLogger(__name__)
QUEUE_LENGTH = 32
_FIRST_TEXTS = 16  # They are embedded before the page opens.
_FIRST_CHARACTERS = 8000
_TEXTS_AT_ONCE = 128
_MOST_CANDIDATES = 10_000


class Inputs(NamedTuple):
    """A copy of what a refit reads, since the project changes meanwhile."""

    version: tuple[int, int]
    labels: list[LabelEntry]
    training: list[tuple[int, Answer]]  # The oldest first.
    positions: list[int]  # How many labels had been given before each of those.
    labelled: int
    sample_texts: list[int]
    sample: progress.Sample
    candidates: np.ndarray
    checks: list[bool | None]  # Whether a person agreed with each of the file's labels in turn.


@dataclasses.dataclass(frozen=True)
class Fit:
    vectors: CorpusVectors  # Those that `model` reads.
    version: tuple[int, int] = (-1, 0)
    model: PageModel | None = None
    queue: Sequence[int] = ()  # The texts to ask about next.
    accuracy: progress.Accuracy | None = None
    baseline: float | None = None
    stage: progress.Stage = "unclear"
    file_accuracy: progress.Accuracy | None = None  # Of the labels that the file came with.
    acceptance: Sequence[dict[str, Any]] = ()
    curve: Sequence[dict[str, float]] = ()

    @property
    def is_worth_guessing(self) -> bool:
        return self.accuracy is not None and self.accuracy["value"] > (self.baseline or 0)


class BackgroundLearner:
    """`fit` is the latest. It is replaced under the project's lock, which is then notified."""

    def __init__(
        self,
        project: Project,
        vectors: CorpusVectors,
        rivals: Rivals,
        *,
        first: Sequence[int] = (),
    ) -> None:
        self.project = project
        self.vectors = vectors
        self._newest = vectors  # A better encoder's, which the next refit takes up.
        self._rivals = rivals
        self._taught: Inputs | None = None  # At the last refit.
        self.fit = Fit(vectors)
        self.failure: str | None = None
        self._closed = False
        self._random = np.random.default_rng(project.settings["seed"])
        # At any moment, the embedded texts are a random part of the file.
        self._order = self._random.permutation(len(project.corpus.texts))
        self._first = first
        self._embedded = int(vectors.is_ready.sum())  # As far as refits are concerned.
        self._teacher: tuple[object, machine.Teacher | None] = None, None  # With what it learnt.
        self._earlier_model = functools.lru_cache(maxsize=64)(self._fit_model)
        self._threads = [
            threading.Thread(target=self._keep_doing, args=(step,), daemon=True)
            for step in (self._embed_or_contest, self._refit_when_due)
        ]

    def start(self) -> None:
        sizes = [len(self.project.corpus.texts[text]) for text in self._order[:_FIRST_TEXTS]]
        self._embed_more(max(int(np.sum(np.cumsum(sizes) <= _FIRST_CHARACTERS)), 2))
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        with self.project.lock:
            self._closed = True
            self.project.lock.notify_all()
        for thread in self._threads:
            thread.join()

    @property
    def version(self) -> tuple[int, int]:
        return self.project.version, self._embedded

    def wait(self, seconds: float, *, for_embedding: bool = False) -> None:
        """Until `fit` has seen every decision so far. It releases the lock meanwhile."""
        with self.project.lock:
            changes = self.project.version
            embedded = len(self._order) if for_embedding else self._embedded

            def is_done() -> bool:
                seen = self.fit.version[0] >= changes and self.fit.version[1] >= embedded
                return seen or self._closed or self.failure is not None

            self.project.lock.wait_for(is_done, seconds)

    def wait_for_encoder(self) -> None:
        """As `wait`, and then until any contest that is due has had its effect."""

        def is_done() -> bool:
            is_settled = not self._contest_due() and self.fit.vectors is self._newest
            return is_settled or self._closed or self.failure is not None

        with self.project.lock:
            self.wait(threading.TIMEOUT_MAX)
            self.project.lock.wait_for(is_done)

    def _keep_doing(self, step: Callable[[], bool]) -> None:
        try:
            while not self._closed and step():
                pass
        except Exception as error:  # People can go on labelling, and the page says what happened.
            _log.error("The model has stopped learning: %r", error)
            with self.project.lock:
                self.failure = str(error) or type(error).__name__
                self.project.lock.notify_all()

    def _embed_or_contest(self) -> bool:
        if not self._rivals.due_at:
            return self._embed_more()
        if inputs := self._contest_due():
            self._contest(inputs)
        elif not self._embed_more():
            with self.project.lock:
                self.project.lock.wait_for(lambda: self._closed or self._contest_due())
        return True

    def _contest_due(self) -> Inputs | None:
        taught, needed = self._taught, self._rivals.due_at
        return taught if taught and needed and len(taught.training) >= needed else None

    def _contest(self, inputs: Inputs) -> None:
        """A better encoder takes over once it has embedded all that the present one has."""
        name = self._rivals.best(inputs.labels, inputs.training)
        better = self._rivals.open_vectors(name)
        while len(behind := np.flatnonzero(self._newest.is_ready & ~better.is_ready)):
            if self._closed:
                return
            better.embed(behind[:_TEXTS_AT_ONCE].tolist())
        with self.project.lock:
            self._rivals.settle(name, len(inputs.training))
            if better is not self._newest:
                _log.info("The labels so far are learnt better by %s, which takes over", name)
            self._newest = better
            self.project.lock.notify_all()

    def _embed_more(self, count: int = _TEXTS_AT_ONCE) -> bool:
        """Half of a batch goes to the texts that the model needs most."""
        is_ready = self._newest.is_ready
        with self.project.lock:
            urgent = [*self._first, *reversed(self.project.answers), *self.project.sample]
        urgent = [text for text in urgent if not is_ready[text]][: count // 2]
        others = self._order[~is_ready[self._order]][: count - len(urgent)].tolist()
        if texts := list(dict.fromkeys(urgent + others)):
            self._newest.embed(texts)
        with self.project.lock:
            if is_ready.all() or is_ready.sum() >= 1.5 * self._embedded:
                self._embedded = int(is_ready.sum())
                self.project.lock.notify_all()
        return bool(texts)

    def _refit_when_due(self) -> bool:
        def is_due() -> bool:
            return self.fit.version != self.version or self.vectors is not self._newest

        with self.project.lock:
            self.project.lock.wait_for(lambda: self._closed or is_due())
            if self._closed:
                return False
            if self.vectors is not self._newest:
                self.vectors = self._newest
                self._earlier_model.cache_clear()
        inputs = self._taught = self._inputs()
        model = self._fit_model(tuple(inputs.labels), tuple(inputs.training))
        queue = self._choose(model, inputs)
        agreed = np.array([bool(each) for each in inputs.checks], bool)
        self._publish(
            vectors=self.vectors,
            version=inputs.version,
            model=model,
            queue=queue,
            file_accuracy=progress.accuracy(agreed, inputs.checks.count(None)),
            **self._score(model, inputs),
        )
        if curve := self._curve(inputs):
            self._publish(curve=curve)
        return True

    def _publish(self, **fields: Any) -> None:
        with self.project.lock:
            self.fit = dataclasses.replace(self.fit, **fields)
            self.project.lock.notify_all()

    def _inputs(self) -> Inputs:
        """It only copies under the lock, for which the next question is waiting."""
        project = self.project
        with project.lock:
            version, labels, checks = self.version, project.labels.in_use, self._checks()
            answers, skipped = project.answers.copy(), project.skipped.copy()
            is_ready, held_out, drawn = (
                self.vectors.is_ready.copy(),
                project.held_out,
                project.sample,
            )
        numbered = enumerate(answers.items())
        training = {
            n: item for n, item in numbered if item[0] not in held_out and is_ready[item[0]]
        }
        is_free = is_ready & ~project.order.is_reserved
        is_free[[*answers, *skipped, *held_out]] = False
        is_free[project.corpus.texts_in_file :] = False
        sample = [text for text in drawn if is_ready[text]]
        return Inputs(
            version,
            labels,
            list(training.values()),
            list(training),
            len(answers),
            sample,
            [answers.get(text) for text in sample],
            np.flatnonzero(is_free),
            checks,
        )

    def _checks(self) -> list[bool | None]:
        """A check goes by the label that the file had then, which may have been corrected since."""
        project, checks = self.project, []
        for text in project.order.texts[: project.order.reach(project.checked)]:
            given = [each.labels for each in project.log.get(text, ()) if each.source == "file"]
            if (
                given
                and (own := current_labels(project.labels.entries, given[-1] or ())) is not None
            ):
                is_answered = text in project.decided and text in project.answers
                checks.append(own == project.answers[text] if is_answered else None)
        return checks

    def _fit_model(
        self, labels: Sequence[LabelEntry], rows: Sequence[tuple[int, Answer]]
    ) -> PageModel | None:
        """Each label's name, with its description, is one example of it."""
        names = self.vectors.of_examples(label.example for label in labels)
        vectors = np.concatenate([names, self.vectors.matrix[[text for text, _ in rows]]])
        answers = [*((label.id,) for label in labels), *(answer for _, answer in rows)]
        if teacher := self._taught_by_machine(labels, names):
            model: PageModel | None = teacher.weighed(
                vectors[len(labels) :], answers[len(labels) :]
            )
            answers += self.project.machine.values()
        else:
            model = fit_model(vectors, answers)
        return model and model.giving_as_many(answers[len(labels) :], self._random_vectors())

    def _taught_by_machine(
        self, labels: Sequence[LabelEntry], names: np.ndarray
    ) -> machine.Teacher | None:
        """Fitted again only for new labels or vectors, and never to a text kept for the sample."""
        project, state = self.project, (labels, self.vectors, self._embedded)
        if project.machine and len(labels) > 1 and self._teacher[0] != state:
            is_free = self.vectors.is_ready & ~project.order.is_reserved
            with project.lock:
                is_free[list(project.held_out)] = False
                texts = [t for t in self._order.tolist() if is_free[t] and t in project.machine]
                answers = {t: project.machine_answer(t) for t in texts[: machine.MOST_LEARNT]}
            known = {label.id: vector for label, vector in zip(labels, names, strict=True)}
            kept = {t: a for t, a in answers.items() if a is not None and known.keys() >= set(a)}
            vectors = self.vectors.matrix[list(kept)]
            self._teacher = state, machine.Teacher(known, vectors, list(kept.values()))
        return self._teacher[1] if self._teacher[0] == state else None

    def _random_vectors(self) -> np.ndarray:
        """Of some rows that stand for the file."""
        texts = np.array(self.project.order.texts[:_MOST_CANDIDATES])
        texts = texts[self.vectors.is_ready[texts]]
        return self.vectors.matrix[texts if len(texts) else self.vectors.is_ready]

    def _choose(self, model: PageModel | None, inputs: Inputs) -> list[int]:
        candidates = self._random.permutation(inputs.candidates)[:_MOST_CANDIDATES]
        vectors = self.vectors.matrix[candidates]
        margins = model.guess(vectors).margins if model else np.zeros(len(candidates))
        labelled = self.vectors.matrix[[text for text, _ in inputs.training[-_MOST_CANDIDATES:]]]
        if model and self.project.machine:  # Where the two models disagree, one of them is wrong.
            theirs = map(self.project.machine_answer, candidates.tolist())
            pairs = zip(theirs, model.guess(vectors).answers, strict=True)
            margins = margins * [own in (None, guess) for own, guess in pairs]
        queue = candidates[choose_rows(vectors, margins, labelled, QUEUE_LENGTH)].tolist()
        # Hard rows alone would hide a machine's bias, so half of them are any row at all.
        for place in range(len(inputs.training) % 2, len(queue), 2) if self.project.machine else ():
            queue[place] = int(candidates[place])
        return list(dict.fromkeys(queue))

    def _accuracy(self, model: PageModel | None, inputs: Inputs) -> progress.Accuracy | None:
        if model is None:
            return None
        guesses = model.guess(self.vectors.matrix[inputs.sample_texts])
        right = progress.are_right(guesses.answers, inputs.sample)
        return progress.accuracy(right, inputs.sample.count(None))

    def _score(self, model: PageModel | None, inputs: Inputs) -> dict[str, Any]:
        if model is None or not (accuracy := self._accuracy(model, inputs)):
            unknown = {"accuracy": None, "baseline": None, "stage": "unclear"}
            return unknown | {"acceptance": (), "curve": ()}
        guesses = model.guess(self.vectors.matrix[inputs.sample_texts])
        in_file = model.guess(self._random_vectors())
        right = progress.are_right(guesses.answers, inputs.sample)
        return {
            "accuracy": accuracy,
            "baseline": progress.baseline(inputs.sample),
            "stage": progress.stage(
                guesses.answers, inputs.sample, accuracy, before=self.fit.stage
            ),
            "acceptance": progress.acceptance(guesses.confidence, right, in_file.confidence),
        }

    def _curve(self, inputs: Inputs) -> list[dict[str, float]]:
        """Today's sample scores the models of earlier moments. A new decision cuts this short."""
        if self.fit.accuracy is None:
            return []
        curve = []
        for size in checkpoints(len(inputs.training)):
            if self._closed or self.project.version != inputs.version[0]:
                return []
            earlier = tuple(inputs.training[:size])
            model = self._earlier_model(tuple(inputs.labels), earlier)
            if accuracy := self._accuracy(model, inputs):
                curve.append({"labelled": inputs.positions[size], **accuracy})
        return [*curve, {"labelled": inputs.labelled, **self.fit.accuracy}]


def checkpoints(count: int) -> list[int]:
    """The sizes of the curve's earlier training sets: 0, 8, 16, 24, 32, 48, 64, 96 and so on."""
    sizes = sorted({0, 8, *(start * 2**power for start in (16, 24) for power in range(20))})
    return [size for size in sizes if size < count]
