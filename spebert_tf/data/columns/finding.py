"""Finds the columns of a table's text, second text and target, for every command."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import NamedTuple

from spebert_tf.core.errors import SpebertError, excerpt, some, suggestion
from spebert_tf.core.settings.groups import TableSettings
from spebert_tf.data.cleaning import cleaned
from spebert_tf.data.columns.guessing import Guesser, samples, train_command, unclear
from spebert_tf.data.columns.layout import FileLayout
from spebert_tf.data.columns.names import DRAWN, FILLED, GIVER, MACHINE, is_machines, of_question
from spebert_tf.data.columns.profiles import Profile, Role, profiles
from spebert_tf.data.questions.base import Question
from spebert_tf.data.questions.separators import key_of
from spebert_tf.data.questions.spelling import list_items
from spebert_tf.data.tables.cells import clean_text, name_key
from spebert_tf.data.tables.rows import HIDDEN, Row, cell_text
from spebert_tf.data.tables.table import Table

_log = logging.getLogger(__name__)
_VERDICTS = {"accept", "reject", "ignore"}
TextColumns = tuple[tuple[str, ...], ...]  # For each text, the names of the columns that it joins.
BLANK = "blank"  # What `--missing_values` calls an empty cell.


@dataclasses.dataclass(frozen=True)
class Schema:
    """What the caller needs from a table, and what training's file was like.

    Attributes:
        pair: whether a row has two texts. None leaves it to the columns.
        kind: the kind of answer. `Question` itself is any kind, and None asks for no answer.
        automatic: as in `train`, the contents decide which texts are joined or paired.
        labels: those that a model has already.
        partly_labelled: as on the labelling page, a blank cell is a row that nobody has read.
        drawn: of a table that says which rows were drawn at random, True reads only those and
            False only the others.
        machine_column: that of another model's answers, if it is not `machine_label` or training's.
        takes_machine: a row that no person answered has the machine's answer, and is not skipped.
        question: the one to read, of a table that answers several `questions`. A later table goes
            by its `layout`.
    """

    pair: bool | None = None
    kind: type[Question] | None = None
    label_column: str | None = None
    answer_optional: bool = False
    trained_on: TextColumns = ()
    layout: FileLayout | None = None
    separator: str | None = None
    automatic: bool = False
    labels: tuple[str, ...] = ()
    partly_labelled: bool = False
    drawn: bool | None = None
    machine_column: str | None = None
    takes_machine: bool = False
    question: str = ""
    questions: Sequence[str] = ()


@dataclasses.dataclass(frozen=True)
class Columns:
    """Positions from 0. Each of the one or two texts may join several columns."""

    texts: tuple[tuple[int, ...], ...]
    targets: tuple[int, ...] = ()  # Several are a column for each label.
    separator: str | None = None  # Of several labels in a cell.
    missing: tuple[str, ...] = ()  # The keys of `--missing_values`.
    unused: tuple[str, ...] = ()  # The names of those that might have been meant.
    giver: int | None = None  # Says who gave each answer.
    filled: int | None = None  # Has each model's answer as it was written into the target's cell.
    drawn: int | None = None  # Says whether each row was drawn at random.
    verdict: int | None = None  # Says whether a person accepted each answer, as Prodigy's does.
    from_tool: bool = False  # A labelling tool wrote the answers, as lists even of one label.
    reads_hidden: bool = False
    machine: int | None = None  # Holds another model's answers.
    raw_text: bool = True
    question: str = ""  # As in `Schema`.
    questions: Sequence[str] = ()
    advice: str = ""  # How to ask for further columns that look like answers.

    def passes_over(self, row: Row) -> bool:
        return bool(row.aside) and not (self.reads_hidden and row.aside == HIDDEN)

    def texts_of(self, row: Row) -> tuple[str, ...]:
        """Those of a row that is no data are empty, so that no command answers it."""
        if self.passes_over(row):
            return ("",) * len(self.texts)
        texts = []
        for joined in self.texts:
            cells = [self.read(cell_text(row.values[position])) for position in joined]
            texts.append(clean_text(" ".join(filter(None, cells))))
        return tuple(texts)

    def read(self, cell: str) -> str:
        """What a model gets of a text's cell."""
        cell = cell.strip()
        return "" if self._is_missing(cell) else cell if self.raw_text else cleaned(cell)

    def target_cells(self, row: Row) -> tuple[str, ...]:
        cells = (cell_text(row.values[position]).strip() for position in self.targets)
        return tuple("#N/A" if self._is_missing(cell) else cell for cell in cells)

    def machine_cell(self, row: Row) -> str:
        cell = "" if self.machine is None else cell_text(row.values[self.machine]).strip()
        return "" if self._is_missing(cell) else cell

    def _is_missing(self, cell: str) -> bool:
        return bool(self.missing) and key_of(cell) in set(self.missing) - {BLANK}

    def text_names(self, table: Table) -> TextColumns:
        if not table.has_header:
            return ()
        return tuple(tuple(table.columns[i] for i in joined) for joined in self.texts)

    def describe(self, table: Table) -> str:
        def names(positions: tuple[int, ...]) -> list[str]:
            return [excerpt(table.columns[i]) for i in positions]

        texts = zip(("text", "second text"), self.texts, strict=False)
        roles = [f"{role} from {' + '.join(names(joined))}" for role, joined in texts]
        if self.targets:
            roles.append(f"target from {some(names(self.targets), 3)}")
        if self.machine is not None:
            roles.append(f"a machine's answers from {excerpt(table.columns[self.machine])}")
        return ", ".join(roles) + (f"; not used: {some(self.unused, 4)}" if self.unused else "")


