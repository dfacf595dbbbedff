"""Training beside transformers, Speedy SBERT's heads, and growth with the number of rows."""

import os

import numpy as np

from spebert_tf.core import files
from spebert_tf.core.processes import usable_cores
from spebert_tf.data.tasks import MULTITASK
from spebert_tf.engine.records.writer import RecordWriter
from spebert_tf.models.hub.config import EncoderConfig
from tools.benchmarks.harness import (
    Bench,
    Table,
    examples_of,
    in_turns,
    numbered_rows,
    part,
    spebert,
    stages_of,
    times,
)
from tools.benchmarks.peers import trainers
from tools.benchmarks.peers.trainers import Contender

_BATCH = 32
_GROUP = 50  # transformers' group_by_length sorts this many batches at a time.
_MATMULS = 4  # In a round.


@part
def training(
    bench: Bench,
    *,
    task: str = "sst2",
    model: str = "base",
    steps: int = 5,
    rounds: int = 5,
    brief: bool = False,
) -> Table:
    """Rounds of steps, after one that warms up. A brief race has only one peer."""
    threads = os.environ.setdefault("OMP_NUM_THREADS", str(usable_cores()))
    os.environ["TF_NUM_INTRAOP_THREADS"] = threads  # The same for every contender.
    plan, random = trainers.plan_of(task, model), np.random.default_rng(0)
    (dataset,) = plan.datasets.values()
    records = RecordWriter(
        dataset, plan.encoder.vocabulary, plan.extractor, max_seq_length=128
    ).cached()
    split = records.splits["train"]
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
    ours = trainers.ours, task, model, records.folder
    peer = trainers.theirs, plan.encoder.weights().parent, rows, task == "stsb"
    field = {
        "spebert_tf": Contender(shuffled, *ours, False),
        "transformers, padded to the batch": Contender(shuffled, *peer),
    }
    matmuls = {}
    if not brief:
        field["transformers, grouped by length"] = Contender(grouped, *peer)
        # Every padded batch costs the same, so one in a round will do.
        field["spebert_tf, padded to 128"] = Contender([b[:1] for b in shuffled], *ours, True)
        for name, make in (
            ("TensorFlow", trainers.matmul_tensorflow),
            ("torch", trainers.matmul_torch),
        ):
            matmuls[name] = Contender([_MATMULS] * (rounds + 1), make)
    seconds = in_turns({**field, **matmuls}, range(1, rounds + 1))
    speeds = {name: own.rounds[1].size / seconds[name] for name, own in field.items()}
    for name, own in field.items():
        yield {
            "": name,
            "examples/s": np.median(speeds[name]),
            "ours is": times(speeds["spebert_tf"], speeds[name]),
            "peak MB": own.peak_mb(),
            "start-up and warm-up s": f"{own.start_up:.0f} + {own.warm_up:.0f}",
        }
    tokens = np.array([split.lengths[batches].sum() for batches in shuffled[1:]])
    useful = _flop_for_a_token(plan.spec.encoder) * tokens / seconds["spebert_tf"]
    for name in matmuls:
        flops = _MATMULS * 2 * trainers.MATRIX_SIZE**3 / seconds[name]
        yield {
            "matmul in": name,
            "GFLOP/s": np.median(flops) / 1e9,
            "our useful work is": times(useful, flops),
        }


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


@part
def heads(bench: Bench, *, model: str = "minilm", steps: int = 100, epochs: int = 15) -> Table:
    """Sentiment and paraphrase: every frozen epoch with its encoding, against standard steps."""
    flags: dict[str, object] = {
        "bert_model": model,
        "heads": "sentiment,paraphrase",
        "overwrite": True,
    }
    for head, columns in (("sentiment", ["text"]), ("paraphrase", ["text", "text_pair"])):
        dev = ((*e.texts, e.answer) for e in examples_of(MULTITASK[head], "dev")[:32])  # Not timed.
        flags[f"{head}_dev_file"] = bench.write(head, [*columns, "label"], dev)
    for schedule, length in (
        ("standard", {"max_steps": steps}),
        ("speedy", {"head_epochs": epochs}),
    ):
        run = bench.folder / schedule
        spebert("multitask", schedule=schedule, output_dir=run, **flags, **length)
        rates, seconds = np.transpose(
            [(s["examples_per_second"], s["seconds"]) for s in stages_of(run)]
        )
        yield {"schedule": schedule, "examples/s": np.average(rates, weights=seconds)}


@part
def scaling(bench: Bench, *, rows: tuple[int, ...] = (10_000, 100_000)) -> Table:
    """Writing records, with start-up and parsing, and an epoch on tiny."""
    for count in rows:
        records, run = bench.folder / "records", bench.folder / "run"
        files.remove(records)
        file = bench.write("train", ["text", "label"], numbered_rows(count))
        wrote = spebert(
            "records", bert_model="tiny", train_file=file, dev_share=0, output_dir=records
        )
        flags = {"num_train_epochs": 1, "tagger_tokens": 0, "output_dir": run, "overwrite": True}
        trained = spebert("classifier", bert_model="tiny", records_dir=records, **flags)
        yield {
            "rows": count,
            "records, ms a row": 1e3 * wrote.seconds / count,
            "records, peak MB": wrote.peak_mb,
            "training, ms a row": 1e3 / stages_of(run)[0]["examples_per_second"],
            "training, peak MB": trained.peak_mb,
        }


@part
def predict(bench: Bench, *, rows: tuple[int, ...] = (100_000, 1_000_000)) -> Table:
    """A CSV file through tiny, with --parser=builtin."""
    run, output = bench.folder / "demo", bench.folder / "out.csv"
    spebert("classifier", task="demo", bert_model="tiny", output_dir=run)
    for count in rows:
        file = bench.write("input", ["text", "label"], numbered_rows(count))
        done = spebert(
            "predict", model_dir=run, parser="builtin", input_file=file, output_file=output
        )
        yield {"rows": count, "rows/s": count / done.seconds, "peak MB": done.peak_mb}
