"""Topics, each with its sentiment: a set of labels that are spelt `topic:sentiment`.

The field calls this aspect-category sentiment analysis. Shapes: N rows, U labels, T topics.
"""

import collections
import contextlib
import functools
import json
import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from spebert_tf.core.errors import SpebertError, excerpt, some
from spebert_tf.data.questions.base import AnswerColumns, CellError, Cells, Reader, Scores, Tuning
from spebert_tf.data.questions.label_set import LabelSet
from spebert_tf.data.questions.separators import SEPARATOR, key_of, split_labels
from spebert_tf.data.questions.spelling import label_spelling
from spebert_tf.data.tables.cells import NO_VALUE

Pair = tuple[str, str]  # A topic and its sentiment.
LARGEST_LOGIT = 80.0  # Its exponential fits float32.
LEAST_ABSENCE = 1e-6  # A smaller chance that a topic is absent is lost in float32's rounding.
_COLON = re.compile("[:\uff1a]")
_SEPARATORS = (SEPARATOR, ";", ",", "\n", "#", *"\uff1b\uff0c\u3001\uff5c", " ")
_ANY_SEPARATOR = re.compile(f"[{''.join(_SEPARATORS[:-1])}]")
_ABSENT = {*map(key_of, NO_VALUE), "-", "none", "n/a", "na", "null", "absent", "not mentioned"}
_SENTIMENT = re.compile(
    r"(very )?(pos|neg|neu)([aiu]ti\w+|tr\w+)?|good|bad|praise|complaint|[+-]"
    "|[正负負][面向]|中[性立]|[好中差][评評]|积极|消极"
)
_FEWEST_SHARING = 3  # Topics that must share other words, for those to be taken as sentiments.
_MOST_CONFLICTS = 0.1  # Of the rows with several pairs.


class Aspects(LabelSet):
    """A topic's labels compete with each other, and with its absence, whose logit is 0."""

    kind = "aspects"
    problem_types = ("aspects", "aspects")
    head_kinds = ("aspects",)
    metrics = ("micro_f1", "macro_f1")
    graded_by = ("micro_f1",)
    by_topic = True

    @functools.cached_property
    def topics(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(pair_of(label)[0] for label in self.labels))

    @functools.cached_property
    def sentiments(self) -> tuple[str, ...]:
        return tuple(sorted({pair_of(label)[1] for label in self.labels}))

    @functools.cached_property
    def topic_of(self) -> np.ndarray:
        """[U]."""
        return np.array([self.topics.index(pair_of(label)[0]) for label in self.labels])

    @functools.cached_property
    def members(self) -> np.ndarray:
        """[U, T], so that `values @ members` adds up each topic's labels."""
        return np.asarray(np.eye(len(self.topics), dtype=np.float32)[self.topic_of])

    def _of_its_topic(self, values: np.ndarray) -> np.ndarray:
        """[..., U]: for each label, the sum over its topic."""
        return np.asarray((values @ self.members)[..., self.topic_of])

    @classmethod
    def reader(cls, columns: AnswerColumns) -> Reader:
        """Each topic and sentiment gets the model's spelling, or else its commonest."""
        pairs_in, found = _pair_reader(columns), collections.Counter[Pair]()
        for cells, count in collections.Counter(columns.rows).items():
            with contextlib.suppress(CellError):
                found.update(dict.fromkeys(pairs_in(cells), count))
        usual = [*map(pair_of, columns.known), *(pair for pair, _ in found.most_common())]
        topics, sentiments = ({key_of(own[i]): own[i] for own in usual[::-1]} for i in (0, 1))

        def read(cells: Cells) -> tuple[str, ...]:
            pairs = {(topics[key_of(t)], sentiments[key_of(s)]) for t, s in pairs_in(cells)}
            return tuple(sorted(map(":".join, pairs)))

        return read

    def targets(self, encoded: np.ndarray) -> np.ndarray:
        """Where a row gives a topic two sentiments, each has half."""
        given = super().targets(encoded).astype(np.float32)
        return np.asarray(given / np.maximum(self._of_its_topic(given), 1))

    def activated(self, logits: np.ndarray) -> np.ndarray:
        odds = np.exp(np.minimum(logits, LARGEST_LOGIT))
        return np.asarray(odds / (1 + self._of_its_topic(odds)))

    def logits_of(self, outputs: np.ndarray) -> np.ndarray:
        outputs = outputs.astype(float)
        absence = np.maximum(1 - self._of_its_topic(outputs), LEAST_ABSENCE)
        return np.asarray(np.log(np.maximum(outputs, 1e-30) / absence))

    def losses(self, logits: np.ndarray, targets: np.ndarray) -> np.ndarray:
        logits = np.minimum(logits, LARGEST_LOGIT)
        totals = np.log1p(np.exp(logits) @ self.members)
        return np.asarray(totals.sum(axis=1) - (targets * logits).sum(axis=1))

    def prior_logits(self, targets: np.ndarray) -> np.ndarray:
        counts = targets.sum(axis=0)
        absent = np.maximum(len(targets) - self._of_its_topic(counts), 0)
        return np.asarray(np.log((counts + 0.5) / (absent + 0.5)))

    def likeliest(self, outputs: np.ndarray) -> np.ndarray:
        """[N, U]: each topic's likeliest sentiment, if any has a chance."""
        best = np.zeros(outputs.shape, bool)
        for own in map(np.flatnonzero, self.members.T):
            best[np.arange(len(outputs)), own[outputs[:, own].argmax(axis=1)]] = True
        return np.asarray(best & (outputs > 0))

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """At most one sentiment for a topic."""
        return self.likeliest(outputs * super().decode(outputs))

    def tuned_thresholds(self, rows: Tuning) -> dict[str, float]:
        outputs = rows.outputs * self.likeliest(rows.outputs)
        return super().tuned_thresholds(rows._replace(outputs=outputs))

    def score_outputs(self, gold: np.ndarray, outputs: np.ndarray) -> Scores:
        """Adds the F1 of the topics alone, and the accuracy of a sentiment given its topic."""
        predicted = self.decode(outputs)
        true, found = gold @ self.members > 0, predicted @ self.members > 0
        return self.score(gold, predicted) | {
            "topic_f1": float(2 * np.sum(true & found) / max(true.sum() + found.sum(), 1)),
            "sentiment_accuracy": float(gold[self.likeliest(outputs)].sum() / max(true.sum(), 1)),
        }

    def in_words(self, scores: Scores) -> str:
        return (
            f"Its F1 is {scores['micro_f1']:.2f} for topics with their sentiments, where 1 means "
            "none missed and none given wrongly. Ignoring the text gets "
            f"{scores['baselines']['micro_f1']:.2f}. {topic_scores_in_words(scores)}"
        )


