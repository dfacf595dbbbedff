"""Long texts: whether a file has them, their windows, and the n-gram heads of their run.

Fine-tuning on them takes an hour of a CPU, and reads only their beginning. So the encoder stays
frozen and reads a window at each end, and n-gram heads read every token.
"""

import dataclasses
import logging
import math
from collections.abc import Sequence

import numpy as np
import scipy

from spebert_tf.core.progress import chunks
from spebert_tf.core.settings.commands import TrainSettings
from spebert_tf.data.examples import Dataset
from spebert_tf.inference.loading import can_use_gpu
from spebert_tf.learning.folds import Fold
from spebert_tf.learning.heads import CalibratedHeads, Learner
from spebert_tf.learning.linear import Scaling
from spebert_tf.learning.ngrams import NgramHeads, Sparse, count_ngrams
from spebert_tf.models.hub.encoders import Encoder
from spebert_tf.models.stored.model import StoredModel
from spebert_tf.models.stored.spec import LONGEST_TEXT, ModelSpec, Windows
from spebert_tf.recipes.timing import Machine
from spebert_tf.recipes.train import continuing
from spebert_tf.recipes.train.choices import (
    Choices,
    choose,
    open_encoder,
    token_counts,
)
from spebert_tf.recipes.train.rows import Rows
from spebert_tf.text.features import Featurizer

_log = logging.getLogger(__name__)

MOST_EMBEDDED_ROWS = 5000  # The n-gram heads learn from the others too.
_LONG = 256  # Tokens.
_LONG_ON_A_GPU = 512
_SHARE_OF_LONG_TEXTS = 0.25
_WINDOW = 128
_MOST_WINDOWS = (2, 1)  # The head and the tail. Beside the n-grams, more add only time.
_SHARE_OF_TIME = 0.5  # Of --time_limit, for embedding.
_WEIGHTS = 2**20  # Of a weighting's 2-grams, so that many labels do not swell the model.
_BUCKETS = (2**15, 2**18)  # The least and the most.
_MOST_CHARACTERS = 100_000_000  # To fit on, for a plain head of up to four units.
_MINUTES_FOR_THEM = 20
_FEWEST_ROWS = 500
_ROWS_AT_ONCE = 1024


def choose_windows(settings: TrainSettings, data: Dataset, name: str) -> Choices | None:
    """None unless the texts are long, and no flag asks for another way to read them."""
    if data.is_pair or settings.max_seq_length or settings.insists_on_fine_tuning:
        return None
    if data.question.by_topic:  # Its clauses are read where they stand.
        return None
    characters = np.array([len(example.texts[0]) for example in data.splits["train"].examples])
    if np.mean(characters > _LONG) < _SHARE_OF_LONG_TEXTS:  # Short texts need no tokenizer.
        return None
    encoder = open_encoder(settings, name)
    lengths = token_counts(data, encoder, joint=False)[:, 0]
    # On a GPU, fine-tuning is cheap, and stays for texts that the encoder can read whole.
    longest = _LONG_ON_A_GPU if settings.fine_tune and can_use_gpu() else _LONG
    if np.mean(lengths > longest) < _SHARE_OF_LONG_TEXTS:
        return None
    if continuing.earlier_head(encoder, data):
        return None
    frozen = dataclasses.replace(settings, fine_tune=False)
    choices = choose(frozen, data, Machine.nominal(), name)
    window = min(_WINDOW, encoder.config.max_length)
    most, seconds = _windows(settings, data, encoder, lengths=lengths, window=window)
    return dataclasses.replace(
        choices,
        settings=dataclasses.replace(choices.settings, max_seq_length=LONGEST_TEXT),
        windows=[window, most],
        hedged=True,  # Windows often miss a text's point.
        share_cut=_share_cut(data, encoder),
        expected_seconds=seconds,
    )


