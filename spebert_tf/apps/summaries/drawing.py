"""Draws the rows to be labelled: evenly, or by group where that would settle the leads.

Every row has a fixed random key, and a stratum gives its rows with the lowest keys. So a larger
sample contains a smaller one.
"""

import collections
import heapq
import random
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from spebert_tf.apps.summaries.groups import Grouping
from spebert_tf.apps.summaries.sample import LABEL, ROW, STRATUM, STRATUM_ROWS, Sample
from spebert_tf.apps.summaries.tally import Tally
from spebert_tf.core.errors import SpebertError
from spebert_tf.data.columns.finding import Columns
from spebert_tf.data.columns.names import DRAWN
from spebert_tf.data.questions.base import Value
from spebert_tf.data.questions.separators import spell_set
from spebert_tf.data.questions.spelling import is_blank
from spebert_tf.data.tables.cells import name_key
from spebert_tf.data.tables.rows import Row
from spebert_tf.data.tables.table import Table
from spebert_tf.data.tables.writing import row_writer

_SEED = "summarize"  # A common seed may be the one by which the file was sorted or made.
_MOST_APART = 20  # Groups that are each a stratum.


class Design(NamedTuple):
    """Stratum 0 has all the groups that are not a stratum of their own. It may be empty."""

    strata: np.ndarray  # Each group's.
    sizes: np.ndarray  # Each stratum's texts.
    drawn: np.ndarray  # How many of those are drawn.


def design(
    rates: np.ndarray, rows: np.ndarray, *, least: int, total: int | None, apart: Sequence[int] = ()
) -> Design:
    """Takes its share in `rates` of each group's `rows`, and at least its part of `least` rows.

    With a `total`, all that is scaled to it. The groups that are `apart` are strata in any case.
    """
    rates = np.maximum(rates, least / rows.sum())
    keenest = np.argsort(-rates, kind="stable")
    floor = rates[keenest[min(_MOST_APART, len(rates) - 1)]]
    own = sorted({*apart, *np.flatnonzero((rates > 1.2 * floor) & (rows > 0)).tolist()})
    strata = np.zeros(len(rows), int)
    strata[own] = 1 + np.arange(len(own))
    sizes = np.bincount(strata, rows).astype(int)
    wanted = sizes * np.array([rates[strata == s].max(initial=0) for s in range(len(sizes))])
    total = min(total or round(wanted.sum()), sizes.sum())
    for _ in range(len(sizes) + 20):  # What a stratum cannot give, the others do.
        wanted = np.minimum(wanted * total / wanted.sum(), sizes)
    drawn = np.diff(np.cumsum(wanted).round(), prepend=0).astype(int)
    return Design(strata, sizes, np.minimum(np.maximum(drawn, 1), sizes))


def groups_apart(labelled: Sample | None, tally: Tally) -> list[int]:
    """The groups that were strata of an earlier sample, which a larger one must keep."""
    found = collections.defaultdict(set)
    for row, answer in zip(labelled.rows, labelled.answers, strict=True) if labelled else ():
        if answer.stratum and answer.stratum[0] != "0" and row in tally.sampled:
            found[answer.stratum].add(int(tally.sampled[row].group))
    if any(len(own) > 1 or tally.rows[min(own)].sum() != size for (_, size), own in found.items()):
        raise SpebertError("To add to a sample that was drawn by group, give the same --by.")
    return [min(own) for own in found.values()]


def write_sample(
    path: str,
    table: Table,
    columns: Columns,
    *,
    grouping: Grouping,
    plan: Design,
    labelled: Sample | None,
    to_label: Sequence[str] = (),
) -> int:
    """Writes random rows in a random order, and returns how many need a label.

    It shows no prediction, which would sway the labels. The rows of `labelled` come first. Their
    copies further down get no answer, since a sample that is stopped early would then favour them.
    """
    is_even = len(plan.sizes) == 1
    both = zip(labelled.rows, labelled.answers, strict=True) if labelled else ()
    kept: list[tuple[int, Value | None]] = [(number, answer.value) for number, answer in both]
    known, draw = dict(kept), random.Random(_SEED).random
    found: dict[int, tuple[int, Row]] = {}
    lowest: list[list[tuple[float, int, Row]]] = [[] for _ in plan.sizes]
    for number, row in enumerate(table.rows(), 1):
        key = draw()
        if number not in known and any(map(is_blank, columns.texts_of(row))):
            continue
        stratum = 0 if is_even else int(plan.strata[grouping.of([row])[0]])
        if number in known:
            found[number] = stratum, row
        else:
            is_full = len(lowest[stratum]) >= plan.drawn[stratum]
            (heapq.heappushpop if is_full else heapq.heappush)(lowest[stratum], (-key, number, row))
    done, new = collections.Counter(found[number][0] for number, _ in kept), []
    for stratum, heap in enumerate(lowest):
        own = sorted(heap, reverse=True)[: max(plan.drawn[stratum] - done[stratum], 0)]
        # The strata take turns, so that each is reached however early the labelling stops.
        new += [(rank / len(own), number) for rank, (_, number, _) in enumerate(own)]
        found |= {number: (stratum, row) for _, number, row in own}
    positions = [position for joined in columns.texts for position in joined]
    names = [table.columns[position] for position in positions]
    if {ROW, LABEL, STRATUM, ""} & set(map(name_key, names)) or not table.has_header:
        names, positions = ["text", "text_pair"][: len(columns.texts)], []
    # The last column keeps `calibrate` and `evaluate` from taking it for an even sample.
    more = [] if is_even else [STRATUM, STRATUM_ROWS, DRAWN]
    no_label = "" if labelled and labelled.blank_is_answer else "[]"
    with row_writer(path, [ROW, *names, *(to_label or [LABEL]), *more]) as write:
        for number, value in [*kept, *((number, None) for _, number in sorted(new))]:
            stratum, row = found[number]
            cells = [row.values[position] for position in positions] or columns.texts_of(row)
            said = spell_set(value) or no_label if isinstance(value, tuple) else value
            facts = [] if is_even else [stratum, int(plan.sizes[stratum]), False]
            answers = ["" if said is None else said] * (len(to_label) or 1)
            write([number, *cells, *answers, *facts])
    return len(new)