def find_columns(table: Table, settings: TableSettings, schema: Schema) -> Columns:
    """Goes by the flags, then training's columns, then the usual names, and last the contents."""
    kind, layout = None if schema.kind and schema.kind.ranked else schema.kind, schema.layout
    if schema.partly_labelled:  # A project keeps its texts, whatever filter the sheet has today.
        table.told.add(HIDDEN)
    # Files often come sorted by label, so a guess at the target needs rows from all over.
    guesses_answers = bool(kind and not (schema.label_column or schema.partly_labelled))
    columns = profiles(table, whole=schema.automatic or guesses_answers)
    needs_rows = schema.kind and not schema.answer_optional
    if not columns or (needs_rows and not any(column.values for column in columns)):
        raise SpebertError(f"{table.name} has no rows.")
    may_pair = schema.pair is not False and (settings.text_pair_column or "").lower() != "none"
    text = given_columns(table, "text_column", settings.text_column)
    pair = given_columns(table, "text_pair_column", settings.text_pair_column) if may_pair else ()
    in_place = layout if layout and _is_laid_out(table, columns, layout) else None
    if not (text or pair):
        names = schema.trained_on or (layout.text_names if layout else ())
        trained = _texts_by_name(table, names) if may_pair or len(names) == 1 else []
        text, pair, *_ = [
            *map(tuple, trained or (in_place.text_positions if in_place else ())),
            (),
            (),
        ]
        pair = pair if may_pair else ()
    if layout and layout.questions:
        schema = dataclasses.replace(schema, question=layout.question, questions=layout.questions)
    try:
        target = given_columns(table, "label_column", schema.label_column) if kind else ()
        target = _own_column(table, schema, target) if kind and schema.questions else target
    except SpebertError:
        if schema.partly_labelled or not schema.answer_optional:
            raise
        target, kind = (), None
    # A model's own answers are never its text, even where nobody asks for them.
    gold = (
        tuple(in_place.label_positions)
        if in_place
        else _by_name(table, layout.label_names if layout else ())
    )
    if len(gold) == 1 and has_column(table, "prediction"):  # `predict` may have renamed it.
        gold = _by_name(table, [f"input_{table.columns[gold[0]]}"]) or gold
    gold = () if {*gold} & {*text, *pair} else gold
    if kind and layout and not target and 0 < len(gold) < len(layout.label_names):
        absent = (excerpt(name) for name in layout.label_names if not _by_name(table, [name]))
        raise unclear(table, f"it needs one column each for {some(absent)}")
    target = target or (gold if kind else ())
    if {*target} & {*text, *pair} or (kind and kind.numeric and len(target) > 1):
        raise unclear(table, "--label_column must name one column that is not a text's")

    machine = _machine_column(table, schema, texts=(*text, *pair), target=target)
    target = () if target == (machine,) else target
    kind = kind if target or not schema.questions else None  # It would guess another's column.
    giver = _beside(table, schema.question, GIVER)
    drawn = next(iter(_by_name(table, [DRAWN])), None)
    export = _export_of(table, columns, schema.kind) if giver is None else _Export()
    if kind and not schema.label_column and len(export.answers) > 1 and not target:
        asked = [columns[position] for position in export.answers]
        raise unclear(table, "cannot tell what to predict. Pass --label_column", samples(asked))
    target = target or (export.answers if kind else ())
    taken = {*text, *pair, *target, *gold, *export.answers, giver, drawn, export.verdict, machine}
    for name in schema.questions:
        taken.update(_by_name(table, [name, of_question(name, MACHINE), of_question(name, GIVER)]))
    added = (FILLED, f".{GIVER}")
    taken.update(c.position for c in columns if is_machines(c.name) or c.name.endswith(added))
    free = [c for c in columns if c.position not in taken]
    command = train_command(settings) if schema.automatic else ""
    guesser = Guesser(
        table,
        free,
        kind,
        schema.automatic,
        schema.answer_optional,
        schema.partly_labelled or (schema.takes_machine and machine is not None),
        may_pair,
        command,
        () if machine is None else columns[machine].values,
        schema.labels,
    )
    given = ([columns[position] for position in own] for own in (text, pair, target))
    groups = guesser.complete(*given, needs_pair=bool(schema.pair))
    text, pair, target = (tuple(column.position for column in own) for own in groups)
    missing = tuple(filter(None, map(key_of, (settings.missing_values or "").split(","))))
    missing = missing or tuple(layout.missing_values if layout else ())
    unused = guesser.unused() if schema.automatic else ()
    texts = (text, pair) if pair else (text,)
    from_tool = bool({*target} & {*export.answers})
    if schema.questions:  # Even among several labels a row, a blank is no answer.
        missing = tuple(dict.fromkeys((*missing, BLANK)))
    if from_tool or not export.answers:
        missing = tuple(dict.fromkeys(missing + export.unlabelled))
    question = schema.question or (table.columns[target[0]] if len(target) == 1 else "")
    is_filled = len(target) == 1 and (schema.question or _by_name(table, ["label"]) in ((), target))
    return Columns(
        texts, target, schema.separator, missing, unused,
        giver=_beside(table, question, GIVER), drawn=drawn,
        filled=_beside(table, question, FILLED) if is_filled else None,
        verdict=export.verdict, from_tool=from_tool, reads_hidden=schema.partly_labelled,
        machine=machine, question=schema.question, questions=schema.questions,
        advice="" if schema.questions else guesser.further_answers(groups[2]),
        raw_text=settings.raw_text or schema.partly_labelled or bool(layout and layout.raw_text),
    )  # fmt: skip


