"""The texts that a model has seen, which may neither score nor certify it. It keeps no text.

A text leaves 32 bits of its key. Among a million, one new text in 4,000 is taken for a seen one,
which only leaves a random row out.
"""

import dataclasses
import json
import logging
import re
import unicodedata
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

import numpy as np

from spebert_tf.core import files
from spebert_tf.data.cleaning import cleaned
from spebert_tf.data.examples import Dataset, Split, text_key
from spebert_tf.models.hub.sentence_modules import EXPORT_FILE
from spebert_tf.models.hub.stored import MODEL_FILE, damaged

_log = logging.getLogger(__name__)

SEEN_FILE = "seen.npz"
FORMAT_VERSION = 1
_PUNCTUATION = re.compile(r"[-.,;:!?'\"`()\u2010-\u201f\u3001\u3002\u0964]")
_NONE = np.empty(0, np.uint32)


def marks_of(examples: Iterable[Sequence[str]]) -> np.ndarray:
    keys = (text_key(*map(_words, own)) for own in examples)
    return np.array([int(key[:8], 16) for key in keys], np.uint32)


def _words(text: str) -> str:
    """A text is no newer to a model for other quotes, or for a full stop."""
    text = unicodedata.normalize("NFKC", cleaned(text, quietly=True))
    return _PUNCTUATION.sub(" ", text).strip() or text


@dataclasses.dataclass(frozen=True, eq=False)
class Seen:
    """By default nothing, as for a model of the hub.

    Attributes:
        learnt: the marks of the texts that it was trained on.
        tuned: of those that chose it, or set its temperature and thresholds.
        is_whole: False if it has seen texts that it does not remember.
    """

    learnt: np.ndarray = dataclasses.field(default_factory=lambda: _NONE)
    tuned: np.ndarray = dataclasses.field(default_factory=lambda: _NONE)
    is_whole: bool = True

    def adding(
        self, learnt: Iterable[Sequence[str]], tuned: Iterable[Sequence[str]] = ()
    ) -> "Seen":
        return self.joined(Seen(marks_of(learnt), marks_of(tuned)))

    def joined(self, other: "Seen") -> "Seen":
        learnt, tuned = np.union1d(self.learnt, other.learnt), np.union1d(self.tuned, other.tuned)
        return Seen(learnt, tuned, self.is_whole and other.is_whole)

    def has(self, examples: Sequence[Sequence[str]], *, tuned: bool = False) -> np.ndarray:
        """Whether it learnt each example, or with `tuned` saw it in any way."""
        known = np.union1d(self.learnt, self.tuned) if tuned else self.learnt
        return np.isin(marks_of(examples), known) if len(known) else np.zeros(len(examples), bool)

    @classmethod
    def of_data(cls, data: Dataset) -> "Seen":
        """For a model that learns the training rows, and is chosen on the dev rows."""
        train, dev = (data.splits[s].examples if s in data.splits else () for s in ("train", "dev"))
        return cls().adding((own.texts for own in train), (own.texts for own in dev))

    def untuned(self) -> Self:
        return dataclasses.replace(self, tuned=_NONE)

    def write(self, folder: Path) -> None:
        with files.atomic(folder / SEEN_FILE) as scratch, scratch.open("wb") as file:
            np.savez(file, format_version=FORMAT_VERSION, **vars(self))

    @classmethod
    def read(cls, folder: Path) -> "Seen":
        """Of a model's folder, an export's or an encoder's.

        Before format 4, models did not remember, but a run may keep its training rows.
        """
        if not (path := folder / SEEN_FILE).is_file():
            is_ours = any((folder / name).is_file() for name in (MODEL_FILE, EXPORT_FILE))
            return _of_kept_rows(folder) if is_ours else cls()
        try:
            with np.load(path) as stored:
                files.check_version(path, stored["format_version"].item(), FORMAT_VERSION)
                return cls(stored["learnt"], stored["tuned"], bool(stored["is_whole"]))
        except (zipfile.BadZipFile, EOFError, KeyError, ValueError) as error:
            raise damaged(path, "it cannot be read") from error


def _of_kept_rows(folder: Path) -> Seen:
    """A run of format 3 kept every row of a small file, but only the start of a long text."""
    try:
        with np.load(folder.absolute().parent / "training_rows.npz") as stored:
            texts = [text for _, text, _ in json.loads(stored["rows"].tobytes())]
    except (OSError, zipfile.BadZipFile, EOFError, KeyError, ValueError):
        texts = []
    is_whole = 0 < len(texts) < 2500 and not any(text.endswith(" …") for text in texts)
    return (
        Seen(is_whole=is_whole).adding(zip(texts))
        if folder.name == "model"
        else Seen(is_whole=False)
    )


def unseen_rows(split: Split, rows: np.ndarray, seen: Seen) -> np.ndarray:
    """Those of some rows of a split that may be scored."""
    is_seen = seen.has([split.examples[row].texts for row in rows.tolist()])
    return without_seen(split.table.name, rows, is_seen)


def without_seen(name: str, rows: np.ndarray, is_seen: np.ndarray) -> np.ndarray:
    if is_seen.any():
        _log.warning(
            "%s: %s of %s rows are not scored, since the model learns their texts too",
            name, f"{is_seen.sum():,}", f"{len(rows):,}",
        )  # fmt: skip
    return np.asarray(rows[~is_seen])
