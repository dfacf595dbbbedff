"""A data set's labels or score range, which every split must then keep to."""

import collections
import logging
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from spebert_tf.core.errors import SpebertError, excerpt, some
from spebert_tf.data import checks
from spebert_tf.data.columns.layout import FileLayout
from spebert_tf.data.examples import Giver, Split, labels_of
from spebert_tf.data.questions.base import Question, Value
from spebert_tf.data.questions.spelling import label_key
from spebert_tf.data.tables.cells import parse_number

_log = logging.getLogger(__name__)
_TORN = re.compile(r"[,;/]| or ")
_FEWEST_MACHINE_ROWS = 3  # Of a label that no person has given.


def question_of(
    train: Split, score_range: str | None, *, strict: bool, stored_labels: Sequence[str] = ()
) -> Question:
    """The papers' commands are `strict`. The order of `stored_labels` is kept if they fit."""
    if train.kind.ranked:
        return train.kind()
    if train.kind.numeric:
        low, high = _extremes(train)
        if score_range:
            return train.kind(score_range=_parse_range(score_range))
        checks.refuse_codes(train)
        if strict:
            low, high = float(math.floor(low)), float(math.ceil(high))
            _log.info("Scores run from %g to %g (inferred; --score_range sets it)", low, high)
        return train.kind(score_range=(low, high))
    most = max((0.5 if strict else 0.9) * len(train.examples), 2)
    labels = _labels(train, most if train.kind.exclusive else math.inf)
    if stored_labels and _used(respelled(train, stored_labels)) == set(stored_labels):
        labels = tuple(stored_labels)
    return train.kind(labels)


def conform(
    splits: Mapping[str, Split], question: Question, *, strict: bool = True
) -> dict[str, Split]:
    """The splits in the target's spelling.

    Unless `strict`, dev and test may hold any number, and labels that training lacks.
    """
    layout = splits["train"].layout if "train" in splits else None
    conformed = {}
    for name, split in splits.items():
        split = without_placeholders(split, question) if name == "test" else split
        if question.labels:
            split = _without_unknown(
                respelled(split, question.labels, layout), question.labels, strict
            )
        elif question.score_range and (strict or name == "train"):
            _check_scores(split, *question.score_range)
        elif question.score_range:
            checks.refuse_codes(split, question.score_range)
        conformed[name] = split
    return conformed


def respelled(split: Split, labels: Sequence[str], trained: FileLayout | None = None) -> Split:
    """Spells targets as `labels` do, where they can. A class's id and its name are one label."""
    # A spreadsheet drops the zeros of a code such as 0044.
    names = {str(int(label)): label for label in labels if re.fullmatch(r"0[0-9]{1,20}", label)}
    names |= {label_key(label): label for label in labels}
    for layout in filter(None, (split.layout, trained)):
        for index, name in enumerate(layout.class_names):
            if known := names.get(label_key(name)) or names.get(str(index)):
                names = {str(index): known, label_key(name): known} | names
    machines = {label for example in split.examples for label in labels_of(example.machine)}
    used = [*sorted(_used(split)), *sorted(machines)]
    spelling = {own: names.setdefault(label_key(own), own) for own in used}
    spelling |= {own: own for own in labels}  # An older model may have two spellings as two labels.

    def spelled(answer: Value | None) -> Value | None:
        own = tuple(sorted({spelling[label] for label in labels_of(answer)}))
        return own if isinstance(answer, tuple) else next(iter(own), None)

    if all(label == name for label, name in spelling.items()):
        return split
    examples = (
        e._replace(answer=spelled(e.answer), machine=spelled(e.machine)) for e in split.examples
    )
    return split._replace(examples=list(examples))


def stray_keys(
    answers: Iterable[Value | None], known: Collection[str], overruled: Iterable[Value | None] = ()
) -> set[str]:
    """Of the labels among a machine's `answers` that are none, such as "I cannot say".

    The `known` labels may lack a rare one. So one that only the machine gives is real, unless it
    has very few rows, people `overruled` it in several, it only lists theirs, or it is a word among
    their numbers.
    """
    rows, lost = (
        collections.Counter(label_key(label) for answer in own for label in labels_of(answer))
        for own in (answers, overruled)
    )
    keys, few = set(map(label_key, known)), _FEWEST_MACHINE_ROWS
    are_ratings = len(keys) > 2 and None not in map(parse_number, keys)

    def is_stray(key: str) -> bool:
        is_torn = keys >= {label_key(part.strip()) for part in _TORN.split(key)}
        is_word = are_ratings and parse_number(key) is None
        return rows[key] < few or lost[key] > 2 * few or is_torn or is_word

    return set(filter(is_stray, rows.keys() - keys))


