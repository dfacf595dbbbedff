"""Which rows `train` holds out, to choose, calibrate and score its model."""

import collections
import logging
import math
from typing import NamedTuple

from spebert_tf.core.errors import SpebertError
from spebert_tf.data.examples import Dataset
from spebert_tf.data.targets import labels_of
from spebert_tf.settings.automatic import TrainSettings

_log = logging.getLogger(__name__)
SMALL_FILE = 3000  # Rows. Up to here, folds give the held-out scores, and no row is lost.
FEWEST_DEV_ROWS = 200
_FOLDS = 3
_MOST_HELD_OUT = 5000
_ENOUGH_TEXTS = 600  # Held out, they give an accuracy to within four points.
_ENOUGH_OF_A_LABEL = 20


class HeldOut(NamedTuple):
    num_folds: int
    scored_folds: int  # How many of them are trained and scored.
    dev_share: float  # 0 with folds, or with a dev file.


def choose(settings: TrainSettings, data: Dataset) -> HeldOut:
    rows = len(data.splits["train"].examples)
    dev = data.splits["dev"].examples if "dev" in data.splits else ()
    dev_rows = sum(example.target is not None for example in dev)
    keeps_all = settings.dev_share == 0 and not dev_rows
    is_small = rows <= SMALL_FILE and dev_rows < FEWEST_DEV_ROWS
    suits_folds = is_small and not settings.dev_share and not settings.watches_epochs
    folds = settings.num_folds or (_FOLDS if suits_folds else 1)
    if (folds > 1 or keeps_all) and settings.watches_epochs:
        raise SpebertError(
            "--keep=best and --early_stopping_patience need a dev set, not folds. Give --dev_file "
            "or a --dev_share."
        )
    if keeps_all and settings.num_folds == 1:
        _log.warning(
            "--num_folds=1 --dev_share=0 leaves no rows to calibrate on. One fold of %d is scored "
            "first, and the model is then fitted on every row", _FOLDS,
        )  # fmt: skip
        return HeldOut(_FOLDS, 1, 0.0)
    if folds > 1 or keeps_all:
        folds = settings.num_folds or _FOLDS
        is_costly = settings.fine_tune and not settings.num_folds
        return HeldOut(folds, _folds_needed(data, folds) if is_costly else folds, 0.0)
    share = settings.dev_share or round(min(0.1, _MOST_HELD_OUT / rows), 6)
    if not dev_rows:
        return HeldOut(1, 1, share)
    if dev_rows >= min(FEWEST_DEV_ROWS, share * rows) or settings.dev_share == 0:
        return HeldOut(1, 1, 0.0)
    _log.warning(
        "The %d dev rows are too few to calibrate on, so %.1f%% of the training rows are held out "
        "for that, and the dev rows are only scored. --dev_share=0 calibrates on them anyway",
        dev_rows, 100 * share,
    )  # fmt: skip
    return HeldOut(1, 1, share)


def _folds_needed(data: Dataset, folds: int) -> int:
    """The fewest that hold enough texts, and enough of every label. Each costs a fine-tuning."""
    distinct = {example.texts: example for example in data.splits["train"].examples}.values()
    share = _ENOUGH_TEXTS / len(distinct)
    if data.target.labels:
        counts = collections.Counter(label for example in distinct for label in labels_of(example))
        share = max(share, _ENOUGH_OF_A_LABEL / min(counts.values()))
    return min(math.ceil(share * folds), folds)
