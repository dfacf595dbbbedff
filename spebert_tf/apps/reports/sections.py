"""The report's sections about one set of scored rows."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spebert_tf.apps.reports.charts import Chart
from spebert_tf.core.errors import shortened
from spebert_tf.data.questions.label import reliability
from spebert_tf.trust import promises
from spebert_tf.trust.acceptance import percent, true_labels
from spebert_tf.trust.assessment import Assessment, title_of

_MOST_LABELS = 16
_SHOWN = 15
_MOST_CLASSES = 300
_MOST_POINTS = 1000
_MOST_CHARACTERS = 400


class Matrix(NamedTuple):
    columns: list[str]  # The rows' labels, and perhaps a last column for all the others.
    counts: list[list[int]]


def mistaken_rows(assessed: Assessment) -> dict[tuple[int, int], list[int]]:
    """For each true label and each label that was given in its place, the rows' indices."""
    gold, predicted = assessed.rows.gold, assessed.rows.predicted
    pairs = collections.defaultdict(list)
    if gold.ndim == 1:
        for index in np.flatnonzero(gold != predicted).tolist():
            pairs[int(gold[index]), int(predicted[index])].append(index)
    else:
        for index, (true, given) in enumerate(zip(gold > 0, predicted, strict=True)):
            for missed in np.flatnonzero(true & ~given):
                for wrong in np.flatnonzero(given & ~true):
                    pairs[int(missed), int(wrong)].append(index)
    return pairs


def count_matrix(assessed: Assessment) -> Matrix:
    """Of many labels, those of the commonest errors, so that both sides of a pair are in it."""
    labels, classes = assessed.question.labels, assessed.scores["per_class"]
    errors = collections.Counter({p: len(rows) for p, rows in mistaken_rows(assessed).items()})
    shown = list(range(len(labels)))
    if len(labels) > _MOST_LABELS:
        confused = [label for pair, _ in errors.most_common() for label in pair]
        shown = list(dict.fromkeys(confused + shown))[:_MOST_LABELS]
    counts = []
    for true in shown:
        own = classes[labels[true]]
        row = [errors[true, given] for given in shown]
        elsewhere = sum(count for (label, _), count in errors.items() if label == true) - sum(row)
        row[shown.index(true)] = round(own["recall"] * own["examples"])
        counts.append([*row, elsewhere] if len(shown) < len(labels) else row)
    others = ["(all others)"] if len(shown) < len(labels) else []
    return Matrix([labels[index] for index in shown] + others, counts)


class Listing(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


class Marked(NamedTuple):
    """A cell of users' text, in pieces."""

    pieces: Sequence[tuple[str, bool]]  # Each with whether it is highlighted.


class Section(NamedTuple):
    title: str
    text: str
    table: Listing | None = None
    chart: Chart | None = None
    matrix: Matrix | None = None


def cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.3f}" if 0.01 <= abs(value) < 1e6 or value == 0 else f"{value:.3g}"
    text = " | ".join(value) if isinstance(value, tuple) else str(value)
    return shortened(text, _MOST_CHARACTERS)


def score_table(assessments: Sequence[Assessment]) -> Listing:
    rows = [
        (
            f"{each.title} ({len(each.rows.gold):,})" if name == each.question.metrics[0] else "",
            title_of(each.scores, name),
            each.scores[name],
            " to ".join(map(cell, each.scores["intervals"][name])),
            each.scores["baselines"][name],
        )
        for each in assessments
        for name in each.question.metrics
        if name != "f1" or each.scores["positive_label"] is not None  # Else it is the macro F1.
    ]
    return Listing(("rows", "metric", "score", "95% interval", "trivial baseline"), rows)


def scores(assessments: Sequence[Assessment]) -> Section:
    text = "The trivial baseline is the best answer that ignores the text."
    return Section("Scores", text, score_table(assessments))


def accepted(assessments: Sequence[Assessment]) -> Section | None:
    rows = [(each.title, line) for each in assessments for line in promises.lines(each.scores)]
    if not rows:
        return None
    return Section(
        "What can be trusted without a person",
        "What predict --min_precision does. A text that fits no label is never accepted.",
        Listing(("rows", "outcome"), rows),
    )


def accepted_table(assessed: Assessment) -> Listing | None:
    """Each label's precision among the accepted rows, at the lowest precision that accepts any."""
    scores = assessed.scores
    outcomes = [(float(key), own) for key, own in scores["accepted"].items()]
    if promise := scores.get("promise"):
        outcomes.append((promise["highest_precision"], promise["at_highest"]))
    for precision, outcome in outcomes:
        if classes := outcome.get("per_class"):
            rows = [(label, own["accepted"], own["precision"]) for label, own in classes.items()]
            header = ("label", f"accepted at {percent(precision)}", "precision")
            return Listing(header, sorted(rows, key=lambda row: row[2])[:_MOST_CLASSES])
    return None


