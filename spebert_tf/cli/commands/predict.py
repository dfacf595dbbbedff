"""Predicts texts, or every row of a table, with a trained model."""

from dataclasses import dataclass

from spebert_tf.cli.inputs import ModelFlags, open_input, with_columns
from spebert_tf.core.settings.options import option
from spebert_tf.data.columns.finding import given_columns
from spebert_tf.data.tables.writing import check_output_name
from spebert_tf.inference import tables
from spebert_tf.inference.answers import Policy

ARGUMENTS = "[TEXT...]"


@dataclass(frozen=True, kw_only=True)
class PredictFlags(ModelFlags):
    output_file: str | None = option(
        None, "A .tsv, .csv, .jsonl, .xlsx or .parquet file. Default: TSV on stdout."
    )
    head: str | None = option(None, "One question or task, of a model that has several.")
    explain: bool = option(
        False,
        "Add evidence, the phrases that support each answer, and the nearest training rows. It "
        "takes about 20 times as long.",
    )
    min_precision: float | None = option(
        None,
        "Add confidence and accepted: as many rows are accepted as leave this share of them right. "
        "For a number, add the low and high that hold its true value this often.",
        low=0,
        high=1,
    )
    none_label: str | None = option(
        None, "The prediction for a text that fits no label. Adds familiarity, from 0 to 1."
    )
    min_recall: float | None = option(
        None,
        "Add flagged: the rows that a person must read to catch this share of --positive_label.",
        low=0,
        high=1,
    )
    positive_label: str | None = option(None, "The label to catch. Default: training's.")
    label_columns: bool = option(False, "Add a column of zeros and ones for each label.")
    keep_columns: str | None = option(
        None, "The input's columns to repeat, by name or position from 1, or none. Default: all."
    )


def run(flags: PredictFlags, texts: list[str]) -> None:
    check_output_name(flags.output_file)
    with flags.load() as predictor:
        head = predictor.spec.asked(flags.head)[0]
        given = open_input(flags, texts, flags.output_file, head=head)
        table, columns = with_columns(given, flags, pair=head.reads_pairs(flags), head=head)
        kept = None
        if flags.keep_columns is not None:
            names = None if flags.keep_columns.lower() == "none" else flags.keep_columns
            kept = given_columns(table, "keep_columns", names)
        tables.predict_table(
            predictor,
            table,
            columns,
            flags.output_file,
            head=flags.head,
            explain=flags.explain,
            policy=Policy(
                flags.min_precision, flags.none_label, flags.min_recall, flags.positive_label
            ),
            model_dir=flags.model_dir,
            kept=kept,
            label_columns=flags.label_columns,
        )
