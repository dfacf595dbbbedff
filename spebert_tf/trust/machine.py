"""How good another model's answers are, by people's labels of the same rows."""

import collections
from collections.abc import Sequence
from typing import NamedTuple

from spebert_tf.data.examples import Example, Giver


class MachineScore(NamedTuple):
    """As `machine` in metrics.json. The interval is Clopper and Pearson's, at 95%."""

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
    worst, best = (scipy.stats.binomtest(k, len(checked) + skipped) for k in (hits, hits + skipped))
    return MachineScore(
        hits / len(checked),
        float(worst.proportion_ci().low),
        float(best.proportion_ci().high),
        len(checked),
        len(_peoples(examples)) - len(checked),
    )


def confusions(examples: Sequence[Example]) -> list[tuple[str, str, int]]:
    """The person's answer, the machine's other one and the number of rows, commonest first."""
    pairs = collections.Counter(
        (", ".join(e.labels), ", ".join(e._replace(answer=e.machine).labels))
        for e in checked_rows(examples)
        if e.answer != e.machine
    )
    return [(person, machine, rows) for (person, machine), rows in pairs.most_common()]


def _peoples(examples: Sequence[Example]) -> list[Example]:
    return [e for e in examples if e.giver is Giver.PERSON and e.answer is not None]
