"""Trains a small, fast student on a model's outputs, and says what was lost and gained."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from spebert_tf.cli.inputs import ModelFlags, open_input, with_columns
from spebert_tf.cli.scores import print_question, print_table
from spebert_tf.core.errors import SpebertError, printable
from spebert_tf.core.settings.options import option
from spebert_tf.inference.export.notes import Origin
from spebert_tf.models.stored.spec import HeadSpec, ModelSpec
from spebert_tf.recipes.distill import api


@dataclass(frozen=True, kw_only=True)
class DistillFlags(ModelFlags):
    input_file: str | None = option(
        None, "Unlabelled texts like those to come. Default: only the teacher's training rows."
    )
    output_dir: str | None = option(None, "The folder for the student.")
    head: str | None = option(
        None, "The one question or task to learn, of a model that has several."
    )
    eval_file: str | None = option(
        None, "Labelled rows on which to compare the two. Default: the run's test or dev rows."
    )
    max_texts: int = option(
        api.MAX_TEXTS, "The most texts to take from a file, at random.", low=api.FEWEST_MAX_TEXTS
    )
    seed: int = option(42, "For the made-up texts and for training.")
    overwrite: bool = option(False, "Replace an earlier export.")
    json: bool = option(False, "Print the comparison as JSON.")


def run(flags: DistillFlags) -> None:
    if not flags.output_dir:
        raise SpebertError("Give --output_dir, the folder for the student.")
    source, folder = api.checked_folders(
        flags.model_dir, flags.output_dir, overwrite=flags.overwrite
    )
    with flags.load() as teacher:
        heads = api.checked_heads(teacher, flags.head)
        result = api.distill_from(
            teacher,
            heads,
            _texts(flags, heads[0]) if flags.input_file else None,
            Origin(source, flags.eval_file),
            folder,
            max_texts=flags.max_texts,
            seed=flags.seed,
            overwrite=flags.overwrite,
        )
    if flags.json:
        print(json.dumps(result))
        return
    print(printable(f"Student: {folder}"))
    for head in ModelSpec.read(folder).heads:
        if heads[1:]:
            print_question(head.name)
        _print_comparison(result[head.name] if heads[1:] else result)
        if head.calibration:
            print(f"It takes --min_precision. {head.calibration.standing}")


def _texts(flags: DistillFlags, head: HeadSpec) -> Iterator[str]:
    table, columns = with_columns(open_input(flags, [], head=head), flags, pair=False, head=head)
    return (columns.texts_of(row)[0] for row in table.rows())


def _print_comparison(result: Mapping[str, Any]) -> None:
    print(f"Taught on {result['texts']:,} texts, and {result['made_up']:,} made up from them")
    print(printable(f"Compared on {result['source']} ({result['rows']:,} texts):"))
    both = result["teacher"], result["student"]
    rows: list[list[object]] = [["", "teacher", "student"]]
    if both[0]["score"] is not None:
        rows.append([result["metric"], *(own["score"] for own in both)])
    rows += [
        ["agreement", "", result["agreement"]],
        ["texts a second", *(own["texts_per_second"] for own in both)],
        ["MB", *(f"{own['bytes'] / 1e6:.1f}" if own["bytes"] else "" for own in both)],
    ]
    print_table(rows)
