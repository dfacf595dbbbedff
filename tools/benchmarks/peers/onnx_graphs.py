"""The published MiniLM graphs, called as their users call them: in batches sorted by length."""

import concurrent.futures
import sys
from collections.abc import Callable, Sequence
from typing import Any

import huggingface_hub
import numpy as np
import onnxruntime
import tokenizers

from spebert_tf.core.arrays import unit
from spebert_tf.core.processes import usable_cores

Encode = Callable[[Sequence[str]], np.ndarray]


def _file(name: str) -> str:
    return str(huggingface_hub.hf_hub_download("Xenova/all-MiniLM-L6-v2", name))


def _encoder(run: Callable[[dict[str, np.ndarray]], Any], size: int, workers: int = 1) -> Encode:
    tokenizer = tokenizers.Tokenizer.from_file(_file("tokenizer.json"))
    tokenizer.no_padding()
    tokenizer.enable_truncation(256)

    def pooled(batch: list[list[int]]) -> np.ndarray:
        ids = np.zeros((len(batch), max(map(len, batch))), np.int64)
        for row, tokens in zip(ids, batch, strict=True):
            row[: len(tokens)] = tokens
        mask = np.sign(ids)
        states = run({"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0})[0]
        return unit((mask[:, None].astype(np.float32) @ states)[:, 0])

    def encode(texts: Sequence[str]) -> np.ndarray:
        ids = [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]
        order = np.argsort(list(map(len, ids)))
        batches = [[ids[i] for i in order[at : at + size]] for at in range(0, len(ids), size)]
        apply: Any = pool.map if workers > 1 and len(batches) > 1 else map
        vectors: np.ndarray = np.concatenate(list(apply(pooled, batches)))[np.argsort(order)]
        return vectors

    pool = concurrent.futures.ThreadPoolExecutor(workers)
    return encode


def _stock_int8(threads: int) -> Callable[[dict[str, np.ndarray]], Any]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(_file("onnx/model_quantized.onnx"), options)
    return lambda inputs: session.run(None, inputs)


def contenders() -> dict[str, Encode]:
    cores = usable_cores()
    found = {
        "stock int8, batches of 32": _encoder(_stock_int8(cores), 32),
        "stock int8, 16 on each core": _encoder(_stock_int8(1), 16, cores),
    }
    try:
        import openvino
    except ImportError:
        print("OpenVINO is left out, since it is not installed.", file=sys.stderr)
        return found
    compiled = openvino.Core().compile_model(_file("onnx/model.onnx"), "CPU")
    precision = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
    return found | {f"OpenVINO, {precision}": _encoder(compiled, 32)}
