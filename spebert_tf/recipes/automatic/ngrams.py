"""The n-gram heads of a run on long texts, and how they join the embedding's head."""

import dataclasses
import logging
from collections.abc import Sequence

import numpy as np
import scipy.sparse

from spebert_tf.core.streams import chunks
from spebert_tf.learning.folds import Fold
from spebert_tf.learning.learner import Learner
from spebert_tf.learning.linear import Calibration
from spebert_tf.learning.ngrams import NgramHeads, Sparse, count_ngrams
from spebert_tf.model_folder.stored_model import StoredModel
from spebert_tf.recipes.automatic.candidates import Candidate, FoldResult
from spebert_tf.recipes.automatic.rows import Rows
from spebert_tf.text.features import Featurizer

_log = logging.getLogger(__name__)
_MOST_CHARACTERS = 100_000_000  # To fit on, for a plain head of up to four units.
_MINUTES_FOR_THEM = 20
_FEWEST_ROWS = 500
_ROWS_AT_ONCE = 1024


class Ngrams:
    """Fits the heads of each fold, and the last ones on the rows `trained`."""

    def __init__(
        self,
        model: StoredModel,
        rows: Rows,
        learner: Learner,
        *,
        folds: Sequence[Fold],
        trained: np.ndarray,
        minutes: float | None,
    ) -> None:
        self._spec, self._rows, self._learner = model.spec, rows, learner
        self._featurizer = Featurizer(model.vocabulary, model.spec.max_seq_length, "joint", None)
        self._sample = self._sampled(len(folds), minutes)
        self._counts = self._count("train", self._sample)
        self._by_fold = {fold.name: self._fit(fold.trained) for fold in folds}
        is_last = len(folds[0].trained) == len(trained)
        self._last = self._by_fold[folds[0].name] if is_last else self._fit(trained)

    def held_out(self, fold: Fold, result: FoldResult) -> FoldResult:
        """The embedding's result, with the logits of this fold's n-gram heads before its own."""
        return self._joined(self._by_fold[fold.name], fold, result)

    def scored(self, fold: Fold, result: FoldResult) -> FoldResult:
        """The same for new rows, by the last heads."""
        return self._joined(self._last, fold, result)

    def added_to(self, model: StoredModel, chosen: Candidate) -> tuple[StoredModel, Candidate]:
        """The model with the n-grams' weights, and the calibration that is left for its head.

        Its shift takes over the n-gram heads' biases.
        """
        assert chosen.calibration
        scales, shift = chosen.calibration
        count = sum(len(heads) for _, heads in self._last.fitted)
        weights, bias = self._last.merged(scales[:count])
        for name in weights:
            weights[name] *= self._learner.spread if name.endswith(".weight") else 1
        rest = Calibration(scales[count:], shift + bias)
        model = dataclasses.replace(model, weights={**model.weights, **weights})
        return model, dataclasses.replace(chosen, calibration=rest)

    def _joined(self, heads: NgramHeads, fold: Fold, result: FoldResult) -> FoldResult:
        if fold.split == "train" and np.isin(fold.held, self._sample).all():
            counts = self._counts[np.searchsorted(self._sample, fold.held)]
        else:
            counts = self._count(fold.split, fold.held)
        return result._replace(logits=np.concatenate([heads.logits(counts), result.logits]))

    def _sampled(self, folds: int, minutes: float | None) -> np.ndarray:
        """As many rows as memory and the time limit allow."""
        work = max(self._spec.heads[0].units / 4, 1) * (1 + self._learner.ordinal)
        time_allows = min((minutes or np.inf) / _MINUTES_FOR_THEM / folds, 1)
        examples = self._rows.data.splits["train"].examples
        characters = np.mean([len(example.texts[0]) for example in examples])
        count = max(int(_MOST_CHARACTERS * time_allows / work / characters), _FEWEST_ROWS)
        if count < len(examples):
            _log.info("The n-gram heads are fitted on a sample of %s rows", f"{count:,}")
        return self._rows.sample(count)

    def _count(self, split: str, rows: np.ndarray) -> Sparse:
        examples, spec = self._rows.data.splits[split].examples, self._spec
        parts = [
            count_ngrams(
                (each.sequences[0].input_ids for each in self._featurizer.encode(chunk)),
                spec.encoder.vocab_size,
                spec.ngram_buckets,
            )
            for chunk in chunks((examples[row].texts for row in rows), _ROWS_AT_ONCE, tuple)
        ]
        return scipy.sparse.vstack(parts, format="csr")

    def _fit(self, trained: np.ndarray) -> NgramHeads:
        rows, _, places = np.intersect1d(trained, self._sample, return_indices=True)
        return NgramHeads.fit(
            self._learner,
            self._counts[places],
            self._rows.gold["train"][rows],
            weights=self._rows.training_weights(rows),
            vocab_size=self._spec.encoder.vocab_size,
        )