def topic_scores_in_words(scores: Scores) -> str:
    return (
        f"For the topics alone the F1 is {scores['topic_f1']:.2f}. Given the topic, the sentiment "
        f"is right {scores['sentiment_accuracy']:.0%} of the time."
    )


def pair_of(label: str) -> Pair:
    """A topic may hold a colon itself. A label without one has no topic."""
    colons = list(_COLON.finditer(label))
    at = colons[-1].start() if colons else -1
    return label_spelling(label[: max(at, 0)]), label_spelling(label[at + 1 :])


def separator_of(cells: Iterable[str]) -> str:
    """The one that leaves the most cells with one colon in each piece."""
    distinct = set(cells)

    def readable(separator: str) -> int:
        pieces = (filter(str.strip, split_labels(cell, separator)) for cell in distinct)
        return sum(all(len(_COLON.findall(piece)) == 1 for piece in own) for own in pieces)

    return max(_SEPARATORS, key=readable)


def are_aspects(answers: Iterable[Sequence[str]]) -> bool:
    """Whether these rows' labels are topics with sentiments, though nobody has said so.

    Labels such as `type:bug` and `priority:high` hold a colon too. But their keys share no values,
    or a row has several values of one key.
    """
    rows = [[pair_of(key_of(label)) for label in own] for own in set(map(tuple, answers))]
    topics: dict[str, set[str]] = collections.defaultdict(set)  # By sentiment.
    for topic, sentiment in (pair for own in rows for pair in own):
        topics[sentiment].add(topic)
    pairs = [pair for own in rows for pair in own]
    has_names = has_sentiments(topics)
    sharing = [all(pair) and len(topics[pair[1]]) > 1 for pair in pairs]
    if not pairs or np.mean(sharing) < (0.5 if has_names else 0.9):
        return False
    if has_names:
        return np.mean([bool(_SENTIMENT.fullmatch(s)) for _, s in pairs]).item() > 0.5
    several = [len(dict(own)) < len(own) for own in rows if len(own) > 1]
    is_shared = max(map(len, topics.values())) >= _FEWEST_SHARING
    has_words = not any(re.match(r"[\d/]", sentiment) for sentiment in topics)  # Times, versions.
    return is_shared and has_words and sum(several) <= _MOST_CONFLICTS * len(several)


def name_aspects(labels: Iterable[str]) -> bool:
    """`are_aspects`, for a list of labels that no row has yet."""
    return are_aspects(zip(labels))


