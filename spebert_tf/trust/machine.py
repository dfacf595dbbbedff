"""How good another model's answers are, by people's labels, and which rows to leave to it."""

import collections
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from spebert_tf.core.errors import SpebertError
from spebert_tf.data.examples import Example, Giver, Split, labels_of
from spebert_tf.models.outputs import Outputs
from spebert_tf.trust import sequential
from spebert_tf.trust.acceptance import LabelRule

_PRECISIONS = (0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95, 0.98)
_FEWEST_JUDGED = 15
_LEAST_GAIN = 0.01  # Of accuracy, for which more calls are worth it.


class MachineScore(NamedTuple):
    """As `machine` in metrics.json.

    The 95% interval is Clopper and Pearson's, or on spot checks one that holds whenever they stop.
    """

    accuracy: float  # With several labels a row, all must be right.
    low: float
    high: float
    examples: int
    unanswered: int  # People's rows that it left blank, or was not asked about. They do not count.

    def __str__(self) -> str:
        blank = f"; {self.unanswered:,} more have no answer" if self.unanswered else ""
        return (
            f"accuracy {self.accuracy:.3f} (95% interval {self.low:.3f} to {self.high:.3f}, "
            f"on {self.examples:,} rows that people labelled{blank})"
        )


def checked_rows(examples: Sequence[Example]) -> list[Example]:
    """Those that a person and the machine both answered."""
    return [e for e in _peoples(examples) if e.machine is not None]


def machine_score(examples: Sequence[Example]) -> MachineScore | None:
    """On a random sample, in which a random row that people skipped counts both ways."""
    import scipy.stats

    if not (checked := checked_rows(examples)):
        return None
    hits = sum(example.answer == example.machine for example in checked)
    skipped = sum(e.is_random and e.answer is None and e.machine is not None for e in examples)
    drawn = len(checked) + skipped
    if checked[0].is_random:
        low, high = sequential.interval(hits, drawn, unanswered=skipped)
    else:
        low, high = map(float, scipy.stats.binomtest(hits, drawn).proportion_ci())
    unanswered = len(_peoples(examples)) - len(checked)
    return MachineScore(hits / len(checked), low, high, len(checked), unanswered)


def refuse_corrections(split: Split) -> None:
    """Labels that were given only where the machine erred would say that it always does."""
    checked = checked_rows(split.examples)
    agreed = sum(example.answer == example.machine for example in checked)
    is_partly = any(example.giver is Giver.MACHINE for example in split.examples)
    if is_partly and split.kind.exclusive and len(checked) >= _FEWEST_JUDGED and not agreed:
        raise SpebertError(
            f"{split.table.name}: none of people's {len(checked):,} labels is the machine's. If "
            "they are corrections, also label the rows that were checked and found right. If the "
            "two columns name the labels differently, make them alike."
        )


def confusions(examples: Sequence[Example]) -> list[tuple[str, str, int]]:
    """The person's answer, the machine's other one and the number of rows, commonest first."""
    pairs = collections.Counter(
        (", ".join(e.labels), ", ".join(labels_of(e.machine)))
        for e in checked_rows(examples)
        if e.answer != e.machine
    )
    return [(person, machine, rows) for (person, machine), rows in pairs.most_common()]


class Route(NamedTuple):
    """A way to answer: our model, the machine, or ours with the rows that it does not accept."""

    calls: float  # The share of the rows that go to the machine.
    accuracy: float
    min_precision: float | None = None  # At which `predict` accepts the other rows.
    is_advised: bool = False
    beats_baseline: bool = True  # Clearly, where the baseline is to give the commonest answer.

    @property
    def advice(self) -> str:
        if self.beats_baseline:
            return f"Deploy {self}"
        return f"Label more before you deploy. So far the choice is {self}"

    @property
    def name(self) -> str:
        if self.min_precision is None:
            return "the LLM" if self.calls else "the small model"
        return (
            f"the small model at --min_precision={self.min_precision:g}, and the LLM for the rest"
        )

    def __str__(self) -> str:
        return f"{self.name} (accuracy {self.accuracy:.3f}, {self.calls:.0%} of rows are calls)"


class MachineReport(NamedTuple):
    """What people's labels say of a machine, beside a model that has learnt from it."""

    score: MachineScore
    routes: Sequence[Route]
    confusions: Sequence[tuple[str, str, int]]

    def to_json(self) -> dict[str, Any]:
        return self.score._asdict() | {"routes": [route._asdict() for route in self.routes]}


def lines(stored: Mapping[str, Any]) -> list[str]:
    """Of `MachineReport.to_json`."""
    score = MachineScore(*(stored[name] for name in MachineScore._fields))
    advised = [Route(**own) for own in stored["routes"] if own["is_advised"]]
    return [f"The machine's {score}", *(route.advice for route in advised)]


def routes(rows: Outputs, examples: Sequence[Example]) -> list[Route]:
    """The fewest calls first. `rows` are our model's held-out outputs on people's `examples`.

    It advises the cheapest that is within a point, or a standard error, of the best.
    """
    answered = np.array([example.machine is not None for example in examples])
    if not (rows.question.labels and answered.sum() >= _FEWEST_JUDGED):
        return []
    theirs = np.array([example.answer == example.machine for example in examples])[answered]
    ours = (rows.gold == rows.predicted).reshape(len(rows), -1).all(axis=1)[answered]
    sent: dict[float | None, np.ndarray] = {}
    if calibration := rows.head.calibration:
        sent = {p: ~LabelRule(calibration, p).accepted(rows)[1][answered] for p in _PRECISIONS}
    by_calls = {float(own.mean()): (level, own) for level, own in sent.items()}
    by_calls |= {float(everything): (None, np.full(len(ours), everything)) for everything in (0, 1)}
    found = [
        (calls, level, np.where(own, theirs, ours).astype(float))
        for calls, (level, own) in sorted(by_calls.items())
    ]
    best = max((right for *_, right in found), key=np.mean)
    advised = next(
        calls
        for calls, _, right in found
        if (lead := best - right).mean() <= max(_LEAST_GAIN, lead.std() / np.sqrt(len(lead)))
    )
    answers = collections.Counter(e.answer for e in examples if e.machine is not None)
    baseline = max(answers.values()) / answers.total()
    clearly = baseline + 2 * np.sqrt(baseline * (1 - baseline) / answers.total())
    return [
        Route(calls, float(right.mean()), level, calls == advised, bool(right.mean() > clearly))
        for calls, level, right in found
    ]


def _peoples(examples: Sequence[Example]) -> list[Example]:
    return [e for e in examples if e.giver is Giver.PERSON and e.answer is not None]
