"""The one reader of labelled rows, from a file, a labelling project or a program's lists."""

import contextlib
import dataclasses
import functools
import logging
import shlex
from collections.abc import Iterable, Sequence

from spebert_tf.core.errors import SpebertError, excerpt, some
from spebert_tf.core.settings.groups import DataSettings, TableSettings
from spebert_tf.data.columns import profiles
from spebert_tf.data.columns.finding import BLANK, Columns, Schema, find_columns
from spebert_tf.data.columns.layout import FileLayout
from spebert_tf.data.columns.names import LABEL_SET, MACHINE, RESERVED
from spebert_tf.data.columns.profiles import Profile
from spebert_tf.data.examples import Example, Giver, Split, text_key
from spebert_tf.data.givers import SEVERAL, Givers, says_something, tell_of_corrections
from spebert_tf.data.opening import open_table
from spebert_tf.data.questions import aspects, separators
from spebert_tf.data.questions.base import AnswerColumns, CellError, Cells, Question, Reader, Value
from spebert_tf.data.questions.label import Label
from spebert_tf.data.questions.label_set import LabelSet
from spebert_tf.data.questions.match import Match
from spebert_tf.data.questions.number import decimal_mark
from spebert_tf.data.questions.separators import SEPARATOR
from spebert_tf.data.questions.spelling import list_items, parse_mark
from spebert_tf.data.tables.cells import NO_VALUE, are_numbers, name_key
from spebert_tf.data.tables.rows import Row, cell_text
from spebert_tf.data.tables.table import Table

_log = logging.getLogger(__name__)

_ASIDE = "that are no data"  # Their table reports them.
_FEWEST_TO_TELL = 20


@dataclasses.dataclass(slots=True)
class _Entry:
    """A row whose target is still cells. It has none if they say nothing."""

    example: Example
    cells: Cells
    fault: str | None = None  # Why training skips it.
    was_read: bool = False  # Its table says that a person answered it, so a blank is an answer.
    verdict: str = "accept"
    machine: str = ""  # Another model's cell.


def read_split(
    source: str | Table, settings: TableSettings, schema: Schema, *, label: str | None = None
) -> Split:
    """Where the target is optional, as in a test set, every row is kept for its prediction.

    `label` is that of every row, for data sets that have a file for each label.
    """
    table = source
    if isinstance(table, str):
        table = open_table(table, settings, trained_on=schema.trained_on, layout=schema.layout)
    columns = find_columns(table, settings, schema)
    # In training, `--skip_rows` counts the lines of the training file.
    can_skip = isinstance(source, str) and not (
        schema.layout and isinstance(settings, DataSettings)
    )
    return read_rows(table, table.rows(), columns, schema, label=label, can_skip=can_skip)


def read_rows(
    table: Table,
    rows: Iterable[Row],
    columns: Columns,
    schema: Schema,
    *,
    label: str | None = None,
    can_skip: bool = False,
) -> Split:
    """`read_split`, once the columns are found. It reports every row that it skips."""
    entries = _entries(table, rows, columns, schema, label)
    if columns.verdict is not None:
        _apply_verdicts(entries, schema.labels)
    kind, separator = _aspects(columns, schema, entries) or _kind(table, columns, schema, entries)
    if kind is LabelSet and not schema.separator:
        separator = _peoples_separator(entries) or separator
    layout = _layout(table, dataclasses.replace(columns, separator=separator))
    if not kind.ranked:
        _mark_unlabelled(table, entries, kind, columns=columns, schema=schema)
    is_partly_answered = columns.machine is not None or columns.questions
    for entry in entries:
        if entry.fault == f"without a {kind.noun}" and is_partly_answered:
            entry.fault = _ASIDE
    for entry in entries:  # People skip the hard rows, so a random one stays, without an answer.
        if entry.example.is_random and not entry.cells and all(entry.example.texts):
            entry.example, entry.fault = entry.example._replace(giver=Giver.PERSON), None
    kept = [entry for entry in entries if schema.answer_optional or not entry.fault]
    (_log.debug if schema.partly_labelled else _log.info)(
        "Read %s: %s rows (%s); %s",
        table.name,
        f"{len(kept):,}",
        table.description,
        columns.describe(table),
    )
    if columns.advice:
        _log.info("%s", columns.advice)
    skipped = [e for e in entries if e.fault not in (None, _ASIDE) and not schema.answer_optional]
    for fault in dict.fromkeys(entry.fault for entry in skipped):
        lines = [entry.example.line for entry in skipped if entry.fault == fault]
        _log.warning(
            "%s: skipped %d rows %s, at %s %s",
            table.name,
            len(lines),
            fault,
            table.grid.unit,
            some(lines, 20),
        )
    if not kept:
        answer = f"an answer to {excerpt(columns.question)}" if columns.question else "a target"
        raise SpebertError(f"{table.name} has no row with both a text and {answer}.")
    split = Split([entry.example for entry in kept], table, columns.text_names(table), layout, kind)
    if kind.ranked:
        return split._replace(examples=[e._replace(answer=e.texts) for e in split.examples])
    if schema.answer_optional and not any(any(entry.cells) or entry.machine for entry in kept):
        return split
    return _with_targets(split, layout, kept, schema, can_skip=can_skip)


