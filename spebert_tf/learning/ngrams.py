"""Linear heads on token n-grams, which read all of a long text.

There are two weightings, and held-out rows decide how much each counts. `counts` is TF-IDF, which
suits topics. `presence` scales each n-gram by its naive Bayes log-ratio (Wang and Manning, 2012),
which suits opinions. Shapes: N rows, F columns, U units of output, H heads.
"""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy.sparse

from spebert_tf.learning.heads import Learner
from spebert_tf.learning.linear import Linear, Scaling
from spebert_tf.models.stored.spec import NGRAM_WEIGHTINGS
from spebert_tf.text.ngrams import ngram_columns

Sparse: TypeAlias = scipy.sparse.csr_array
_PAIR_SCALE = 0.5  # 2-grams are many and rare, and would otherwise drown the words.
_FEWEST_TEXTS = 2  # That have an n-gram, for it to count.
_MOST_WEIGHTS = 2**20  # Of one head. L-BFGS keeps some twenty copies of them.


def count_ngrams(sequences: Iterable[Sequence[int]], vocab_size: int, buckets: int) -> Sparse:
    """[N, F]: how often each sequence has each column."""
    columns, counts = [], []
    for ids in sequences:
        own = np.unique(ngram_columns(np.array(ids), vocab_size, buckets), return_counts=True)
        columns.append(own[0].astype(np.int32))
        counts.append(own[1].astype(np.float32))
    ends = np.cumsum([0, *map(len, columns)], dtype=np.int32)
    shape = (len(columns), vocab_size + buckets)
    return Sparse((np.concatenate(counts), np.concatenate(columns), ends), shape=shape)


class _Weighting(NamedTuple):
    name: str
    columns: np.ndarray  # Those that count.
    scales: np.ndarray  # Of those.

    def features(self, counts: Sparse) -> Sparse:
        """Rows of length 1."""
        values = counts[:, self.columns]
        frequencies = 1 + np.log(values.data) if self.name == "counts" else 1
        values.data = frequencies * self.scales[values.indices]
        lengths = np.sqrt(np.maximum(values.power(2).sum(axis=1), 1e-12))
        values.data /= np.repeat(lengths, np.diff(values.indptr))
        return values


@dataclasses.dataclass(frozen=True)
class NgramHeads:
    """For each weighting, what the learner fitted to it."""

    width: int  # F.
    fitted: Sequence[tuple[_Weighting, list[Linear]]]

    @classmethod
    def fit(
        cls,
        learner: Learner,
        counts: Sparse,
        gold: np.ndarray,
        *,
        weights: np.ndarray,
        vocab_size: int,
    ) -> "NgramHeads":
        targets = learner.targets(gold)
        texts = np.bincount(counts.indices, minlength=counts.shape[1])
        commonest = np.argsort(-texts, kind="stable")[: _MOST_WEIGHTS // targets.shape[1]]
        columns = np.sort(commonest[texts[commonest] >= min(_FEWEST_TEXTS, len(gold))])
        classes = targets if learner.question.labels else np.hstack([targets > 0, targets <= 0])
        scales = {
            "counts": 1 + np.log((1 + len(gold)) / (1 + texts[columns])),
            "presence": _log_ratios(counts[:, columns].sign(), classes, weights),
        }
        by_length = np.where(columns < vocab_size, 1, _PAIR_SCALE)
        weightings = [
            _Weighting(name, columns, (scales[name] * by_length).astype(np.float32))
            for name in NGRAM_WEIGHTINGS
        ]
        fitted = [(own, learner.fit(own.features(counts), targets, weights)) for own in weightings]
        return cls(counts.shape[1], fitted)

    def logits(self, counts: Sparse) -> np.ndarray:
        """[H, N, U]."""
        return np.stack(
            [head.logits(own.features(counts)) for own, heads in self.fitted for head in heads]
        )

    def merged(self, scales: np.ndarray) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The weights that a model stores, and the bias, under a calibration's scales, [H, U]."""
        stored, bias = {}, np.zeros(scales.shape[1])
        by_weighting = np.split(scales, len(self.fitted))
        for (own, heads), own_scales in zip(self.fitted, by_weighting, strict=True):
            head = Scaling(own_scales, bias).merged(heads)
            bias = head.bias
            for part, values in (("weight", head.weights), ("scales", own.scales)):
                table = np.zeros((*values.shape[:-1], self.width), np.float32)
                table[..., own.columns] = values
                stored[f"ngrams.{own.name}.{part}"] = table
        return stored, bias


def _log_ratios(present: Sparse, classes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """[F]: how much likelier each column is in the class that it most favours than outside it."""
    inside = (classes * weights[:, None]).T @ present + 1 / max(classes.shape[1] - 1, 1)
    outside = ((1 - classes) * weights[:, None]).T @ present + 1
    shares = [side / side.sum(axis=1, keepdims=True) for side in (inside, outside)]
    ratios = np.log(shares[0] / shares[1])
    # With one label, a word against it says as much as a word for it.
    return np.asarray(np.abs(ratios[0]) if len(ratios) == 1 else ratios.max(axis=0).clip(0))