def hold_aspects(cells: Sequence[str]) -> bool:
    """`are_aspects`, for a column's cells."""
    if not has_pairs(cells):
        return False
    separator = separator_of(cells)
    return are_aspects(split_labels(cell, separator) for cell in cells)


def has_pairs(cells: Sequence[str]) -> bool:
    """Whether most of these cells have a colon."""
    return 2 * sum(bool(_COLON.search(cell)) for cell in cells) > len(cells)


def has_only_pairs(cells: Sequence[str]) -> bool:
    """As `has_pairs`, but not for texts or links, which have a colon here and there."""
    separator = separator_of(cells)
    pairs = [pair_of(label) for cell in cells for label in split_labels(cell, separator)]
    return has_pairs(cells) and 2 * len({sentiment for _, sentiment in pairs}) <= max(len(pairs), 6)


def has_sentiments(cells: Iterable[str]) -> bool:
    return any(_SENTIMENT.fullmatch(key_of(cell)) for cell in set(cells))


def _pair_reader(columns: AnswerColumns) -> Callable[[Cells], list[Pair]]:
    """For pairs in cells, a row for each topic, or a column for each."""
    filled = [cell for row in columns.rows for cell in row if key_of(cell) not in _ABSENT]
    if len(columns.names) == 1 or has_pairs(filled):
        mark = columns.separator or separator_of(filled)
        return lambda cells: _checked(pair for cell in cells for pair in _in_cell(cell, mark))
    if (first := _topic_column(columns)) is not None:
        return lambda cells: _checked([(cells[first], cells[1 - first])])
    named = set(map(key_of, columns.names))
    if absent := [own for own in Aspects(tuple(columns.known)).topics if key_of(own) not in named]:
        raise SpebertError(
            f"Each topic needs a column, and there is none for {some(map(excerpt, absent))}. Add "
            "it, and leave it blank where a text does not mention that topic."
        )
    return lambda cells: _checked(
        (name, cell) for name, cell in zip(columns.names, cells, strict=True) if cell
    )


def _in_cell(cell: str, separator: str) -> list[Pair]:
    """Of `a:x|b:y`, a list of such labels, or JSON's `{"a": "x", "b": "y"}`."""
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(own := json.loads(cell), dict) and not any(
            isinstance(value, list | dict) for value in own.values()
        ):
            return [(topic, str(value)) for topic, value in own.items()]
    pieces = [piece for piece in split_labels(cell, separator) if key_of(piece) not in _ABSENT]
    if any(piece.lstrip().startswith(("[{", "{")) for piece in pieces):
        raise CellError('is not a list such as ["food:positive"]. Fix it, or check --label_column')
    return [pair_of(label) for piece in pieces for label in _apart(piece)]


def _apart(piece: str) -> list[str]:
    """People type another separator here and there. That must not make one topic of two pairs."""
    for parts in (_ANY_SEPARATOR.split(piece), piece.split()):
        labels = list(filter(str.strip, parts))
        if labels and all(len(_COLON.findall(label)) == 1 for label in labels):
            return labels
    return [piece]


def _checked(pairs: Iterable[Pair]) -> list[Pair]:
    """Without the topics that are said to be absent."""
    kept = []
    for topic, sentiment in ((label_spelling(t), label_spelling(s)) for t, s in pairs):
        if key_of(topic) in _ABSENT and key_of(sentiment) in _ABSENT:
            continue
        if not topic or not sentiment or _COLON.search(sentiment):
            raise CellError(
                f"has {excerpt(topic or sentiment)}, which is not a topic with its sentiment, "
                "such as food:positive. Fix it, or pass --problem_type=multi_label"
            )
        if key_of(sentiment) not in _ABSENT:
            kept.append((topic, sentiment))
    return kept


def _topic_column(columns: AnswerColumns) -> int | None:
    """Of two columns that hold a topic and its sentiment, the topic's. None if each is a topic."""
    known = {key_of(pair_of(label)[0]) for label in columns.known}
    if len(columns.names) != 2 or known.issuperset(map(key_of, columns.names)):
        return None
    rows = [[key if key not in _ABSENT else "" for key in map(key_of, row)] for row in columns.rows]
    values = [{row[index] for row in rows} - {""} for index in (0, 1)]
    if values[0] & values[1] or 5 * sum(map(all, rows)) < 4 * sum(map(any, rows)):
        return None

    def likeness(index: int) -> tuple[int, int, int]:
        sentiments = sum(bool(_SENTIMENT.fullmatch(value)) for value in values[index])
        return len(known & values[index]), -sentiments, len(values[index])

    return max((0, 1), key=likeness)
