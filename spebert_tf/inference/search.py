"""The nearest texts of a corpus, by the cosine of embeddings that are computed once."""

import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from spebert_tf.core import cache, files
from spebert_tf.core.errors import SpebertError
from spebert_tf.core.progress import progress_bar
from spebert_tf.core.streams import chunks
from spebert_tf.inference.given import EXAMPLES_AT_ONCE
from spebert_tf.inference.predictor import Predictor, unit
from spebert_tf.tables.writing import matrix_writer
from spebert_tf.targets.cells import is_blank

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
    path = cache.home() / "vectors" / f"{key[:32]}.npy"
    try:
        return np.asarray(np.load(path, mmap_mode="r"))
    except (OSError, ValueError, EOFError):  # Not there yet, or cut short.
        _write_vectors(predictor, corpus, path)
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
