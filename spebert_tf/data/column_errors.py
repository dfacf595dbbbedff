"""Words a doubt about a table's columns, with the flags that end it."""

import shlex
from collections.abc import Iterator, Sequence

from spebert_tf.core.errors import SpebertError, excerpt, some
from spebert_tf.data.profiles import Profile, Role
from spebert_tf.settings.groups import TableSettings
from spebert_tf.tables.table import Table

_MOST_SHOWN = 12


def unclear(table: Table, problem: str, details: Sequence[str] = ()) -> SpebertError:
    listing = some((f"{i} {name!r}" for i, name in enumerate(table.columns, 1)), 30)
    first = f"{table.name}: {problem}. Read as {table.description}, its columns are {listing}."
    return SpebertError("\n  ".join([first, *details]))


def samples(columns: Sequence[Profile]) -> list[str]:
    """A line for each column, with what it holds and a few of its values."""
    lines = []
    for column in columns[:_MOST_SHOWN]:
        values = ", ".join(excerpt(value, 30) for value in list(dict.fromkeys(column.values))[:3])
        lines.append(f"{column.title} ({column.role}): {values}")
    return lines


def choices(
    table: Table, flag: str, candidates: Sequence[Profile], command: str, *, may_pair: bool
) -> Iterator[str]:
    """Each candidate for `flag`, and each way to combine them, after `command`."""
    names = [_reference(table, column) for column in candidates]

    def line(**flags: str) -> str:
        return "  " + " ".join([command, *_spelled(flags)]).strip()

    for sample, name in zip(samples(candidates), names, strict=False):
        yield from (sample, line(**{flag: name}))
    if flag == "text_column" and len(names) > 1:
        yield from ("Joined into one text:", line(text_column=",".join(names)))
    if flag == "label_column" and command and Role.NUMBER not in (c.role for c in candidates):
        yield from ("All of them, as several labels a row:", line(label_column=",".join(names)))
    if may_pair and len(names) > 1:
        yield from (
            "The first two as a pair:",
            line(text_column=names[0], text_pair_column=names[1]),
        )


def train_command(settings: TableSettings) -> str:
    given = {
        option.name: str(getattr(settings, option.name))
        for option in settings.options()
        if getattr(settings, option.name) != option.default
    }
    return " ".join(
        ["spebert train", shlex.quote(given.pop("train_file", "FILE")), *_spelled(given)]
    )


def _spelled(flags: dict[str, str]) -> list[str]:
    return [f"--{name}={shlex.quote(value)}" for name, value in flags.items()]


def _reference(table: Table, column: Profile) -> str:
    """What a flag calls a column by."""
    is_plain = column.name.isprintable() and "," not in column.name and column.key != "none"
    is_unique = column.name and table.columns.count(column.name) == 1
    return column.name if is_plain and is_unique else str(column.position + 1)
