"""Finds the phrases that support an answer, by leaving them out and asking the model again.

It goes from coarse to fine, so that the work is that of about 25 predictions at any length:

1. Each passage of a long text is predicted alone, and the most supportive are kept.
2. Each word is left out of its passage. A short text is a single passage.
3. The strongest runs of words, and the clauses around them, are left out of the whole text.

Only what was left out of the whole text is reported. Phrases are compared in log odds, which still
tell them apart where the probability is nearly 1.
"""

import dataclasses
import itertools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from spebert_tf.core.progress import chunks
from spebert_tf.data.cleaning import located
from spebert_tf.data.tables.cells import clean_text
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.text import spans
from spebert_tf.text.spans import Passage, Span

Texts = tuple[str, ...]
Model = Callable[[list[Texts]], np.ndarray]  # To probabilities, [rows, labels], or scores, [rows].
_T = TypeVar("_T")

_MOST_PHRASES = 5  # For each label.
_EXAMPLES_AT_ONCE = 64
_PASSAGES_KEPT = 8
_PASSAGES_OF_THE_OTHER_TEXT = 3  # Of a pair, beside a passage that is predicted alone.
_RUNS_TRIED, _CLAUSES_TRIED = 6, 2  # Twice as many in a long text, whose passages cost little.
_MOST_LABELS_PAID_FOR = 3  # Further labels share the tries of these.
_STRONG_WORD = 0.25  # Of the effect of its passage's strongest.
_WORDS_IN_A_SHORT_RUN = 4
_WEAKEST_SHOWN = 0.2  # Of the effect of the strongest phrase.
_ROUNDING = 1e-4  # A smaller relative change in an output may be only that.


@dataclasses.dataclass(frozen=True)
class Phrase:
    """A phrase that supports an answer.

    Attributes:
        text: the phrase, which is `given[start:end]` of the text as it was given.
        weight: how far the label's probability falls without the phrase. For a number it is how
            far the number falls, and is negative if the phrase lowers the number.
        label: the label that it supports, or None for a number.
        text_index: for a pair, 0 if the phrase is in the first text and 1 if in the second.
    """

    text: str
    start: int
    end: int
    weight: float
    label: str | None
    text_index: int | None = None

    def to_json(self) -> dict[str, Any]:
        fields = vars(self) | {"text": clean_text(self.text), "weight": float(f"{self.weight:.6g}")}
        return {k: v for k, v in fields.items() if k != "text_index" or v is not None}


class Inquiry(NamedTuple):
    texts: Texts
    labels: Mapping[str, int] | None  # Those to explain, with their columns. None for a number.
    given: tuple[Texts, Texts] | None = None  # The texts before and after they were cleaned.

    @classmethod
    def of(cls, head: HeadSpec, texts: Texts, labels: Iterable[str | None]) -> "Inquiry":
        ids = head.question.label_ids
        known = {str(label): ids[label] for label in labels if label in ids}
        return cls(texts, known if head.labels else None)


def find_evidence(model: Model, inquiries: Iterable[Inquiry]) -> list[tuple[Phrase, ...]]:
    """Each question's evidence, the strongest first."""
    found = []
    for some in chunks(inquiries, _EXAMPLES_AT_ONCE, lambda inquiry: inquiry.texts):
        searches = [_Search(inquiry) for inquiry in some]
        for step in (_Search.passages_alone, _Search.words_left_out, _Search.phrases_left_out):
            wanted = [
                (search, example)
                for search in searches
                if search.passages
                for example in dict.fromkeys(step(search))
                if example not in search.outputs
            ]
            outputs = model([example for _, example in wanted]) if wanted else np.empty(0)
            for (search, example), output in zip(wanted, outputs.astype(float), strict=True):
                search.outputs[example] = output
        found += [
            tuple(_as_given(phrase, inquiry) for phrase in search.evidence())
            for search, inquiry in zip(searches, some, strict=True)
        ]
    return found


def _as_given(phrase: Phrase, inquiry: Inquiry) -> Phrase:
    if not inquiry.given:
        return phrase
    given, read = (texts[phrase.text_index or 0] for texts in inquiry.given)
    start, end = located(given, read, phrase.start, phrase.end)
    return dataclasses.replace(phrase, text=given[start:end], start=start, end=end)


