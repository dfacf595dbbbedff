"""The rows that a student learns from, is calibrated on and is compared on."""

import dataclasses
import functools
import itertools
import logging
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from spebert_tf.core.errors import SpebertError
from spebert_tf.data.examples import Example, Giver, text_key
from spebert_tf.data.questions.base import Value
from spebert_tf.data.questions.spelling import is_blank
from spebert_tf.data.tables.cells import clean_text
from spebert_tf.inference.explaining.neighbours import TrainingRows
from spebert_tf.inference.export import costs
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.runs.config import read_config

_log = logging.getLogger(__name__)
# Distinct texts, each with its true answer where one is known; for several questions, by name.
Rows = Mapping[str, Value | dict[str, Value] | None]
_FEWEST_TEXTS = 20
_FEWEST_DEV_ROWS = 50
_FEWEST_NEW_TEXTS = 1000  # With fewer, the training rows give more held-out ones.
_MOST_HELD_OUT = 2000
_MOST_COMPARED = 10_000
_MOST_CHARACTERS = 400  # For each of --max_texts, so that long texts cost no more than that.
_USUAL_SHARE = 0.95  # Of the texts, by length.


@dataclasses.dataclass(frozen=True)
class Sources:
    """No text is both taught and held out or compared.

    Attributes:
        held: the rows that calibrate the student.
        held_source: "dev" for the teacher's dev rows; "teacher" for texts without answers; "folds"
            for training rows, which a second student then learns too.
        compared_name: which rows `compared` are, in words.
    """

    taught: Rows
    held: Rows
    held_source: str
    compared: Rows
    compared_name: str


def answers_to(head: HeadSpec, rows: Rows) -> list[Value | None]:
    return [own.get(head.name) if isinstance(own, dict) else own for own in rows.values()]


def _of_each(heads: Sequence[HeadSpec], read: Callable[[HeadSpec], Rows]) -> Rows:
    if not heads[1:]:
        return read(heads[0])
    rows: dict[str, Any] = {}
    for head in heads:
        for text, answer in read(head).items():
            rows.setdefault(text, {})[head.name] = answer
    return rows


def find_sources(
    run: Path | None,
    heads: Sequence[HeadSpec],
    texts: Iterable[str] | None,
    eval_file: str | None,
    most: int,
) -> Sources:
    """`texts` have no answers. The student learns at most `most` of them and the training rows."""
    dev, test = (
        _of_each(heads, functools.partial(_run_rows, run, split=split)) for split in ("dev", "test")
    )
    if run and _dev_is_random(run):  # Spot checks are kept for `calibrate`.
        dev, test = {}, test or dev
    compared, name = (test, "the test rows") if test else (dev, "the dev rows")
    if eval_file:
        answered = costs.answered_by(eval_file, heads)
        read = {own.name: costs.read_rows(eval_file, {}, own) for own in answered}
        compared = _of_each(heads, lambda head: _as_rows(read.get(head.name, ()), head))
        name = Path(eval_file).name
        if not compared:
            raise SpebertError(
                f"--eval_file={eval_file} has no row with one of the model's labels."
            )
    training = _of_each(heads, lambda head: _run_rows(run, head, "train") or _kept_rows(run, head))
    unchecked = [text for head in heads for text in _machines_texts(run, head)]
    if texts is None and not (training or unchecked):
        raise SpebertError(
            "The model's training rows are not at hand. Give --input_file, with texts like those "
            "that the student will get. They need no labels."
        )
    excluded = set(map(text_key, (*dev, *test, *compared)))
    labelled = _sample((text for text in training if text_key(text) not in excluded), most)
    excluded.update(map(text_key, training))
    given = () if texts is None else texts
    cleaned = (clean_text(text).strip() for text in itertools.chain(unchecked, given))
    new = _sample((t for t in cleaned if text_key(t) not in excluded and not is_blank(t)), most)
    if texts is not None and not new:
        _log.warning("None of the given texts is new, so the student has only the training rows")
    if len(labelled) + len(new) < _FEWEST_TEXTS:
        raise SpebertError(
            f"A student needs at least {_FEWEST_TEXTS} distinct texts beside those that score it, "
            f"and there are {len(labelled) + len(new)}. Give thousands, with --input_file."
        )

    taught: dict[str, Any] = {text: training[text] for text in labelled}
    taught |= dict.fromkeys(new)
    if len(dev) >= _FEWEST_DEV_ROWS:
        held, source = dev, "dev"
    elif len(new) >= min(_FEWEST_NEW_TEXTS, 2 * len(labelled)):
        held, source = dict.fromkeys(_share(new, 0.1)), "teacher"
    else:
        held, source = {text: training[text] for text in _share(labelled, 0.25)}, "folds"
    if not compared:
        compared = held
        name = "held-out texts" if source == "teacher" else "rows that only the teacher trained on"
    return Sources(
        {text: answer for text, answer in taught.items() if text not in held},
        held,
        source,
        {text: compared[text] for text in _sample(compared, _MOST_COMPARED)},
        name,
    )