def accepted_by_class(assessed: Assessment) -> Section | None:
    text = "The least precise first."
    if assessed.chose_thresholds:
        text += " These rows chose the thresholds, so new rows may do somewhat worse."
    table = accepted_table(assessed)
    return table and Section("Accepted rows by class", text, table)


def class_table(assessed: Assessment) -> Listing:
    """The labels that have rows, the weakest first."""
    with_rows = (item for item in assessed.scores["per_class"].items() if item[1]["examples"])
    classes = sorted(with_rows, key=lambda item: item[1]["f1"])
    rows = [(label, *own.values()) for label, own in classes]
    return Listing(("label", "precision", "recall", "F1", "rows"), rows)


def by_class(assessed: Assessment) -> Section:
    header, rows = class_table(assessed)
    shown = f"The {_MOST_CLASSES} weakest." if len(rows) > _MOST_CLASSES else "The weakest first."
    return Section("Scores by class", shown, Listing(header, rows[:_MOST_CLASSES]))


def _text(assessed: Assessment, index: int) -> str:
    return " / ".join(assessed.texts[index])


def confused(assessed: Assessment) -> Section | None:
    pairs = mistaken_rows(assessed)
    labels, commonest = assessed.question.labels, sorted(pairs.items(), key=lambda p: -len(p[1]))

    def examples(indices: list[int]) -> str:
        return "\n".join(f"• {shortened(_text(assessed, i), 190)}" for i in indices[:2])

    rows = [(labels[a], labels[b], len(own), examples(own)) for (a, b), own in commonest[:_SHOWN]]
    table = Listing(("label", "taken for", "rows", "examples"), rows)
    return Section("Most confused pairs", "", table) if rows else None


def confusion(assessed: Assessment) -> Section | None:
    if not assessed.question.labels:
        return None
    matrix = count_matrix(assessed)
    text = "Each row is a true label, and each column the label that the model gave."
    if assessed.question.several:
        text += " An error counts where a text lost one label and gained another."
    if len(matrix.counts) < len(assessed.question.labels):
        text += f" These are the {len(matrix.counts)} labels that it confuses most."
    return Section("Confusion matrix", text, matrix=matrix)


def _claims(assessed: Assessment) -> tuple[np.ndarray, np.ndarray]:
    """The probability of each label that was given, and whether it was right."""
    rows = assessed.rows
    given = rows.question.targets(rows.predicted) > 0
    return rows.values[given], true_labels(rows)[given]


def _precision(assessed: Assessment) -> Section | None:
    confidence, right = _claims(assessed)
    if not len(right):
        return None
    taken = np.arange(1, len(right) + 1)
    precision = np.cumsum(right[np.argsort(-confidence, kind="stable")]) / taken
    shown = np.unique(np.linspace(len(right) / 20, len(right) - 1, 40).astype(int))
    points = np.column_stack([taken / len(right), precision])[shown].tolist()
    return Section(
        "Precision against the share accepted",
        "Predicted labels, taken from the most confident down.",
        chart=Chart("share accepted", "precision", points),
    )


def _calibration(assessed: Assessment) -> Section | None:
    confidence, right = _claims(assessed)
    if not len(right):
        return None
    counts, claimed, hit = reliability(confidence, right).T
    return Section(
        "Calibration",
        "On the diagonal, a probability of 0.8 is right 8 times in 10. The mean distance from it, "
        f"the calibration error, is {counts @ np.abs(claimed - hit) / counts.sum():.3f}. A point "
        "is a tenth of the scale, and may stand for few rows.",
        chart=Chart("probability", "share right", np.c_[claimed, hit].tolist(), diagonal=True),
    )


def _scatter(assessed: Assessment) -> Section:
    points = np.column_stack([assessed.rows.gold, assessed.rows.predicted])
    shown = np.random.default_rng(0).permutation(points)[:_MOST_POINTS].tolist()
    chart = Chart("true", "predicted", shown, joined=False, diagonal=True)
    return Section("Predicted against true", f"{len(shown):,} rows.", chart=chart)


def _recall(assessed: Assessment) -> Section:
    points = [(k, float(np.mean(assessed.rows.predicted <= k))) for k in range(1, 21)]
    return Section(
        "Recall against the number of results",
        "Each question is set against the distinct answers of its split, or of its fold.",
        chart=Chart("results", "share with the answer", points),
    )


def about_answers(assessed: Assessment) -> list[Section | None]:
    if assessed.question.labels:
        makers = accepted_by_class, _precision, _calibration, by_class, confused
        return [make(assessed) for make in makers]
    return [_recall(assessed) if assessed.question.ranked else _scatter(assessed)]
