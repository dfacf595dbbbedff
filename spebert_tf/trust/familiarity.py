"""How like the training rows a text is, from 0 to 1, and whether it fits no label.

A model keeps reference vectors: the centres of small groups of training rows that share a label.

    familiarity = sigmoid(log(top probability) + weight * cosine to the nearest reference - offset)

The weight and the offset come from held-out rows. Several labels and numbers have no top
probability, and go by the cosine alone.
"""

import math

import numpy as np

from spebert_tf.core.arrays import sigmoid, unit_rows
from spebert_tf.core.errors import SpebertError
from spebert_tf.data.questions.base import Question
from spebert_tf.models.stored.calibration import FamiliarityRule
from spebert_tf.models.stored.spec import HeadSpec

USUAL_THRESHOLD = 0.5  # Below it a text is unfamiliar, until `calibrate` moves it.
_ROWS_OF_A_REFERENCE = 4
_FEWEST_OF_A_REFERENCE = 3
_MOST_REFERENCES = 512
_MOST_ROWS = 4096
_WEIGHT = 1.2  # Of one standard deviation of the held-out rows' cosines.
_LEAST_DEVIATION = 0.02
_RIGHT_ANSWERS_LOST = 0.075  # The share of the right held-out answers that are called unfamiliar.
_ROWS_FOR_THREADS = 256
_FEWEST_COMPARED = 10
_LEAST_RISE = 0.1  # In the share of unfamiliar rows.
_SIGNIFICANCE = 0.001


