"""Any number of labels."""

import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from spebert_tf.core.arrays import logit, sigmoid
from spebert_tf.data.questions.base import (
    AnswerColumns,
    Question,
    Reader,
    Scores,
    Tuning,
    Value,
    smoothed_shares,
)
from spebert_tf.data.questions.label import best_threshold, class_scores, per_class
from spebert_tf.data.questions.separators import label_splitter, spell_set


class LabelSet(Question):
    """`gold` is [rows, labels] zeros and ones, and `outputs` a probability in each place."""

    kind = "label_set"
    problem_types = ("multi_label", "multi_label")
    noun = "label"
    field = "labels"
    head_kinds = ("sigmoid",)
    metrics = ("macro_f1", "micro_f1")
    graded_by = ("macro_f1",)
    agreement = "micro_f1"
    worst_rows = "With the most probability in the wrong places."
    promised_columns = ("confidence", "accepted", "accepted_labels")
    penalty = 0.15
    several = True

    @classmethod
    def reader(cls, columns: AnswerColumns) -> Reader:
        return label_splitter(columns, several=True)

    def encode(self, values: Sequence[Value | None]) -> np.ndarray:
        gold = np.zeros((len(values), len(self.labels)), np.float32)
        for row, value in zip(gold, values, strict=True):
            if isinstance(value, tuple):
                row[[self.label_ids[label] for label in value]] = 1
            else:
                row[:] = np.nan
        return gold

    def to_record(self, value: Value | None) -> tuple[list[int], float | None]:
        ids = [self.label_ids[label] for label in value] if isinstance(value, tuple) else [-1]
        return ids, None

    def from_record(
        self, label_ids: list[int], score: float | None, text_keys: Iterable[int]
    ) -> Value | None:
        return None if label_ids == [-1] else tuple(self.labels[index] for index in label_ids)

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        return outputs >= np.array([self.thresholds.get(label, 0.5) for label in self.labels])

    def _names(self, encoded: np.ndarray) -> list[tuple[str, ...]]:
        return [tuple(itertools.compress(self.labels, row)) for row in encoded.tolist()]

    def spell(self, encoded: np.ndarray, digits: int = 6) -> list[str]:
        return list(map(spell_set, self._names(encoded)))

    def values(self, outputs: np.ndarray) -> list[Value]:
        return list(self._names(self.decode(outputs)))

    def activated(self, logits: np.ndarray) -> np.ndarray:
        return sigmoid(logits)

    def logits_of(self, outputs: np.ndarray) -> np.ndarray:
        return logit(outputs)

    def losses(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.asarray((np.logaddexp(0, logits) - targets * logits).sum(axis=1))

    def prior_logits(self, targets: np.ndarray) -> np.ndarray:
        return logit(smoothed_shares(targets))

    def tuned_thresholds(self, rows: Tuning) -> dict[str, float]:
        """Each label's own for the macro average, and one for all for the micro average."""
        metric, targets, outputs, weights, _ = rows
        if metric == "micro_f1":
            best = best_threshold(targets.ravel(), outputs.ravel(), np.repeat(weights, self.units))
            return dict.fromkeys(self.labels, best)
        columns = zip(self.labels, targets.T, outputs.T, strict=True)
        return {label: best_threshold(true, chances, weights) for label, true, chances in columns}

    def confidence(self, outputs: np.ndarray) -> np.ndarray:
        """Of the weakest label that is given, or else that the strongest does not apply."""
        given = self.decode(outputs)
        weakest = np.where(given, outputs, 1).min(axis=1)
        return np.asarray(np.where(given.any(axis=1), weakest, 1 - outputs.max(axis=1)))

    def score(self, gold: np.ndarray, predicted: np.ndarray) -> Scores:
        """The macro average is over the labels that occur in `gold`."""
        hits, claimed, true = (gold * predicted).sum(0), predicted.sum(0), gold.sum(0)
        table = class_scores(hits, claimed, true)
        return {
            "macro_f1": float(table["f1"].sum() / max(np.count_nonzero(true), 1)),
            "micro_f1": float(2 * hits.sum() / max(claimed.sum() + true.sum(), 1)),
            "per_class": per_class(self.labels, table, true),
        }

    def in_words(self, scores: Scores) -> str:
        return (
            f"Its F1 is {scores['macro_f1']:.2f} for the average label, where 1 means no label "
            "missed and none given wrongly. Ignoring the text gets "
            f"{scores['baselines']['macro_f1']:.2f}."
        )

    def badness(self, gold: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return np.asarray((np.abs(outputs - gold) * (self.decode(outputs) != gold)).sum(axis=1))

    def trivial(self, gold: np.ndarray) -> list[np.ndarray]:
        """Every label, or the commonest alone."""
        counts = gold.sum(axis=0)
        return [np.broadcast_to(counts >= least, gold.shape) for least in (0, counts.max())]

    def strata(self, gold: np.ndarray) -> np.ndarray:
        """Each row's rarest label."""
        rarest = np.where(gold > 0, gold.sum(0), np.inf).argmin(axis=1)
        rarest[~gold.any(axis=1)] = -1
        return np.unique(rarest, return_inverse=True)[1].astype(np.int64)
