"""Groups the texts that fit no label, as candidates for new labels."""

import collections
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from spebert_tf.apps.summaries.tally import Tally
from spebert_tf.core.arrays import unit
from spebert_tf.learning.phrases import telling_phrases
from spebert_tf.trust import shares

_MOST_TOPICS = 10
_LEAST_ROWS = 3
_TYPICAL_ROWS = 8
_NEIGHBOURS = 10
_FAMILIAR_COMPANY = 0.7  # The neighbours' mean fit, from which a text counts as a false alarm.
_TIGHTNESS = 0.7  # From the cosine of unrelated texts, 0, to that of near neighbours, 1.


class Topic(NamedTuple):
    size: int  # Estimated from a sample, where thousands of rows fit no label.
    phrases: list[str]
    rows: list[int]  # Typical rows, from 1, with different texts.
    texts: list[str]  # Theirs.
    nearest_label: str
    groups: dict[str, int]  # Its size in each group that has it, the largest first.
    concentrated_in: str | None  # The group with clearly more than its part of them.


def new_topics(tally: Tally, group_rows: Mapping[str, int]) -> list[Topic]:
    """The largest first. `group_rows` has each group's name and size, in the order of ids."""
    if tally.without_label < _LEAST_ROWS:
        return []
    strata, weights, numbers, groups, nearest, fits, texts, vectors = tally.candidates.rows()
    copies = collections.defaultdict(list)
    for index, (stratum, text) in enumerate(zip(strata.tolist(), texts, strict=True)):
        copies[stratum, " ".join(text.casefold().split())].append(index)
    distinct = list(copies.values())
    firsts = np.array([own[0] for own in distinct])
    points, masses = unit(vectors[firsts]), weights[firsts] * list(map(len, distinct))
    kept = _in_company(points, np.flatnonzero(strata[firsts]), fits[firsts], masses)
    if not len(kept):
        return []
    clusters = _clusters(points[kept], points[:: len(points) // 500 + 1])
    distinct, firsts, points = [distinct[index] for index in kept], firsts[kept], points[kept]
    sizes = np.bincount(clusters, list(map(len, distinct)))
    largest = [c for c in np.argsort(-sizes, kind="stable") if sizes[c] >= _LEAST_ROWS]
    members = [np.flatnonzero(clusters == cluster) for cluster in largest[:_MOST_TOPICS]]
    others = list(dict.fromkeys(texts[strata == 0]))
    phrases = telling_phrases(
        [texts[firsts[own]].tolist() for own in members], others[:: len(others) // 1000 + 1]
    )
    topics, group_names = [], list(group_rows)
    for own, own_phrases in zip(members, phrases, strict=True):
        rows = np.concatenate([distinct[index] for index in own])
        centre = np.array([len(distinct[index]) for index in own]) @ points[own]
        typical = firsts[own[np.argsort(-points[own] @ centre, kind="stable")[:_TYPICAL_ROWS]]]
        by_group = collections.Counter(groups[rows].tolist() if group_names else ())
        weight = float(weights[rows[0]])
        topics.append(
            Topic(
                round(weight * len(rows)),
                own_phrases,
                numbers[typical].tolist(),
                texts[typical].tolist(),
                tally.head.labels[int(np.bincount(nearest[rows]).argmax())],
                {group_names[g]: round(weight * count) for g, count in by_group.most_common()},
                _concentrated_in(by_group, group_rows, shares.DOUBT / len(members)),
            )
        )
    return topics


def _concentrated_in(
    by_group: collections.Counter[int], group_rows: Mapping[str, int], doubt: float
) -> str | None:
    rows = np.array(list(group_rows.values()), int)
    own = np.array([by_group[group] for group in range(len(rows))], int)
    if len(rows) < 2:
        return None
    above = shares.differences(own, rows, own.sum() - own, rows.sum() - rows, doubt) > 0
    return list(group_rows)[int(np.argmax(own * above))] if above.any() else None


def _in_company(
    points: np.ndarray, doubtful: np.ndarray, fits: np.ndarray, masses: np.ndarray
) -> np.ndarray:
    """Those of the `doubtful` texts whose neighbours fit badly too.

    A false alarm lies among texts that fit well. `masses` are the rows that each text stands for.
    """
    count, kept = min(_NEIGHBOURS, len(points)), []
    for part in np.array_split(doubtful, len(doubtful) // 500 + 1):
        nearest = np.argpartition(-points[part] @ points.T, count - 1)[:, :count]
        company = np.average(fits[nearest], axis=1, weights=masses[nearest])
        kept.append(part[company < _FAMILIAR_COMPANY])
    return np.concatenate(kept)


def _clusters(points: np.ndarray, everything: np.ndarray) -> np.ndarray:
    """Average linkage, which leaves stray texts alone, where k-means would put them in groups.

    Cosines have no scale that all encoders share, so the texts themselves give the cut.
    """
    import scipy.cluster.hierarchy
    import scipy.spatial.distance

    if len(points) < 2:
        return np.zeros(len(points), int)
    cosines = points @ points.T
    neighbour = min(max(_LEAST_ROWS, len(points) // 100), len(points) // 2)
    near = np.median(np.partition(cosines, -neighbour - 1)[:, -neighbour - 1])
    unrelated = np.median(everything @ everything.T)
    cut = unrelated + _TIGHTNESS * (near - unrelated)
    distances = np.maximum(1 - scipy.spatial.distance.squareform(cosines, checks=False), 0)
    tree = scipy.cluster.hierarchy.linkage(distances, "average")
    return np.asarray(scipy.cluster.hierarchy.fcluster(tree, 1 - cut, "distance"))
