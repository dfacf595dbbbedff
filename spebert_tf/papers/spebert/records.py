"""Writes a task's records ahead of any run."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from spebert_tf.core.settings.groups import DataSettings, LayoutSettings
from spebert_tf.core.settings.options import option
from spebert_tf.data import datasets, tasks
from spebert_tf.data.lists import table_of
from spebert_tf.data.questions.label import Label
from spebert_tf.data.questions.number import Number
from spebert_tf.models.hub.encoders import find_encoder
from spebert_tf.models.stored.seen import Seen
from spebert_tf.text.parts.extractor import open_extractor


@dataclass(frozen=True, kw_only=True)
class RecordsSettings(LayoutSettings, DataSettings):
    output_dir: str = option("", "The folder to write.")
    scores: bool = option(False, "Your files hold scores, not labels. --score_range implies it.")
    overwrite: bool = option(False, "Replace records that were written with other settings.")


def write_records(
    output_dir: str | os.PathLike[str],
    texts: Iterable[str | Sequence[str]] | None = None,
    labels: Iterable[object] | None = None,
    **flags: Any,
) -> Path:
    """Writes TFRecords with part masks, and `meta.json`, and returns their folder.

    Args:
        output_dir: the folder to write.
        texts: strings or pairs of strings, in place of `task` or `train_file`.
        labels: their labels, or with `scores=True` their scores.
        flags: any other flags of `spebert records`.
    """
    settings = RecordsSettings(output_dir=os.fspath(output_dir), **flags)
    tables = None if texts is None and labels is None else {"train": table_of(texts, labels)}
    task = tasks.find_task(settings.task) if settings.task else settings
    kind = Number if settings.scores or task.score_range else Label
    dataset = datasets.load_dataset(settings, kind=kind, language=settings.language, tables=tables)
    vocabulary = find_encoder(settings, dataset.language).vocabulary
    extractor = None if settings.fusion == "none" else open_extractor(settings, dataset.language)
    # Only now is TensorFlow worth its seconds.
    from spebert_tf.engine.records.writer import RecordWriter

    writer = RecordWriter(
        dataset,
        vocabulary,
        extractor,
        max_seq_length=settings.max_seq_length,
        padding=settings.padding,
    )
    folder = writer.into(Path(settings.output_dir), overwrite=settings.overwrite).folder
    Seen.of_data(dataset).write(folder)  # A run of these records never gets their texts.
    return folder
