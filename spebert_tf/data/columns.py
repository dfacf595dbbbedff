"""Decides which of a table's columns hold the text, the second text and the target."""

import dataclasses
import logging
from collections.abc import Sequence

from spebert_tf.core.errors import SpebertError, excerpt, some, suggestion
from spebert_tf.data.layout import FileLayout
from spebert_tf.data.profiles import Profile, Role, are_dates, are_numbers, holds_label_sets
from spebert_tf.settings.groups import TableSettings
from spebert_tf.tables import headers
from spebert_tf.tables.cells import clean_text, parse_number
from spebert_tf.tables.rows import Row, cell_text
from spebert_tf.tables.table import Table
from spebert_tf.targets.base import Target
from spebert_tf.targets.cells import label_spelling
from spebert_tf.targets.label_set import LabelSet
from spebert_tf.targets.match import Match
from spebert_tf.targets.number import Number

_log = logging.getLogger(__name__)
TextColumns = tuple[tuple[str, ...], ...]  # For each text, the names of the columns that it joins.


@dataclasses.dataclass(frozen=True)
class Columns:
    """Positions from 0. Each of the one or two texts may join several columns."""

    texts: tuple[tuple[int, ...], ...]
    targets: tuple[int, ...] = ()  # Several are a column for each label.
    separator: str | None = None  # Of several labels in a cell.

    def texts_of(self, row: Row) -> tuple[str, ...]:
        return tuple(
            clean_text(" ".join(filter(None, (cell_text(row.values[i]).strip() for i in joined))))
            for joined in self.texts
        )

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
        return ", ".join(roles)


@dataclasses.dataclass(frozen=True)
class Schema:
    """What the caller needs from a table."""

    pair: bool | None = None  # None: a pair if the columns say so.
    target: type[Target] | None = None
    label_column: str | None = None
    target_optional: bool = False
    trained_on: TextColumns = ()  # Preferred to the usual names.
    layout: FileLayout | None = None  # Training's.
    separator: str | None = None


def find_columns(table: Table, settings: TableSettings, schema: Schema) -> Columns:
    """Goes by the flags, training's columns, the usual names, and last by unmistakable content."""
    if not table.columns or (schema.target and not schema.target_optional and not table.sample()):
        raise SpebertError(f"{table.name} has no rows.")
    if schema.target is Match:
        schema = dataclasses.replace(schema, target=None, label_column=None)
    layout = schema.layout
    no_pair = schema.pair is False or (settings.text_pair_column or "").lower() == "none"
    text = given_columns(table, "text_column", settings.text_column)
    pair = () if no_pair else given_columns(table, "text_pair_column", settings.text_pair_column)
    if not (text or pair):
        trained_on = schema.trained_on or (layout.text_names if layout else ())
        text, pair = _as_trained(table, trained_on, no_pair)
    in_place = layout is not None and _is_laid_out(table, layout)
    if layout and in_place and not (text or pair):
        text, pair, *_ = [*map(tuple, layout.text_positions), ()]
        pair = () if no_pair else pair
    try:
        target = given_columns(table, "label_column", schema.label_column)
    except SpebertError:
        if not schema.target_optional:
            raise
        target, schema = (), dataclasses.replace(schema, target=None)
    if layout and schema.target and not target:
        target = tuple(layout.label_positions) if in_place else _labels_as_trained(table, layout)
        target = () if set(target) & {*text, *pair} else target
    takes_several = schema.target is LabelSet or (layout and len(layout.label_positions) > 1)
    if (len(target) > 1 and not takes_several) or set(target) & {*text, *pair}:
        raise _unclear(table, "--label_column must name one column that is not a text's")

    def usual(flag: str, names: Sequence[str]) -> tuple[int, ...]:
        return _by_name(table, flag, names, taken={*text, *pair, *target})

    if not pair and not no_pair and (schema.pair or not text):
        pair = usual("text_pair_column", headers.PAIR_NAMES)
    if schema.pair and not pair:
        pair = usual("text_pair_column", headers.ANSWER_NAMES[:4])
    text = text or (pair and usual("text_column", headers.FIRST_TEXT_NAMES))
    text = text or usual("text_column", headers.TEXT_NAMES)
    if schema.target and not target:
        order = (headers.LABEL_NAMES, headers.SCORE_NAMES)[:: -1 if schema.target is Number else 1]
        target = usual("label_column", order[0]) or usual("label_column", order[1])
    if schema.target is LabelSet and not target:
        target = usual("label_column", headers.LABEL_SET_NAMES)

    needs_target = schema.target is not None and not schema.target_optional
    if not text or (schema.pair and not pair) or (schema.target and not target):
        gold = {i for i, name in enumerate(table.columns) if layout and name in layout.label_names}
        prose, short = _by_content(table, taken={*text, *pair, *target, *gold})
        missing = (not text) + bool(schema.pair and not pair)
        if missing and len(prose) != missing and len(prose) + len(short) == missing:
            prose, short = sorted(prose + short), []  # Nothing else is left to be the text.
        if missing and len(prose) != missing:
            flag = "--text_column and --text_pair_column" if schema.pair else "--text_column"
            raise _unclear(table, f"cannot tell where the text is. Pass {flag}")
        _check_guess(table, prose[:missing])
        text = text or (prose.pop(0),)
        pair = pair or ((prose.pop(0),) if schema.pair else ())
        if schema.target and not target:
            # Nothing says that a stray column of a test file is its label, unless none has a name.
            candidates = (short or prose) if needs_target else ([] if table.has_header else short)
            target = tuple(candidates) if len(candidates) == 1 else ()
    if schema.target and needs_target and not target:
        raise _unclear(table, f"cannot tell where the {schema.target.noun} is. Pass --label_column")
    separator = schema.separator
    if schema.target is LabelSet and target and not separator:
        cells = [cell_text(row.values[target[0]]).strip() for row in table.sample()]
        separator = layout.label_separator if layout else None
        if not (separator and any(separator in cell for cell in cells)):
            separator = holds_label_sets(list(filter(None, cells)), "") or separator
    return Columns((text, pair) if pair else (text,), target, separator)


