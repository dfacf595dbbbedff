"""Finds the texts of a file that may have no labels, and reads those labels that it has."""

import dataclasses
import logging

from spebert_tf.core.errors import SpebertError, excerpt
from spebert_tf.data import label_sets, values
from spebert_tf.data.columns import Columns, Schema, find_columns, given_columns
from spebert_tf.data.files import open_table
from spebert_tf.data.names import LABEL, LABEL_SET
from spebert_tf.labelling.corpus import BLANK, Corpus
from spebert_tf.labelling.settings import LabelSettings
from spebert_tf.tables.cells import NO_VALUE
from spebert_tf.tables.hints import name_key
from spebert_tf.tables.rows import cell_text
from spebert_tf.tables.table import Table
from spebert_tf.targets.base import CellError
from spebert_tf.targets.label import Label
from spebert_tf.targets.label_set import LabelSet

_log = logging.getLogger(__name__)
SOURCE_COLUMN = "label_source"
GivenLabels = dict[int, tuple[str, ...]]  # By row.


def open_file(file: str, settings: LabelSettings) -> tuple[Table, Columns]:
    table = open_table(file, settings, plain_text=True)
    targets = _label_columns(table, settings)
    named = ",".join(str(position + 1) for position in targets)
    schema = Schema(False, LabelSet, named) if targets else Schema(pair=False)
    columns = find_columns(table, settings, schema)
    return table, dataclasses.replace(columns, separator=settings.label_separator)


def _label_columns(table: Table, settings: LabelSettings) -> tuple[int, ...]:
    """Unless it is called `label`, a column without gaps is taken to be about something else."""
    if settings.label_column:
        is_none = settings.label_column.lower() == "none"
        return () if is_none else given_columns(table, "label_column", settings.label_column)
    keys = [name_key(name) for name in table.columns]
    for name in ("label", "labels"):
        if name in keys:
            return (keys.index(name),)
    usual = [i for i, key in enumerate(keys) if key in LABEL + LABEL_SET]
    if len(usual) == 1:
        gaps = sum(not cell_text(row.values[usual[0]]).strip() for row in table.rows())
        if gaps:
            return (usual[0],)
    for position in usual:
        name = excerpt(table.columns[position])
        _log.info("To start from the labels in the column %s, name it with --label_column", name)
    return ()


def given_labels(corpus: Corpus, *, may_be_sets: bool, are_sets: bool) -> GivenLabels:
    """Leaves out a model's labels in a file that was downloaded from the page."""
    table, positions = corpus.table, corpus.columns.targets
    source = table.columns.index(SOURCE_COLUMN) if SOURCE_COLUMN in table.columns else None
    filled = {}
    for number, row in enumerate(corpus.rows if positions else (), 1):
        cells = corpus.columns.target_cells(row)
        by_model = source is not None and row.values[source] == "model"
        if corpus.text_at(number) != BLANK and not NO_VALUE.issuperset(cells) and not by_model:
            filled[number] = cells
    if not filled:
        return {}
    names = [table.columns[position] for position in positions]
    separator = corpus.columns.separator
    if may_be_sets and not separator:
        is_plural = name_key(names[0]) in LABEL_SET
        firsts = [cells[0] for cells in filled.values()]
        separator = label_sets.find_separator(firsts, plural=is_plural, sure=are_sets)
    corpus.columns = dataclasses.replace(corpus.columns, separator=separator)
    kind = LabelSet if separator or len(names) > 1 else Label
    read = values.label_reader(kind, names, list(filled.values()), separator)
    read = values.naming(read, table.grid.value_names.get(positions[0], ()))
    given = {}
    for number, cells in filled.items():
        try:
            value = read(cells)
        except CellError as error:
            place = table.place(corpus.rows[number - 1].line)
            raise SpebertError(f"{place}: the label {excerpt(', '.join(cells))} {error}.") from None
        given[number] = value if isinstance(value, tuple) else (str(value),)
    return given