def _entries(
    table: Table, rows: Iterable[Row], columns: Columns, schema: Schema, label: str | None
) -> list[_Entry]:
    entries, number, unused = [], 0, []
    learns = schema.drawn is False or schema.partly_labelled
    givers = Givers(table, () if columns.giver is None else (rows := list(rows)), columns)
    for row in rows:
        cells = tuple(cell_text(value).strip() for value in row.values)
        is_random = columns.drawn is not None and bool(parse_mark(cells[columns.drawn]))
        giver, is_stated, machine = givers.of(row)
        is_reserved = columns.drawn is not None and cells[columns.drawn].casefold() == RESERVED
        is_picked_from = columns.drawn is not None and schema.drawn is not None
        if is_picked_from and (schema.drawn != is_random or is_reserved):
            unused += [row.line] * (giver is Giver.CORRECTION and learns)
            continue
        number += schema.answer_optional or any(cells)
        example = Example(number, columns.texts_of(row), None, row.line, giver, is_random)
        entry = _Entry(example, (label,) if label else columns.target_cells(row))
        entry.was_read, entry.machine = is_stated, machine
        is_answered = giver is Giver.PERSON and (entry.was_read or says_something(entry.cells))
        is_answered |= giver is Giver.CORRECTION and learns
        if takes_machine := schema.takes_machine and not (is_answered or is_random):
            takes_machine = says_something((entry.machine,))
        if takes_machine:
            entry.example, entry.cells = example._replace(giver=Giver.MACHINE), (entry.machine,)
        if columns.verdict is not None:
            is_asked = columns.verdict in columns.targets and cells[columns.verdict] == "reject"
            entry.verdict = "accept" if is_asked else cells[columns.verdict]
        if columns.passes_over(row):
            entry.cells, entry.fault = (), _ASIDE
        elif not any(cells):
            entry.cells, entry.fault = (), "that are empty"
        elif giver in (Giver.GUESS, Giver.MACHINE) and not takes_machine:
            entry.cells, entry.fault = (), "that a model labelled"
        elif giver is Giver.CORRECTION and not (learns or takes_machine):
            entry.cells, entry.fault = (), "that were corrected by hand, and are no random sample"
        elif not all(example.texts):
            entry.fault = "without a text" if len(example.texts) == 1 else "without both texts"
        entries.append(entry)
    if learns:
        examples = [entry.example for entry in entries]
        tell_of_corrections(table, examples, unused, can_tell=columns.filled is not None)
    if schema.drawn and columns.drawn is not None and not entries:
        raise SpebertError(f"{table.name} has no labelled random rows. Do some spot checks.")
    if (
        schema.drawn
        and columns.drawn is None
        and any(e.example.giver is Giver.GUESS for e in entries)
    ):
        raise SpebertError(
            f"{table.name} has a model's guesses, and does not say which of people's labels are a "
            "random sample. Give the labelling project's folder, or download the file again."
        )
    return entries


def _apply_verdicts(entries: Sequence[_Entry], known: Sequence[str]) -> None:
    """Where one label was offered, a rejection is the other class. Among more, it names none."""
    offered = {entry.cells for entry in entries if any(entry.cells)}
    label = min(offered)[0] if len(offered) == 1 else "[]"
    opposite = f"not {label}"
    is_binary = list_items(label) is None and (not known or opposite in known)
    for entry in entries:
        if entry.verdict == "reject" and is_binary and any(entry.cells):
            entry.cells = (opposite,)
        elif entry.verdict != "accept" and not entry.fault:
            entry.cells, entry.fault = (), "whose answer was not accepted"


