"""Some models' answers to the same rows, scored against the first's."""

import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from spebert_tf.core.errors import SpebertError, excerpt, some
from spebert_tf.data import conforming
from spebert_tf.data.columns.layout import FileLayout
from spebert_tf.data.examples import Example, Split, labels_of
from spebert_tf.data.questions.base import Question, Value, gain
from spebert_tf.data.questions.separators import spell_set
from spebert_tf.data.tables.writing import distinct_names
from spebert_tf.trust import differences

_NO_LABEL = ""  # Stands for every answer that no row has. No file can spell it.
_NEAR = 0.5  # Standard deviations of the true numbers. An answer so near counts as right.
_FEW_ROWS = 100


class Entrant(NamedTuple):
    """A model or a column, with its answer for each row. None is no answer."""

    name: str
    answers: Sequence[Value | None]
    bytes: int | None = None
    texts_per_second: float | None = None
    has_learnt: bool = True  # The score of a run that did not is no result.


@dataclasses.dataclass(frozen=True)
class Matchup:
    title: str  # Which rows these are.
    asked: Question  # As the leading model has it. The rows may have more labels.
    metric: str
    examples: Sequence[Example]
    marks: np.ndarray  # Equal for the copies of a text.
    entrants: Sequence[Entrant]
    left_out: int = 0  # Rows that some model has seen.
    notes: Sequence[str] = ()
    tolerance: float = 0.0

    @functools.cached_property
    def question(self) -> Question:
        asked = self.asked
        if not asked.labels:
            return asked
        used = labels_in(example.answer for example in self.examples)
        labels = (*asked.labels, *sorted(used - {*asked.labels}), _NO_LABEL)
        positive = None if asked.positive is None else asked.labels[asked.positive]
        return dataclasses.replace(asked, labels=labels, positive_label=positive)

    @functools.cached_property
    def gold(self) -> np.ndarray:
        return self.question.encode([example.answer for example in self.examples])

    @functools.cached_property
    def predicted(self) -> list[np.ndarray]:
        return [self._encoded(entrant.answers) for entrant in self.entrants]

    def _encoded(self, answers: Sequence[Value | None]) -> np.ndarray:
        """No answer is a wrong label, an empty set, or the mean of the model's other numbers."""
        question = self.question
        if not question.labels:
            numbers = np.array(answers, float)
            return np.where(np.isnan(numbers), np.nanmean(numbers), numbers)

        def known(answer: Value | None) -> Value:
            own = tuple(x if x in question.label_ids else _NO_LABEL for x in labels_of(answer))
            return own if question.several else (*own, _NO_LABEL)[0]

        places = {answer: place for place, answer in enumerate(dict.fromkeys(answers))}
        return question.encode(list(map(known, places)))[[places[own] for own in answers]]

    @functools.cached_property
    def standings(self) -> list[differences.Standing]:
        return differences.standings(
            self.question, self.metric, self.gold, self.predicted, marks=self.marks
        )

    @functools.cached_property
    def changes(self) -> np.ndarray:
        """[models, rows]: 1 where a model fixed the baseline's error, and -1 where it made one."""
        gold, predicted = self.gold, np.array(self.predicted)
        if self.question.ranked:
            right = predicted == 1
        elif self.question.numeric:
            right = np.abs(predicted - gold) <= _NEAR * gold.std()
        else:
            right = (predicted == gold).reshape(len(predicted), len(gold), -1).all(axis=2)
        return np.asarray(right.astype(np.int8) - right[0])

    @property
    def right_means(self) -> str:
        if self.question.numeric:
            return f"A number counts as right within {_NEAR * self.gold.std():.2g} of the truth."
        return "A row counts as right if all its labels are." if self.question.several else ""

    def to_json(self, *, rows: bool = True) -> dict[str, Any]:
        """With `rows`, it also has the numbers of those that were fixed and broken."""
        models = list(map(self._model, range(len(self.entrants))))
        ids = np.array([example.id for example in self.examples])
        for model, own in zip(models, self.changes if rows else (), strict=False):
            model |= {"fixed_rows": ids[own > 0].tolist(), "broken_rows": ids[own < 0].tolist()}
        return {
            "source": self.title,
            "metric": self.metric,
            "examples": len(self.examples),
            "left_out": self.left_out,
            "worse": any(model["worse"] for model in models),
            "models": models,
            "warnings": self.warnings(),
        }

    def _model(self, index: int) -> dict[str, Any]:
        entrant, (score, overall, labels) = self.entrants[index], self.standings[index]
        by_label = {label: self._label(change) for label, change in labels.items()}
        is_worse = overall.is_loss and -gain(self.metric, overall.value) > self.tolerance
        verdict = "worse" if overall.is_loss else "better" if overall.is_gain else "within noise"
        if not entrant.has_learnt:
            verdict, is_worse = "did not learn", bool(index)
        elif not index:
            verdict = "baseline"
        elif not self.entrants[0].has_learnt:
            verdict = "no baseline"
        speed = entrant.texts_per_second
        return {
            "name": entrant.name,
            "score": score,
            "difference": overall.value,
            "low": overall.low,
            "high": overall.high,
            "fixed": int(np.sum(self.changes[index] > 0)),
            "broken": int(np.sum(self.changes[index] < 0)),
            "verdict": verdict,
            "worse": is_worse or any(own["worse"] for own in by_label.values()),
            "bytes": entrant.bytes,
            "texts_per_second": speed and round(speed, 1),
            "per_class": by_label,
        }

    def _label(self, change: differences.LabelChange) -> dict[str, Any]:
        recall = change.recall
        is_missed = recall.is_loss and -recall.value > self.tolerance
        return {
            "examples": change.examples,
            "precision": change.precision,
            "recall": change.score,
            "difference": recall.value,
            "low": recall.low,
            "high": recall.high,
            "fixed": change.fixed,
            "broken": change.broken,
            "more_false_alarms": change.false_alarm_cost > 0,
            "worse": is_missed or change.false_alarm_cost > self.tolerance,
        }

    def warnings(self) -> list[str]:
        lines, question = list(self.notes), self.question
        if self.left_out:
            lines.append(
                f"{self.left_out:,} rows are left out, since a model has seen their texts."
            )
        if (texts := len(np.unique(self.marks))) < _FEW_ROWS:
            lines.append(f"With {texts} distinct texts, only a large difference can show.")
        varies = len({example.answer for example in self.examples}) > 1
        for name, answers, *_ in self.entrants:
            given = set(answers) - {None}
            if len(given) == 1 and varies and not question.ranked:
                what = "one class" if question.labels else "one number"
                lines.append(f"{name} predicts {what}, {excerpt(spelled(*given))}, for every row.")
            if blank := answers.count(None):
                how = (
                    "its mean" if question.numeric else "no label" if question.several else "wrong"
                )
                lines.append(f"{name} has no answer for {blank:,} rows, which count as {how}.")
            if question.labels and (strays := labels_in(given) - {*question.labels}):
                named = some(map(excerpt, sorted(strays)), 3)
                lines.append(f"{name} gives labels that no row has, which count as wrong: {named}.")
        return lines

    def columns(self) -> dict[str, Sequence[Any]]:
        """Each row, with every model's answer, and whether that fixed or broke it."""
        texts = zip(*(example.texts for example in self.examples), strict=True)
        columns: dict[str, Sequence[Any]] = {"row": [example.id for example in self.examples]}
        columns |= dict(zip(("text", "text_pair"), map(list, texts), strict=False))
        if not self.question.ranked:
            columns["label"] = [_cell(example.answer) for example in self.examples]
        for index, (name, answers, *_) in enumerate(self.entrants):
            own, change = distinct_names([name, f"{name}.change"], list(columns), "model_")
            columns[own] = list(map(_cell, answers))
            if index:
                columns[change] = [("", "fixed", "broken")[i] for i in self.changes[index].tolist()]
        return columns


def labels_in(answers: Iterable[Value | None]) -> set[str]:
    return {label for answer in set(answers) for label in labels_of(answer)}


def spelled(answer: Value | None) -> str:
    return f"{answer:.4g}" if isinstance(answer, float) else spell_set(labels_of(answer))


def _cell(answer: Value | None) -> str | float | None:
    return spell_set(answer) if isinstance(answer, tuple) else answer


def spelling_of(
    answers: Iterable[Value | None], split: Split, labels: Sequence[str], layout: FileLayout | None
) -> dict[Value | None, Value | None]:
    """Each distinct answer as `labels` spell it. `layout` may name its model's class ids."""
    distinct = list(set(answers))
    own = split._replace(examples=[Example(0, (), answer, 0) for answer in distinct])
    respelled = conforming.respelled(own, labels, layout).examples
    return {answer: example.answer for answer, example in zip(distinct, respelled, strict=True)}


def check_shares_a_label(name: str, own: Iterable[str], labels: Iterable[str]) -> None:
    own, labels = sorted(own), sorted(labels)
    if not set(own) & set(labels):
        raise SpebertError(
            f"{name} has none of the rows' labels ({some(map(excerpt, labels), 5)}). Its own are "
            f"{some(map(excerpt, own), 5)}."
        )
