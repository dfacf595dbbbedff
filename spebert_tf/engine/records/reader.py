"""Reads TFRecords in any order without holding them in memory.

tf.data can only read a record file from its start, and its shuffle buffer mixes a file that is
sorted by label badly. With the offset of each record, an epoch is a true permutation, a fold is a
list of rows, and a resumed run starts at any step, at a cost of 26 bytes of memory a row.
"""

import array
import os
import struct
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError
from spebert_tf.data.questions.base import is_labelled
from spebert_tf.engine.records.meta import Meta, Recipe, SplitCounts
from spebert_tf.text.features import Tokens

SUFFIXES = ("", "_pair")  # Of the features of an example's first and second sequence.
_HEADER = struct.Struct("<QI")  # A record is its length, a CRC, its bytes and another CRC.
_FOOTER_SIZE = 4


class RecordFile:
    """One split.

    Attributes:
        ids: each row's `example_id`.
        targets: the rows' answers, as a target's `gold`.
        lengths: each row's number of tokens.
        truncated: whether each row's text was cut.
    """

    def __init__(self, path: Path, counts: SplitCounts, recipe: Recipe) -> None:
        self._descriptor = os.open(checked_file(path, counts), os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self._offsets = array.array("q", [0])
        self.ids = np.empty(counts.rows, np.int64)
        self.truncated = np.zeros(counts.rows, bool)
        self.lengths = np.zeros(counts.rows, np.int32)
        self._parts = np.zeros(counts.rows, np.uint8)  # A bit for each part that a row has.
        question, answers = recipe.question, []
        with path.open("rb") as file:
            for row in range(counts.rows):
                length, _ = _HEADER.unpack(file.read(_HEADER.size))
                features = _parse(file.read(length + _FOOTER_SIZE))
                self._offsets.append(file.tell())
                self.ids[row] = features["example_id"].int64_list.value[0]
                sequences = list(_sequences(features))
                for tokens in sequences:
                    self.lengths[row] += len(tokens.input_ids)
                    self._parts[row] |= _bits(tokens.part_ids[1:-1])
                # Format 1 does not say, and there a full sequence was most likely cut.
                is_full = any(len(t.input_ids) == recipe.max_seq_length for t in sequences)
                self.truncated[row] = next(iter(features["truncated"].int64_list.value), is_full)
                answers.append(
                    question.from_record(
                        features["label_ids"].int64_list.value[:],
                        next(iter(features["score"].float_list.value), None),
                        (hash(tuple(tokens.input_ids)) for tokens in sequences),
                    )
                )
        self.targets = question.encode(answers).astype(np.float32)

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def labelled_rows(self) -> np.ndarray:
        return np.flatnonzero(is_labelled(self.targets))

    def marks(self, rows: Iterable[int]) -> np.ndarray:
        """A hash that is the same for the rows that have the same tokens."""
        ids = (tuple(tuple(own.input_ids) for own in self.sequences([row])) for row in rows)
        return np.fromiter(map(hash, ids), np.int64)

    def share_without(self, part_ids: Iterable[int]) -> float:
        """The share of rows that have no token of these parts."""
        return float(np.mean(self._parts & _bits(part_ids) == 0))

    def sequences(self, rows: Iterable[int]) -> list[Tokens]:
        """The rows' sequences, without padding. A separate pair gives two in succession."""
        sequences: list[Tokens] = []
        for row in rows:
            start = self._offsets[row] + _HEADER.size
            sequences += _sequences(
                _parse(os.pread(self._descriptor, self._offsets[row + 1] - start, start))
            )
        return sequences


def checked_file(path: Path, counts: SplitCounts) -> Path:
    if not path.is_file() or files.file_sha256(path) != counts.sha256:
        raise SpebertError(
            f"{path} is missing, truncated or changed: it does not match the checksum in "
            "meta.json. Write the records again."
        )
    return path


def _bits(part_ids: Iterable[int]) -> int:
    return sum(1 << part for part in set(part_ids))


def _sequences(features: Any) -> Iterator[Tokens]:
    for suffix in SUFFIXES:
        if "input_mask" + suffix in features:
            length = sum(features["input_mask" + suffix].int64_list.value[:])
            yield Tokens(
                *(features[key + suffix].int64_list.value[:length] for key in Tokens._fields)
            )


def _parse(record_and_footer: bytes) -> Any:
    return tf.train.Example.FromString(record_and_footer[:-_FOOTER_SIZE]).features.feature


class Records:
    """A checked folder of records."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.meta = Meta.read(folder)
        self.recipe = self.meta.recipe
        self.splits = {
            name: RecordFile(folder / f"{name}.tfrecord", counts, self.recipe)
            for name, counts in self.meta.counts.items()
        }
