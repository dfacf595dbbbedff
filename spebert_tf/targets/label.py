"""One label of several."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from spebert_tf.tables.cells import NO_VALUE
from spebert_tf.targets.base import Scores, Target, Value
from spebert_tf.targets.cells import label_key, label_spelling


class Label(Target):
    """`gold` is [rows] label ids, and `outputs` [rows, labels] probabilities that sum to 1."""

    name = "label"
    noun = "label"
    field = "label"
    head_kind = "softmax"
    metrics = ("accuracy", "macro_f1", "f1", "precision", "recall")

    @classmethod
    def read_cell(cls, text: str) -> str | None:
        label = label_spelling(text)
        return None if label in NO_VALUE else label

    def encode(self, values: Sequence[Value | None]) -> np.ndarray:
        return np.array([self.label_ids.get(value, np.nan) for value in values], np.float32)

    def to_record(self, value: Value | None) -> tuple[list[int], float | None]:
        return [self.label_ids.get(value, -1)], None

    def from_record(
        self, label_ids: list[int], score: float | None, text_keys: Iterable[int]
    ) -> Value | None:
        return self.labels[label_ids[0]] if label_ids[0] >= 0 else None

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """The likeliest label. One with a threshold is given exactly when it reaches that."""
        ranks = np.array(outputs)
        for label, threshold in self.thresholds.items():
            column = ranks[:, self.labels.index(label)]
            column += np.where(column >= threshold, 1, -2)
        predicted: np.ndarray = ranks.argmax(axis=1)
        return predicted

    def spell(self, encoded: np.ndarray, digits: int = 6) -> list[str]:
        return [self.labels[index] for index in np.asarray(encoded, int).tolist()]

    def values(self, outputs: np.ndarray) -> list[Value]:
        return list(self.spell(self.decode(outputs)))

    @property
    def positive(self) -> int | None:
        """The class that precision, recall and F1 are about. None makes them macro averages."""
        if self.positive_label is not None:
            return self.labels.index(self.positive_label)
        return positive_class(self.labels) if len(self.labels) == 2 else None

    def score(self, gold: np.ndarray, predicted: np.ndarray) -> Scores:
        gold, size = gold.astype(int), len(self.labels)
        true, claimed = (np.bincount(ids, minlength=size) for ids in (gold, predicted))
        table = class_scores(np.bincount(gold[gold == predicted], minlength=size), claimed, true)
        present = np.flatnonzero(true)  # A label without rows has no recall, and so no F1.
        chosen = present if self.positive is None else [self.positive]
        return {
            "accuracy": float(np.mean(gold == predicted)),
            "macro_f1": float(table["f1"][present].mean()),
            **{name: float(values[chosen].mean()) for name, values in table.items()},
            "positive_label": None if self.positive is None else self.labels[self.positive],
            "majority_baseline": float(true.max() / len(gold)),
            "per_class": per_class(self.labels, table, true),
        }

    def score_outputs(self, gold: np.ndarray, outputs: np.ndarray) -> Scores:
        predicted, confidence = self.decode(outputs), self.confidence(outputs)
        counts, claimed, right = reliability(confidence, predicted == gold).T
        error = float(counts @ np.abs(claimed - right) / len(gold))
        return self.score(gold, predicted) | {"calibration_error": error}

    def confidence(self, outputs: np.ndarray) -> np.ndarray:
        """The probability of each predicted label."""
        return np.asarray(outputs[np.arange(len(outputs)), self.decode(outputs)])

    def trivial(self, gold: np.ndarray) -> list[np.ndarray]:
        commonest = int(np.bincount(gold.astype(int)).argmax())
        return [np.full(len(gold), i) for i in (commonest, self.positive) if i is not None]

    def strata(self, gold: np.ndarray) -> np.ndarray:
        return np.unique(gold, return_inverse=True)[1].astype(np.int64)


def class_scores(hits: np.ndarray, claimed: np.ndarray, true: np.ndarray) -> dict[str, np.ndarray]:
    """From each class's counts. A score with nothing to divide by is 0."""
    return {
        "precision": hits / np.maximum(claimed, 1),
        "recall": hits / np.maximum(true, 1),
        "f1": 2 * hits / np.maximum(claimed + true, 1),
    }


def reliability(confidence: np.ndarray, right: np.ndarray) -> np.ndarray:
    """For each tenth of confidence that has rows: their count, mean confidence and share right."""
    tenths = np.minimum(confidence * 10, 9).astype(int)
    counts, claimed, hits = (np.bincount(tenths, w, 10) for w in (None, confidence, right))
    used = counts > 0
    return np.column_stack([counts[used], claimed[used] / counts[used], hits[used] / counts[used]])


def per_class(labels: Sequence[str], table: dict[str, np.ndarray], counts: np.ndarray) -> Scores:
    return {
        label: {**{name: float(v[i]) for name, v in table.items()}, "examples": int(counts[i])}
        for i, label in enumerate(labels)
    }


def positive_class(labels: Sequence[str]) -> int:
    """Of two labels, the later in the alphabet, unless it is a negation such as "not hate"."""
    return max(
        (0, 1), key=lambda i: (not re.match(r"(?i)no[nt]?[\W_]", labels[i]), label_key(labels[i]))
    )
