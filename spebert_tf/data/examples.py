"""Labelled rows, their copies, and the splits and data sets that they make up."""

import collections
import dataclasses
import enum
import functools
import hashlib
import json
import re
import unicodedata
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from spebert_tf.data.columns.finding import TextColumns
from spebert_tf.data.columns.layout import FileLayout
from spebert_tf.data.questions.base import Question, Value
from spebert_tf.data.questions.label import Label
from spebert_tf.data.tables.table import Table

_FEWEST_WORDS = 7  # In a shorter text, one word changes the meaning.
_MOST_WORDS = 100


class Giver(enum.StrEnum):
    """Who gave a row its answer. The values are those of a file's column `label_source`."""

    PERSON = "person"
    MACHINE = "machine"  # Another model.
    GUESS = "model"  # One of our own.
    # A person, over a model's answer. Only errors get one, so it teaches, and scores nothing.
    CORRECTION = "correction"
    NAME = "name"  # Nobody: the text is a label's name, with its description.


class Example(NamedTuple):
    """A labelled row."""

    id: int  # Its row among the data rows of its file, from 1.
    texts: tuple[str, ...]
    answer: Value | None  # None where it has none.
    line: int
    giver: Giver = Giver.PERSON
    is_random: bool = False  # Its table says that it was drawn at random.
    machine: Value | None = None  # Another model's answer, whoever gave `answer`.

    @property
    def key(self) -> str:
        return text_key(*self.texts)

    @property
    def labels(self) -> tuple[str, ...]:
        return labels_of(self.answer)


def labels_of(answer: Value | None) -> tuple[str, ...]:
    if isinstance(answer, tuple):
        return answer
    return () if answer is None else (str(answer),)


def text_key(*texts: str) -> str:
    """What copies share: they differ at most in letter case and spacing. Projects store it."""
    plain = unicodedata.normalize("NFC", " ".join(" / ".join(texts).split())).casefold()
    return hashlib.blake2b(plain.encode(), digest_size=12).hexdigest()


class Split(NamedTuple):
    """Examples, and where they come from."""

    examples: Sequence[Example]
    table: Table
    text_columns: TextColumns = ()
    layout: FileLayout | None = None
    kind: type[Question] = Label

    def place(self, example: Example) -> str:
        return self.table.place(example.line)

    def cells(self) -> list[Value | None]:
        """The targets as the file has them: a class that it gives a name is still its id."""
        names = self.layout.class_names if self.layout else ()
        ids: dict[Value | None, str] = {name: str(index) for index, name in enumerate(names)}
        return [ids.get(example.answer, example.answer) for example in self.examples]


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Checked examples by split: train, dev and test, where there are any.

    With several questions, `each` has their data sets by name. This one then has every row that
    answers any of them, and its own answers are only the groups by which rows are dealt into folds.
    """

    name: str
    splits: Mapping[str, Split]
    question: Question
    language: str
    num_folds: int
    is_benchmark: bool = False
    each: Mapping[str, "Dataset"] = dataclasses.field(default_factory=dict)

    @property
    def is_pair(self) -> bool:
        return len(next(iter(self.splits.values())).examples[0].texts) == 2

    @property
    def file_layout(self) -> dict[str, Any] | None:
        """How the training file was read, as JSON."""
        layout = self.splits["train"].layout if "train" in self.splits else None
        return layout.to_json() if layout else None

    @functools.cached_property
    def checksums(self) -> dict[str, str]:
        """Of the examples rather than the files, so that saving a file again changes nothing."""
        checksums = {}
        for name, split in self.splits.items():
            digest = hashlib.sha256()
            for example, cell in zip(split.examples, split.cells(), strict=True):
                is_plain = example.machine is None and example.giver is not Giver.CORRECTION
                more = () if is_plain else (example.giver, example.machine)
                digest.update(json.dumps((example.id, example.texts, cell, *more)).encode())
            for question, own in self.each.items():
                digest.update(json.dumps((question, own.checksums[name])).encode())
            checksums[name] = digest.hexdigest()
        return checksums

    def with_training_rows(self, examples: Sequence[Example]) -> "Dataset":
        """Only those that have the ids of these examples."""
        ids, train = {example.id for example in examples}, self.splits["train"]
        train = train._replace(examples=[e for e in train.examples if e.id in ids])
        each = {name: own.with_training_rows(examples) for name, own in self.each.items()}
        return dataclasses.replace(self, splits={**self.splits, "train": train}, each=each)


def words_of(example: Example) -> tuple[str, ...]:
    """Without case and punctuation, unless the text has nothing else."""
    text = " _ ".join(example.texts).casefold()
    return tuple(re.findall(r"\w+", text)) or (text,)


def first_of_each(keys: Iterable[Hashable]) -> np.ndarray:
    """For each key, the index of the first that equals it."""
    first: dict[Hashable, int] = {}
    return np.array([first.setdefault(key, index) for index, key in enumerate(keys)])


def conflicts(examples: Sequence[Example]) -> list[list[Example]]:
    """Groups of copies that have different answers."""
    first = first_of_each(example.key for example in examples)
    groups: dict[int, list[Example]] = collections.defaultdict(list)
    for index in np.flatnonzero(np.bincount(first)[first] > 1).tolist():
        groups[first[index]].append(examples[index])
    return [group for group in groups.values() if len({e.answer for e in group}) > 1]


def near_duplicates(
    train: Sequence[Example], test: Sequence[Example]
) -> list[tuple[Example, Example]]:
    """Each test example with a training example that has the same words, or all but one."""
    index: dict[int, list[int]] = collections.defaultdict(list)
    for place, example in enumerate(test):
        for key in _keys(example):
            index[key].append(place)
    twins: dict[int, Example] = {}
    for example in train:
        for key in _keys(example):
            for place in index.pop(key, ()):
                twins.setdefault(place, example)
    return [(test[place], twins[place]) for place in sorted(twins)]


def _keys(example: Example) -> Iterator[int]:
    words = words_of(example)
    yield hash(words)
    if _FEWEST_WORDS <= len(words) <= _MOST_WORDS:
        yield from (hash(words[:i] + words[i + 1 :]) for i in range(len(words)))
