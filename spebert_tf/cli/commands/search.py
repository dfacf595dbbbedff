"""Finds the rows of a corpus that are nearest to each query. The corpus is embedded only once."""

from dataclasses import dataclass
from pathlib import Path

from spebert_tf.cli.inputs import ParserFlag
from spebert_tf.core.errors import SpebertError
from spebert_tf.data.columns import Wanted, find_columns
from spebert_tf.settings.groups import TableSettings
from spebert_tf.settings.options import option
from spebert_tf.tables.table import open_table
from spebert_tf.tables.writing import check_output_name, row_writer

ARGUMENTS = "QUERY..."


@dataclass(frozen=True, kw_only=True)
class Flags(TableSettings, ParserFlag):
    corpus_file: str | None = option(
        None,
        "A table, or a text on each line. Of a file like training's, the answers are searched.",
    )
    top_k: int = option(5, "How many rows to give for each query.", low=1)
    output_file: str | None = option(None, "A table to write. Default: TSV on stdout.")


def run(flags: Flags, queries: list[str]) -> None:
    if not flags.corpus_file or not queries or not all(map(str.strip, queries)):
        raise SpebertError('Give --corpus_file, and queries that are not blank: "How do I pay?"')
    check_output_name(flags.output_file)
    if flags.output_file and Path(flags.output_file).resolve() == Path(flags.corpus_file).resolve():
        raise SpebertError("--output_file would replace --corpus_file. Choose another name.")
    from spebert_tf.inference import loading, search

    with loading.load(flags.model_dir, parser=flags.parser) as predictor:
        answers = predictor.spec.heads[0].text_columns[-1:]
        table = open_table(flags.corpus_file, flags, plain_text=True, trained_on=answers)
        columns = find_columns(table, flags, Wanted(pair=False, trained_on=answers))
        first_rows: dict[str, int] = {}  # A text that repeats is listed once.
        for number, row in enumerate(table.rows(), 1):
            first_rows.setdefault(columns.texts_of(row)[0], number)
        corpus = list(first_rows)
        if not any(corpus):
            raise SpebertError(f"{table.name} has no text to search.")
        results = search.nearest(predictor, corpus, queries, flags.top_k)
    with row_writer(flags.output_file, ("query", "rank", "score", "row", "text")) as write:
        for query, hits in zip(queries, results, strict=True):
            for rank, (index, score) in enumerate(hits, 1):
                write((query, rank, round(score, 6), first_rows[corpus[index]], corpus[index]))
