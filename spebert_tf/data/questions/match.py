"""A text's matching text, such as a question's answer. The file has nothing else to predict."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from spebert_tf.core.arrays import unit
from spebert_tf.data.questions.base import Question, Scores, Value

_QUESTIONS_AT_ONCE = 256


class Match(Question):
    """`gold` is [rows, 2]: the ids of a row's question and answer, equal for equal texts.

    A head's output for a pair is its cosine. Scores need each question against every answer, so
    `predicted` is the rank of a row's answer, which `ranks` gives.
    """

    kind = "match"
    problem_types = ("retrieval", "retrieval")
    noun = "answer"
    field = "score"
    head_kinds = ("match",)
    metrics = ("mrr_at_10", "recall_at_1", "ndcg_at_10")
    graded_by = ("mrr_at_10",)
    agreement = "mrr_at_10"
    worst_rows = "The answers that rank lowest for their question."
    ranked = True

    def encode(self, values: Sequence[Value | None]) -> np.ndarray:
        """The values are the pairs themselves."""
        return pair_ids(value for value in values if isinstance(value, tuple))

    def from_record(
        self, label_ids: list[int], score: float | None, text_keys: Iterable[int]
    ) -> Value | None:
        return tuple(map(str, text_keys))

    def spell(self, encoded: np.ndarray, digits: int = 6) -> list[float]:
        """Ranks. The gold rank is 1."""
        return [1] * len(encoded) if encoded.ndim == 2 else list(encoded.astype(int).tolist())

    def score(self, gold: np.ndarray, predicted: np.ndarray) -> Scores:
        return {name: float(values.mean()) for name, values in by_rank(predicted).items()}

    def in_words(self, scores: Scores) -> str:
        return (
            f"It put the right answer first for {scores['recall_at_1']:.0%} of the questions. "
            f"Its mean reciprocal rank is {scores['mrr_at_10']:.2f}, where chance gets "
            f"{scores['baselines']['mrr_at_10']:.2f}."
        )

    def badness(self, gold: np.ndarray, outputs: np.ndarray) -> np.ndarray:
        return np.asarray(outputs - 1)

    def trivial(self, gold: np.ndarray) -> list[np.ndarray]:
        """Every rank equally often, as by chance."""
        return [np.arange(len(gold)) % len(np.unique(gold[:, 1])) + 1]

    def strata(self, gold: np.ndarray) -> np.ndarray:
        return np.zeros(len(gold), np.int64)


def by_rank(ranks: np.ndarray) -> dict[str, np.ndarray]:
    """What each rank adds to each score."""
    return {
        "recall_at_1": ranks == 1,
        "mrr_at_10": (ranks <= 10) / ranks,
        "ndcg_at_10": (ranks <= 10) / np.log2(ranks + 1),
    }


def pair_ids(pairs: Iterable[Sequence[Hashable]]) -> np.ndarray:
    """[rows, 2]. Questions and answers share one numbering."""
    ids: dict[Hashable, int] = {}
    numbered = [[ids.setdefault(text, len(ids)) for text in pair] for pair in pairs]
    return np.array(numbered, np.float64).reshape(-1, 2)


def other_matches(own: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """[own, candidates]: whether a candidate row's answer is right for a question too.

    It is if some candidate row pairs the two, or if it is the question itself.
    """
    import scipy.sparse

    _, answer_of = np.unique(candidates[:, 1], return_inverse=True)
    has_answer = scipy.sparse.csr_array(
        (np.ones(len(candidates)), (range(len(candidates)), answer_of))
    )
    paired = (own[:, :1] == candidates[:, 0]) @ has_answer > 0
    matches: np.ndarray = paired[:, answer_of] | (own[:, :1] == candidates[:, 1])
    return matches


def ranks(gold: np.ndarray, questions: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """The rank of each row's answer among the distinct answers, by the cosine of their vectors.

    A question's other right answers do not count against it, and a tie does.
    """
    questions, answers = unit(questions), unit(answers)
    _, first, column_of = np.unique(gold[:, 1], return_index=True, return_inverse=True)
    result = np.empty(len(gold))
    for start in range(0, len(gold), _QUESTIONS_AT_ONCE):
        rows = slice(start, start + _QUESTIONS_AT_ONCE)
        cosines = questions[rows] @ answers[first].T
        own = np.take_along_axis(cosines, column_of[rows, None], axis=1)
        result[rows] = 1 + ((cosines >= own) & ~other_matches(gold[rows], gold)[:, first]).sum(1)
    return result
