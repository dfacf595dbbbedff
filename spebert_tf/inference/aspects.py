"""What a text says about each of its topics, and in which words."""

import bisect
import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from spebert_tf.data.cleaning import located
from spebert_tf.data.questions.aspects import Aspects, pair_of
from spebert_tf.text.clauses import missing_stops
from spebert_tf.text.features import TextTokens

_EDGES = " \t\r\n.,;:()\u2013\u2014\u3001\u3002\uff08\uff09\uff0c\uff1a\uff1b"
# With a list's bullet, or the quotation mark that closes the sentence before.
_BEFORE = re.compile(f"""(?:[{_EDGES}\u2022\u201d\u300d\u300f]|["'\u2019\u201c*-](?=\\s))*""")


@dataclasses.dataclass(frozen=True)
class Aspect:
    """A topic of a text, with its sentiment.

    Attributes:
        text: the clause that they rest on, which is `given[start:end]` of the text as it was given.
    """

    topic: str
    sentiment: str
    text: str
    start: int
    end: int

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))


def aspects_of(
    question: Aspects,
    labels: Sequence[str],
    clause_tokens: np.ndarray,
    *,
    tokens: TextTokens,
    given: str,
    read: str,
) -> tuple[Aspect, ...]:
    """Of one text, in the order of their clauses.

    `clause_tokens` are the graph's, [labels, 2]. `read` is the cleaning of `given`.
    """
    found, indent = [], len(read) - len(read.lstrip())
    added = [at + count for count, at in enumerate(missing_stops(read.strip()))]  # In `tokens`.
    for label in labels:
        first, stop = clause_tokens[question.label_ids[label]].tolist()
        words = tokens.words[max(int(first) - 1, 0) : max(int(stop) - 1, 0)]  # They lack [CLS].
        start, end = (words[0][0], words[-1][1]) if words else (0, 0)
        clause = tokens.text[start:end]
        if not clause.strip(_EDGES):  # A lone conjunction or mark says nothing.
            start, clause = 0, tokens.text[: tokens.words[-1][1] if tokens.words else 0]
        end = start + len(clause.rstrip(_EDGES))
        start = min(start + len(clause) - len(_BEFORE.sub("", clause, count=1)), end)
        start, end = (indent + at - bisect.bisect_left(added, at) for at in (start, end))
        start, end = located(given, read, start, end)
        found.append(Aspect(*pair_of(label), given[start:end], start, end))
    return tuple(sorted(found, key=lambda aspect: aspect.start))