def _beside(table: Table, question: str, name: str) -> int | None:
    """A column that a download adds: the question's own, or else that of the only question."""
    own = _by_name(table, [of_question(question, name)]) if question else ()
    return next(iter(own or _by_name(table, [name])), None)


def _own_column(table: Table, schema: Schema, named: tuple[int, ...]) -> tuple[int, ...]:
    """Of one question among several. A flag may name its column, or all of theirs in order."""
    own = _by_name(table, [schema.question])
    if len(named) == 1:
        return named
    if len(named) == len(schema.questions) and not {*own} & {*named}:
        return (named[schema.questions.index(schema.question)],)
    has_machines = schema.machine_column or _by_name(table, [of_question(schema.question, MACHINE)])
    if not (own or (has_machines and schema.takes_machine)):
        problem = f"it has no column {excerpt(schema.question)}. Add it, or pass --label_column"
        raise unclear(table, problem)
    return own


def _machine_column(
    table: Table, schema: Schema, *, texts: Sequence[int], target: Sequence[int]
) -> int | None:
    """Naming it as --label_column does not make its answers a person's."""
    named = given_columns(table, "machine_column", schema.machine_column)
    if schema.questions and len(named) == len(schema.questions):
        named = (named[schema.questions.index(schema.question)],)
    if not named and schema.layout and schema.layout.machine_name:
        named = tuple({*_by_name(table, [schema.layout.machine_name])} - {*texts})
    if len(named) > 1 or {*named} & {*texts}:
        raise unclear(table, "--machine_column must name one column that is not a text's")
    asked = schema.question or (table.columns[target[0]] if len(target) == 1 else "")
    usual = _by_name(
        table, [asked if asked.endswith(f".{MACHINE}") else of_question(asked, MACHINE)]
    )
    usual = usual or (() if schema.questions else _by_name(table, [MACHINE]))
    machine = next(iter(named or usual), None)
    if {*target} & {*named, *usual} and not (schema.takes_machine and target == (machine,)):
        raise SpebertError(
            f"{table.name}: the column {excerpt(table.columns[target[0]])} holds a machine's "
            "answers, and only people's labels will do here. Name theirs with --label_column."
        )
    if machine is not None and len(target) > 1 and schema.takes_machine:
        raise unclear(table, "beside a machine's column, people's labels must be in one column")
    return machine


