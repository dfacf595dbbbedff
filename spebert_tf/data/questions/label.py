"""One label of several."""

import re
from collections.abc import Iterable, Sequence

import numpy as np

from spebert_tf.core.arrays import log_softmax, softmax
from spebert_tf.data.questions.base import (
    AnswerColumns,
    CellError,
    Cells,
    Question,
    Reader,
    Scores,
    Tuning,
    Value,
    smoothed_shares,
)
from spebert_tf.data.questions.separators import label_splitter
from spebert_tf.data.questions.spelling import label_key

_FEWEST_TO_TUNE = 5  # Rows of a label.


class Label(Question):
    """`gold` is [rows] label ids, and `outputs` [rows, labels] probabilities that sum to 1."""

    kind = "label"
    problem_types = ("single_label", "single_label")
    noun = "label"
    field = "label"
    head_kinds = ("softmax", "logistic", "cosine_logistic")
    metrics = ("accuracy", "macro_f1", "f1", "precision", "recall")
    graded_by = ("accuracy", "macro_f1")
    agreement = "accuracy"
    worst_rows = "Wrong with the most confidence."
    promised_columns = ("confidence", "accepted")
    penalty = 0.07
    exclusive = True

    @classmethod
    def reader(cls, columns: AnswerColumns) -> Reader:
        split = label_splitter(columns, several=False)

        def read(cells: Cells) -> str | None:
            if len(labels := split(cells)) > 1:
                raise CellError(
                    "is a list of labels. `spebert train FILE` learns several labels a row, with "
                    "--problem_type=multi_label"
                )
            return labels[0] if labels else None

        return read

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

    def targets(self, encoded: np.ndarray) -> np.ndarray:
        return np.asarray(encoded[:, None] == np.arange(self.units), np.float32)

    def activated(self, logits: np.ndarray) -> np.ndarray:
        return softmax(logits)

    def logits_of(self, outputs: np.ndarray) -> np.ndarray:
        return np.asarray(np.log(np.maximum(outputs.astype(float), 1e-38)))

    def losses(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        return np.asarray(-(targets * log_softmax(logits)).sum(axis=1))

    def prior_logits(self, targets: np.ndarray) -> np.ndarray:
        logits = np.log(smoothed_shares(targets))
        return np.asarray(logits - logits.mean())

    def tuned_thresholds(self, rows: Tuning) -> dict[str, float]:
        if rows.metric != "f1" or self.positive is None:
            return {}
        true = rows.targets[:, self.positive]
        best = best_threshold(true, rows.outputs[:, self.positive], rows.weights)
        return {self.labels[self.positive]: under_class_weights(best, true, rows.class_weights)}

    def usual_metric(self, *, is_pair: bool) -> str:
        return "f1" if self.thresholds else "accuracy"

    @property
    def positive(self) -> int | None:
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
        return np.asarray(outputs[np.arange(len(outputs)), self.decode(outputs)])

    def in_words(self, scores: Scores) -> str:
        low, high = scores["intervals"]["accuracy"]
        return (
            f"It gave the right label to {scores['accuracy']:.0%} of them (95% interval "
            f"{low:.0%} to {high:.0%}). Always giving the commonest label gets "
            f"{scores['majority_baseline']:.0%}."
        )

    def badness(self, gold: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return np.asarray(self.confidence(outputs) * (self.decode(outputs) != gold))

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


def best_threshold(
    true: np.ndarray, chances: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """Half the best F1, which is where calibrated probabilities reach it (Lipton et al., 2014).

    The cut that scores best on the rows themselves would follow their noise.
    """
    weights = np.ones(len(true)) if weights is None else weights
    positives = true * weights
    if positives.sum() < _FEWEST_TO_TUNE:
        return 0.25
    order = np.argsort(-chances, kind="stable")
    f1 = 2 * np.cumsum(positives[order]) / (np.cumsum(weights[order]) + positives.sum())
    return round(float(f1.max()) / 2, 4)


def under_class_weights(threshold: float, true: np.ndarray, class_weights: np.ndarray) -> float:
    """The same cut, for probabilities that were calibrated with a weight for each row's class.

    Weighting a class multiplies its odds, so the threshold's odds must grow by as much.
    """
    if true.all() or not true.any():
        return threshold
    factor = class_weights[true > 0].mean() / class_weights[true == 0].mean()
    return round(float(factor * threshold / (factor * threshold + 1 - threshold)), 4)