def references(vectors: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Unit vectors, [references, size]: the centres of Ward's clusters within each stratum."""
    import scipy.cluster.hierarchy

    order = np.random.default_rng(0).permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    ranks = np.arange(len(order)) - np.searchsorted(strata[order], strata[order])
    kept = order[np.argsort(ranks, kind="stable")[:_MOST_ROWS]]  # Rare labels keep their rows.
    vectors, strata = unit_rows(vectors[kept]), strata[kept]
    size = max(_ROWS_OF_A_REFERENCE, len(kept) / _MOST_REFERENCES)
    groups: list[np.ndarray] = []
    for stratum in np.unique(strata):
        own = vectors[strata == stratum]
        clusters = np.zeros(len(own))
        if (count := round(len(own) / size)) > 1:
            tree = scipy.cluster.hierarchy.ward(own)
            clusters = scipy.cluster.hierarchy.fcluster(tree, count, "maxclust")
        groups += [own[clusters == cluster] for cluster in np.unique(clusters)]
    return unit_rows(np.array([group.mean(axis=0) for group in _filled(groups)]))


def _filled(groups: list[np.ndarray]) -> list[np.ndarray]:
    """A text can be recovered from its embedding, so no group may stay small.

    One takes the nearest row that another can spare. If none can, it joins the nearest group.
    """
    vectors = np.vstack(groups)
    group_of = np.repeat(np.arange(len(groups)), list(map(len, groups)))
    for group in np.argsort(np.bincount(group_of), kind="stable")[::-1]:
        while 0 < (own := group_of == group).sum() < min(_FEWEST_OF_A_REFERENCE, len(vectors)):
            cosines = np.where(own, -np.inf, vectors @ vectors[own].mean(axis=0))
            spare = np.bincount(group_of)[group_of] > _FEWEST_OF_A_REFERENCE
            if spare.any():
                group_of[np.where(spare, cosines, -np.inf).argmax()] = group
            else:
                group_of[own] = group_of[cosines.argmax()]
    return [vectors[group_of == group] for group in np.unique(group_of)]


def nearest_cosines(vectors: np.ndarray, references: np.ndarray) -> np.ndarray:
    vectors = unit_rows(vectors)
    if len(vectors) >= _ROWS_FOR_THREADS:
        return np.asarray((vectors @ references.T).max(axis=1))
    # Row by row, or BLAS wakes threads that then spin on the cores that the encoder needs.
    return np.asarray((references @ vectors[:, :, None]).max(axis=(1, 2)))


def fit(
    question: Question, gold: np.ndarray, outputs: np.ndarray, cosines: np.ndarray
) -> FamiliarityRule:
    """The rule's numbers, from held-out rows. Rejecting a wrong answer loses nothing, so the
    threshold goes by the right ones.
    """
    weight = _WEIGHT / max(float(cosines.std()), _LEAST_DEVIATION)
    logits = _logits(question, outputs, cosines, weight)
    if question.exclusive and (right := question.decode(outputs) == gold).any():
        logits = logits[right]
    # The margin keeps rounding from rejecting the rows that lie on the threshold.
    offset = float(np.quantile(logits, _RIGHT_ANSWERS_LOST, method="lower")) - 0.01
    return FamiliarityRule(weight, offset, USUAL_THRESHOLD)


def _logits(
    question: Question, outputs: np.ndarray, cosines: np.ndarray, weight: float
) -> np.ndarray:
    top = np.log(outputs.max(axis=1)) if question.exclusive else 0.0
    return np.asarray(top + weight * cosines.astype(float))


def of(head: HeadSpec, raw_outputs: np.ndarray, cosines: np.ndarray | None) -> np.ndarray:
    """Each row's familiarity, or NaN if the model has no measure of it."""
    if not (rule := head.familiarity) or cosines is None:
        return np.full(len(raw_outputs), np.nan)
    return sigmoid(_logits(head.question, raw_outputs, cosines, rule.weight) - rule.offset)


def check_none_label(head: HeadSpec, none_label: str, *, needs_rule: bool = True) -> None:
    if not (isinstance(none_label, str) and none_label.strip()):
        raise SpebertError("--none_label must be a name, such as --none_label=none.")
    if not head.question.exclusive:
        raise SpebertError("--none_label needs a model that gives each text one label.")
    if needs_rule and not (head.familiarity and head.familiarity.rejects):
        raise SpebertError(
            "--none_label needs a model that holds reference vectors of its training rows, and "
            "this one has none. Train it again with `spebert train`."
        )


def seem_trained_on(familiarity: np.ndarray) -> bool:
    """Whether some rows have far fewer unfamiliar ones than any that the model has not seen."""
    import scipy.special

    unfamiliar, rows = int(np.sum(~(familiarity >= USUAL_THRESHOLD))), len(familiarity)
    chance = scipy.special.bdtr(unfamiliar, rows, _RIGHT_ANSWERS_LOST)
    return bool(unfamiliar < rows * _RIGHT_ANSWERS_LOST / 3 and chance < _SIGNIFICANCE)


def has_drifted(head: HeadSpec, unfamiliar: int, rows: int) -> bool:
    """Whether far more distinct texts are unfamiliar than held-out ones, by Fisher's test."""
    rule = head.familiarity
    if not rule or rows < _FEWEST_COMPARED or unfamiliar / rows < rule.share + _LEAST_RISE:
        return False
    import scipy.stats

    table = [[unfamiliar, rows - unfamiliar], _held_out_counts(head)]
    return bool(scipy.stats.fisher_exact(table, alternative="greater").pvalue < _SIGNIFICANCE)


def highest_usual_share(head: HeadSpec) -> float:
    """Clopper and Pearson's bound on the unfamiliar share of texts like the held-out ones."""
    import scipy.special

    unfamiliar, familiar = _held_out_counts(head)
    if not familiar:
        return 1.0
    return float(scipy.special.betaincinv(unfamiliar + 1, familiar, 1 - _SIGNIFICANCE))


def _held_out_counts(head: HeadSpec) -> tuple[int, int]:
    """Of the unfamiliar texts, and of the others."""
    if not (head.calibration and head.familiarity):
        return 0, 0
    unfamiliar = math.ceil(head.familiarity.share * head.calibration.rows - 1e-6)
    return unfamiliar, head.calibration.rows - unfamiliar
