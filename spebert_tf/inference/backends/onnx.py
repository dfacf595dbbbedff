"""Runs a model on ONNX Runtime, without TensorFlow."""

import concurrent.futures
import ctypes
import os
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from spebert_tf.core import files
from spebert_tf.models.hub.config import NGRAM_ENCODER
from spebert_tf.models.hub.stored import MODEL_FILE, damaged
from spebert_tf.models.onnx import recalibration
from spebert_tf.models.onnx.runtime import (
    GRAPH_FILE,
    head_file,
    open_session,
    padded,
    padded_texts,
    thread_count,
)
from spebert_tf.models.outputs import LOGIT_KINDS
from spebert_tf.models.stored.spec import ModelSpec
from spebert_tf.text.batches import Embeddings, by_length
from spebert_tf.text.features import Tokens

if TYPE_CHECKING:
    from spebert_tf.models.stored.model import StoredModel

FORMAT_VERSION = 1
DESCRIPTION_FILE = "export.json"
_OF_ASPECTS = ("aspect_logits", "clause_tokens")
_OUTPUTS = ("vectors", "gate_weight", "part_mask", "empty_mask", "ngram_logits", *_OF_ASPECTS)
_TOKENS_IN_A_BATCH = 256  # Their activations stay in a core's cache.
_TOKENS_OF_A_STUDENT = 2048