class _Search:
    """One question. Each step returns the examples whose outputs the next one needs.

    A claim is a label to explain. A number has two: that it is so high, and that it is so low.
    """

    def __init__(self, inquiry: Inquiry) -> None:
        self._texts, self._labels = inquiry.texts, inquiry.labels
        self._claims = 2 if self._labels is None else len(self._labels)
        by_text = [spans.passages(text, index) for index, text in enumerate(self._texts)]
        self.passages = [passage for own in by_text for passage in own if self._claims]
        self._starts = [
            text[: own[:_PASSAGES_OF_THE_OTHER_TEXT][-1].span.end] if own else text
            for text, own in zip(self._texts, by_text, strict=True)
        ]
        self._lengths = [sum(each.span.words for each in own) for own in by_text]
        self._is_long = len(self.passages) > _PASSAGES_KEPT
        self._shares = min(len(self._labels or "1"), _MOST_LABELS_PAID_FOR)
        self._tried: dict[Span, float] = {}  # With their sizes.
        self.outputs: dict[Texts, np.ndarray] = {}

    def passages_alone(self) -> list[Texts]:
        return list(map(self._alone, self.passages)) if self._is_long else []

    def words_left_out(self) -> list[Texts]:
        if self._is_long:
            support = np.array([self._support(self._alone(each)) for each in self.passages])
            rankings = np.argsort(-support.T, kind="stable").tolist()
            kept = _in_turn(rankings, _PASSAGES_KEPT * self._shares)
            self.passages = [self.passages[index] for index in kept]
        return [
            self._alone(passage, word)
            for passage in self.passages
            for word in (None, *itertools.chain(*passage.clauses))
        ]

    def phrases_left_out(self) -> list[Texts]:
        runs, clauses = zip(*map(self._promising, range(self._claims)), strict=True)
        times = self._shares * (2 if self._is_long else 1)
        is_short = len(self.passages) <= len(self._texts)  # Else no word's effect is known yet.
        words = [
            word for each in self.passages if is_short for word in itertools.chain(*each.clauses)
        ]
        self._tried = {
            **{word: 1 for word in words if self._without(word) in self.outputs},
            **{clause: clause.words for clause in _in_turn(clauses, _CLAUSES_TRIED * times)},
            **{run: _size_of_run(run) for run in _in_turn(runs, _RUNS_TRIED * times)},
        }
        return [self._texts, *map(self._without, self._tried)]

    def evidence(self) -> tuple[Phrase, ...]:
        if not self._tried:
            return ()
        whole, own = self.outputs[self._texts], self._support(self._texts)
        effects = np.array([own - self._support(self._without(span)) for span in self._tried])
        effects[effects <= _ROUNDING * np.abs(own)] = 0
        claims: list[tuple[str | None, Any, np.ndarray]] = [(None, (), effects.max(axis=1))]
        if self._labels is not None:
            claims = list(zip(self._labels, self._labels.values(), effects.T, strict=True))
        found = [
            self._described(span, (whole - self.outputs[self._without(span)])[column], label)
            for label, column, effect in claims
            for span in _strongest(dict(zip(self._tried, effect, strict=True)), self._tried)
        ]
        return tuple(sorted(found, key=lambda phrase: -abs(phrase.weight)))

    def _promising(self, claim: int) -> tuple[list[Span], list[Span]]:
        """Runs of strong words and the clauses around them, by their effect in their passages."""
        runs: list[tuple[float, Span, list[Span]]] = []
        for passage in self.passages:
            own = self._support(self._alone(passage))[claim]
            effects = {
                word: own - self._support(self._alone(passage, word))[claim]
                for word in itertools.chain(*passage.clauses)
            }
            least = max(_STRONG_WORD * max(effects.values()), 0)
            strong = {word for word, effect in effects.items() if effect > least}
            for clause in passage.clauses:
                for is_strong, group in itertools.groupby(clause, strong.__contains__):
                    if is_strong and (run := list(group)):
                        effect = sum(effects[word] for word in run) / math.sqrt(len(run))
                        runs.append((effect, spans.joined(run), clause))
        runs.sort(reverse=True)
        # Where words repeat one another's point, none is strong, and only a clause shows it.
        clauses = [*(c for *_, c in runs), *(c for each in self.passages for c in each.clauses)]
        parts = (part for clause in clauses for part in self._parts_to_try(clause))
        return [run for _, run, _ in runs], list(map(spans.joined, parts))

    def _parts_to_try(self, clause: list[Span]) -> list[list[Span]]:
        """A clause that is all of its text would explain nothing, so it is tried in halves."""
        if len(clause) < self._lengths[clause[0].text_index]:
            return [clause]
        half = len(clause) // 2
        return [clause[:half], clause[half:]] if half else []

    def _support(self, example: Texts) -> np.ndarray:
        """For each claim."""
        output = self.outputs[example]
        if self._labels is None:
            return np.array([output, -output])
        chances = output[list(self._labels.values())].clip(1e-30, 1 - 1e-8)
        return np.asarray(np.log(chances / (1 - chances)))

    def _alone(self, passage: Passage, left_out: Span | None = None) -> Texts:
        index, start, end, _ = passage.span
        text = self._texts[index][start:end]
        if left_out:
            text = spans.without(text, left_out.start - start, left_out.end - start)
        return (*self._starts[:index], text, *self._starts[index + 1 :])

    def _without(self, span: Span) -> Texts:
        index, start, end, _ = span
        rest = spans.without(self._texts[index], start, end)
        return (*self._texts[:index], rest, *self._texts[index + 1 :])

    def _described(self, span: Span, weight: float, label: str | None) -> Phrase:
        index, start, end, _ = span
        side = index if len(self._texts) > 1 else None
        return Phrase(self._texts[index][start:end], start, end, float(weight), label, side)


def _in_turn(rankings: Iterable[Sequence[_T]], count: int) -> list[_T]:
    """The first of each ranking, then the second of each, and so on, without repeats."""
    turns = itertools.chain(*itertools.zip_longest(*rankings))
    return list(dict.fromkeys(item for item in turns if item is not None))[:count]


def _size_of_run(run: Span) -> float:
    """A short one is smaller than a word, so that "not bad" wins a tie with "not" and "bad"."""
    return (
        1 if run.words == 1 else max(run.words, _WORDS_IN_A_SHORT_RUN) / (_WORDS_IN_A_SHORT_RUN + 1)
    )


def _strongest(effects: Mapping[Span, float], sizes: Mapping[Span, float]) -> list[Span]:
    """Spans that do not overlap. One of four times the size needs twice the effect."""
    chosen: list[Span] = []
    for span in sorted(effects, key=lambda span: -effects[span] / math.sqrt(sizes[span])):
        least = _WEAKEST_SHOWN * max(map(effects.__getitem__, chosen), default=0)
        if effects[span] > least and not any(map(span.overlaps, chosen)):
            chosen.append(span)
    return chosen[:_MOST_PHRASES]