def without_strays(train: Split) -> Split:
    """Leaves out the rows with a machine's stray label. The rest are spelt as people's."""
    people = [e for e in train.examples if e.giver in (Giver.PERSON, Giver.CORRECTION)]
    if len(people) == len(train.examples) or train.kind.numeric:
        return train
    spellings = collections.Counter(label for example in people for label in example.labels)
    known = {label_key(label): label for label, _ in reversed(spellings.most_common())}
    overruled = (example.machine for example in people if example.giver is Giver.PERSON)
    strays = stray_keys((example.machine for example in train.examples), known.values(), overruled)
    kept, left = [], []
    for example in train.examples:
        own = [label for label in example.labels if label_key(label) in strays]
        left += own
        kept += [] if own else [example]
    if left:
        _log.warning(
            "%s: left out %s of the machine's answers, which seem to be no labels: %s",
            train.table.name, f"{len(train.examples) - len(kept):,}",
            some(map(excerpt, dict.fromkeys(left)), 5),
        )  # fmt: skip
    return respelled(train._replace(examples=kept), list(known.values()))


def without_placeholders(split: Split, question: Question) -> Split:
    """Hugging Face's data sets give every row of an unlabelled test set the target -1."""
    low, high = question.score_range or (0, 0)
    if "-1" in question.labels or (low <= -1 <= high and len(split.examples) < 3):
        return split
    if question.score_range:
        checks.refuse_codes(split, question.score_range)
    if all(example.answer in ("-1", -1.0, ("-1",)) for example in split.examples):
        _log.info("%s is unlabelled: every %s is -1", split.table.name, question.noun)
        return split._replace(examples=[e._replace(answer=None) for e in split.examples])
    return split


def _used(split: Split) -> set[str]:
    return {label for example in split.examples for label in example.labels}


def _without_unknown(split: Split, labels: Sequence[str], strict: bool) -> Split:
    """A row loses a label that training lacks. With several labels a row, it keeps the rest."""
    if not (unknown := _used(split) - set(labels)):
        return split
    examples, lines = [], []
    for example in split.examples:
        if own := unknown.intersection(example.labels):
            if strict:
                raise SpebertError(
                    f"{split.place(example)}: training never sees the label {excerpt(min(own))}, "
                    f"only {some(map(excerpt, labels))}. Fix the row, or add training rows with "
                    "this label."
                )
            lines.append(example.line)
            rest = tuple(label for label in example.labels if label not in unknown)
            example = example._replace(answer=rest if isinstance(example.answer, tuple) else None)
        examples.append(example)
    _log.warning(
        "%s: training never sees the labels %s, so they are not scored (%s %s)",
        split.table.name, some(map(excerpt, sorted(unknown))), split.table.grid.unit, some(lines),
    )  # fmt: skip
    return split._replace(examples=examples)


def _labels(train: Split, most: float) -> tuple[str, ...]:
    """The labels in order, each in its commonest spelling."""
    spellings = collections.Counter(label for e in train.examples for label in e.labels)
    names: dict[str, str] = {}
    counts: collections.Counter[str] = collections.Counter()
    for spelling, count in spellings.most_common():
        name = names.setdefault(label_key(spelling), spelling)
        counts[name] += count
        if name != spelling:
            _log.info("Reading the label %r as %r", spelling, name)
    if not counts:
        raise SpebertError(f"{train.table.name} has no row with a label. Check --label_column.")
    if len(counts) == 1 and counts.total() == len(train.examples):
        raise SpebertError(
            f"{train.place(train.examples[0])} and every other row have the label "
            f"{excerpt(min(counts))}. Training needs two classes or more; check --label_column. "
            "If a blank means that the label does not apply, pass --problem_type=multi_label."
        )
    if len(counts) > most:
        rare = min(train.examples, key=lambda e: counts[names[label_key(e.answer)]])
        raise SpebertError(
            f"{train.table.name} has {len(counts):,} labels in {len(train.examples):,} rows, such "
            f"as {excerpt(str(rare.answer))} on {train.table.grid.unit} {rare.line}. Check "
            "--label_column. If they are scores, use `spebert similarity`, or `spebert train` with "
            "--problem_type=regression."
        )
    return _ordered(counts, train.layout.class_names if train.layout else ())


def _ordered(labels: Iterable[str], class_names: Sequence[str]) -> tuple[str, ...]:
    """By class id where the file has them, as numbers where all are, and otherwise as text."""
    ids = {name: index for index, name in enumerate(class_names)}
    ranks = {label: ids.get(label, parse_number(label)) for label in sorted(labels)}
    if None in ranks.values():
        return tuple(ranks)
    return tuple(sorted(ranks, key=lambda label: ranks[label] or 0))


def _extremes(train: Split) -> tuple[float, float]:
    scores = train.kind().encode([example.answer for example in train.examples])
    if scores.min() == scores.max():
        raise SpebertError(
            f"{train.place(train.examples[0])} and every other row have the score {scores[0]:g}. "
            "Check --label_column."
        )
    return float(scores.min()), float(scores.max())


def _check_scores(split: Split, low: float, high: float) -> None:
    for example in split.examples:
        if isinstance(example.answer, float) and not low <= example.answer <= high:
            raise SpebertError(
                f"{split.place(example)}: the score {example.answer} is outside {low:g} to "
                f"{high:g}. Fix the row, widen --score_range=LOW,HIGH, or leave such rows out with "
                f"--missing_values={example.answer:.15g}."
            )


def _parse_range(given: str) -> tuple[float, float]:
    match [parse_number(end) for end in given.split(",")]:
        case [float(low), float(high)] if low < high:
            return low, high
    raise SpebertError(f"--score_range={given} must be LOW,HIGH with LOW below HIGH, such as 0,5.")
