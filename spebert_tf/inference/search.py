"""The nearest texts of a corpus by their embeddings, and reranking them with a model of pairs."""

import contextlib
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from spebert_tf.core import cache, files
from spebert_tf.core.arrays import unit
from spebert_tf.core.errors import SpebertError, some
from spebert_tf.core.progress import chunks, progress_bar
from spebert_tf.data.lists import EXAMPLES_AT_ONCE
from spebert_tf.data.questions.spelling import is_blank, spelled_as
from spebert_tf.data.tables.writing import matrix_writer
from spebert_tf.inference.answers import Prediction
from spebert_tf.inference.predictor import Predictor
from spebert_tf.models.stored.spec import HeadSpec

_log = logging.getLogger(__name__)
FORMAT_VERSION = 1  # Part of a cached file's name.
_COSINES_AT_ONCE = 10_000_000


def nearest(
    predictor: Predictor, corpus: Sequence[str], queries: Sequence[str], count: int
) -> list[list[tuple[int, float]]]:
    """For each query, indexes of the corpus with their cosines, best first. Blanks never match."""
    spec = predictor.spec
    if spec.pair_encoding == "joint" and any(head.is_pair for head in spec.heads):
        raise SpebertError(
            "This model reads a pair as one text, so it has no embedding for each side. Train "
            "with --pair_encoding=siamese, or give it as --rerank_model beside --model_dir=minilm."
        )
    vectors, results = _corpus_vectors(predictor, corpus), []
    blank = np.array(list(map(is_blank, corpus)))
    count = min(count, int((~blank).sum()))
    for chunk in chunks(queries, max(1, _COSINES_AT_ONCE // len(corpus)), lambda text: [text]):
        for cosines in unit(predictor.encode(chunk, prompt_name="query")) @ vectors.T:
            cosines[blank] = -np.inf
            near = np.flatnonzero(cosines >= np.partition(cosines, -count)[-count])
            best = near[np.argsort(-cosines[near], kind="stable")[:count]]
            results.append(list(zip(best.tolist(), cosines[best].tolist(), strict=True)))
    return results


def _corpus_vectors(predictor: Predictor, corpus: Sequence[str]) -> np.ndarray:
    """Cached by model and texts, so that a change to either is never missed."""
    key = files.fingerprint([FORMAT_VERSION, predictor.fingerprint, list(corpus)])
    path = cache.private("vectors") / f"{key[:32]}.npy"
    checksum = path.with_suffix(".sha256")
    with contextlib.suppress(OSError):  # Not there yet.
        if checksum.read_bytes() == files.file_sha256(path).encode():
            return np.asarray(np.load(path, mmap_mode="r"))
        _log.warning("The cached vectors in %s are damaged, and are made again", path)
    _write_vectors(predictor, corpus, path)
    files.write_text(checksum, files.file_sha256(path))
    _log.info("Cached the corpus's vectors in %s", path)
    return np.asarray(np.load(path, mmap_mode="r"))


def _write_vectors(predictor: Predictor, corpus: Sequence[str], path: Path) -> None:
    shape = (len(corpus), predictor.spec.embedding_size)
    with (
        matrix_writer(path, shape) as write,
        progress_bar("Embedding the corpus", len(corpus), "rows") as bar,
    ):
        for chunk in chunks(corpus, EXAMPLES_AT_ONCE, lambda text: [text]):
            write(unit(predictor.encode(chunk, prompt_name="document")))
            bar.update(len(chunk))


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
