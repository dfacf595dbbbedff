"""Settles a data set's labels or score range, and refuses targets that cannot be right."""

import collections
import logging
import math
from collections.abc import Iterable, Mapping, Sequence

from spebert_tf.core.errors import SpebertError, excerpt, some
from spebert_tf.data.examples import Example, Split
from spebert_tf.data.layout import FileLayout
from spebert_tf.tables.cells import parse_number
from spebert_tf.targets.base import Target
from spebert_tf.targets.cells import label_key
from spebert_tf.targets.label import Label
from spebert_tf.targets.match import Match
from spebert_tf.targets.number import Number

_log = logging.getLogger(__name__)


def settle(
    kind: type[Target],
    splits: Mapping[str, Split],
    score_range: str | None,
    stored_labels: Sequence[str] | None = None,
) -> tuple[dict[str, Split], Target]:
    """The target that the training split defines, and the splits in its spelling."""
    train = splits["train"]
    target: Target
    if kind is Number:
        low, high = _extremes(train)
        inferred = float(math.floor(low)), float(math.ceil(high))
        if score_range is None:
            _log.info("Scores run from %g to %g (inferred; --score_range sets it)", *inferred)
        target = Number(score_range=inferred if score_range is None else _parse_range(score_range))
    else:
        target = Label(_labels(train, most=max(len(train.examples) / 2, 2)))
        if stored_labels and _used(respelled(train, stored_labels)) == set(stored_labels):
            target = Label(tuple(stored_labels))
    return conform(splits, target), target


def settle_leniently(
    kind: type[Target], splits: Mapping[str, Split], score_range: str | None
) -> tuple[dict[str, Split], Target]:
    """As `settle`, but dev and test may hold any number, and labels that training lacks."""
    train = splits["train"]
    if kind is Match:
        return dict(splits), Match()
    if kind is Number:
        number = Number(score_range=_parse_range(score_range) if score_range else _extremes(train))
        conform({"train": train}, number)
        return _without_test_placeholders(splits, number), number
    most = max(0.9 * len(train.examples), 2) if kind is Label else math.inf
    target = kind(_labels(train, most))
    settled = {
        name: _without_unknown(respelled(split, target.labels, train.layout), target.labels)
        for name, split in _without_test_placeholders(splits, target).items()
    }
    return settled, target


def conform(splits: Mapping[str, Split], target: Target) -> dict[str, Split]:
    """New splits for a trained model's target."""
    splits = _without_test_placeholders(splits, target)
    if target.score_range:
        _check_scores(splits.values(), *target.score_range)
        return splits
    layout = splits["train"].layout if "train" in splits else None
    splits = {name: respelled(split, target.labels, layout) for name, split in splits.items()}
    known = set(target.labels)
    for split in splits.values():
        for example in split.examples:
            if unknown := set(labels_of(example)) - known:
                raise SpebertError(
                    f"{split.place(example)}: training never sees the label "
                    f"{excerpt(min(unknown))}, only {some(map(excerpt, target.labels))}. "
                    "Fix the row, or add training rows with this label."
                )
    return splits


def labels_of(example: Example) -> tuple[str, ...]:
    if isinstance(example.target, tuple):
        return example.target
    return () if example.target is None else (str(example.target),)


def respelled(split: Split, labels: Sequence[str], trained: FileLayout | None = None) -> Split:
    """Spells targets as `labels` do, where they can. A class's id and its name are one label."""
    names = {label_key(label): label for label in labels}
    for layout in filter(None, (split.layout, trained)):
        for index, name in enumerate(layout.class_names):
            if known := names.get(label_key(name)) or names.get(str(index)):
                names = {str(index): known, label_key(name): known} | names
    spelling = {label: names.get(label_key(label), label) for label in _used(split)}

    def spelled(example: Example) -> Example:
        own = tuple(sorted({spelling[label] for label in labels_of(example)}))
        if not own:
            return example
        return example._replace(target=own if isinstance(example.target, tuple) else own[0])

    if all(label == name for label, name in spelling.items()):
        return split
    return split._replace(examples=list(map(spelled, split.examples)))


def without_placeholders(split: Split, target: Target) -> Split:
    """Hugging Face's data sets give every row of an unlabelled test set the target -1."""
    low, high = target.score_range or (0, 0)
    if "-1" in target.labels or (low <= -1 <= high and len(split.examples) < 3):
        return split
    if all(example.target in ("-1", -1.0, ("-1",)) for example in split.examples):
        _log.info("%s is unlabelled: every %s is -1", split.table.name, target.noun)
        return split._replace(examples=[e._replace(target=None) for e in split.examples])
    return split


def _without_test_placeholders(splits: Mapping[str, Split], target: Target) -> dict[str, Split]:
    return {
        name: without_placeholders(split, target) if name == "test" else split
        for name, split in splits.items()
    }


def _used(split: Split) -> set[str]:
    return {label for example in split.examples for label in labels_of(example)}


def _without_unknown(split: Split, labels: Sequence[str]) -> Split:
    """A row loses a label that training lacks. With several labels a row, it keeps the rest."""
    if not (unknown := _used(split) - set(labels)):
        return split
    examples, lines = [], []
    for example in split.examples:
        if unknown.intersection(labels_of(example)):
            lines.append(example.line)
            rest = tuple(label for label in labels_of(example) if label not in unknown)
            example = example._replace(target=rest if isinstance(example.target, tuple) else None)
        examples.append(example)
    _log.warning(
        "%s: training never sees the labels %s, so they are not scored (%s %s)",
        split.table.name, some(map(excerpt, sorted(unknown))), split.table.grid.unit, some(lines),
    )  # fmt: skip
    return split._replace(examples=examples)


def _labels(train: Split, most: float) -> tuple[str, ...]:
    """The labels in order, each in its commonest spelling."""
    spellings = collections.Counter(label for e in train.examples for label in labels_of(e))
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
            f"{excerpt(min(counts))}. Training needs two classes or more; check --label_column."
        )
    unit = train.table.grid.unit
    rare = {label: e.line for e in train.examples for label in labels_of(e) if counts[label] == 1}
    if len(counts) > most:
        label, line = next(iter(rare.items()))
        raise SpebertError(
            f"{train.table.name} has {len(counts):,} labels in {len(train.examples):,} rows, such "
            f"as {excerpt(label)} on {unit} {line}. Check --label_column. If they are scores, use "
            "`spebert similarity`, or `spebert train` with --problem_type=regression."
        )
    if rare:
        places = (f"{excerpt(label)} ({unit} {line})" for label, line in rare.items())
        _log.warning(
            "%s: labels with one row only, perhaps mistyped: %s", train.table.name, some(places)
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
    scores = Number().encode([example.target for example in train.examples])
    if scores.min() == scores.max():
        raise SpebertError(
            f"{train.place(train.examples[0])} and every other row have the score {scores[0]:g}. "
            "Check --label_column."
        )
    return float(scores.min()), float(scores.max())


def _check_scores(splits: Iterable[Split], low: float, high: float) -> None:
    for split in splits:
        for example in split.examples:
            if isinstance(example.target, float) and not low <= example.target <= high:
                raise SpebertError(
                    f"{split.place(example)}: the score {example.target} is outside {low:g} to "
                    f"{high:g}. Fix the row, or widen --score_range=LOW,HIGH."
                )


def _parse_range(given: str) -> tuple[float, float]:
    match [parse_number(end) for end in given.split(",")]:
        case [float(low), float(high)] if low < high:
            return low, high
    raise SpebertError(f"--score_range={given} must be LOW,HIGH with LOW below HIGH, such as 0,5.")
