"""A file's column of a machine's answers: kept in the project, measured, and learnt from."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from spebert_tf.apps.labelling.model import NONE, PageModel, soft_targets
from spebert_tf.apps.labelling.project import Answer, Project
from spebert_tf.data import projects
from spebert_tf.data.conforming import stray_keys
from spebert_tf.data.examples import Example
from spebert_tf.data.questions.label import Label
from spebert_tf.data.questions.spelling import label_key
from spebert_tf.learning.folds import ALWAYS_TRAINED
from spebert_tf.learning.heads import FEWEST_TO_WEIGH, Learner, logits_of
from spebert_tf.learning.linear import Linear
from spebert_tf.trust import machine

MOST_LEARNT = 3000  # Rows. More would slow the page.
_FOLDS = 3
_CONFUSIONS = 8


def take_answers(project: Project) -> None:
    """From the corpus, but for its chatter."""
    corpus, labels = project.corpus, project.labels
    known = [entry.name for entry in labels.entries.values()]
    strays = stray_keys(corpus.machine.values(), known) - {label_key(labels.none_label)}
    named = dict.fromkeys(corpus.machine.values())
    real = (own for own in named if strays.isdisjoint(map(label_key, own)))
    ids = {own: labels.ids(own, revive=False) for own in real}
    project.machine = {text: ids[own] for text, own in corpus.machine.items() if own in ids}
    if any(len(own) > 1 for own in ids.values()):
        project.set_multi_label(True)
    stored = [(corpus.keys[text], corpus.texts[text], own) for text, own in project.machine.items()]
    projects.write_machine(project.store.folder, stored)


def status(project: Project) -> dict[str, Any] | None:
    """How often it is right on the spot checks, and which labels it confuses there."""
    if not project.machine:
        return None

    def named(answer: Answer | None) -> tuple[str, ...] | None:
        own = project.labels
        return None if answer is None else tuple(own.names(answer)) or (own.none_label,)

    drawn = [
        Example(text, (), named(project.answers.get(text)), 0, is_random=True)._replace(
            machine=named(project.machine_answer(text))
        )
        for text in project.sample
    ]
    score, rows_of = machine.machine_score(drawn), project.corpus.rows_of
    return {
        "texts": len(project.machine),
        "rows_left": sum(len(rows_of[t]) for t in project.machine if t not in project.answers),
        "unanswered": sum(e.answer is not None and e.machine is None for e in drawn),
        "checked": score.examples if score else 0,
        "accuracy": score and {"value": score.accuracy, "low": score.low, "high": score.high},
        "confusions": machine.confusions(drawn)[:_CONFUSIONS],
    }


class Teacher:
    """A head on the machine's answers, which people's labels then weigh, as in `train`."""

    def __init__(
        self, named: Mapping[int, np.ndarray], rows: np.ndarray, answers: Sequence[Answer]
    ) -> None:
        """`named` has the vector of each label's name, and `rows` those of the machine's texts."""
        self._units = sorted({NONE, *named})
        self._learner = Learner(Label(tuple(map(str, self._units))), biased=True)
        self._names, self._named = np.array(list(named.values())), [(own,) for own in named]
        self._heads = self._learner.fit(*self._lesson(rows, answers))

    def _lesson(self, rows: np.ndarray, answers: Sequence[Answer]) -> tuple[np.ndarray, np.ndarray]:
        every = [*self._named, *answers, *((unit,) for unit in self._units)]
        return np.vstack([self._names, rows]), soft_targets(every)[1][: -len(self._units)]

    def weighed(self, rows: np.ndarray, answers: Sequence[Answer]) -> PageModel:
        """By people's `answers` for these rows, once they are enough."""
        (weights, bias), learner = self._heads[0], self._learner
        if len(answers) >= FEWEST_TO_WEIGH:
            vectors, targets = self._lesson(rows, answers)
            fold_of = np.r_[[ALWAYS_TRAINED] * len(self._names), np.arange(len(rows)) % _FOLDS]
            theirs = learner.held_out_logits(vectors, targets, fold_of)
            by_head = np.concatenate([logits_of(self._heads, rows), theirs])
            scaling = learner.calibrate(by_head, targets[len(self._names) :]).scaling
            weights, bias = scaling.merged([*self._heads, *learner.fit(vectors, targets)])
        return PageModel(Linear(weights.astype("f"), bias.astype("f")), tuple(self._units))
