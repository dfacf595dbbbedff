"""A number, such as a rating or a pair's similarity."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from spebert_tf.core.errors import SpebertError, excerpt
from spebert_tf.data.questions.base import (
    AnswerColumns,
    CellError,
    Cells,
    Question,
    Reader,
    Scores,
    Value,
)
from spebert_tf.data.tables.cells import NO_VALUE, parse_number


class Number(Question):
    """`gold` and `outputs` are both [rows], on the data's own scale."""

    kind = "number"
    problem_types = ("regression", "similarity")
    noun = "score"
    field = "score"
    head_kinds = ("regression", "bins", "probability", "cosine", "cosine_regression")
    metrics = ("spearman", "pearson", "rmse", "mae")
    graded_by = ("pearson",)
    agreement = "pearson"
    worst_rows = "The largest differences."
    promised_columns = ("low", "high")
    penalty = 2.0
    numeric = True

    @classmethod
    def reader(cls, columns: AnswerColumns) -> Reader:
        def read(cells: Cells) -> float | None:
            text = cells[0]
            number = parse_number(text, columns.decimal_mark or ("," if "," in text else "."))
            number = parse_number(text) if number is None else number
            if number is None and text.strip() not in NO_VALUE:
                raise CellError("is not a number. Fix it, or check --label_column")
            return number

        return read

    def encode(self, values: Sequence[Value | None]) -> np.ndarray:
        return np.array([np.nan if value is None else value for value in values], np.float64)

    def to_record(self, value: Value | None) -> tuple[list[int], float | None]:
        return [-1], value if isinstance(value, float) else float("nan")

    def from_record(
        self, label_ids: list[int], score: float | None, text_keys: Iterable[int]
    ) -> Value | None:
        return score

    def spell(self, encoded: np.ndarray, digits: int = 6) -> list[float]:
        """Rounds to decimals, or to significant digits where that keeps more."""
        return [
            round(v, digits) if abs(v) >= 0.01 else float(f"{v:.{digits}g}")
            for v in encoded.tolist()
        ]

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

    def in_words(self, scores: Scores) -> str:
        return (
            f"Its answers are off by {scores['mae']:.3g} on average. Always giving the same "
            f"number is off by {scores['baselines']['mae']:.3g}."
        )

    def badness(self, gold: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return np.asarray(np.abs(gold - outputs))

    def trivial(self, gold: np.ndarray) -> list[np.ndarray]:
        return [np.full(len(gold), middle(gold)) for middle in (np.mean, np.median)]

    def strata(self, gold: np.ndarray) -> np.ndarray:
        """The fifth of the scores that each falls in."""
        fifths = np.searchsorted(np.quantile(gold, [0.2, 0.4, 0.6, 0.8]), gold)
        return np.unique(fifths, return_inverse=True)[1].astype(np.int64)


def decimal_mark(
    cells: Sequence[str], place: Callable[[int], str], usual: str | None
) -> str | None:
    """Whether `1,000` is a thousand or one, by the numbers beside it. None: it does not matter."""
    readings = {cell: (parse_number(cell, "."), parse_number(cell, ",")) for cell in set(cells)}
    marks = {
        "." if comma is None else ","
        for point, comma in readings.values()
        if (point is None) != (comma is None)
    }
    if len(marks) == 1:
        return marks.pop()
    for index, cell in enumerate(cells):
        point, comma = readings[cell]
        if "," in cell and point is not None and comma is not None:
            if usual and not marks:
                return usual
            raise SpebertError(
                f"{place(index)}: the score {excerpt(cell)} could be {point:g} or {comma:g}. "
                "Save the numbers with a decimal point and no thousands separator."
            )
    return None
