"""Derives a command's absl flags from its settings class, and parses them into one."""

import textwrap
from collections.abc import Sequence
from typing import Any, TypeVar

from absl import flags

from spebert_tf.core.errors import SpebertError, suggestion
from spebert_tf.core.settings.options import Options

_O = TypeVar("_O", bound=Options)
_DEFINERS: dict[type, Any] = {
    str: flags.DEFINE_string,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    bool: flags.DEFINE_boolean,
}
# These take a comma list. Given twice, they add to it, where another flag keeps the last value.
_LISTS = {
    "label_column", "text_column", "text_pair_column", "keep_columns", "missing_values",
    "skip_rows", "labels", "by",
}  # fmt: skip
_ALIASES = {"task_name": "task"}  # google-research/bert's name.


def parse(kind: type[_O], arguments: Sequence[str]) -> tuple[_O, list[str]]:
    """Returns the settings and the arguments that are not flags."""
    # A registry of our own, because TensorFlow's libraries define flags in the global one.
    values = flags.FlagValues()
    values.set_gnu_getopt(True)
    for option in kind.options():
        (flags.DEFINE_multi_string if option.name in _LISTS else _DEFINERS[option.kind])(
            option.name, option.default, option.rules.help, flag_values=values, module_name=__name__
        )
    for alias, name in _ALIASES.items():
        if name in values:
            flags.DEFINE_alias(alias, name, flag_values=values, module_name=__name__)
    try:
        _, *rest = values(["spebert", *arguments])
    except flags.UnrecognizedFlagError as error:
        hint = suggestion(error.flagname, list(values), "--")
        raise SpebertError(
            f"There is no flag --{error.flagname}.{hint} --help lists the flags."
        ) from None
    except flags.Error as error:
        raise SpebertError(f"{error}. --help lists the flags.") from None
    defined = (values[option.name] for option in kind.options())
    given = {flag.name: flag.value for flag in defined if flag.present}
    given |= {name: ",".join(dict.fromkeys(given[name])) for name in _LISTS & given.keys()}
    return kind(**given), rest


def describe(kind: type[Options]) -> str:
    lines = []
    for name, value_type, default, rules in kind.options():
        if name in kind.UNUSED:
            continue
        value = "|".join(rules.choices) or {str: "TEXT", int: "N", float: "X"}.get(value_type)
        lines.append(f"  --[no]{name}" if value_type is bool else f"  --{name}={value}")
        shown = "" if default is None or default is False else f" Default: {default}."
        lines += textwrap.wrap(
            rules.help + shown, 96, initial_indent=" " * 6, subsequent_indent=" " * 6
        )
    return "\n".join(lines)
