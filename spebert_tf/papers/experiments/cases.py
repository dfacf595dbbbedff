"""The sentences on which two settings differ most, in the manner of SpeBERT's Table 6."""

import contextlib
import dataclasses
import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.groups import DataSettings, ParserSettings
from spebert_tf.data.datasets import load_dataset
from spebert_tf.data.questions.label import Label
from spebert_tf.data.questions.number import Number
from spebert_tf.papers.experiments.finished import FinishedRun, RunAnswers
from spebert_tf.text.parts.extractor import PartSpan, open_extractor
from spebert_tf.text.parts.names import PARTS

_log = logging.getLogger(__name__)
_EACH_WAY = 5
_MOST_CHARACTERS = 600


class Piece(NamedTuple):
    text: str
    part: str


class Case(NamedTuple):
    texts: list[list[Piece]]
    gold: str
    answers: tuple[str, str]  # The baseline's and the other setting's, over their seeds.


class Cases(NamedTuple):
    """As many examples favour one setting as the other, so that the list flatters neither."""

    title: str
    names: tuple[str, str]
    wins: tuple[int, int]  # On how many examples each has the smaller error.
    cases: list[Case]


def find_cases(
    title: str, names: tuple[str, str], groups: Sequence[Sequence[FinishedRun]], split: str
) -> Cases | None:
    """None if the runs are not SpeBERT's, or their data is no longer at hand."""
    groups = [[run for run in runs if not run.failure] for runs in groups]
    if not all(groups) or groups[0][0].config.command in ("multitask", "train"):
        return None
    answers = [[next(iter(run.answers(split).values())) for run in runs] for runs in groups]
    first = answers[0][0]
    errors = [
        np.mean(
            [a.predicted != a.gold if a.labels else abs(a.predicted - a.gold) for a in own], axis=0
        )
        for own in answers
    ]
    gain = errors[0] - errors[1]
    rows = [
        row
        for signed in (gain, -gain)
        for row in np.argsort(-signed, kind="stable")[:_EACH_WAY]
        if signed[row] > 0
    ]
    run = next((runs[0] for runs in groups[::-1] if runs[0].config.parser), groups[0][0])
    try:
        texts = _texts(run, split, first.ids[rows])
    except SpebertError as error:
        _log.warning("Leaving out the sentences on which the settings differ: %s", error)
        return None
    cases = [
        Case(
            own,
            _spelled(first, first.gold[row]),
            (_answer(answers[0], row), _answer(answers[1], row)),
        )
        for row, own in zip(rows, texts, strict=True)
    ]
    return Cases(title, names, (int((gain < 0).sum()), int((gain > 0).sum())), cases)


def _spelled(answers: RunAnswers, value: float) -> str:
    return answers.labels[int(value)] if answers.labels else f"{value:.2f}"


def _answer(runs: Sequence[RunAnswers], row: int) -> str:
    values = [run.predicted[row] for run in runs]
    return _spelled(
        runs[0], float(np.bincount(values).argmax() if runs[0].labels else np.mean(values))
    )


def _texts(run: FinishedRun, split: str, ids: np.ndarray) -> list[list[list[Piece]]]:
    """Reads the run's data again, and parses the chosen examples as the run did."""
    saved, source = run.config.settings, "train" if split == "cv" else split
    data, parsing = (
        {field.name: saved[field.name] for field in dataclasses.fields(kind) if field.name in saved}
        for kind in (DataSettings, ParserSettings)
    )
    if not (saved["task"] or saved["train_file"]) or saved["train_file"] == "-":
        raise SpebertError(f"{run.folder} does not name its data files.")
    dataset = load_dataset(
        DataSettings(**data),
        kind=Number if run.config.command == "similarity" else Label,
        language=saved["language"],
    )
    if dataset.checksums.get(source) != run.config.data[source]:
        raise SpebertError(f"the data of {run.folder} has changed since the run.")
    by_id = {example.id: example.texts for example in dataset.splits[source].examples}
    texts = [text for number in ids for text in by_id[number]]
    words: list[list[PartSpan]] = [[] for _ in texts]
    if run.config.parser:
        parsing["parser"] = run.config.parser["name"].replace("conllu", "auto")
        extractor = open_extractor(ParserSettings(**parsing), saved["language"])
        with contextlib.closing(extractor.parser):
            words = extractor.extract(texts, [min(len(text), _MOST_CHARACTERS) for text in texts])
    pieces = map(_pieces, texts, words)
    return [[next(pieces) for _ in by_id[number]] for number in ids]


def _pieces(text: str, words: Sequence[PartSpan]) -> list[Piece]:
    pieces, done = [], 0
    for start, end, part in words:
        if part and done <= start < end <= _MOST_CHARACTERS:
            pieces += [Piece(text[done:start], "none"), Piece(text[start:end], PARTS[part])]
            done = end
    rest = text[done:_MOST_CHARACTERS] + "..." * (len(text) > _MOST_CHARACTERS)
    return [piece for piece in [*pieces, Piece(rest, "none")] if piece.text]
