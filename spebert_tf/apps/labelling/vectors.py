"""The texts' embeddings, which are made a few at a time and cached in the project's folder."""

import contextlib
import itertools
import logging
import sqlite3
import threading
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from spebert_tf.apps.labelling.corpus import Corpus
from spebert_tf.core.arrays import unit
from spebert_tf.inference.embedder import Embedder
from spebert_tf.inference.predictor import Predictor

_log = logging.getLogger(__name__)
FORMAT_VERSION = 1  # Part of the cache's name.


class CorpusVectors:
    """`matrix` has a unit vector for each text that `is_ready`. One thread at a time embeds."""

    def __init__(
        self,
        corpus: Corpus,
        encoder: Predictor,
        folder: Path,
        others: list["CorpusVectors"] | None = None,
    ) -> None:
        """`others` are those of the project's other questions, which it joins and draws on."""
        self._corpus = corpus
        self.encoder = encoder
        self._path = folder / f"vectors-{FORMAT_VERSION}-{encoder.fingerprint[:12]}.sqlite"
        self._names = Embedder.of(encoder)
        self.matrix = np.zeros((len(corpus.texts), encoder.spec.embedding_size), np.float32)
        self.is_ready = np.zeros(len(corpus.texts), bool)
        self._embedding = threading.Lock()
        self._is_cached = True  # Whether the last write succeeded.
        try:
            if self._path.exists():
                self._read_cache()
        except (sqlite3.DatabaseError, ValueError, TypeError):
            _log.warning("%s is damaged, so the texts are embedded again", self._path)
            self.matrix[:], self.is_ready[:] = 0, False
            with contextlib.suppress(OSError):
                self._path.unlink()
        self._others = [] if others is None else others
        self._others.append(self)

    def _read_cache(self) -> None:
        with contextlib.closing(sqlite3.connect(self._path)) as cache:
            for key, vector in cache.execute("SELECT * FROM vectors"):
                if (text := self._corpus.index.get(key)) is not None:
                    self.matrix[text] = np.frombuffer(vector, "<f2").reshape(self.matrix.shape[1])
                    self.is_ready[text] = True
        squares = np.einsum("tf,tf->t", self.matrix, self.matrix)[self.is_ready]
        if not np.allclose(squares, 1, atol=0.002):
            raise ValueError("A vector's length is not 1.")

    def embed(self, texts: Sequence[int]) -> None:
        alike = [own for own in self._others if own._path.name == self._path.name]
        with alike[0]._embedding:
            found: dict[int, np.ndarray] = {}
            for own, text in itertools.product(alike, texts):
                at = own._corpus.index.get(self._corpus.keys[text])
                if at is not None and own.is_ready[at]:
                    found[text] = own.matrix[at]
            if new := [text for text in texts if text not in found]:
                vectors = unit(self.encoder.encode([self._corpus.texts[text] for text in new]))
                found |= dict(zip(new, vectors, strict=True))
            if len(texts):
                self.put(texts, np.array([found[text] for text in texts]))

    def put(self, texts: Sequence[int], vectors: np.ndarray) -> None:
        halves = vectors.astype("<f2")  # Used as they are cached, so a restart changes nothing.
        keys = (self._corpus.keys[text] for text in texts)
        rows = zip(keys, map(np.ndarray.tobytes, halves), strict=True)
        try:
            with contextlib.closing(sqlite3.connect(self._path)) as cache:
                cache.execute("CREATE TABLE IF NOT EXISTS vectors (key TEXT, vector BLOB)")
                cache.executemany("INSERT INTO vectors VALUES (?, ?)", rows)
                cache.commit()
            self._is_cached = True
        except sqlite3.DatabaseError as error:  # It is only a cache, and the disk may be full.
            if self._is_cached:
                _log.warning("Cannot write %s: %s. The vectors stay in memory", self._path, error)
            self._is_cached = False
        self.matrix[texts] = halves
        self.is_ready[texts] = True

    def of_text(self, text: int) -> np.ndarray:
        """Does not wait for the text's turn."""
        return self.matrix[text] if self.is_ready[text] else self.of_query(self._corpus.texts[text])

    def of_query(self, query: str) -> np.ndarray:
        return unit(self.encoder.encode(query))

    def of_examples(self, examples: Iterable[str]) -> np.ndarray:
        """For the labels' names and descriptions, which are embedded once."""
        rows = unit(self._names([(example,) for example in examples]))
        return rows.astype(np.float32).reshape(len(rows), self.matrix.shape[1])
