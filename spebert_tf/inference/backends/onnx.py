"""Runs an ONNX export, without TensorFlow."""

import concurrent.futures
import ctypes
import os
import threading
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

from spebert_tf.core import files
from spebert_tf.core.children import usable_cores
from spebert_tf.hub.stored import MODEL_FILE
from spebert_tf.model_folder.spec import ModelSpec
from spebert_tf.text.batches import Embeddings, by_length
from spebert_tf.text.features import Tokens

FORMAT_VERSION = 1
DESCRIPTION_FILE = "export.json"
GRAPH_FILE = "model.onnx"
INPUTS = ("input_ids", "attention_mask", "token_type_ids")
_OUTPUTS = ("vectors", "gate_weight", "part_mask")
_TOKENS_IN_A_BATCH = 256  # Their activations stay in a core's cache.


def head_file(name: str) -> str:
    return f"head_{name}.onnx"


def thread_count() -> int:
    """Dask, Ray and joblib give each worker its share of the cores in `OMP_NUM_THREADS`."""
    stated = os.environ.get("OMP_NUM_THREADS", "")
    return min(int(stated) if stated.isdecimal() else 0, usable_cores()) or usable_cores()


def open_session(path: Path, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.enable_mem_pattern = threads > 1  # A plan for each shape pays only for small batches.
    # Threads stay awake from one text to the next, but soon give their cores back.
    options.add_session_config_entry("session.intra_op.spin_duration_us", "1000")
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def padded(sequences: Sequence[Tokens]) -> dict[str, np.ndarray]:
    """The graph's inputs."""
    width = max(len(tokens.input_ids) for tokens in sequences)
    rows = []
    for ids, segments, _ in sequences:
        padding = [0] * (width - len(ids))
        rows.append([[*ids, *padding], [1] * len(ids) + padding, [*segments, *padding]])
    return dict(zip(INPUTS, np.array(list(zip(*rows, strict=True)), np.int64), strict=True))


class OnnxBackend:
    """Gives each core a batch of its own, so that none waits for another between operators.

    Only where there are too few batches for that do the cores share one, in a second session.
    """

    def __init__(self, folder: Path, spec: ModelSpec, batch_size: int | None) -> None:
        quantize = files.read_versioned(folder / DESCRIPTION_FILE, FORMAT_VERSION).get("quantize")
        self.dtype = "int8" if quantize == "int8" else "float32"
        self.fingerprint = files.file_sha256(folder / MODEL_FILE)  # It lists the graphs' checksums.
        self._no_mask = np.zeros(spec.max_seq_length, np.float32)
        self._batch_size = batch_size
        self._threads = thread_count()
        self._one_core = self._all_cores = open_session(folder / GRAPH_FILE, 1)
        if self._threads > 1:
            self._all_cores = open_session(folder / GRAPH_FILE, self._threads)
        self._heads = {h.name: open_session(folder / head_file(h.name), 1) for h in spec.heads}
        self._outputs = [x.name for x in self._one_core.get_outputs() if x.name in _OUTPUTS]
        self._callers: set[int] = set()
        _BACKENDS.add(self)

    def embed(self, sequences: Sequence[Tokens]) -> Embeddings:
        keys = [Tokens(tuple(ids), tuple(segments), ()) for ids, segments, _ in sequences]
        distinct = list(dict.fromkeys(keys))
        lengths = [len(tokens.input_ids) for tokens in distinct]
        groups = list(by_length(lengths, _TOKENS_IN_A_BATCH, self._batch_size))
        results: dict[Tokens, tuple[np.ndarray, float, np.ndarray]] = {}

        def run(session: Any, group: list[int]) -> None:
            values = session.run(self._outputs, padded([distinct[i] for i in group]))
            outputs = dict(zip(self._outputs, values, strict=True))
            gates, masks = outputs.get("gate_weight"), outputs.get("part_mask")
            for row, i in enumerate(group):
                gate = np.nan if gates is None else gates[row]
                mask = self._no_mask if masks is None else masks[row]
                results[distinct[i]] = outputs["vectors"][row], gate, mask[: lengths[i]]

        self._callers.add(threading.get_ident())
        try:
            self._share_out(run, groups)
        finally:
            self._callers.remove(threading.get_ident())
        vectors, gates, masks = zip(*map(results.__getitem__, keys), strict=True)
        return Embeddings(np.array(vectors), np.array(gates), list(masks))

    def _share_out(self, run: Callable[[Any, list[int]], None], groups: list[list[int]]) -> None:
        threads = max(self._threads // len(self._callers), 1)
        if len(groups) < threads == self._threads:
            for group in groups:
                run(self._all_cores, group)
        elif min(threads, len(groups)) == 1:
            for group in groups:
                run(self._one_core, group)
        else:
            with concurrent.futures.ThreadPoolExecutor(threads) as pool:
                list(pool.map(run, [self._one_core] * len(groups), groups))

    def outputs(self, head: str, vectors: np.ndarray) -> np.ndarray:
        return np.asarray(self._heads[head].run(None, {"vectors": vectors})[0])

    def after_fork(self) -> None:
        """The child has none of the second session's threads, and would hang if it freed it."""
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self._all_cores))
        self._all_cores = self._one_core
        self._callers = set()


def _after_fork() -> None:
    for backend in _BACKENDS:
        backend.after_fork()


_BACKENDS: "weakref.WeakSet[OnnxBackend]" = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
