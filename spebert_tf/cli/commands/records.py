"""Writes TFRecords with part masks, and meta.json, for --records_dir or for other programs."""

from dataclasses import asdict

from spebert_tf.cli.scores import print_table
from spebert_tf.core.errors import SpebertError
from spebert_tf.engine.records.meta import Meta
from spebert_tf.papers.spebert.records import RecordsSettings, write_records


def run(flags: RecordsSettings) -> None:
    if not flags.output_dir:
        raise SpebertError("Give --output_dir, the folder to write.")
    given = {name: value for name, value in asdict(flags).items() if name in flags.asked()}
    meta = Meta.read(write_records(**given))
    header: list[object] = ["", "rows", "truncated", "empty main mask", "empty other mask"]
    rows: list[list[object]] = [
        [name, c.rows, c.truncated, c.empty_main, c.empty_other] for name, c in meta.counts.items()
    ]
    print_table([row[: 5 if meta.recipe.parser else 3] for row in (header, *rows)])
    print(f"\nRecords: {flags.output_dir}")
