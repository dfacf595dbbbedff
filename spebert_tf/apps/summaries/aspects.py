"""For a model of aspects: each topic's share, its split of sentiments, and clauses to quote.

Shapes: n labelled rows, C labels: the model's, and then any that only the sample has.
"""

import collections
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from spebert_tf.apps.summaries import estimates, questions
from spebert_tf.apps.summaries.tally import Tally
from spebert_tf.core.errors import shortened
from spebert_tf.data.columns.finding import Columns
from spebert_tf.data.questions.aspects import Aspects, pair_of
from spebert_tf.data.tables.cells import name_key
from spebert_tf.data.tables.rows import Row, cell_text
from spebert_tf.data.tables.table import Table
from spebert_tf.inference.predictor import Predictor
from spebert_tf.models.outputs import Outputs
from spebert_tf.models.stored.calibration import LabelErrors
from spebert_tf.trust import shares
from spebert_tf.trust.shares import Estimate, Moments

_KEPT, _QUOTED = 8, 3  # For each label. Different texts may hold the same clause.
_MOST_CHARACTERS = 300


class Quote(NamedTuple):
    text: str
    row: int  # From 1.


class Portion(NamedTuple):
    """A topic among all the texts, or a sentiment among the texts of its topic."""

    name: str
    share: float
    low: float
    high: float
    sentiments: Sequence["Portion"] = ()  # A topic's, the commonest first.
    quotes: Sequence[Quote] = ()  # A sentiment's.

    def to_json(self) -> dict[str, Any]:
        own = {"share": self.share, "low": self.low, "high": self.high}
        if self.sentiments:
            return own | {"sentiments": {each.name: each.to_json() for each in self.sentiments}}
        return own | {"quotes": [quote._asdict() for quote in self.quotes]}


@dataclasses.dataclass(frozen=True)
class _RowForEachTopic(Table):
    """A text counts once, and again only where one of its topics comes again."""

    text: Columns = dataclasses.field(kw_only=True)
    topic: int = dataclasses.field(kw_only=True)

    def _marked(self) -> Iterator[Row]:
        by_topic, copies = collections.Counter[tuple[int, str]](), collections.Counter[int]()
        for row in super()._marked():
            text = hash(texts := self.text.texts_of(row))
            by_topic[key := (text, cell_text(row.values[self.topic]))] += 1
            is_repeat = any(texts) and by_topic[key] <= copies[text]
            copies[text] = max(copies[text], by_topic[key])
            yield row._replace(aside="that repeat a text for another topic") if is_repeat else row


def with_each_text_once(table: Table, columns: Columns, question: Aspects) -> Table:
    """For a file that has a row for each of a text's topics, as a training file may."""
    rows = table.sample()
    cells = [
        {name_key(cell_text(row.values[position])) for row in rows} - {""}
        for position in range(len(table.columns))
    ]

    def holding(names: Sequence[str]) -> list[int]:
        known = set(map(name_key, names))
        return [at for at, own in enumerate(cells) if 2 * len(own & known) > len(own)]

    if not ((topics := holding(question.topics)) and holding(question.sentiments)):
        return table
    return _RowForEachTopic(**questions.fields_of(table), text=columns, topic=topics[0])


class SurestTexts:
    """Keeps, for each label, the texts that get it with the highest probability."""

    def __init__(self, predictor: Predictor) -> None:
        self._predictor = predictor
        self._kept: dict[str, dict[str, tuple[float, int]]] = {}  # By label and text.
        self._read = 0

    def add(self, inferred: Outputs, texts: Sequence[tuple[str, ...]]) -> None:
        given = inferred.predicted & ~inferred.unreadable[:, None]
        for label, chances in zip(inferred.head.labels, (inferred.values * given).T, strict=True):
            own = self._kept.get(label, {})
            for row in np.flatnonzero(chances).tolist():
                own.setdefault(texts[row][0], (-float(chances[row]), self._read + row + 1))
            self._kept[label] = {
                text: own[text] for text in sorted(own, key=own.__getitem__)[:_KEPT]
            }
        self._read += len(texts)

    def quotes(self, label: str) -> list[Quote]:
        kept, found = self._kept.get(label, {}), dict[str, Quote]()
        predictions: list[Any] = self._predictor.predict([*kept])
        for prediction, (_, row) in zip(predictions, kept.values(), strict=True):
            for aspect in prediction.aspects or ():
                if (aspect.topic, aspect.sentiment) == pair_of(label):
                    text = shortened(" ".join(aspect.text.split()), _MOST_CHARACTERS)
                    found.setdefault(text.casefold(), Quote(text, row))
        return list(found.values())[:_QUOTED]


