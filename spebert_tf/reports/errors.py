"""The report's worst errors, with the phrases and the training rows that may have caused them."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from spebert_tf.reports.pages import shortened
from spebert_tf.reports.sections import Marked, Section, Table, cell
from spebert_tf.targets.base import Target
from spebert_tf.targets.label import Label
from spebert_tf.targets.label_set import LabelSet
from spebert_tf.targets.match import Match
from spebert_tf.targets.number import Number
from spebert_tf.trust.assessment import Assessment

_SHOWN = 15
_WHOLE_TEXT = 400  # Characters. Of a longer text only the surroundings of its phrases are shown.
_AROUND = 50
_NEIGHBOUR = 110


class Reasons(NamedTuple):
    phrases: Sequence[Sequence[tuple[int, int]]]  # The offsets in each of the row's texts.
    nearest: Sequence[tuple[int, str, Any]]  # Each one's row, text and answer.


# How bad each row is, and that in words.
_BADNESS: dict[type[Target], tuple[Callable[[Any], np.ndarray], str]] = {
    Label: (
        lambda a: a.target.confidence(a.outputs) * (a.predicted != a.gold),
        "Wrong with the most confidence.",
    ),
    LabelSet: (
        lambda a: (np.abs(a.outputs - a.gold) * (a.predicted != a.gold)).sum(axis=1),
        "With the most probability in the wrong places.",
    ),
    Number: (lambda a: np.abs(a.gold - a.predicted), "The largest differences."),
    Match: (lambda a: a.predicted - 1, "The answers that rank lowest for their question."),
}


def worst(assessed: Assessment) -> list[int]:
    """Indices into the assessment, the worst first."""
    badness = _BADNESS[type(assessed.target)][0](assessed)
    order = np.argsort(-badness, kind="stable")[:_SHOWN]
    return list(order[badness[order] > 0].tolist())


def section(assessed: Assessment, reasons: Mapping[int, Reasons]) -> Section | None:
    """`reasons` are by index into the assessment."""
    if not (order := worst(assessed)):
        return None
    text, header = _BADNESS[type(assessed.target)][1], ["row", "text", "true", "predicted"]
    if any(any(own.phrases) for own in reasons.values()):
        effect = "support the wrong label" if assessed.target.labels else "push the wrong way"
        text += f" The marked phrases are those that most {effect}, for the saved model."
    if any(own.nearest for own in reasons.values()):
        header.append("nearest training rows")
        text += " Where the nearest rows side with the model, check their answers and this one."
    answers = (assessed.target.spell(v[order], 3) for v in (assessed.gold, assessed.predicted))
    rows = []
    for index, gold, predicted in zip(order, *answers, strict=True):
        texts = assessed.texts[index]
        phrases, nearest = reasons.get(index, Reasons([()] * len(texts), ()))
        lines = (f"• {cell(y)}: {shortened(x, _NEIGHBOUR)} (row {n:,})" for n, x, y in nearest)
        row = int(assessed.rows[index]), _marked(texts, phrases), gold, predicted
        rows.append((*row, Marked([("\n".join(lines), False)]))[: len(header)])
    return Section("Worst errors", text, Table(header, rows))


def _marked(texts: Sequence[str], phrases: Sequence[Sequence[tuple[int, int]]]) -> Marked:
    pieces = []
    for text, own in zip(texts, phrases, strict=True):
        pieces.append((" / ", False))
        done = 0
        for start, end in sorted(own):
            if start >= done:  # The phrases of two labels may overlap.
                pieces += [(_between(text, done, start), False), (cell(text[start:end]), True)]
                done = end
        pieces.append((_between(text, done, len(text)) if own else cell(text), False))
    return Marked(pieces[1:])


def _between(text: str, start: int, end: int) -> str:
    """What stands between two marks, or between one and an end of the text."""
    gap = text[start:end]
    if len(text) <= _WHOLE_TEXT or len(gap) <= 2 * _AROUND:
        return gap
    after_mark = shortened(gap, _AROUND).removesuffix(" …") if start else ""
    before_mark = shortened(gap[::-1], _AROUND).removesuffix(" …")[::-1] if end < len(text) else ""
    return f"{after_mark} … {before_mark}"
