"""The tasks of benchmark_labelling.py, and projects whose texts are embedded already."""

import contextlib
import csv
import os
import random
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

import spebert_tf
from spebert_tf.apps.labelling.corpus import Corpus, open_file
from spebert_tf.apps.labelling.settings import LabelSettings
from spebert_tf.apps.labelling.vectors import CorpusVectors

ENCODER = "minilm"
_POLARITY = {"mr": ("mr/rt-polarity", "cp1252"), "cr": ("cr/custrev", "utf-8")}
_MOST_REVIEWS = 6500


class Task(NamedTuple):
    texts: np.ndarray
    labels: np.ndarray
    vectors: np.ndarray


def rows_of(name: str) -> list[tuple[str, str]]:
    """Each text with its label, of mr, cr or a file of own/."""
    data = Path(os.environ["SPEBERT_DATA_DIR"])
    if name not in _POLARITY:
        with (data / "own" / f"{name}.csv").open(newline="", encoding="utf-8") as file:
            return [(row["text"], row["label"]) for row in csv.DictReader(file)]
    stem, encoding = _POLARITY[name]
    rows = [
        (line.strip(), label)
        for label in ("negative", "positive")
        for line in (data / f"{stem}.{label[:3]}").read_bytes().decode(encoding).split("\n")
        if line.strip()
    ]
    random.Random(0).shuffle(rows)
    return rows[:_MOST_REVIEWS]


def embedded(name: str, folder: Path) -> Task:
    """The vectors are kept in `folder`."""
    texts, labels = zip(*rows_of(name), strict=True)
    if not (path := folder / f"{name}.npy").exists():
        np.save(path, spebert_tf.load(ENCODER).encode(texts))
    return Task(np.array(texts, object), np.array(labels, object), np.load(path))


def write_table(path: Path, **columns: Sequence[object] | np.ndarray) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return path


def fill_cache(file: Path, vectors: np.ndarray) -> None:
    """Gives the file's project a vector for each row, as if it had been opened before."""
    corpus, project = Corpus(*open_file(str(file), LabelSettings())), file.with_suffix(".labels")
    project.mkdir()
    with contextlib.closing(spebert_tf.load(ENCODER)) as encoder:
        first_rows = [rows[0] - 1 for rows in corpus.rows_of]
        CorpusVectors(corpus, encoder, project).put(
            list(range(len(first_rows))), vectors[first_rows]
        )
