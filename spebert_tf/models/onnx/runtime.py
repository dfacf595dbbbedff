"""How the graphs are named, opened and fed."""

import itertools
import os
import urllib.parse
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from spebert_tf.core.processes import usable_cores
from spebert_tf.text.features import Tokens

# ONNX Runtime reports to Microsoft by default, from a thread that hangs a forked child at exit.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
import onnxruntime

GRAPH_FILE = "model.onnx"
INPUTS = ("input_ids", "attention_mask", "token_type_ids")


def head_file(name: str) -> str:
    """A question may have any name, such as "billing/refunds"."""
    safe = (c if c.isalnum() else urllib.parse.quote(c, safe="") for c in name)
    return f"head_{''.join(safe)}.onnx"


def thread_count() -> int:
    """Dask, Ray and joblib give each worker its share of the cores in `OMP_NUM_THREADS`."""
    stated = os.environ.get("OMP_NUM_THREADS", "")
    cores = usable_cores()
    return min(int(stated) if stated.isdecimal() else 0, cores) or cores


def open_session(graph: Path | bytes, threads: int, data: Mapping[str, bytes] | None = None) -> Any:
    """`data` has the content of the files that hold the graph's large tensors, by their names.

    Without it the session maps those files into memory, so they must never change in place.
    """
    options = onnxruntime.SessionOptions()
    if data:
        options.add_external_initializers_from_files_in_memory(
            list(data), list(data.values()), list(map(len, data.values()))
        )
    options.intra_op_num_threads = threads
    options.enable_mem_pattern = threads > 1  # A plan for each shape pays only for small batches.
    # Threads stay awake from one text to the next, but soon give their cores back.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "1000")
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def padded(sequences: Sequence[Tokens]) -> dict[str, np.ndarray]:
    """The graph's inputs."""
    width = max(len(tokens.input_ids) for tokens in sequences)
    rows = []
    for ids, segments, _ in sequences:
        padding = [0] * (width - len(ids))
        rows.append([[*ids, *padding], [1] * len(ids) + padding, [*segments, *padding]])
    return dict(zip(INPUTS, np.array(list(zip(*rows, strict=True)), np.int64), strict=True))


def padded_texts(sequences: Sequence[Sequence[int]]) -> dict[str, np.ndarray]:
    """The same from ids alone, for sequences of one text. It is faster on many of them."""
    lengths = np.array(list(map(len, sequences)))
    mask = np.arange(lengths.max()) < lengths[:, None]
    ids, segments = np.zeros((2, *mask.shape), np.int64)
    ids[mask] = np.fromiter(itertools.chain.from_iterable(sequences), np.int64)
    return dict(zip(INPUTS, (ids, mask.astype(np.int64), segments), strict=True))
