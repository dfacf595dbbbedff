"""How a setting is declared, so that one line gives its flag, its help and its checks."""

import dataclasses
import math
import os
import typing
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeVar

from spebert_tf.core.errors import SpebertError, suggestion

_T = TypeVar("_T")
PATH_ENDINGS = ("_file", "_dir", "parses", "part_rules")  # Of the names of settings.


class Rules(NamedTuple):
    help: str
    choices: tuple[str, ...]
    low: float
    high: float
    affects_result: bool
    in_every_name: bool


def option(
    default: _T,
    help: str,
    *,
    choices: tuple[str, ...] = (),
    low: float = -math.inf,
    high: float = math.inf,
    affects_result: bool = True,
    in_every_name: bool = True,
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
        in_every_name: False leaves the default out of the hash that names a run's folder. Every
            new setting needs it, or the runs that users have stored would not be found again.
    """
    rules = Rules(help, choices, low, high, affects_result, in_every_name)
    return dataclasses.field(default=default, metadata={"rules": rules})


class Option(NamedTuple):
    name: str
    kind: type
    default: Any
    rules: Rules


@dataclasses.dataclass(frozen=True, kw_only=True)
class Options:
    """A frozen set of settings that checks its own values."""

    @classmethod
    def options(cls) -> Iterator[Option]:
        for field in dataclasses.fields(cls):
            kind = (typing.get_args(field.type) or (field.type,))[0]
            yield Option(
                field.name, typing.cast(type, kind), field.default, field.metadata["rules"]
            )

    def __post_init__(self) -> None:
        for declared in self.options():
            value = getattr(self, declared.name)
            if value is not None or declared.default is not None:
                object.__setattr__(self, declared.name, _checked(declared, value))


def _checked(declared: Option, value: Any) -> Any:
    name, kind, _, rules = declared
    if isinstance(value, os.PathLike):
        value = os.fspath(value)
    elif type(value) is int and kind in (float, str):
        value = kind(value)
    if not isinstance(value, kind):
        raise SpebertError(f"--{name} must be of type {kind.__name__}, not {value!r}.")
    if isinstance(value, str) and name.endswith(PATH_ENDINGS):
        value = os.path.expanduser(value)  # A shell leaves the ~ of --flag=~/path alone.
    if rules.choices and value not in rules.choices:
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
