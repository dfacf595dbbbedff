"""The flags and the input table of the commands that take texts."""

import logging
import sys
from collections.abc import Sequence
from dataclasses import dataclass

from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.groups import TableSettings
from spebert_tf.core.settings.options import Options, option
from spebert_tf.data.columns.finding import Columns, Schema, find_columns
from spebert_tf.data.columns.guessing import ONE_TEXT_ADVICE
from spebert_tf.data.columns.layout import FileLayout
from spebert_tf.data.examples import Example
from spebert_tf.data.opening import check_apart, open_table
from spebert_tf.data.tables.table import Table, memory_table
from spebert_tf.inference import evaluating, loading
from spebert_tf.inference.predictor import Predictor
from spebert_tf.models.stored.spec import HeadSpec

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class InputFlags(TableSettings):
    input_file: str | None = option(None, "A table, or a text on each line; - is standard input.")


@dataclass(frozen=True, kw_only=True)
class ModelDirFlag(Options):
    model_dir: str = option("", "A run's folder, its model/, or a sentence-transformers model.")
    fusion: str | None = option(
        None,
        "The MODULE:CLASS of your own layer, if the model has one. It is never imported unasked.",
    )

    def check(self) -> None:
        if not (self.model_dir or self.can_do_without_a_model()):
            raise SpebertError("Give --model_dir, the folder of a finished run.")

    def can_do_without_a_model(self) -> bool:
        return False


@dataclass(frozen=True, kw_only=True)
class ParserFlag(ModelDirFlag):
    parser: str = option(
        "auto",
        "auto is the parser that the model was trained with; builtin needs none.",
        choices=loading.PARSERS,
    )


@dataclass(frozen=True, kw_only=True)
class ModelFlags(InputFlags, ParserFlag):
    parses: str | None = option(None, "A CoNLL-U file with the tree of every text.")
    predict_batch_size: int | None = option(None, "The most sentences in a batch.", low=1)

    def load(self) -> Predictor:
        return loading.load(
            self.model_dir,
            parser=self.parser,
            parses=self.parses,
            batch_size=self.predict_batch_size,
            raw_text=self.raw_text,
            fusion=self.fusion,
        )


@dataclass(frozen=True, kw_only=True)
class LabelledFlags(ModelFlags):
    input_file: str | None = option(None, "The labelled table; - is standard input.")
    label_column: str | None = option(None, "The label's or number's column. Default: training's.")
    label_separator: str | None = option(None, "What stands between several labels in a cell.")
    head: str | None = option(None, "One question or task, of a model that has several.")

    def check(self) -> None:
        super().check()
        if not self.input_file:
            raise SpebertError("Give --input_file, a table with texts and their labels.")

    def examples(
        self, heads: Sequence[HeadSpec], machine_column: str | None = None
    ) -> dict[str, list[Example]]:
        return evaluating.read_for_each(
            str(self.input_file),
            self,
            heads,
            label_column=self.label_column,
            label_separator=self.label_separator,
            machine_column=machine_column,
        )


def open_input(
    flags: InputFlags,
    texts: list[str],
    output_file: str | None = None,
    *,
    head: HeadSpec | None = None,
) -> Table | list[str]:
    """The table that the flags name, else the texts of the command line, else standard input.

    A file of the form that `head` was trained on is read in the same way.
    """
    if texts and flags.input_file:
        raise SpebertError("Give texts as arguments or by --input_file, not both.")
    check_apart(output_file, flags.input_file)
    if not texts and not flags.input_file and sys.stdin.isatty():
        raise SpebertError("Give texts as arguments, by --input_file or on standard input.")
    return texts or open_table(
        flags.input_file or "-",
        flags,
        plain_text=True,
        trained_on=head.text_columns if head else (),
        layout=FileLayout.from_json(head.file_layout if head else None),
    )


def with_columns(
    given: Table | list[str],
    flags: InputFlags,
    *,
    pair: bool | None,
    head: HeadSpec | None = None,
) -> tuple[Table, Columns]:
    """Finds the texts' columns. For pairs, arguments are taken two at a time."""
    if isinstance(given, Table):
        if pair and len(given.columns) == 1:
            raise SpebertError(
                f"This model takes pairs, and {given.name} was read as one column. Give a table "
                "with two, and --input_format=tsv or csv if its name does not say which. "
                + ONE_TEXT_ADVICE
            )
        schema = Schema(pair)
        if head and head.is_pair == pair:
            layout = FileLayout.from_json(head.file_layout)
            schema = Schema(pair, trained_on=head.text_columns, layout=layout)
        columns = find_columns(given, flags, schema)
        _log.info("Reading %s (%s); %s", given.name, given.description, columns.describe(given))
        return given, columns
    names = ("text", "text_pair") if pair else ("text",)
    if len(given) % len(names):
        raise SpebertError(f"This model takes pairs: give two texts for each. {ONE_TEXT_ADVICE}")
    rows = [given[start : start + len(names)] for start in range(0, len(given), len(names))]
    return memory_table("the arguments", names, rows), Columns(
        tuple((i,) for i in range(len(names)))
    )
