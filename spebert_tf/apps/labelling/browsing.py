"""Ways to look through the file: by words or meaning, by label, in groups, and beside a text."""

import functools
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np

from spebert_tf.apps.labelling.learner import BackgroundLearner
from spebert_tf.apps.labelling.project import Answer
from spebert_tf.core.arrays import unit
from spebert_tf.learning.clustering import k_means
from spebert_tf.learning.phrases import telling_phrases

State = Literal["", "person", "model", "skipped"]
_MOST_GROUPS = 18
_MOST_GROUPED = 3000
_SHOWN_OF_A_GROUP = 5


class Browser:
    def __init__(self, learner: BackgroundLearner) -> None:
        self._learner = learner
        self._project = learner.project

    def shown_guesses(self, texts: Sequence[int]) -> list[Answer | None]:
        """Reserved texts get none, or a spot check's answer could be the model's own."""
        fit, own = self._learner.fit, np.array(texts, int)
        if fit.model is None:
            return [None] * len(texts)
        is_shown = fit.vectors.is_ready[own] & ~self._project.order.is_reserved[own]
        guesses = zip(fit.model.guess(fit.vectors.matrix[own]).answers, is_shown, strict=True)
        return [guess if shown else None for guess, shown in guesses]

    @functools.cached_property
    def _folded(self) -> list[str]:
        return [text.casefold() for text in self._project.corpus.texts]

    def find(self, query: str, *, by_meaning: bool, label: str, state: State) -> list[int]:
        """The texts that match. Without a query, those that people labelled come latest first."""
        project, vectors = self._project, self._learner.vectors
        with project.lock:
            answers, skipped = dict(project.answers), set(project.skipped)
            has_label = self._has(label)
        texts = list(range(project.corpus.texts_in_file))
        if query and by_meaning:
            cosines = vectors.matrix[: len(texts)] @ vectors.of_query(query)
            order = np.argsort(-cosines, kind="stable")
            texts = order[vectors.is_ready[order]].tolist()
        elif query:
            for word in query.casefold().split():
                texts = [text for text in texts if word in self._folded[text]]
        elif state == "person":
            texts = [text for text in reversed(answers) if text < len(texts)]
        if state == "skipped":
            texts = [text for text in texts if text in skipped]
        elif state:
            texts = [text for text in texts if (text in answers) == (state == "person")]
        if label:
            guesses = zip(texts, self.shown_guesses(texts), strict=True)
            texts = [text for text, guess in guesses if has_label(answers.get(text, guess))]
        return texts

    def _has(self, label: str) -> Callable[[Answer | None], bool]:
        if label in ("", self._project.labels.none_label):
            return lambda answer: answer == ()
        wanted = self._project.labels.named(label).id
        return lambda answer: wanted in (answer or ())

    def groups(self) -> list[tuple[float, list[str], list[int]]]:
        """Each group's share of the unlabelled texts, its phrases and its typical texts."""
        corpus, order = self._project.corpus, self._project.order
        with self._project.lock:
            is_free = self._learner.vectors.is_ready.copy()
            is_free[list(self._project.answers)] = False
        texts = np.array([t for t in dict.fromkeys(order.texts) if is_free[t]][-_MOST_GROUPED:])
        if not len(texts):
            return []
        count = min(round(np.sqrt(len(texts) / 2)) or 1, _MOST_GROUPS)
        vectors = self._learner.vectors.matrix[texts]
        clusters = k_means(unit(vectors - vectors.mean(axis=0)), count)  # Without what all share.
        members = [texts[clusters.members(group)] for group in range(len(clusters.centres))]
        phrases = telling_phrases([[corpus.texts[text] for text in own] for own in members])
        return [
            (
                len(own) / len(texts),
                words,
                own[~order.is_reserved[own]][:_SHOWN_OF_A_GROUP].tolist(),
            )
            for own, words in zip(members, phrases, strict=True)
        ]

    def neighbours(self, text: int, count: int) -> list[int]:
        """The labelled texts that are nearest to one."""
        vectors = self._learner.vectors
        matrix, is_ready = vectors.matrix, vectors.is_ready
        with self._project.lock:
            others = np.array([other for other in self._project.answers if other != text], int)
        others = others[is_ready[others] & (others < self._project.corpus.texts_in_file)]
        own = vectors.of_text(text)
        return list(others[np.argsort(-(matrix @ own)[others], kind="stable")[:count]].tolist())
