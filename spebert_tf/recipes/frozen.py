"""Embeddings that a frozen encoder computed once, for heads to train on."""

import hashlib
import time
from collections.abc import Sequence

import numpy as np

from spebert_tf.core.progress import progress_bar
from spebert_tf.modeling.embedder import Embedder
from spebert_tf.records.reader import RecordFile

_ROWS_AT_ONCE = 1024


class StoredEmbeddings:
    """Holds one vector for each distinct sentence of some record files.

    Attributes:
        vectors: [distinct sentences, size], computed without dropout.
        indexes: for each file, [rows, sequences], where each row's vectors are.
        seconds: for each file, how long its new sentences took.
    """

    def __init__(self, embedder: Embedder, files: Sequence[RecordFile]) -> None:
        known: dict[bytes, int] = {}
        parts = []
        self.indexes: dict[RecordFile, np.ndarray] = {}
        self.seconds: dict[RecordFile, float] = {}
        with progress_bar("Encoding each sentence once", sum(map(len, files)), "rows") as bar:
            for file in files:
                started = time.perf_counter()
                index = []
                for start in range(0, len(file), _ROWS_AT_ONCE):
                    rows = range(start, min(start + _ROWS_AT_ONCE, len(file)))
                    new = []
                    for tokens in file.sequences(rows):
                        key = hashlib.blake2b(repr(tokens).encode(), digest_size=16).digest()
                        if key not in known:
                            known[key] = len(known)
                            new.append(tokens)
                        index.append(known[key])
                    parts.append(embedder(new).vectors)
                    bar.update(len(rows))
                self.indexes[file] = np.reshape(index, (len(file), -1))
                self.seconds[file] = time.perf_counter() - started
        self.vectors = np.concatenate(parts)

    def of(self, file: RecordFile) -> np.ndarray:
        """[rows * sequences, size], as a head takes them."""
        vectors: np.ndarray = self.vectors[self.indexes[file].ravel()]
        return vectors
