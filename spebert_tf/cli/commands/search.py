"""Finds the rows of a corpus that are nearest to each query. The corpus is embedded only once."""

import contextlib
import logging
import sys
from dataclasses import dataclass

from spebert_tf.cli.inputs import ParserFlag
from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.groups import TableSettings
from spebert_tf.core.settings.options import option
from spebert_tf.data.columns.finding import Schema, TextColumns, find_columns
from spebert_tf.data.opening import check_apart, open_table
from spebert_tf.data.questions.spelling import is_blank
from spebert_tf.data.tables.writing import check_output_name, row_writer

_log = logging.getLogger(__name__)
ARGUMENTS = "[QUERY...]"


@dataclass(frozen=True, kw_only=True)
class SearchFlags(TableSettings, ParserFlag):
    corpus_file: str | None = option(
        None,
        "A table, or a text on each line. Of a file like training's, the answers are searched.",
    )
    query_file: str | None = option(
        None, "The queries, as a table or one on each line. Default: the arguments, else a pipe."
    )
    query_column: str | None = option(None, "The queries' column. Other flags are the corpus's.")
    top_k: int = option(5, "How many rows to give for each query.", low=1)
    rerank_model: str | None = option(
        None, "A cross-encoder or a pair model, which reorders the nearest rows and scores them."
    )
    rerank_candidates: int = option(50, "How many of the nearest rows it reads.", low=1)
    positive_label: str | None = option(None, "For one with labels: the one that means a match.")
    output_file: str | None = option(None, "A table to write. Default: TSV on stdout.")


def run(flags: SearchFlags, queries: list[str]) -> None:
    if not flags.rerank_model and flags.asked() & {"rerank_candidates", "positive_label"}:
        raise SpebertError("--rerank_candidates and --positive_label need --rerank_model.")
    if queries and flags.query_file:
        raise SpebertError("Give queries as arguments or by --query_file, not both.")
    query_file = flags.query_file or (None if queries or sys.stdin.isatty() else "-")
    if not flags.corpus_file or not (queries or query_file) or not all(map(str.strip, queries)):
        raise SpebertError(
            'Give --corpus_file, and queries that are not blank: as arguments ("How do I pay?"), '
            "by --query_file or on standard input."
        )
    if flags.corpus_file == query_file == "-":
        raise SpebertError("The corpus and the queries cannot both come from standard input.")
    check_output_name(flags.output_file)
    check_apart(flags.output_file, flags.corpus_file, query_file)
    from spebert_tf.inference import loading, search

    with contextlib.ExitStack() as stack:
        predictor = stack.enter_context(
            loading.load(
                flags.model_dir, parser=flags.parser, fusion=flags.fusion, raw_text=flags.raw_text
            )
        )
        reranker = None
        if flags.rerank_model:
            second = stack.enter_context(
                loading.load(flags.rerank_model, parser=flags.parser, raw_text=flags.raw_text)
            )
            reranker = search.Reranker(second, flags.positive_label)
        names = predictor.spec.heads[0].text_columns
        if query_file:
            queries = _read_queries(query_file, flags.query_column, names[:1])
        first_rows: dict[str, int] = {}  # A text that repeats is listed once.
        for number, text in enumerate(_read_texts(flags.corpus_file, flags, names[-1:]), 1):
            first_rows.setdefault(text, number)
        corpus = list(first_rows)
        count = max(flags.top_k, flags.rerank_candidates) if reranker else flags.top_k
        results = search.nearest(predictor, corpus, queries, count)
        if reranker:
            results = [
                reranker.best(query, corpus, [index for index, _ in hits], flags.top_k)
                for query, hits in zip(queries, results, strict=True)
            ]
    with row_writer(flags.output_file, ("query", "rank", "score", "row", "text")) as write:
        for query, hits in zip(queries, results, strict=True):
            for rank, (index, score) in enumerate(hits, 1):
                write((query, rank, round(score, 6), first_rows[corpus[index]], corpus[index]))


def _read_texts(file: str, settings: TableSettings, trained_on: TextColumns) -> list[str]:
    table = open_table(file, settings, plain_text=True, trained_on=trained_on)
    columns = find_columns(table, settings, Schema(pair=False, trained_on=trained_on))
    texts = [columns.texts_of(row)[0] for row in table.rows()]
    if all(map(is_blank, texts)):
        raise SpebertError(f"{table.name} has no text to search.")
    return texts


def _read_queries(file: str, column: str | None, trained_on: TextColumns) -> list[str]:
    try:
        texts = _read_texts(file, TableSettings(text_column=column), trained_on)
    except SpebertError as error:
        message = str(error).replace("--text_column", "--query_column")
        raise SpebertError(f"Reading the queries: {message}") from error
    queries = [text for text in texts if not is_blank(text)]
    if len(queries) < len(texts):
        _log.warning("Skipped %d blank queries", len(texts) - len(queries))
    return queries
