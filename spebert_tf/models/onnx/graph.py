"""Writes ONNX nodes as expressions: `g.Softmax(q @ k + bias)`."""

import functools
import hashlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import external_data_helper, helper, numpy_helper

_OPSETS = {"": 20, "com.microsoft": 1}
_IR_VERSION = 9
_RUNTIME_OPERATORS = {"FusedMatMul", "MatMulIntegerToFloat"}  # ONNX Runtime's own.
_LARGE_BYTES = 2**16
_ALIGNMENT = 64
GraphOutputs = Mapping[
    str, tuple["Value", Sequence[int | str]]
]  # Float tensors, with their shapes.


def _operator(name: str) -> Callable[["Value", Any], "Value"]:
    return lambda self, other: self.graph.node(name, self, other)


class Value:
    """A tensor of a graph. Python's numbers and lists become float32 or int64 constants."""

    def __init__(self, graph: "Graph", name: str) -> None:
        self.graph = graph
        self.name = name

    __add__ = _operator("Add")
    __sub__ = _operator("Sub")
    __mul__ = _operator("Mul")
    __truediv__ = _operator("Div")
    __mod__ = _operator("Mod")
    __matmul__ = _operator("MatMul")
    __lt__ = _operator("Less")
    __gt__ = _operator("Greater")
    __ge__ = _operator("GreaterOrEqual")
    __and__ = _operator("And")
    __getitem__ = _operator("Gather")

    def reshape(self, *shape: int) -> "Value":
        return self.graph.node("Reshape", self, shape)

    def expand(self, *axes: int) -> "Value":
        return self.graph.node("Unsqueeze", self, axes)

    def sum(self, axis: int, *, keep: bool = False) -> "Value":
        return self.graph.node("ReduceSum", self, [axis], keepdims=keep)

    def astype(self, dtype: type) -> "Value":
        return self.graph.node("Cast", self, to=helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))


class Graph:
    """An expression or a constant that is written twice is stored once."""

    def __init__(self) -> None:
        self._nodes: list[Any] = []
        self._constants: dict[str, np.ndarray] = {}
        self._inputs: list[Any] = []
        self._names: dict[object, str] = {}

    def __getattr__(self, operator: str) -> Callable[..., Value]:
        return functools.partial(self.node, operator)

    def input(self, name: str, dtype: type, shape: Sequence[int | str]) -> Value:
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
        self._inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return Value(self, name)

    def constant(self, value: Any) -> Value:
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        key = (array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest())
        name = self._names.setdefault(key, f"constant_{len(self._constants)}")
        self._constants[name] = array
        return Value(self, name)

    def node(self, operator: str, *inputs: Any, **attributes: Any) -> Value:
        """None stands for an optional input that is left out."""
        names = [
            "" if x is None else (x if isinstance(x, Value) else self.constant(x)).name
            for x in inputs
        ]
        while not names[-1]:  # ONNX Runtime's optimiser crashes on an empty name at the end.
            names.pop()
        key = (operator, *names, *attributes.items())
        if key in self._names:
            return Value(self, self._names[key])
        name = self._names[key] = f"{operator}_{len(self._nodes)}"
        domain = "com.microsoft" if operator in _RUNTIME_OPERATORS else ""
        self._nodes.append(
            helper.make_node(operator, names, [name], name, domain=domain, **attributes)
        )
        return Value(self, name)

    def unique(self, x: Value) -> tuple[Value, Value]:
        """A vector's distinct values, and how often it has each."""
        values = self.node("Unique", x)
        node = next(node for node in self._nodes if node.name == values.name)
        node.output[1:] = [f"{values.name}_{part}" for part in ("indices", "inverse", "counts")]
        return values, Value(self, node.output[-1])

    def save(self, path: Path, outputs: GraphOutputs) -> None:
        """Writes what these outputs need. Large tensors go to `<path>.data`, which has no limit of
        2 GB, and which the processes that load it share.
        """
        path.write_bytes(self.serialized(outputs, data_file(path)))

    def serialized(self, outputs: GraphOutputs, data: Path | None = None) -> bytes:
        """With `data`, large tensors are written to that file."""
        nodes = [helper.make_node("Identity", [x.name], [name]) for name, (x, _) in outputs.items()]
        needed = {node.input[0] for node in nodes}
        for node in reversed(self._nodes):
            if node.output[0] in needed:
                nodes.append(node)
                needed.update(node.input)
        constants = {name: value for name, value in self._constants.items() if name in needed}
        graph = helper.make_graph(
            nodes[::-1],
            "spebert_tf",
            self._inputs,
            [
                helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
                for name, (_, shape) in outputs.items()
            ],
            _stored(constants, data) if data else _inline(constants),
        )
        opsets = [helper.make_opsetid(domain, version) for domain, version in _OPSETS.items()]
        model = helper.make_model(
            graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="spebert_tf"
        )
        return bytes(model.SerializeToString())


def data_file(path: Path) -> Path:
    return path.with_name(f"{path.name}.data")


def _inline(constants: Mapping[str, np.ndarray]) -> list[Any]:
    return [numpy_helper.from_array(array, name) for name, array in constants.items()]


def _stored(constants: Mapping[str, np.ndarray], path: Path) -> list[Any]:
    tensors = []
    with path.open("wb") as file:
        for name, array in constants.items():
            tensors.append(tensor := numpy_helper.from_array(array, name))
            if array.nbytes >= _LARGE_BYTES:
                file.write(bytes(-file.tell() % _ALIGNMENT))
                external_data_helper.set_external_data(tensor, path.name, file.tell(), array.nbytes)
                file.write(tensor.raw_data)
                tensor.ClearField("raw_data")
    if not path.stat().st_size:
        path.unlink()
    return tensors