def _aspects(
    columns: Columns, schema: Schema, entries: Sequence[_Entry]
) -> tuple[type[Question], str | None] | None:
    """As `_kind`, if the answers are topics with sentiments. Some texts must have several."""
    cells = [cell for entry in entries for cell in entry.cells if cell not in NO_VALUE]
    cells = cells or [entry.machine for entry in entries if entry.machine not in NO_VALUE]
    if schema.kind and schema.kind.by_topic:
        return schema.kind, schema.separator or aspects.separator_of(cells)
    is_open = schema.kind is Question and not (schema.partly_labelled or columns.questions)
    if not is_open or len(columns.targets) > 1 or not aspects.has_pairs(cells):
        return None
    separator = aspects.separator_of(cells)
    by_text: dict[tuple[str, ...], set[str]] = {}
    for entry in (entry for entry in entries if not NO_VALUE.issuperset(entry.cells)):
        own = separators.split_labels(entry.cells[0], separator)
        by_text.setdefault(entry.example.texts, set()).update(filter(str.strip, own))
    answers = [sorted(own) for own in by_text.values()]
    has_several = 50 * sum(len(own) > 1 for own in answers) > len(answers)
    are_aspects = has_several and len(columns.texts) == 1 and aspects.are_aspects(answers)
    return (aspects.Aspects, separator) if are_aspects else None


def _kind(
    table: Table, columns: Columns, schema: Schema, entries: Sequence[_Entry]
) -> tuple[type[Question], str | None]:
    """The kind of answer, and what separates several labels in a cell."""
    if not columns.targets and columns.machine is not None:
        columns = dataclasses.replace(columns, targets=(columns.machine,))
    if schema.kind is Question and not columns.targets:
        return Match, None
    if not schema.kind or not (schema.kind is Question or schema.kind.several):
        return schema.kind or Label, None
    if schema.separator or len(columns.targets) != 1:
        return LabelSet, schema.separator or SEPARATOR
    cells = [entry.cells[0] for entry in entries if not NO_VALUE.issuperset(entry.cells)]
    if schema.partly_labelled:
        cells += [entry.machine for entry in entries if entry.machine not in NO_VALUE]
    if columns.questions and schema.kind is Question and _has_empty_set(entries):
        return LabelSet, separators.find_separator(cells, sure=True) or SEPARATOR
    if schema.kind is Question and columns.from_tool:
        sizes = {len(own) for e in entries for c in e.cells if (own := list_items(c)) is not None}
        if sizes:
            return (Label, None) if sizes == {1} else (LabelSet, SEPARATOR)
    if schema.kind is Question and schema.partly_labelled:  # On the page, numbers are labels.
        is_plural = name_key(table.columns[columns.targets[0]]) in LABEL_SET
        separator = separators.find_separator(cells, plural=is_plural)
        return LabelSet if separator else Label, separator
    if schema.kind is Question:
        cells = _in_peoples_form(entries) or cells
        column = Profile.of(table, columns.targets[0], cells, len(entries))
        return profiles.kind_of(column, table.name, is_pair=len(columns.texts) == 2)
    if schema.labels:
        usual = schema.layout.label_separator if schema.layout else None
        return LabelSet, separators.separator_for(cells, schema.labels, usual)
    return LabelSet, separators.find_separator(cells, sure=True) or SEPARATOR


def _peoples_separator(entries: Sequence[_Entry]) -> str | None:
    """Where it is not that of a machine's column, which `ask` writes with bars."""
    machines = [entry.machine for entry in entries if entry.machine]
    if not any(SEPARATOR in cell for cell in machines):
        return None
    peoples = (e.cells for e in entries if e.example.giver is not Giver.MACHINE)
    cells = [own[0] for own in peoples if len(own) == 1 and own[0] not in NO_VALUE]
    found = separators.find_separator(cells, sure=True)
    return None if not found or any(found in cell for cell in machines) else found


def _has_empty_set(entries: Sequence[_Entry]) -> bool:
    return any(entry.cells == ("[]",) for entry in entries)


