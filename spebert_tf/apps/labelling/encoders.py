"""A project's encoder: its labels' names give the first, and its chosen rows may find a better."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from spebert_tf.apps.labelling.model import soft_targets
from spebert_tf.apps.labelling.project import Answer, Project
from spebert_tf.apps.labelling.vectors import CorpusVectors
from spebert_tf.data.projects import LabelEntry
from spebert_tf.data.questions.label import Label
from spebert_tf.inference.embedder import fetched_encoders
from spebert_tf.learning import folds, linear
from spebert_tf.learning.contest import FEWEST_ROWS_TO_CHOOSE, choose_encoder, presumed, suits_hedge
from spebert_tf.learning.heads import Learner
from spebert_tf.models.hub.presets import encoders_for

_CONTESTS = (FEWEST_ROWS_TO_CHOOSE, 400)  # Rows to learn from.
# The rows were chosen for being hard for the present encoder, so a rival must win by a wide margin.
_STANDARD_ERRORS = 2.0
_FOLDS = 3


def first_encoder(language: str, labels: int) -> dict[str, Any]:
    """As a new project's settings. With no labels yet, the fastest serves to look for topics."""
    rivals = encoders_for(language)
    (name,) = fetched_encoders(presumed(rivals, labels) if labels else rivals, most=1)
    return {"encoder": name, "rivals": rivals, "contests": list(_CONTESTS)}


class Rivals:
    """The encoders that may replace a project's own. `open_vectors` takes an encoder's name."""

    def __init__(self, project: Project, open_vectors: Callable[[str], CorpusVectors]) -> None:
        self._project = project
        self.open_vectors = open_vectors

    @property
    def due_at(self) -> int | None:
        """The rows that the next contest needs. A project from before contests has none."""
        settings = self._project.settings
        return None if settings["bert_model"] else next(iter(settings.get("contests", ())), None)

    def best(self, labels: Sequence[LabelEntry], rows: Sequence[tuple[int, Answer]]) -> str:
        """`rows` are those that the model learns from, so no spot check is among them."""
        own, rows = str(self._project.settings["encoder"]), rows[-max(_CONTESTS) :]
        texts = np.array([text for text, _ in rows])
        units, targets = soft_targets([*(a for _, a in rows), *((label.id,) for label in labels)])
        if len(units) < 2 or own not in self._project.settings["rivals"]:
            return own
        features = {}
        for name in fetched_encoders(self._project.settings["rivals"]):
            vectors = self.open_vectors(name)
            if missing := texts[~vectors.is_ready[texts]].tolist():
                vectors.embed(missing)
            names = vectors.of_examples(label.example for label in labels)
            features[name] = np.concatenate([vectors.matrix[texts], names])
        fold_of = folds.deal(np.arange(len(rows)), targets[: len(rows)].argmax(axis=1), _FOLDS, 0)
        fold_of = np.append(fold_of, np.full(len(labels), folds.ALWAYS_TRAINED))
        learner = Learner(Label(tuple(map(str, units))), hedged=suits_hedge(len(rows), len(units)))
        winner, _, losses = choose_encoder(learner, features, targets, fold_of)
        is_better = linear.clearly_lower(losses[winner], losses[own], _STANDARD_ERRORS)
        return winner if is_better else own

    def settle(self, name: str, rows: int) -> None:
        """Stores the outcome of a contest on so many rows."""
        project = self._project
        with project.lock, project.store.transaction():
            later = [count for count in project.settings["contests"] if count > rows]
            project.store.put_settings(outcome := {"encoder": name, "contests": later})
            project.settings.update(outcome)