def by_topic(tally: Tally, found: estimates.Findings, surest: SurestTexts | None) -> list[Portion]:
    """Of the whole file, the commonest topic first."""
    question, pairs = Aspects(tuple(found.names)), Estimate(*(end[0] for end in found.estimate))
    topics, splits = (
        _by_sample(question, tally, found) if found.sample else _by_model(question, tally, pairs)
    )

    def portion(name: str, estimate: Estimate, index: int) -> Portion:
        value, low, high = (float(np.clip(end[index], 0, 1)) for end in estimate)
        return Portion(name, value, min(low, value), max(high, value))

    def sentiment(index: int) -> Portion:
        label = question.labels[index]
        quotes = surest.quotes(label) if surest else []
        return portion(pair_of(label)[1], splits, index)._replace(quotes=quotes)

    def commonest_first(portions: Sequence[Portion]) -> list[Portion]:
        return sorted(portions, key=lambda each: -each.share)

    return commonest_first(
        [
            portion(name, topics, index)._replace(
                sentiments=commonest_first(list(map(sentiment, np.flatnonzero(own).tolist())))
            )
            for index, (name, own) in enumerate(
                zip(question.topics, question.members.T, strict=True)
            )
        ]
    )


def _split(question: Aspects, own: np.ndarray, others: np.ndarray, empty: float) -> np.ndarray:
    """Each label's part of its topic, beside the `others` of that topic."""
    total = own + (others @ question.members)[question.topic_of] - others
    return np.asarray(np.where(total > 1e-12, own / np.maximum(total, 1e-12), empty))


def _by_model(question: Aspects, tally: Tally, pairs: Estimate) -> tuple[Estimate, Estimate]:
    """Ranges from those of the labels. A sentiment is lowest where the others are highest.

    Training may have met no text with some sentiment of a topic, so room is left for one.
    """
    members, may_lack = question.members, pairs.low <= 0
    value, errors = pairs.value @ members, tally.head.calibration and tally.head.calibration.errors
    below, above = (
        np.sqrt(np.square(gap) @ members)
        for gap in ((pairs.value - pairs.low) * ~may_lack, pairs.high - pairs.value)
    )
    below += (pairs.value * may_lack) @ members
    met = np.array(errors.counts) @ members if isinstance(errors, LabelErrors) else 0 * value
    lacks_one = members.sum(axis=0) < max(len(question.sentiments), 2)
    known = np.where(lacks_one, shares.wilson(np.ones(len(value)), met).low, 1)
    return Estimate(value, value - below, value + above), Estimate(
        _split(question, pairs.value, pairs.value, 0),
        _split(question, pairs.low, pairs.high, 0) * known[question.topic_of],
        _split(question, pairs.high, pairs.low, 1),
    )


def _by_sample(
    question: Aspects, tally: Tally, found: estimates.Findings
) -> tuple[Estimate, Estimate]:
    """A topic's share is a label's like any other. A split is a ratio of two such shares."""
    sample, members = found.sample, question.members
    assert sample
    outputs, whole = estimates.predictors(tally, sample, slice(None))
    _, weights, kept = tally.outputs.rows()

    def moments(sums: np.ndarray) -> Moments:
        """Of `outputs @ sums`."""
        mean = whole.mean @ sums
        spread = np.square(kept @ sums[: kept.shape[1]] - mean)
        variance = np.average(spread, axis=0, weights=weights) * (whole.variance @ sums > 0)
        return Moments(whole.rows, np.minimum(mean, 1), variance)

    gold = np.minimum(sample.gold @ members, 1)
    topics = shares.powered(gold, outputs @ members, moments(members), weights=sample.weights)
    own = np.eye(question.units)
    sums = np.hstack([own, members @ members.T - own])  # Each label, and its topic's others.
    low, high = shares.powered_splits(
        question.targets(sample.gold) @ sums, outputs @ sums, moments(sums), weights=sample.weights
    )
    # The model's own split counts as one row, so it stands in where the sample lacks a topic.
    expected = _split(question, whole.mean, whole.mean, 0) / len(gold)
    pairs = found.estimate.value[0] + expected
    return topics, Estimate(_split(question, pairs, pairs, 0), low, high)