def _in_peoples_form(entries: Sequence[_Entry]) -> list[str]:
    """The cells, without a machine's such as "3 or 4" and "good, bad" beside people's single ones.

    Empty unless people's are enough to tell. A list, or labels between bars, is meant as several.
    """
    cells: dict[bool, list[str]] = {False: [], True: []}
    for entry in (entry for entry in entries if not NO_VALUE.issuperset(entry.cells)):
        cells[entry.example.giver is Giver.MACHINE].append(entry.cells[0])
    peoples, machines = cells[False], cells[True]
    if not machines or len(peoples) < _FEWEST_TO_TELL or any(map(SEVERAL.search, peoples)):
        return []
    is_numeric = are_numbers(peoples)

    def fits(cell: str) -> bool:
        is_single = are_numbers([cell]) if is_numeric else not SEVERAL.search(cell)
        return is_single or SEPARATOR in cell or list_items(cell) is not None

    return [*peoples, *filter(fits, machines)]


def _mark_unlabelled(
    table: Table,
    entries: Sequence[_Entry],
    kind: type[Question],
    *,
    columns: Columns,
    schema: Schema,
) -> None:
    """Among several labels a row, a blank may mean that none applies, or that nobody has looked."""
    rows, partly = [entry.cells for entry in entries], schema.partly_labelled
    empty = [e.example.line for e in entries if e.cells == ("[]",) and not e.was_read]
    is_meant = columns.from_tool or columns.questions  # There, only a blank is no answer.
    is_mostly_empty = len(empty) * 2 > sum(map(any, rows)) and not is_meant
    if is_mostly_empty and schema.kind is Question and kind.several and not partly:
        raise SpebertError(
            f"{table.name}: most rows have an empty list of labels, at {table.grid.unit} "
            f"{some(empty)}. Pass --missing_values=[] if they are not labelled yet, or "
            "--problem_type=multi_label if no label applies to them."
        )
    has_empty_sets = kind.several and not (partly and is_mostly_empty)
    missing = NO_VALUE - {"[]", "{}"} if has_empty_sets else NO_VALUE
    has_givers = columns.giver is not None or columns.machine is not None
    blank_is_missing = partly or BLANK in columns.missing or has_givers
    keeps_blanks = kind.several and not (blank_is_missing or separators.spells_no_labels(rows))
    if columns.questions and kind.several and not (partly or _has_empty_set(entries)):
        _warn_of_blanks(table, entries, columns)
    for entry in entries:
        if kind.several and entry.was_read and {"", "[]"}.issuperset(entry.cells):
            continue
        if (
            (entry.cells or not (entry.fault or columns.targets))
            and missing.issuperset(entry.cells)
            and (any(entry.cells) or not keeps_blanks)
        ):
            entry.cells, entry.fault = (), f"without a {kind.noun}"
    usable = [entry for entry in entries if entry.cells and not entry.fault]
    blanks = [entry.example.line for entry in usable if not (any(entry.cells) or entry.was_read)]
    if len(blanks) * 5 > len(usable) > len(blanks):
        _log.warning(
            "%s: %d rows are read as having none of the labels, at %s %s. If they are not labelled "
            "yet, pass --missing_values=%s.",
            table.name, len(blanks), table.grid.unit, some(blanks), BLANK,
        )  # fmt: skip


def _warn_of_blanks(table: Table, entries: Sequence[_Entry], columns: Columns) -> None:
    """Among several questions a blank is no answer, but people leave tags blank if none applies."""
    lines = [entry.example.line for entry in entries if entry.cells == ("",) and not entry.fault]
    if lines and columns.giver is None:
        _log.warning(
            "%s: %s is blank in %d rows, at %s %s. They are left unanswered, so what is learnt and "
            "measured is only about texts that have a label. Write [] where none applies",
            table.name, excerpt(columns.question), len(lines), table.grid.unit, some(lines),
        )  # fmt: skip


def _layout(table: Table, columns: Columns) -> FileLayout:
    return FileLayout(
        **{"format": "memory", **table.grid.form},
        width=len(table.columns),
        header=table.has_header,
        text_positions=columns.texts,
        text_names=columns.text_names(table),
        label_positions=columns.targets,
        label_names=[table.columns[i] for i in columns.targets] if table.has_header else (),
        label_separator=columns.separator,
        class_names=table.grid.value_names.get(columns.targets[0], ()) if columns.targets else (),
        missing_values=columns.missing,
        raw_text=columns.raw_text,
        machine_name="" if columns.machine is None else table.columns[columns.machine],
        question=columns.question,
        questions=columns.questions,
    )