def _share_cut(data: Dataset, encoder: Encoder) -> float:
    examples = data.splits["train"].examples
    texts = [example.texts[0] for example in examples[:: math.ceil(len(examples) / 200)]]
    longest = encoder.vocabulary.starts([t for t in texts if len(t) > LONGEST_TEXT], LONGEST_TEXT)
    return sum(len(ids) > LONGEST_TEXT - 2 for _, ids in longest) / len(texts)


def _windows(
    settings: TrainSettings, data: Dataset, encoder: Encoder, *, lengths: np.ndarray, window: int
) -> tuple[int, float]:
    """The most windows of a text, and the seconds that the run should then take."""
    rows = len(data.splits["train"].examples)
    others = sum(len(split.examples) for split in data.splits.values()) - rows
    rows = min(rows, MOST_EMBEDDED_ROWS)
    limit = 60 * (settings.time_limit or math.inf)
    for most in _MOST_WINDOWS:
        tokens = float(np.minimum(lengths, most * window).mean())
        seconds = Machine.nominal().seconds(encoder.config, embedded=tokens * (rows + others))
        if seconds <= _SHARE_OF_TIME * limit:
            break
    return most, min(seconds, limit)


def in_windows(spec: ModelSpec, choices: Choices) -> ModelSpec:
    """The model that the choices call for."""
    if not choices.windows:
        return spec
    buckets = 0 if spec.together else int(np.clip(_WEIGHTS // spec.questions[0].units, *_BUCKETS))
    return dataclasses.replace(spec, windows=Windows(*choices.windows), ngram_buckets=buckets)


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
        self._spec, self._rows = model.spec, rows
        self._learner = dataclasses.replace(learner, hedged=False)
        self._featurizer = Featurizer(model.vocabulary, model.spec.max_seq_length, "joint", None)
        self._sample = self._sampled(len(folds), minutes)
        self._counts = self._count("train", self._sample)
        self._by_fold = {fold.name: self._fit(fold.trained) for fold in folds}
        is_last = len(folds[0].trained) == len(trained)
        self._last = self._by_fold[folds[0].name] if is_last else self._fit(trained)

    def logits(self, fold: Fold) -> np.ndarray:
        """[heads, held rows, units]: of the fold's own heads, or for new rows of the last ones."""
        if fold.split == "train" and np.isin(fold.held, self._sample).all():
            counts = self._counts[np.searchsorted(self._sample, fold.held)]
        else:
            counts = self._count(fold.split, fold.held)
        return self._by_fold.get(fold.name, self._last).logits(counts)

    def split_off(self, heads: CalibratedHeads) -> tuple[dict[str, np.ndarray], CalibratedHeads]:
        """The n-grams' weights, which come first in `heads`, and the calibration of the rest.

        Its shift takes over the n-gram heads' biases.
        """
        scales, shift = heads.scaling
        count = sum(len(own) for _, own in self._last.fitted)
        weights, bias = self._last.merged(scales[:count])
        for name in weights:
            weights[name] *= self._learner.spread if name.endswith(".weight") else 1
        return weights, heads._replace(scaling=Scaling(scales[count:], shift + bias))

    def _sampled(self, folds: int, minutes: float | None) -> np.ndarray:
        """As many rows as memory and the time limit allow."""
        work = max(self._spec.questions[0].units / 4, 1) * (1 + self._learner.ordinal)
        time_allows = min((minutes or np.inf) / _MINUTES_FOR_THEM / folds, 1)
        examples = self._rows.data.splits["train"].examples
        characters = np.mean([len(example.texts[0]) for example in examples])
        count = max(int(_MOST_CHARACTERS * time_allows / work / characters), _FEWEST_ROWS)
        if count < len(examples):
            _log.info("The n-gram heads are fitted on a sample of %s rows", f"{count:,}")
        return self._rows.sample(count)

    def _count(self, split: str, rows: np.ndarray) -> Sparse:
        spec = self._spec
        parts = [
            count_ngrams(
                (each.sequences[0].input_ids for each in self._featurizer.encode(chunk)),
                spec.encoder.vocab_size,
                spec.ngram_buckets,
            )
            for chunk in chunks(self._rows.texts(split, rows), _ROWS_AT_ONCE, tuple)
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
