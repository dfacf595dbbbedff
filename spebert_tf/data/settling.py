"""Settles a data set's labels or score range, and refuses targets that cannot be right."""

import collections
import logging
import math
from collections.abc import Mapping, Sequence

from spebert_tf.core.errors import SpebertError, excerpt, some
from spebert_tf.data.examples import Split
from spebert_tf.targets.base import Target
from spebert_tf.targets.cells import label_key, parse_number
from spebert_tf.targets.label import Label
from spebert_tf.targets.number import Number

_log = logging.getLogger(__name__)


def settle(
    kind: type[Target], splits: Mapping[str, Split], score_range: str | None
) -> tuple[dict[str, Split], Target]:
    """The target that the training split defines, and the splits in its spelling."""
    if kind is Number:
        return dict(splits), Number(score_range=settle_score_range(splits, score_range))
    settled, labels = settle_labels(splits)
    return settled, Label(labels)


def conform(splits: Mapping[str, Split], target: Target) -> dict[str, Split]:
    """New splits for a trained model's target."""
    if target.score_range:
        check_scores(splits, *target.score_range)
        return dict(splits)
    return with_labels(splits, target.labels)


def settle_labels(splits: Mapping[str, Split]) -> tuple[dict[str, Split], tuple[str, ...]]:
    """Gives each label its commonest spelling in training, and returns the sorted labels."""
    train = splits["train"]
    spellings = collections.Counter(str(example.target) for example in train.examples)
    names: dict[str, str] = {}
    for spelling, _ in spellings.most_common():
        name = names.setdefault(label_key(spelling), spelling)
        if name != spelling:
            _log.info("Reading the label %r as %r", spelling, name)
    labels = tuple(sorted(names.values()))
    rows = len(train.examples)
    if len(labels) == 1:
        raise SpebertError(
            f"{train.place(train.examples[0])} and every other row have the label "
            f"{excerpt(labels[0])}. Training needs two classes or more; check --label_column."
        )
    if len(labels) > max(rows / 2, 2):
        lone = next(e for e in train.examples if spellings[str(e.target)] == 1)
        raise SpebertError(
            f"{train.table.name} has {len(labels):,} labels in {rows:,} rows, such as "
            f"{excerpt(str(lone.target))} on {train.table.grid.unit} {lone.line}. Check "
            "--label_column, or use `spebert similarity` if they are scores."
        )
    counts = collections.Counter(label_key(example.target) for example in train.examples)
    if rare := [e for e in train.examples if counts[label_key(e.target)] == 1]:
        places = (f"{excerpt(str(e.target))} ({train.table.grid.unit} {e.line})" for e in rare)
        _log.warning(
            "%s: labels with one row only, perhaps mistyped: %s", train.table.name, some(places)
        )
    return with_labels(splits, labels), labels


def with_labels(splits: Mapping[str, Split], labels: Sequence[str]) -> dict[str, Split]:
    """Spells every target as one of `labels`."""
    names = {label_key(label): label for label in labels}
    settled = {}
    for split_name, split in splits.items():
        examples = []
        for example in split.examples:
            if example.target is not None:
                if label_key(example.target) not in names:
                    raise SpebertError(
                        f"{split.place(example)}: training never sees the label "
                        f"{excerpt(str(example.target))}, only {some(map(excerpt, labels))}. "
                        "Fix the row, or add training rows with this label."
                    )
                example = example._replace(target=names[label_key(example.target)])
            examples.append(example)
        settled[split_name] = split._replace(examples=examples)
    return settled


def settle_score_range(splits: Mapping[str, Split], given: str | None) -> tuple[float, float]:
    """The given range, or the whole numbers around the training scores."""
    train = splits["train"]
    scores = Number().encode([example.target for example in train.examples])
    if min(scores) == max(scores):
        raise SpebertError(
            f"{train.place(train.examples[0])} and every other row have the score {scores[0]:g}. "
            "Check --label_column."
        )
    if given is None:
        low, high = float(math.floor(min(scores))), float(math.ceil(max(scores)))
        _log.info("Scores run from %g to %g (inferred; --score_range sets it)", low, high)
    else:
        low, high = _parse_range(given)
    check_scores(splits, low, high)
    return low, high


def check_scores(splits: Mapping[str, Split], low: float, high: float) -> None:
    for split in splits.values():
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
