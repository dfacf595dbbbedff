"""The contenders. Each runs in a process of its own, which times the rounds that it is sent.

A process apiece keeps torch and TensorFlow apart, and gives each contender its own peak memory.
"""

import json
import os
import resource
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Work = Callable[[Any], object]
MATRIX_SIZE = 3072
LEARNING_RATE = 2e-5


def task_settings(task: str, model: str) -> Any:
    from spebert_tf import ClassifierSettings, SimilaritySettings

    kind = SimilaritySettings if task == "stsb" else ClassifierSettings
    return kind(task=task, bert_model=model, distribution_strategy="one_device")


def train_ours(job: dict[str, Any]) -> Work:
    """spebert_tf's own reader, prefetch and step, with SpeBERT's default fusion."""
    from spebert_tf.engine import objectives, stages
    from spebert_tf.engine.devices import Devices
    from spebert_tf.engine.records.reader import Records
    from spebert_tf.engine.step import Controls, Stepper
    from spebert_tf.models.keras.model import SentenceModel
    from spebert_tf.models.keras.storage import load_pretrained
    from spebert_tf.papers.spebert.plan import plan_task

    plan = plan_task(task_settings(job["task"], job["model"]))
    devices = Devices(plan.settings)
    records = Records(Path(job["records"])).splits["train"]
    model = SentenceModel(plan.spec, plan.encoder.vocabulary, padded=job["padded"])
    load_pretrained(model, plan.encoder)
    (head,) = model.heads.values()
    objective = objectives.through_encoder(model, head, records, np.arange(len(records)))
    stepper = Stepper(model.named_weights(), devices)
    steps = iter(range(1, sys.maxsize))

    def work(batches: list[list[int]]) -> None:
        for slices in stages.ahead(stepper.prepare(objective, np.array(rows)) for rows in batches):
            step = next(steps)
            stepper.step(objective, slices, Controls(0, step, LEARNING_RATE, step))

    return work


def train_transformers(job: dict[str, Any]) -> Work:
    """What transformers' Trainer does in a step, on rows that are already tokenized."""
    import torch
    import transformers

    rows = json.loads(Path(job["rows"]).read_text())
    scores = job["task"] == "stsb"
    model = transformers.AutoModelForSequenceClassification.from_pretrained(
        job["folder"], num_labels=1 if scores else 2
    )
    model.train()
    groups = [
        {"params": [p for p in model.parameters() if p.ndim > 1], "weight_decay": 0.01},
        {"params": [p for p in model.parameters() if p.ndim == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=LEARNING_RATE, eps=1e-6, fused=True)

    def padded(lists: list[list[int]]) -> Any:
        return torch.nn.utils.rnn.pad_sequence([torch.tensor(x) for x in lists], batch_first=True)

    def work(batches: list[list[int]]) -> None:
        for batch in batches:
            ids, segments, targets = zip(*(rows[str(row)] for row in batch), strict=True)
            has_segments = model.config.model_type == "bert"
            model(
                input_ids=padded(list(ids)),
                **{"token_type_ids": padded(list(segments))} if has_segments else {},
                attention_mask=padded([[1] * len(x) for x in ids]),
                labels=torch.tensor(targets, dtype=torch.float32 if scores else torch.long),
            ).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
            optimizer.step()
            optimizer.zero_grad()

    return work


def matmul_tensorflow(job: dict[str, Any]) -> Work:
    import spebert_tf  # noqa: F401 - turns oneDNN on, as it is in training

    # isort: split
    import tensorflow as tf

    matrix = tf.random.normal([MATRIX_SIZE, MATRIX_SIZE])
    return lambda count: [tf.matmul(matrix, matrix).numpy() for _ in range(count)]


def matmul_torch(job: dict[str, Any]) -> Work:
    import torch

    matrix = torch.randn(MATRIX_SIZE, MATRIX_SIZE)
    return lambda count: [matrix @ matrix for _ in range(count)]


def encode_ours(job: dict[str, Any]) -> Work:
    import spebert_tf

    return spebert_tf.load(job["model"]).encode


def encode_sentence_transformers(job: dict[str, Any]) -> Work:
    import sentence_transformers

    work: Work = sentence_transformers.SentenceTransformer(job["hub_name"], device="cpu").encode
    return work


def encode_onnx(job: dict[str, Any]) -> Work:
    """As sentence-transformers batches: sorted by length, 32 at a time."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import huggingface_hub
    import onnxruntime
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(
        huggingface_hub.hf_hub_download(job["onnx"], "tokenizer.json")
    )
    tokenizer.enable_padding()
    tokenizer.enable_truncation(256)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = job["threads"]
    session = onnxruntime.InferenceSession(
        huggingface_hub.hf_hub_download(job["onnx"], "onnx/model.onnx"), options
    )

    def work(texts: list[str]) -> np.ndarray:
        ordered, vectors = sorted(texts, key=len), []
        for start in range(0, len(ordered), 32):
            encoded = tokenizer.encode_batch(ordered[start : start + 32])
            mask = np.array([e.attention_mask for e in encoded])
            inputs = {"input_ids": np.array([e.ids for e in encoded]), "attention_mask": mask}
            states = session.run(None, inputs | {"token_type_ids": mask * 0})[0]
            total = np.einsum("bl,blh->bh", mask.astype(np.float32), states)
            vectors.append(total / np.linalg.norm(total, axis=1, keepdims=True))
        return np.concatenate(vectors)

    return work


def peak_bytes() -> int:
    """This process's own peak. On Linux, getrusage would count its parent's before the exec."""
    if (status := Path("/proc/self/status")).exists():
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    work: Work | None = None
    for line in sys.stdin:
        message = json.loads(line)
        started = time.perf_counter()
        if work is None:
            work = globals()[message["kind"]](message)
        else:
            work(message)
        print(json.dumps([time.perf_counter() - started, peak_bytes()]), file=replies, flush=True)


if __name__ == "__main__":
    main()
