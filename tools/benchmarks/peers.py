"""Training and encoding, beside PyTorch and ONNX Runtime."""

import json
import statistics
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks import contenders
from benchmarks.race import Contender, Round, median_ratio, print_results, race
from spebert_tf.data import tasks
from spebert_tf.engine.records.writer import RecordWriter
from spebert_tf.models.hub.config import EncoderConfig
from spebert_tf.models.hub.presets import PRESETS
from spebert_tf.papers.spebert.plan import plan_task

_BATCH = 32
_GROUP = 50  # transformers' group_by_length sorts this many batches at a time.


class Training(NamedTuple):
    task: str
    model: str
    steps: int  # In a round.
    padded: bool = False  # Also time our padded reference.
    brief: bool = False  # Time only ours and transformers padded to the batch.


def train(suite: Training, rounds: int, threads: int, scratch: Path) -> None:
    task, model, steps, padded, brief = suite
    plan = plan_task(contenders.task_settings(task, model))
    (dataset,) = plan.datasets.values()
    records = RecordWriter(
        dataset, plan.encoder.vocabulary, plan.extractor, max_seq_length=128
    ).cached()
    split = records.splits["train"]
    random = np.random.default_rng(0)
    grouped = [
        _grouped_batches(split.lengths, (n - np.arange(steps) + 0.5) / rounds % 1, random)
        for n in range(rounds + 1)
    ]
    grouped[0] = grouped[0][: max(2, steps // 5)]
    shuffled = [random.permutation(batches.ravel()).reshape(-1, _BATCH) for batches in grouped]
    if brief:  # Its few bands of lengths would need less padding than a shuffled epoch's batches.
        shuffled = list(random.choice(len(split), (rounds + 1, steps, _BATCH), replace=False))
    used = np.unique(np.concatenate(grouped + shuffled)).tolist()
    rows = {
        r: [*s[:2], float(split.targets[r])]
        for r, s in zip(used, split.sequences(used), strict=True)
    }
    (scratch / "rows.json").write_text(json.dumps(rows))

    def as_rounds(plans: list[np.ndarray]) -> list[Round]:
        return [Round(batches.tolist(), batches.size) for batches in plans]

    job: dict[str, Any] = {"task": task, "model": model}
    ours = job | {"kind": "train_ours", "records": str(records.folder), "padded": False}
    peer = job | {
        "kind": "train_transformers",
        "rows": str(scratch / "rows.json"),
        "folder": str(plan.encoder.weights().parent),
    }
    matmuls = [Round(4, 4 * 2 * contenders.MATRIX_SIZE**3 / 1e9)] * (rounds + 1)
    field = [
        Contender("spebert_tf", ours, as_rounds(shuffled)),
        Contender("transformers, padded to the batch", peer, as_rounds(shuffled)),
        Contender("transformers, grouped by length", peer, as_rounds(grouped)),
        Contender("matmul (GFLOP)", {"kind": "matmul_tensorflow"}, matmuls),
        Contender("matmul in torch (GFLOP)", {"kind": "matmul_torch"}, matmuls),
    ]
    if padded:  # Every padded batch costs the same, so one in a round will do.
        field.append(
            Contender(
                "spebert_tf, padded to 128",
                ours | {"padded": True},
                as_rounds([b[:1] for b in shuffled]),
            )
        )
    results = race(field[:2] if brief else field, threads)
    print(f"\nTraining {model} on {task}: {rounds} rounds of {steps} steps of {_BATCH} examples")
    print_results(results)
    if brief:
        return
    gflop = [
        _flop_for_a_token(plan.spec.encoder) * split.lengths[b].mean() / 1e9 for b in shuffled[1:]
    ]
    useful = [speed * each for speed, each in zip(results["spebert_tf"].speeds, gflop, strict=True)]
    share = median_ratio(useful, results["matmul (GFLOP)"].speeds)
    print(f"Useful work: {statistics.median(useful):.0f} GFLOP/s, {share:.0%} of a large matmul's")


def _grouped_batches(
    lengths: np.ndarray, phases: np.ndarray, random: np.random.Generator
) -> np.ndarray:
    """Batches as group_by_length makes them, one from each equal band of lengths.

    A phase says where in its band a batch lies. They rotate from round to round, so that each
    round is a fair sample of an epoch, and the rounds together cover every band evenly.
    """
    steps = len(phases)
    groups = random.choice(len(lengths), (-(-steps // _GROUP), _GROUP * _BATCH), replace=False)
    batches = np.concatenate([g[np.argsort(lengths[g], kind="stable")] for g in groups]).reshape(
        -1, _BATCH
    )
    return np.asarray(batches[((np.arange(steps) + phases) * len(batches) / steps).astype(int)])


def _flop_for_a_token(config: EncoderConfig) -> int:
    """The dense layers, forward and backward. A lower bound: of the last block, only Q, K and V."""
    hidden = config.hidden_size
    block = 4 * hidden**2 + 2 * hidden * config.intermediate_size
    return 6 * ((config.num_hidden_layers - 1) * block + 3 * hidden**2)


def encode(count: int, rounds: int, threads: int) -> None:
    examples = tasks.read_task(tasks.TASKS["stsb"], None)["train"].examples
    texts = sorted({text for example in examples for text in example.texts})
    random = np.random.default_rng(0)
    work = [
        Round([texts[i] for i in random.choice(len(texts), count, replace=False)], count)
        for _ in range(rounds + 1)
    ]
    results = race(
        [
            Contender("spebert_tf", {"kind": "encode_ours", "model": "minilm"}, work),
            Contender(
                "sentence-transformers",
                {"kind": "encode_sentence_transformers", "hub_name": PRESETS["minilm"].hub_name},
                work,
            ),
            Contender(
                "ONNX Runtime", {"kind": "encode_onnx", "onnx": "Xenova/all-MiniLM-L6-v2"}, work
            ),
        ],
        threads,
    )
    print(f"\nEncoding with minilm: {rounds} rounds of {count} distinct STS-B sentences")
    print_results(results)
