"""How a setting is declared, so that one line gives its flag, its help and its checks."""

import dataclasses
import math
import os
import re
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

from spebert_tf.core.errors import SpebertError, suggestion

_T = TypeVar("_T")
PATH_ENDINGS = ("_file", "_dir", "parses", "part_rules")  # Of the names of settings.
A_CLASS = "MODULE:CLASS"  # Among `choices`, it stands for any class, or such a name of one.


class ClassName(str):
    """A class that was given in Python, as the name under which it is shown and stored."""

    kind: type


def is_class_name(value: str) -> bool:
    return bool(re.fullmatch(r"\w+(\.\w+)*:\w+(\.[\w<>]+)*", value))


def name_of(value: str | type) -> str:
    if isinstance(value, str):
        return value
    if not isinstance(value, type):
        raise SpebertError(f"--fusion takes a class or its name, not a {type(value).__name__}.")
    name = ClassName(f"{value.__module__}:{value.__qualname__}")
    name.kind = value
    return name


class OptionRules(NamedTuple):
    help: str
    choices: tuple[str, ...]
    low: float
    high: float
    affects_result: bool


def option(
    default: _T,
    help: str,
    *,
    choices: tuple[str, ...] = (),
    low: float = -math.inf,
    high: float = math.inf,
    affects_result: bool = True,
) -> _T:
    """Declares a field of an `Options` class.

    Args:
        default: the value when none is given. None means that it is worked out from the rest.
        help: the flag's help text.
        choices: the allowed values, if they are few.
        low: the least value of a number.
        high: the greatest value of a number.
        affects_result: False for a setting that may change between the starts of one run. Paths
            are such settings, because runs are compared by the checksums of what the paths hold.
    """
    rules = OptionRules(help, choices, low, high, affects_result)
    return dataclasses.field(default=default, metadata={"rules": rules})


class Option(NamedTuple):
    name: str
    kind: type
    default: Any
    rules: OptionRules


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """A frozen set of settings that checks its own values.

    A new setting that affects results needs a line in `released.ASSUMED`.
    """

    UNUSED: ClassVar[tuple[str, ...]] = ()  # Inherited settings that --help leaves out.
    # The names that the caller spelled out. Not a field, but `dataclasses.replace` carries it.
    given: dataclasses.InitVar[frozenset[str] | None] = None

    def __new__(cls, **values: Any) -> Self:
        made = super().__new__(cls)
        object.__setattr__(made, "given", frozenset(k for k, v in values.items() if v is not None))
        return made

    @classmethod
    def options(cls) -> Iterator[Option]:
        for field in dataclasses.fields(cls):
            kind = (typing.get_args(field.type) or (field.type,))[0]
            yield Option(
                field.name, typing.cast(type, kind), field.default, field.metadata["rules"]
            )

    @classmethod
    def decisive(cls) -> list[str]:
        """The names of the settings that affect the result."""
        return [declared.name for declared in cls.options() if declared.rules.affects_result]

    @property
    def spelled_out(self) -> frozenset[str]:
        """The settings that were given, even with their default value."""
        return frozenset(vars(self)["given"])

    def asked(self) -> frozenset[str]:
        """Those, and any that `dataclasses.replace` has changed since."""
        changed = (o.name for o in self.options() if getattr(self, o.name) != o.default)
        return self.spelled_out.union(changed)

    def input_paths(self) -> list[Path]:
        """The files that the settings name, but for those that are to be written."""
        written = ("output_file", "report_file", "sample_file")
        named = (
            o.name for o in self.options() if o.name.endswith("_file") and o.name not in written
        )
        return [Path(value) for name in named if (value := getattr(self, name))]

    def __post_init__(self, given: frozenset[str] | None) -> None:
        if given is not None:
            object.__setattr__(self, "given", given)
        for declared in self.options():
            value = getattr(self, declared.name)
            if value is not None or declared.default is not None:
                object.__setattr__(self, declared.name, _checked(declared, value))
        self.check()

    def check(self) -> None:
        """Refuses settings that do not go together."""


def _checked(declared: Option, value: Any) -> Any:
    name, kind, _, rules = declared
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    elif type(value) is int and kind in (float, str):
        value = kind(value)
    elif A_CLASS in rules.choices and value is not None:
        value = name_of(value)
    if not isinstance(value, kind):
        is_plain = isinstance(value, str | int | float | None)  # Data must not reach a log.
        shown = f"{value!r:.60}" if is_plain else f"a {type(value).__name__}"
        raise SpebertError(f"--{name} must be of type {kind.__name__}, not {shown}.")
    if isinstance(value, str) and name.endswith(PATH_ENDINGS):
        value = os.path.expanduser(value)  # A shell leaves the ~ of --flag=~/path alone.
    is_choice = value in rules.choices or (A_CLASS in rules.choices and is_class_name(str(value)))
    if rules.choices and not is_choice:
        raise SpebertError(
            f"--{name}={value} is not one of {', '.join(rules.choices)}."
            + suggestion(str(value), rules.choices)
        )
    if isinstance(value, int | float) and not (
        math.isfinite(value) and rules.low <= value <= rules.high
    ):
        most = f" and at most {rules.high:g}" if rules.high < math.inf else ""
        raise SpebertError(f"--{name}={value} must be at least {rules.low:g}{most}.")
    return value
