"""Predicts texts, or every row of a table, with a trained model."""

from dataclasses import dataclass

from spebert_tf.cli.inputs import ModelFlags, open_input, with_columns
from spebert_tf.data.writing import check_output_name
from spebert_tf.settings.options import option

ARGUMENTS = "[TEXT...]"


@dataclass(frozen=True, kw_only=True)
class Flags(ModelFlags):
    output_file: str | None = option(None, "A .tsv, .csv or .jsonl file. Default: TSV on stdout.")
    head: str | None = option(None, "For a multitask model: sentiment, paraphrase or similarity.")
    explain: bool = option(False, "Add the pooled words and the gate's weight.")


def run(flags: Flags, texts: list[str]) -> None:
    check_output_name(flags.output_file)
    given = open_input(flags, texts, flags.output_file)
    from spebert_tf.inference import loading, tables

    model = loading.open_model(flags.model_dir)
    head = model.spec.head(flags.head)
    table, columns = with_columns(given, flags, pair=head.is_pair, trained_on=head.text_columns)
    with loading.predictor_for(
        model, flags.parser, flags.parses, flags.predict_batch_size
    ) as predictor:
        tables.predict_table(
            predictor, table, columns, flags.output_file, head=flags.head, explain=flags.explain
        )