def without_outliers(texts: Sequence[str]) -> list[str]:
    """Cuts the few texts that are far longer than the rest, so that they cannot use up a budget."""
    usual = int(np.quantile([0, *map(len, texts)], _USUAL_SHARE, method="lower"))
    return [text[: max(2 * usual, _MOST_CHARACTERS)] for text in texts]


def _share(texts: Sequence[str], share: float) -> Sequence[str]:
    return texts[: min(max(round(share * len(texts)), 1), _MOST_HELD_OUT)]


def _sample(texts: Iterable[str], most: int) -> list[str]:
    """Distinct texts, in the order of their checksums. Any number may stream through."""

    def first(kept: set[str]) -> list[str]:
        order = sorted(kept, key=lambda text: (zlib.crc32(text.encode()), text))[:most]
        characters = sum(map(len, without_outliers(order)))
        return order[: max(len(order) * most * _MOST_CHARACTERS // max(characters, 1), 1)]

    kept: set[str] = set()
    for number, text in enumerate(texts, 1):
        kept.add(text)
        if number % (4 * most) == 0:
            kept = set(first(kept))
    return first(kept)


def _run_rows(run: Path | None, head: HeadSpec, split: str) -> Rows:
    layout = head.file_layout or {}
    if split == "train" and layout.get("machine_name") and not layout["label_positions"]:
        return {}  # Its file has no column of people's labels.
    try:
        rows = costs.rows_of_split(run, head, split)
    except (SpebertError, OSError) as error:
        _log.warning("The teacher's %s rows cannot be read. %s", split, error)
        return {}
    return _as_rows(rows.examples, head) if rows else {}


def _dev_is_random(run: Path) -> bool:
    config = read_config(run)
    return bool(
        config
        and config.command == "train"
        and "dev" in config.data
        and not config.settings.get("dev_file")
    )


def _kept_rows(run: Path | None, head: HeadSpec) -> Rows:
    """Those that the run keeps, for one whose file has gone, or that was trained on lists."""
    kept = TrainingRows.of_run(run) if run else None
    examples, cut = kept.whole_examples(head.name) if kept else ([], 0)
    if cut:
        _log.warning(
            "%s training rows are left out, since the run keeps only the start of a long text",
            f"{cut:,}",
        )
    return _as_rows(examples, head)


def _machines_texts(run: Path | None, head: HeadSpec) -> list[str]:
    """They teach as unlabelled ones do, since a machine's answer may not score the student."""
    kept = TrainingRows.of_run(run) if run else None
    examples = kept.whole_examples(head.name)[0] if kept else []
    return [example.texts[0] for example in examples if example.giver is Giver.MACHINE]


def _as_rows(examples: Iterable[Example], head: HeadSpec) -> Rows:
    def is_usable(example: Example) -> bool:
        labels = example.labels if head.labels else ()
        is_answered = example.answer is not None and example.giver is Giver.PERSON
        return is_answered and all(n in head.question.label_ids for n in labels)

    return {example.texts[0].strip(): example.answer for example in filter(is_usable, examples)}
