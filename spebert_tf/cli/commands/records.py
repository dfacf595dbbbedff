"""Writes TFRecords with part masks, and meta.json, for --records_dir or for other programs."""

from dataclasses import dataclass
from pathlib import Path

from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.groups import DataSettings, LayoutSettings
from spebert_tf.core.settings.options import option
from spebert_tf.data.questions.label import Label
from spebert_tf.data.questions.number import Number


@dataclass(frozen=True, kw_only=True)
class RecordsFlags(LayoutSettings, DataSettings):
    output_dir: str = option("", "The folder to write.")
    scores: bool = option(False, "Your files hold scores, not labels. --score_range implies it.")
    overwrite: bool = option(False, "Replace records that were written with other settings.")


def run(flags: RecordsFlags) -> None:
    if not flags.output_dir:
        raise SpebertError("Give --output_dir, the folder to write.")
    from spebert_tf.cli.scores import print_table
    from spebert_tf.data import datasets, tasks
    from spebert_tf.models.hub.encoders import find_encoder
    from spebert_tf.text.parts.extractor import open_extractor

    score_range = tasks.find_task(flags.task).score_range if flags.task else flags.score_range
    dataset = datasets.load_dataset(
        flags, kind=Number if flags.scores or score_range else Label, language=flags.language
    )
    vocabulary = find_encoder(flags, dataset.language).vocabulary
    extractor = None if flags.fusion == "none" else open_extractor(flags, dataset.language)
    from spebert_tf.engine.records.writer import RecordWriter

    writer = RecordWriter(
        dataset, vocabulary, extractor, max_seq_length=flags.max_seq_length, padding=flags.padding
    )
    records = writer.into(Path(flags.output_dir), overwrite=flags.overwrite)
    header: list[object] = ["", "rows", "truncated", "empty main mask", "empty other mask"]
    rows: list[list[object]] = [
        [name, c.rows, c.truncated, c.empty_main, c.empty_other]
        for name, c in records.meta.counts.items()
    ]
    print_table([row[: 5 if extractor else 3] for row in (header, *rows)])
    print(f"\nRecords: {flags.output_dir}")