class _Export(NamedTuple):
    """What a labelling tool's file says of itself."""

    answers: tuple[int, ...] = ()
    unlabelled: tuple[str, ...] = ()  # The cells of a row that nobody has answered.
    verdict: int | None = None


def _export_of(table: Table, columns: Sequence[Profile], kind: type[Question] | None) -> _Export:
    """Prodigy, Label Studio and doccano are known by their columns."""
    named = {column.name: column for column in columns}
    verdict, answer = named.get("answer"), named.get("accept") or named.get("label")
    if answer and verdict and verdict.values and _VERDICTS.issuperset(verdict.values):
        return _Export((answer.position,), (BLANK,), verdict.position)
    if table.grid.answers:
        return _Export(tuple(map(table.columns.index, table.grid.answers)), (BLANK,))
    is_doccanos_csv = not table.grid.columns and {"id", "label", "Comments"} <= named.keys()
    if is_doccanos_csv or {"annotation_id", "lead_time"} <= named.keys():  # Label Studio's is flat.
        return _Export(unlabelled=(BLANK,))
    if not (table.grid.columns and (answer := answer or named.get("cats"))):
        return _Export()
    lists = [list_items(cell) for cell in set(answer.values)]
    if "Comments" in named or {"id", "data"} <= named.keys():
        is_doccano = None not in lists
    else:  # Some releases write neither. Lists that never have two labels then tell.
        are_single = len(lists) > 1 and all(own and len(own) == 1 for own in lists)
        is_doccano = "id" in named and kind is Question and are_single
    return _Export((answer.position,), (BLANK, "[]")) if is_doccano else _Export()


def given_columns(table: Table, flag: str, value: str | None) -> tuple[int, ...]:
    """The positions of the columns that a flag names or counts."""
    if not value:
        return ()
    keys = [name_key(name) for name in table.columns]
    positions = []
    for name in [value] if value in table.columns else value.split(","):
        matches = [i for i, column in enumerate(table.columns) if column == name]
        matches = matches or [i for i, key in enumerate(keys) if key == name_key(name)]
        if not matches and name.strip().isdecimal() and 1 <= int(name) <= len(keys):
            matches = [int(name) - 1]
        if len(matches) != 1:
            problem = "names several columns" if matches else "is not a column"
            hint = "" if matches else suggestion(name, table.columns)
            raise unclear(table, f"--{flag}={name} {problem}.{hint} Give a name or a position")
        positions += matches
    return tuple(positions)


def has_column(table: Table, name: str) -> bool:
    return bool(_by_name(table, [name]))


def _by_name(table: Table, names: Sequence[str]) -> tuple[int, ...]:
    """Of those of the names that exactly one column has."""
    keys = [name_key(name) for name in table.columns]
    return tuple(keys.index(key) for key in map(name_key, names) if keys.count(key) == 1)


def _texts_by_name(table: Table, names: Sequence[Sequence[str]]) -> list[tuple[int, ...]]:
    texts = [_by_name(table, joined) for joined in names]
    if list(map(len, texts)) == list(map(len, names)):
        return texts
    for joined in (some(map(repr, own)) for own in names if len(own) > 1):
        _log.warning(
            "Training joined the columns %s, which %s does not all have", joined, table.name
        )
    return []


def _is_laid_out(table: Table, columns: Sequence[Profile], layout: FileLayout) -> bool:
    """Whether a table without names to go by has its texts where training had them."""
    if table.has_header or len(columns) != layout.width:
        return False
    prose = {column.position for column in columns if column.role is Role.PROSE}
    return not prose or any(prose.intersection(own) for own in layout.text_positions)