class OnnxBackend:
    """Gives each core a batch of its own, so that none waits for another between operators.

    Only where there are too few batches for that do the cores share one, in a second session.
    """

    def __init__(
        self,
        spec: ModelSpec,
        encoder: Path | bytes,
        heads: Mapping[str, bytes],
        *,
        data: Mapping[str, bytes] | None = None,
        dtype: str,
        fingerprint: str,
        batch_size: int | None,
    ) -> None:
        self.dtype = dtype
        self.fingerprint = fingerprint
        self._no_mask = np.zeros(spec.max_seq_length, np.float32)
        self._batch_size = batch_size
        self._is_student = spec.encoder.model_type == NGRAM_ENCODER
        self._threads = thread_count()
        self._one_core = self._all_cores = open_session(encoder, 1, data)
        if self._threads > 1 and not self._is_student:
            self._all_cores = open_session(encoder, self._threads, data)
        self._heads = {name: open_session(graph, 1, data) for name, graph in heads.items()}
        self._outputs = [x.name for x in self._one_core.get_outputs() if x.name in _OUTPUTS]
        self._callers: set[int] = set()
        _BACKENDS.add(self)

    @classmethod
    def of_export(cls, folder: Path, spec: ModelSpec, batch_size: int | None) -> Self:
        """Reads all of the export into memory, so that its files may change or be links."""
        quantize = files.read_versioned(folder / DESCRIPTION_FILE, FORMAT_VERSION).get("quantize")
        try:
            graph = (folder / GRAPH_FILE).read_bytes()
            heads = {h.name: (folder / head_file(h.name)).read_bytes() for h in spec.heads}
        except FileNotFoundError as error:
            raise damaged(folder / MODEL_FILE, f"there is no {error.filename}") from error
        backend = cls(
            spec,
            graph,
            {head.name: recalibration.turned_off(heads[head.name], head) for head in spec.heads},
            data={path.name: path.read_bytes() for path in folder.glob("*.onnx.data")},
            dtype="int8" if quantize == "int8" else "float32",
            fingerprint=files.file_sha256(folder / MODEL_FILE),  # It lists the graphs' checksums.
            batch_size=batch_size,
        )
        backend._check_shapes(spec, folder)
        return backend

    @classmethod
    def of_weights(cls, model: "StoredModel", batch_size: int | None = None) -> Self:
        from spebert_tf.models.onnx.cached import encoder_graph
        from spebert_tf.models.onnx.model import head_graph

        with encoder_graph(model) as encoder:
            return cls(
                model.spec,
                encoder,
                {
                    h.name: head_graph(model, h, logits=h.kind in LOGIT_KINDS)
                    for h in model.spec.heads
                },
                dtype="float32",
                fingerprint=files.fingerprint(model.checksums),
                batch_size=batch_size,
            )

    def embed(self, sequences: Sequence[Tokens]) -> Embeddings:
        if self._is_student:
            return self._embed_at_once([tokens.input_ids for tokens in sequences])
        keys = [Tokens(tuple(ids), tuple(segments), ()) for ids, segments, _ in sequences]
        distinct = list(dict.fromkeys(keys))
        lengths = [len(tokens.input_ids) for tokens in distinct]
        groups = list(by_length(lengths, _TOKENS_IN_A_BATCH, self._batch_size))
        results: dict[Tokens, tuple[np.ndarray, float, np.ndarray, Any]] = {}
        empty: dict[Tokens, bool] = {}
        of_aspects: dict[str, dict[Tokens, Any]] = {
            n: {} for n in _OF_ASPECTS if n in self._outputs
        }

        def run(session: Any, group: list[int]) -> None:
            values = session.run(self._outputs, padded([distinct[i] for i in group]))
            outputs = dict(zip(self._outputs, values, strict=True))
            gates, masks = outputs.get("gate_weight"), outputs.get("part_mask")
            for row, i in enumerate(group):
                gate = np.nan if gates is None else gates[row]
                mask = self._no_mask if masks is None else masks[row]
                added = outputs["ngram_logits"][row] if "ngram_logits" in outputs else None
                results[distinct[i]] = outputs["vectors"][row], gate, mask[: lengths[i]], added
                for name, own in of_aspects.items():
                    own[distinct[i]] = outputs[name][row]
                if "empty_mask" in outputs:
                    empty[distinct[i]] = outputs["empty_mask"][row] > 0

        self._share_out(run, groups)
        vectors, gates, masks, added = zip(*map(results.__getitem__, keys), strict=True)
        logits = None if added[0] is None else np.array(added)
        marks = np.array([empty[key] for key in keys]) if empty else None
        aspects = {name: np.array([own[key] for key in keys]) for name, own in of_aspects.items()}
        return Embeddings(np.array(vectors), np.array(gates), list(masks), logits, marks, aspects)

    def _embed_at_once(self, ids: list[Sequence[int]]) -> Embeddings:
        """A student's arithmetic costs less than Python's work for each text, so none is done."""
        groups = list(by_length(list(map(len, ids)), _TOKENS_OF_A_STUDENT, self._batch_size))

        def run(session: Any, group: list[int]) -> Any:
            return session.run(["vectors"], padded_texts([ids[i] for i in group]))[0]

        vectors = np.concatenate(self._share_out(run, groups))[np.argsort(np.concatenate(groups))]
        return Embeddings(vectors, np.full(len(ids), np.nan), [self._no_mask] * len(ids))

    def _check_shapes(self, spec: ModelSpec, folder: Path) -> None:
        for head in spec.heads:
            session = self._heads[head.name]
            (vectors, *_), (output,) = session.get_inputs(), session.get_outputs()
            stated = [spec.embedding_size], [len(head.labels)] if head.labels else []
            if (vectors.shape[1:], output.shape[1:]) != stated:
                symptom = f"its labels or sizes are not those of {head_file(head.name)}"
                raise damaged(folder / MODEL_FILE, symptom)

    def _share_out(
        self, run: Callable[[Any, list[int]], Any], groups: list[list[int]]
    ) -> list[Any]:
        self._callers.add(threading.get_ident())
        try:
            threads = max(self._threads // len(self._callers), 1)
            if len(groups) < threads == self._threads:
                return [run(self._all_cores, group) for group in groups]
            if min(threads, len(groups)) == 1:
                return [run(self._one_core, group) for group in groups]
            with concurrent.futures.ThreadPoolExecutor(threads) as pool:
                return list(pool.map(run, [self._one_core] * len(groups), groups))
        finally:
            self._callers.remove(threading.get_ident())

    def outputs(self, head: str, embeddings: Embeddings) -> np.ndarray:
        return self._run_head(head, embeddings)[0]

    def logits(self, head: str, embeddings: Embeddings) -> np.ndarray | None:
        return next(iter(self._run_head(head, embeddings)[1:]), None)

    def _run_head(self, head: str, embeddings: Embeddings) -> list[np.ndarray]:
        inputs = {"vectors": embeddings.vectors}
        if embeddings.ngram_logits is not None:
            inputs["ngram_logits"] = embeddings.ngram_logits
        if embeddings.aspects:
            inputs["aspect_logits"] = embeddings.aspects["aspect_logits"]
        return list(self._heads[head].run(None, inputs))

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