def _with_targets(
    split: Split,
    layout: FileLayout,
    entries: Sequence[_Entry],
    schema: Schema,
    *,
    can_skip: bool,
) -> Split:
    rows, trained, mark = [entry.cells for entry in entries], schema.layout, None
    if split.kind.numeric:
        mark = decimal_mark(
            [cells[0] if cells else "" for cells in rows],
            lambda index: split.place(split.examples[index]),
            trained.decimal_mark if trained else None,
        )
    names = layout.label_names or (trained.label_names if trained else ())
    if len(names) != len(layout.label_positions) or not names:
        names = [f"column_{i + 1}" for i in layout.label_positions or (0,)]
    filled = list(filter(None, rows))
    read = split.kind.reader(
        AnswerColumns(names, filled, layout.label_separator, mark, schema.labels)
    )
    read = functools.cache(_naming(read, layout.class_names))
    machines = machine_answers(
        split.kind, [e.machine for e in entries], layout, schema.labels, mark
    )
    examples = []
    for example, cells, machine in zip(split.examples, rows, machines, strict=True):
        example = example if machine is None else example._replace(machine=machine)
        if example.giver is Giver.MACHINE and cells:
            if machine is not None or schema.answer_optional:
                examples.append(example._replace(answer=machine))
            continue
        try:
            examples.append(example._replace(answer=read(cells)) if cells else example)
        except CellError as error:
            shown = excerpt(", ".join(cells))
            flags = [f"--skip_rows={example.line}"] if can_skip else []
            if split.kind.numeric and len(cells[0]) < 20 and "," not in cells[0]:
                flags.append(f"--missing_values={shlex.quote(cells[0])}")
            raise SpebertError(
                f"{split.place(example)}: the {split.kind.noun} {shown} {error}."
                + (f" To leave the row out, pass {' or '.join(flags)}." if flags else "")
            ) from None
    if (
        split.kind.several
        and (split.kind.by_topic or not schema.answer_optional)
        and not split.examples[0].is_random
        and not any(entry.machine for entry in entries)
        and _is_long_form(examples, rows, width=1 + split.kind.by_topic)
    ):
        examples = _joined(split.table, examples)
    return split._replace(examples=examples, layout=dataclasses.replace(layout, decimal_mark=mark))


def machine_answers(
    kind: type[Question],
    column: Sequence[str],
    layout: FileLayout,
    known: Sequence[str],
    mark: str | None,
) -> list[Value | None]:
    """A machine may write anything, so a cell that cannot be read is no answer and no error."""
    missing = NO_VALUE - {"[]"} if kind.several else NO_VALUE
    filled = [(cell,) for cell in column if cell not in missing]
    answers: dict[str, Value | None] = {}
    if filled:
        separator = layout.label_separator
        if separator and not any(separator in cell for cell in column):
            separator = SEPARATOR  # People may use another than `ask` does.
        read = kind.reader(AnswerColumns([MACHINE], filled, separator, mark, known))
        for cells in dict.fromkeys(filled):
            with contextlib.suppress(CellError):
                answers[cells[0]] = _naming(read, layout.class_names)(cells)
    return list(map(answers.get, column))


def _naming(read: Reader, class_names: Sequence[str]) -> Reader:
    """Gives class ids their names."""
    names = {str(index): name for index, name in enumerate(class_names)}

    def named(cells: Cells) -> Value | None:
        value = read(cells)
        if isinstance(value, tuple):
            return tuple(sorted(names.get(label, label) for label in value))
        return names.get(value, value) if isinstance(value, str) else value

    return named


def _is_long_form(examples: Sequence[Example], rows: Sequence[Cells], *, width: int) -> bool:
    """Whether a text's several labels can only be in several rows."""
    are_single = all(len(example.labels) < 2 for example in examples)
    return are_single and all(
        0 < len(cells) <= width and list_items(cells[0]) is None for cells in set(rows)
    )


def _joined(table: Table, examples: Sequence[Example]) -> list[Example]:
    """One example for each text that has rows with different labels."""
    keys, labels = [text_key(*example.texts) for example in examples], dict[str, set[str]]()
    for key, example in zip(keys, examples, strict=True):
        labels.setdefault(key, set()).update(example.labels)
    if all(len(own) < 2 for own in labels.values()):
        return list(examples)
    _log.info("%s: joined the rows of each text, which leaves %s", table.name, f"{len(labels):,}")
    return [
        example._replace(answer=tuple(sorted(labels.pop(key))))
        for key, example in zip(keys, examples, strict=True)
        if key in labels
    ]
