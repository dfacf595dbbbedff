"""Any number of labels."""

import itertools
import json
from collections.abc import Iterable, Sequence

import numpy as np

from spebert_tf.tables.cells import NO_VALUE
from spebert_tf.targets.base import Scores, Target, Value
from spebert_tf.targets.cells import label_spelling, list_items
from spebert_tf.targets.label import class_scores, per_class

SEPARATOR = "|"


class LabelSet(Target):
    """`gold` is [rows, labels] zeros and ones, and `outputs` a probability in each place."""

    name = "label_set"
    noun = "label"
    field = "labels"
    head_kind = "sigmoid"
    metrics = ("macro_f1", "micro_f1")

    @classmethod
    def read_cell(cls, text: str) -> tuple[str, ...]:
        """Reads `a|b` or a JSON list. An empty cell is a row with no labels."""
        items = list_items(text)
        items = text.split(SEPARATOR) if items is None else items
        return tuple(sorted({label_spelling(item) for item in items} - NO_VALUE))

    def encode(self, values: Sequence[Value | None]) -> np.ndarray:
        gold = np.zeros((len(values), len(self.labels)), np.float32)
        for row, value in zip(gold, values, strict=True):
            if isinstance(value, tuple):
                row[[self.label_ids[label] for label in value]] = 1
            else:
                row[:] = np.nan
        return gold

    def to_record(self, value: Value | None) -> tuple[list[int], float | None]:
        return [self.label_ids[label] for label in value] if isinstance(value, tuple) else [
            -1
        ], None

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

    def score(self, gold: np.ndarray, predicted: np.ndarray) -> Scores:
        """The macro average is over the labels that occur in `gold`."""
        hits, claimed, true = (gold * predicted).sum(0), predicted.sum(0), gold.sum(0)
        table = class_scores(hits, claimed, true)
        return {
            "macro_f1": float(table["f1"].sum() / max(np.count_nonzero(true), 1)),
            "micro_f1": float(2 * hits.sum() / max(claimed.sum() + true.sum(), 1)),
            "per_class": per_class(self.labels, table, true),
        }

    def trivial(self, gold: np.ndarray) -> list[np.ndarray]:
        """Every label, or the commonest alone."""
        counts = gold.sum(axis=0)
        return [np.broadcast_to(counts >= least, gold.shape) for least in (0, counts.max())]

    def strata(self, gold: np.ndarray) -> np.ndarray:
        """Each row's rarest label."""
        rarest = np.where(gold > 0, gold.sum(0), np.inf).argmin(axis=1)
        rarest[~gold.any(axis=1)] = -1
        return np.unique(rarest, return_inverse=True)[1].astype(np.int64)


def spell_set(labels: Sequence[str]) -> str:
    """A cell that `read_cell` reads back."""
    if any(SEPARATOR in label or label.startswith(("[", "{", "(")) for label in labels):
        return json.dumps(list(labels), ensure_ascii=False)
    return SEPARATOR.join(labels)
