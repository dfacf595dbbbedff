"""Checks that the records of `--records_dir` suit a run."""

import dataclasses
from pathlib import Path

from spebert_tf.core.errors import SpebertError
from spebert_tf.data.datasets import COMMANDS
from spebert_tf.hub.encoders import Encoder
from spebert_tf.model_folder.spec import needs_parts
from spebert_tf.records.meta import Meta, Recipe
from spebert_tf.settings.groups import DataSettings, RunSettings
from spebert_tf.settings.papers import TaskSettings
from spebert_tf.targets.base import Target


def given_records(settings: TaskSettings, kind: type[Target]) -> Recipe:
    recipe = Meta.read(Path(str(settings.records_dir))).recipe
    decided = {field.name for field in dataclasses.fields(DataSettings)} - {"num_folds"} | {
        "parses",
        "part_rules",
    }
    if (settings.num_folds or recipe.num_folds) > 1:
        decided -= {"data_seed", "dev_share"}  # Folds are drawn from the records.
    for option in settings.options():
        if option.name in decided and getattr(settings, option.name) != option.default:
            raise SpebertError(
                f"--records_dir already decides --{option.name}. Give that to `spebert records`."
            )
    if not isinstance(recipe.target, kind):
        command = COMMANDS.get(type(recipe.target), "train")
        raise SpebertError(
            f"The records in {settings.records_dir} have {recipe.target.noun}s: use `spebert "
            f"{command}`."
        )
    return recipe


def check_records(settings: RunSettings, recipe: Recipe, encoder: Encoder) -> None:
    parser = recipe.parser.name if recipe.parser else None
    for differs, what in (
        (
            recipe.vocabulary
            not in (encoder.vocabulary.checksum, encoder.vocabulary.full_checksum),
            f"another vocabulary than {encoder.name}'s",
        ),
        (
            recipe.do_lower_case != encoder.vocabulary.do_lower_case,
            f"--do_lower_case={recipe.do_lower_case}",
        ),
        (
            recipe.max_seq_length != settings.max_seq_length,
            f"--max_seq_length={recipe.max_seq_length}",
        ),
        (recipe.pair_encoding != "joint", "separately encoded pairs"),
        (needs_parts(settings.fusion, settings.parts) and not parser, "no parts (--fusion=none)"),
        (parser and settings.parser not in ("auto", parser), f"the parser {parser}"),
    ):
        if differs:
            raise SpebertError(
                f"The records in {getattr(settings, 'records_dir', '')} were written with {what}. "
                "Match their settings, or write them again with `spebert records`."
            )
