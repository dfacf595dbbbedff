"""Scores a query against texts, with a model of pairs."""

from collections.abc import Sequence

from spebert_tf.core.errors import SpebertError, some
from spebert_tf.inference.answers import Prediction
from spebert_tf.inference.predictor import Predictor
from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.targets.cells import spelled_as


def ranking_label(head: HeadSpec, positive_label: str | None = None) -> str | None:
    """The label whose probability ranks pairs, or None for a head that gives them a score.

    A label's name never decides, since `correct` and `incorrect` could each be the one.
    """
    if 2 not in head.arities:
        raise SpebertError("Reranking needs a model that reads pairs of texts.")
    if not head.labels:
        return None
    wanted = head.positive_label if positive_label is None else positive_label
    if wanted is None and sorted(head.labels) == ["0", "1"]:
        return "1"
    if wanted is None or (label := spelled_as(head.labels, wanted)) not in head.labels:
        raise SpebertError(
            "Reranking needs the label which says that a text matches its query. Give "
            f"--positive_label, or `positive_label` in a request, as one of {some(head.labels)}."
        )
    return label


def relevance(prediction: Prediction, label: str | None) -> float:
    """Takes what `ranking_label` gave."""
    return (prediction.score or 0.0) if label is None else prediction.probabilities[label]


class Reranker:
    """Refuses a model that cannot rank, before any search is done."""

    def __init__(self, predictor: Predictor, positive_label: str | None = None) -> None:
        heads = predictor.spec.heads
        self._predictor = predictor
        self._head = next((head for head in heads if head.is_pair), heads[0])
        self._label = ranking_label(self._head, positive_label)

    def best(
        self, query: str, corpus: Sequence[str], candidates: Sequence[int], count: int
    ) -> list[tuple[int, float]]:
        """The best of these indexes of the corpus, with their scores."""
        pairs = [(query, corpus[index]) for index in candidates]
        predictions = self._predictor.predict(pairs, head=self._head.name)
        scores = [relevance(prediction, self._label) for prediction in predictions]
        return sorted(zip(candidates, scores, strict=True), key=lambda hit: -hit[1])[:count]
