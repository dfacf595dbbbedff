"""A number, such as a rating or a pair's similarity."""

from collections.abc import Iterable, Sequence

import numpy as np

from spebert_tf.tables.cells import NO_VALUE, parse_number
from spebert_tf.targets.base import CellError, Scores, Target, Value


class Number(Target):
    """`gold` and `outputs` are both [rows], on the data's own scale."""

    name = "number"
    noun = "score"
    field = "score"
    head_kind = "regression"
    metrics = ("spearman", "pearson", "rmse", "mae")

    @classmethod
    def read_cell(cls, text: str) -> float | None:
        if text.strip() in NO_VALUE:
            return None
        if (number := parse_number(text)) is None:
            raise CellError("is not a number. Fix it, or check --label_column")
        return number

    def encode(self, values: Sequence[Value | None]) -> np.ndarray:
        return np.array([np.nan if value is None else value for value in values], np.float64)

    def to_record(self, value: Value | None) -> tuple[list[int], float | None]:
        return [-1], value if isinstance(value, float) else float("nan")

    def from_record(
        self, label_ids: list[int], score: float | None, text_keys: Iterable[int]
    ) -> Value | None:
        return score

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def spell(self, encoded: np.ndarray, digits: int = 6) -> list[float]:
        """Rounds to decimals, or to significant digits where that keeps more."""
        return [
            round(v, digits) if abs(v) >= 0.01 else float(f"{v:.{digits}g}")
            for v in encoded.tolist()
        ]

    def values(self, outputs: np.ndarray) -> list[Value]:
        return list(outputs.tolist())

    def usual_metric(self, *, is_pair: bool) -> str:
        return "spearman" if is_pair else "pearson"

    def score(self, gold: np.ndarray, predicted: np.ndarray) -> Scores:
        """A correlation counts as 0 where a constant side leaves it undefined."""
        import scipy.stats

        gold, predicted = gold.astype(float), predicted.astype(float)
        varies = np.ptp(gold) > 0 and np.ptp(predicted) > 0
        return {
            "pearson": float(scipy.stats.pearsonr(gold, predicted).statistic) if varies else 0.0,
            "spearman": float(scipy.stats.spearmanr(gold, predicted).statistic) if varies else 0.0,
            "rmse": float(np.sqrt(np.mean((gold - predicted) ** 2))),
            "mae": float(np.mean(np.abs(gold - predicted))),
        }

    def trivial(self, gold: np.ndarray) -> list[np.ndarray]:
        return [np.full(len(gold), middle(gold)) for middle in (np.mean, np.median)]

    def strata(self, gold: np.ndarray) -> np.ndarray:
        """The fifth of the scores that each falls in."""
        fifths = np.searchsorted(np.quantile(gold, [0.2, 0.4, 0.6, 0.8]), gold)
        return np.unique(fifths, return_inverse=True)[1].astype(np.int64)
