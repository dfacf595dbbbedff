"""`spebert_tf.train`: the one entry to all the recipes."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence

from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.commands import TrainSettings
from spebert_tf.core.settings.groups import RunSettings
from spebert_tf.data.lists import table_of
from spebert_tf.papers.api import train_as_in_paper, warn_if_failed
from spebert_tf.recipes.train.api import train_automatically
from spebert_tf.runs.folder import Run

_Texts = Iterable[str | Sequence[str]]


def train(
    settings: RunSettings,
    texts: _Texts | None = None,
    labels: Iterable[object] | None = None,
    *,
    dev_texts: _Texts | None = None,
    dev_labels: Iterable[object] | None = None,
    sample_weight: Iterable[float] | None = None,
) -> Run:
    """Trains and evaluates a model, as the command with the same flags would.

    An interrupted run resumes, and a finished one is only read back.

    Args:
        settings: a `TrainSettings`, or a paper's: `ClassifierSettings`, `SimilaritySettings` or
            `MultitaskSettings`.
        texts: strings or pairs of strings, in place of `task` or `train_file`. Or a data frame
            with the labels too, whose columns are found as a file's are.
        labels: their labels, lists of labels or numbers. Matching pairs have none. With
            `TrainSettings`, a dict of such lists asks several questions.
        dev_texts: the dev set. Without one, a share of the training set is held out.
        dev_labels: its labels or scores.
        sample_weight: with `TrainSettings`, how much each of `texts` counts in training and in
            calibration. The scores count every row alike.

    Raises:
        SpebertError: for a fault in the settings, the data or the environment.
    """
    if not isinstance(settings, RunSettings):
        raise SpebertError(
            "Give the settings first, and then the data: train(TrainSettings(), data)."
        )
    given = {"train": (texts, labels), "dev": (dev_texts, dev_labels)}
    tables = {
        split: table_of(
            *both,
            prefix="" if split == "train" else "dev_",
            needs_labels=not isinstance(settings, TrainSettings),
            by_question=isinstance(settings, TrainSettings),
        )
        for split, both in given.items()
        if any(x is not None for x in both)
    }
    if isinstance(settings, TrainSettings):
        if isinstance(labels, Mapping) and not settings.label_column:
            settings = dataclasses.replace(settings, label_column=",".join(map(str, labels)))
        return train_automatically(settings, tables, sample_weight)
    if sample_weight is not None:
        raise SpebertError("sample_weight needs TrainSettings, and the texts as a list.")
    run = train_as_in_paper(settings, tables)
    warn_if_failed(run)
    return run