def _is_laid_out(table: Table, layout: FileLayout) -> bool:
    """Whether a table without names to go by has its texts where training had them."""
    if table.has_header or len(table.columns) != layout.width:
        return False
    prose, _ = _by_content(table, taken=set())
    return not prose or any(i in prose for joined in layout.text_positions for i in joined)


def _labels_as_trained(table: Table, layout: FileLayout) -> tuple[int, ...]:
    keys = [headers.name_key(name) for name in table.columns]
    names = [headers.name_key(name) for name in layout.label_names]
    missing = [n for n, key in zip(layout.label_names, names, strict=True) if keys.count(key) != 1]
    if missing and len(missing) < len(names):
        raise _unclear(table, f"it needs one column each for {some(map(excerpt, missing))}")
    return () if missing else tuple(map(keys.index, names))


def given_columns(table: Table, flag: str, value: str | None) -> tuple[int, ...]:
    if not value:
        return ()
    keys = [headers.name_key(name) for name in table.columns]
    positions = []
    for name in [value] if value in table.columns else value.split(","):
        matches = [i for i, column in enumerate(table.columns) if column == name]
        matches = matches or [i for i, key in enumerate(keys) if key == headers.name_key(name)]
        if not matches and name.strip().isdecimal() and 1 <= int(name) <= len(keys):
            matches = [int(name) - 1]
        if len(matches) != 1:
            problem = "names several columns" if matches else "is not a column"
            hint = "" if matches else suggestion(name, table.columns)
            raise _unclear(table, f"--{flag}={name} {problem}.{hint} Give a name or a position")
        positions += matches
    return tuple(positions)


def _as_trained(
    table: Table, names: Sequence[Sequence[str]], no_pair: bool
) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """The columns of the text and of the second text, if the table has those of training."""
    keys = [headers.name_key(name) for name in table.columns]
    wanted = [[headers.name_key(name) for name in joined] for joined in names]
    if names and all(keys.count(key) == 1 for joined in wanted for key in joined):
        text, pair, *_ = [*(tuple(map(keys.index, joined)) for joined in wanted), (), ()]
        return ((), ()) if pair and no_pair else (text, pair)
    if joined := next((joined for joined in names if len(joined) > 1), None):
        _log.warning(
            "Training joined the columns %s, which %s does not all have",
            some(map(repr, joined)),
            table.name,
        )
    return (), ()


def _by_name(table: Table, flag: str, names: Sequence[str], taken: set[int]) -> tuple[int, ...]:
    """The one column with a usual name. The first of `names` outranks the rest."""
    keys = {i: headers.name_key(name) for i, name in enumerate(table.columns) if i not in taken}
    matches = [i for i, key in keys.items() if key == names[0]]
    matches = matches or [i for i, key in keys.items() if key in names]
    if len(matches) > 1:
        rivals = " or ".join(repr(table.columns[i]) for i in matches)
        raise _unclear(table, f"either of {rivals} could be meant. Pass --{flag}")
    return tuple(matches)


def _by_content(table: Table, taken: set[int]) -> tuple[list[int], list[int]]:
    """Sorts the free columns into those of prose, and those of numbers or repeated values."""
    rows = table.sample()
    prose: list[int] = []
    short: list[int] = []
    for index, name in enumerate(table.columns):
        values = [text for row in rows if (text := cell_text(row.values[index]).strip())]
        empty = not values and len(table.columns) > 1
        if index in taken or empty or headers.name_key(name) in headers.ID_NAMES:
            continue
        numbers = [parse_number(value) for value in values]
        if len(values) > 5 and any(numbers == list(range(s, s + len(values))) for s in (0, 1)):
            continue  # Row numbers.
        repeats = len({label_spelling(v).casefold() for v in values}) * 2 <= len(values)
        wordy = sum(len(v.split()) > 2 or (len(v) > 5 and not v.isascii()) for v in values)
        is_short = None not in numbers or (
            wordy * 2 < len(values) and (repeats or len(values) < 10)
        )
        (short if is_short else prose).append(index)
    return prose, short


def _check_guess(table: Table, positions: Sequence[int]) -> None:
    """A table whose text is missing must not have its dates or codes read in its place."""
    rows = table.sample() if positions and len(table.columns) > 1 else []
    for position in positions:
        values = [text for row in rows if (text := cell_text(row.values[position]).strip())]
        if are_numbers(values) or are_dates(values):
            held = Role.NUMBER if are_numbers(values) else Role.DATE
            problem = f"cannot tell where the text is: column {position + 1} holds {held}"
            raise _unclear(table, f"{problem}. Add the text, or pass --text_column")
        # A model may well be for addresses or product codes, so these only get a warning.
        if Profile(position, "", values, filled=1.0).role() == Role.ID:
            _log.warning(
                "%s: column %d is read as the text, but looks like ids. Check --text_column",
                table.name, position + 1,
            )  # fmt: skip


def _unclear(table: Table, problem: str) -> SpebertError:
    listing = some((f"{i} {name!r}" for i, name in enumerate(table.columns, 1)), 30)
    return SpebertError(
        f"{table.name}: {problem}. Read as {table.description}, its columns are {listing}."
    )
