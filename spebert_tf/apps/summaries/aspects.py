"""For a model of aspects: each topic's share, its split of sentiments, and clauses to quote.

Shapes: n labelled rows, C labels: the model's, and then any that only the sample has.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from spebert_tf.apps.summaries import estimates
from spebert_tf.apps.summaries.tally import Tally
from spebert_tf.core.errors import shortened
from spebert_tf.data.questions.aspects import Aspects, pair_of
from spebert_tf.inference.predictor import Predictor
from spebert_tf.models.outputs import Outputs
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
        _by_sample(question, tally, found) if found.sample else _by_model(question, pairs)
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


def _by_model(question: Aspects, pairs: Estimate) -> tuple[Estimate, Estimate]:
    """Ranges from those of the labels. A sentiment is lowest where the others are highest."""
    members, topic_of = question.members, question.topic_of
    value = pairs.value @ members
    below, above = (np.sqrt(np.square(end - pairs.value) @ members) for end in pairs[1:])

    def split(own: np.ndarray, others: np.ndarray, empty: float) -> np.ndarray:
        total = own + (others @ members)[topic_of] - others
        return np.asarray(np.where(total > 1e-12, own / np.maximum(total, 1e-12), empty))

    return Estimate(value, value - below, value + above), Estimate(
        split(pairs.value, pairs.value, 0),
        split(pairs.low, pairs.high, 0),
        split(pairs.high, pairs.low, 1),
    )


def _by_sample(
    question: Aspects, tally: Tally, found: estimates.Findings
) -> tuple[Estimate, Estimate]:
    """A topic's share is a label's like any other. The sample's rows that have the topic are a
    random sample of its texts, so their labels alone give the split.
    """
    sample, members = found.sample, question.members
    assert sample
    outputs, whole = estimates.predictors(tally, sample, slice(None))
    _, weights, kept = tally.outputs.rows()
    summed = kept @ members[: kept.shape[1]]
    variance = np.average(np.square(summed - whole.mean @ members), axis=0, weights=weights)
    variance *= whole.variance @ members > 0
    gold = np.minimum(sample.gold @ members, 1)
    moments = Moments(whole.rows, np.minimum(whole.mean @ members, 1), variance)
    topics = shares.powered(gold, outputs @ members, moments, weights=sample.weights)
    splits, targets = np.zeros((3, question.units)), question.targets(sample.gold)
    for index, own in enumerate(members.T > 0):
        rows = gold[:, index] != 0  # A skipped row may have had the topic.
        even = np.full(own.sum(), 1 / own.sum())
        texts = max(math.ceil(topics.high[index] * whole.rows), int(rows.sum()), 1)
        splits[:, own] = shares.powered(
            targets[rows][:, own],
            np.tile(even, (rows.sum(), 1)),
            Moments(texts, even, 0 * even),
            weights=sample.weights[rows],
        )
        splits[0, own] /= max(splits[0, own].sum(), 1e-9)
    return topics, Estimate(*splits)
