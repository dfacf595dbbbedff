"""The last step of an export's graphs: the twin of trust/recalibration.py.

Its figures are one tensor of a fixed size. So they can be replaced in the graph's bytes, which the
small install can do without the `onnx` package. While they are zeros, the step changes nothing.
"""

import importlib.util
from pathlib import Path

import numpy as np

from spebert_tf.core.errors import SpebertError
from spebert_tf.models.onnx.runtime import GRAPH_FILE, head_file
from spebert_tf.models.stored.spec import HeadSpec, ModelSpec

_FIGURES = "recalibration.figures"  # [2, labels]: the scales and the shifts.
_BEFORE_FIGURES = _FIGURES.encode() + b"\x4a"  # A tensor's name, and then the tag of its data.


def write_into(folder: Path, spec: ModelSpec, *, default: str) -> None:
    """Makes an export's graphs give its heads' calibrated probabilities."""
    for head in filter(lambda head: head.labels, spec.heads):
        is_in_encoder = head.name == default and spec.sequences_of(head) == 1
        for name in (head_file(head.name), *[GRAPH_FILE] * is_in_encoder):
            graph = (folder / name).read_bytes()
            graph = graph if _BEFORE_FIGURES in graph else _with_step(graph, head)
            figures = np.zeros((2, len(head.labels)), "<f4")
            if fit := head.calibration and head.calibration.recalibration:
                figures[0], figures[1] = fit.scale, fit.shifts
            (folder / name).write_bytes(_filled(graph, figures.tobytes()))


def turned_off(graph: bytes, head: HeadSpec) -> bytes:
    """The graph that gives the head's raw outputs, to which its thresholds apply."""
    return _filled(graph, bytes(8 * len(head.labels))) if _BEFORE_FIGURES in graph else graph


def _filled(graph: bytes, figures: bytes) -> bytes:
    size_of_length = -(-len(figures).bit_length() // 7)  # Protobuf writes seven bits to a byte.
    start = graph.index(_BEFORE_FIGURES) + len(_BEFORE_FIGURES) + size_of_length
    return graph[:start] + figures + graph[start + len(figures) :]


def _with_step(graph: bytes, head: HeadSpec) -> bytes:
    if not importlib.util.find_spec("onnx"):
        raise SpebertError(
            "An earlier release made this export, and this install cannot put calibrated "
            "probabilities into its graph. Export the run again, or `pip install onnx`."
        )
    import onnx

    from spebert_tf.models.onnx import aspects
    from spebert_tf.models.onnx.graph import Graph

    g = Graph()
    shape: list[int | str] = ["examples", len(head.labels)]
    raw = g.input("raw", np.float32, shape)
    figures = g.input("figures", np.float32, [2, len(head.labels)])
    if head.question.exclusive:
        calibrated = g.Softmax(g.Log(g.Max(raw, 1e-38)) * figures[0] + figures[1])
    elif head.question.by_topic:
        logits = aspects.logits_of(head.question, raw)
        calibrated = aspects.activated(head.question, logits * figures[0] + figures[1])
    else:
        logits = g.Log(g.Max(raw, 1e-30)) - g.Log(g.Max(g.Sub(1.0, raw), 1e-8))
        calibrated = g.Sigmoid(logits * figures[0] + figures[1])
    outputs = {"out": (g.Where(figures[0] > 0.0, calibrated, raw), shape)}
    step = onnx.load_from_string(g.serialized(outputs)).graph
    step = onnx.compose.add_prefix_graph(step, "recalibration.")
    step.node[-1].output[0] = "probabilities"

    model = onnx.load_from_string(graph)
    (last,) = (node for node in model.graph.node if "probabilities" in node.output)
    last.output[0] = "recalibration.raw"
    model.graph.node.extend(step.node)
    zeros = onnx.numpy_helper.from_array(np.zeros((2, len(head.labels)), np.float32), _FIGURES)
    model.graph.initializer.extend([*step.initializer, zeros])
    return bytes(model.SerializeToString())
