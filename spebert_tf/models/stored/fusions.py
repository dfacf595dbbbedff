"""What a description says about a fusion, whether it is built in or a user's own Keras layer.

A folder only names a user's layer. Its code is imported from a name that the user gives, and never
from one that was read from a file.
"""

import ast
import dataclasses
import importlib
import inspect
import os
import sys
import textwrap
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Self

from spebert_tf.core import files
from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.options import ClassName

Shapes = dict[str, tuple[int, ...]]
_LIBRARIES = ("tf_keras", "spebert_tf")  # Their layers are told apart by name alone.


class BuiltIn(NamedTuple):
    width: int = 1  # Of its output, in embeddings.
    weights: Callable[[int], Shapes] = lambda size: {}  # For embeddings of this size.


BUILT_IN = {
    "none": BuiltIn(),
    "mean": BuiltIn(),
    "concat": BuiltIn(width=2),
    "wmean": BuiltIn(weights=lambda size: {"gate.weight": (1, 2 * size), "gate.bias": (1,)}),
    "parts_only": BuiltIn(),
}


@dataclasses.dataclass(frozen=True)
class OwnLayer:
    """A user's fusion.

    Attributes:
        checksum: of its code.
        size: of its output. This and `shapes` are known once a Keras model has built it.
        shapes: of its weights, in Keras's order.
        kind: the class, once the user has named it. It is never stored.
    """

    checksum: str
    size: int = dataclasses.field(default=0, compare=False)
    shapes: tuple[tuple[int, ...], ...] = dataclasses.field(default=(), compare=False)
    kind: type | None = dataclasses.field(default=None, compare=False)

    @classmethod
    def named(cls, name: str) -> Self:
        """Imports the layer, so `name` must be the user's own word."""
        keras = importlib.import_module("tf_keras")
        kind = name.kind if isinstance(name, ClassName) else _imported(name)
        if not (isinstance(kind, type) and issubclass(kind, keras.layers.Layer)):
            raise SpebertError(
                f"--fusion={name} is not a subclass of tf_keras.layers.Layer. Write it with "
                "`import tf_keras`, since `keras` and `tf.keras` are Keras 3."
            )
        package = kind.__module__.partition(".")[0]
        code = [] if package in _LIBRARIES else list(_code_of(kind, package, set()))
        return cls(files.fingerprint([kind.__name__, code]), kind=kind)

    @property
    def weights(self) -> Shapes:
        return {f"fusion.{index}": shape for index, shape in enumerate(self.shapes)}

    def to_json(self) -> dict[str, Any]:
        return {"checksum": self.checksum, "size": self.size, "shapes": self.shapes}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(stored["checksum"], stored["size"], tuple(map(tuple, stored["shapes"])))


def unnamed(name: str) -> SpebertError:
    return SpebertError(
        f"This model fuses with the layer {name}, and a folder never makes spebert import code. If "
        f"you trust that code, name it again: --fusion={name}, or in Python fusion={name!r}."
    )


def _imported(name: str) -> object:
    module, _, attribute = name.partition(":")
    sys.path.append(here := os.getcwd())  # Last, so that it hides no installed module.
    try:
        importlib.invalidate_caches()
        found: object = importlib.import_module(module)
        for step in attribute.split("."):
            found = getattr(found, step)
    except Exception as error:
        raise SpebertError(
            f"Cannot import --fusion={name} ({type(error).__name__}: {error}). Its module must be "
            "installed, in the working folder, or on PYTHONPATH."
        ) from error
    finally:
        del sys.path[len(sys.path) - 1 - sys.path[::-1].index(here)]
    return found


def _code_of(thing: object, package: str, seen: set[int]) -> Iterator[str]:
    """A class's methods, and the functions, classes and constants of its package that they use.

    So comments, layout and the rest of a file or notebook can change freely.
    """
    thing = getattr(thing, "__func__", None) or getattr(thing, "fget", None) or thing
    if isinstance(thing, bool | int | float | str):
        yield repr(thing)
    elif isinstance(thing, tuple | list | dict):
        for item in thing.items() if isinstance(thing, dict) else thing:
            yield from _code_of(item, package, seen)
    elif id(thing) in seen or str(getattr(thing, "__module__", "")).partition(".")[0] != package:
        return
    elif isinstance(thing, type):
        seen.add(id(thing))
        members = (v for k, v in sorted(vars(thing).items()) if callable(v) or k[:2] != "__")
        yield from (base.__name__ for base in thing.__bases__)
        yield from _code_of([*thing.__bases__, *members], package, seen)
    elif inspect.isfunction(function := inspect.unwrap(thing)):  # type: ignore[arg-type]
        seen.add(id(thing))
        try:
            tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
        except (OSError, SyntaxError):  # It was typed at a prompt, or is a lambda in a line.
            yield function.__code__.co_code.hex()
            yield from _code_of(function.__code__.co_consts, package, seen)
            yield from function.__code__.co_names
            return
        yield ast.unparse(tree)
        scope = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
        read = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
        read -= {*function.__code__.co_varnames, *function.__code__.co_cellvars}
        yield from _code_of([scope[name] for name in sorted(read & scope.keys())], package, seen)
