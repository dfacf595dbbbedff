"""The report's worst errors, with the phrases and the training rows that may have caused them."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from spebert_tf.apps.reports.sections import Listing, Marked, Section, cell
from spebert_tf.core.errors import shortened
from spebert_tf.data.questions.base import Value
from spebert_tf.inference.explaining.evidence import Inquiry, Phrase
from spebert_tf.inference.explaining.neighbours import Neighbour
from spebert_tf.inference.predictor import Predictor
from spebert_tf.models.outputs import Outputs
from spebert_tf.trust.assessment import Assessment

_SHOWN = 15
_WHOLE_TEXT = 400  # Characters. Of a longer text only the surroundings of its phrases are shown.
_AROUND = 50
_NEIGHBOUR = 110
_MOST_CHARACTERS = 10_000  # Of all the texts that get phrases.
_PHRASES = 3  # A mark does not show its weight, so weak ones would mislead.
_NEIGHBOURS = 2


class Reasons(NamedTuple):
    phrases: Sequence[Sequence[tuple[int, int]]]  # The offsets in each of the row's texts.
    nearest: Sequence[tuple[int, str, Any]]  # Each one's row, text and answer.


def worst(assessed: Assessment) -> list[int]:
    """Indices into the assessment, the worst first."""
    badness = assessed.question.badness(assessed.rows.gold, assessed.rows.values)
    order = np.argsort(-badness, kind="stable")[:_SHOWN]
    return list(order[badness[order] > 0].tolist())


def section(
    assessed: Assessment, reasons: Mapping[int, Reasons], *, numbered: bool = True
) -> Section | None:
    """`reasons` are by index into the assessment."""
    if not (order := worst(assessed)):
        return None
    text, header = assessed.question.worst_rows, ["row", "text", "true", "predicted"]
    if any(any(own.phrases) for own in reasons.values()):
        effect = "support the wrong label" if assessed.question.labels else "push the wrong way"
        text += f" The marked phrases are those that most {effect}, for the saved model."
    if any(own.nearest for own in reasons.values()):
        header.append("nearest training rows")
        text += " Where the nearest rows side with the model, check their answers and this one."
    answers = (
        assessed.question.spell(v[order], 3) for v in (assessed.rows.gold, assessed.rows.predicted)
    )
    rows = []
    for index, gold, predicted in zip(order, *answers, strict=True):
        texts = assessed.texts[index]
        phrases, nearest = reasons.get(index, Reasons([()] * len(texts), ()))
        lines = (
            f"• {cell(y)}: {shortened(x, _NEIGHBOUR)}{f' (row {n:,})' * numbered}"
            for n, x, y in nearest
        )
        row = int(assessed.rows.ids[index]), _marked(texts, phrases), gold, predicted
        rows.append((*row, Marked([("\n".join(lines), False)]))[: len(header)])
    return Section(
        "Worst errors", text, Listing(header[not numbered :], [row[not numbered :] for row in rows])
    )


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


def reasons_for(predictor: Predictor, assessed: Assessment) -> dict[int, Reasons]:
    """By index into the assessment. A fold's model may have made the error: `predictor` is then
    asked what speaks for that wrong answer.
    """
    order = worst(assessed)
    if not order or assessed.question.ranked:
        return {}
    head, room, inquiries = predictor.spec.head(assessed.rows.head.name), _MOST_CHARACTERS, []
    for index in order:
        texts = predictor.as_read(assessed.texts[index])
        if (length := sum(map(len, texts))) <= room:
            inquiries.append(Inquiry.of(head, texts, _wrong_labels(assessed, index)))
            room -= length
        else:
            inquiries.append(Inquiry(texts, {}))
    evidence = predictor.evidence(head, inquiries)
    nearest: list[tuple[Neighbour, ...]] = [()] * len(order)
    if predictor.training_rows:
        inferred = predictor.infer([assessed.texts[index] for index in order], head=head.name)
        nearest = predictor.training_rows.nearest(Outputs.joined(inferred), _NEIGHBOURS + 1)
    return {
        index: Reasons(_misleading(assessed, index, phrases), _others(assessed, index, rows))
        for index, phrases, rows in zip(order, evidence, nearest, strict=True)
    }


def _wrong_labels(assessed: Assessment, index: int) -> list[str]:
    question, row = assessed.question, assessed.rows.take(slice(index, index + 1))
    (wrong,) = question.targets(row.predicted) > question.targets(row.gold)
    return list(itertools.compress(question.labels, wrong))


def _misleading(
    assessed: Assessment, index: int, phrases: tuple[Phrase, ...]
) -> list[list[tuple[int, int]]]:
    """Of a number's phrases, only those that move it the way that it erred."""
    phrases = phrases[:_PHRASES]
    way = (
        1
        if assessed.question.labels
        else assessed.rows.predicted[index] - assessed.rows.gold[index]
    )
    return [
        [(p.start, p.end) for p in phrases if (p.text_index or 0) == side and p.weight * way > 0]
        for side in range(len(assessed.texts[index]))
    ]


def _others(
    assessed: Assessment, index: int, nearest: tuple[Neighbour, ...]
) -> list[tuple[int, str, Value]]:
    """Without the row itself, which the saved model may have been trained on."""
    others = (n for n in nearest if n.row != assessed.rows.ids[index] or n.similarity < 0.99)
    return [(n.row, n.text, n.label) for n in others][:_NEIGHBOURS]
