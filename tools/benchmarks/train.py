"""`spebert train` beside its peers, in its choice of encoder, on matching pairs, and at scale."""

import collections
import dataclasses
import itertools
import random
import sys
from pathlib import Path

import numpy as np

import spebert_tf
from spebert_tf.core import files
from spebert_tf.core.arrays import unit
from spebert_tf.data.questions import match
from spebert_tf.data.questions.label import Label
from spebert_tf.inference.embedder import Embedder
from spebert_tf.learning import folds
from spebert_tf.learning.contest import choose_encoder, suits_hedge
from spebert_tf.learning.heads import Learner, logits_of
from spebert_tf.models.hub.presets import encoders_for
from tools.benchmarks.harness import (
    CHATBOTS,
    Bench,
    Table,
    Task,
    data_dir,
    examples_of,
    numbered_rows,
    over_seeds,
    part,
    polarity_rows,
    read_csv,
    run,
    stages_of,
)
from tools.benchmarks.peers import few_shot
from tools.benchmarks.peers.tf_idf import score

_TASKS = ("reviews_32", "mr_320", "emotion_500", "sst5_2000", "banking_10shot", "trec_200")
_CHOICE_TASKS = (
    "mr", "emotion_500", "sst5_2000", "trec_200", "banking_10shot", "sofmattress", "recalls",
    "llm_tweets", "llm_stance",
)  # fmt: skip
_SYSTEMS = ("ours", "ours-frozen", "released", "released-frozen", "probe", "setfit")


@dataclasses.dataclass(frozen=True)
class _Sampled(Task):
    """A task whose files the benchmark has written."""

    folder: Path

    def file(self, split: str) -> Path:
        return self.folder / f"{self.name}.{split}.csv"


def _task(bench: Bench, name: str) -> Task:
    if name != "mr_320":
        return Task(name)
    rows = polarity_rows("mr")
    for split, own in (("train", rows[:320]), ("test", rows[320:1320])):
        if not (bench.folder / f"{name}.{split}.csv").exists():
            bench.write(f"{name}.{split}", ["text", "label"], own)
    return _Sampled(name, bench.folder)


@part
def scores(
    bench: Bench,
    *,
    tasks: tuple[str, ...] = _TASKS,
    systems: tuple[str, ...] = _SYSTEMS,
    seeds: tuple[int, ...] = (1, 2, 3),
    released: str = "",
    peer_python: str = sys.executable,
    peer_encoder: str = "e5",
    setfit_steps: int = 0,
    setfit_bfloat16: bool = False,
) -> Table:
    """Test scores, and the seconds from the command to the model. Each result is kept.

    --released is a checkout of an earlier commit. --peer_python has setfit. --setfit_steps
    shortens it and skips its padding, so it is not timed.
    """

    def trained(system: str, task: Task, seed: int) -> tuple[float, float, str]:
        folder, python = bench.folder / f"{system}-{task.name}", [sys.executable]
        if system.startswith("released"):
            python = ["env", f"PYTHONPATH={released}", *python]
        command = [*python, "-P", "-m", "spebert_tf"]
        flags = {"seed": seed, "output_dir": folder, "overwrite": True, **bench.train_flags}
        flags |= {"fine_tune": False} if system.endswith("frozen") else {}
        done = run(*command, "train", task.file("train"), *(f"--{k}={v}" for k, v in flags.items()))
        told = run(
            *command,
            "evaluate",
            f"--model_dir={folder}",
            f"--input_file={task.file('test')}",
            "--json",
            *["--none_label=none"] * (task.name in CHATBOTS),
        )
        encoder = files.read_json(folder / "config.json")["recipe"]["bert_model"]
        return told.json()[task.metric], done.seconds, encoder

    def of_peer(system: str, task: Task, seed: int) -> tuple[float, float, str]:
        savings = (setfit_steps, int(setfit_bfloat16)) * (system == "setfit" and setfit_steps > 0)
        given = peer_encoder, task.file("train"), task.file("test"), seed, *savings
        told = run(peer_python, "-P", few_shot.__file__, system, *given).json()
        seconds = np.nan if savings else told["seconds"]
        return score(task, told["predictions"]), seconds, peer_encoder

    for name, system in itertools.product(tasks, systems):
        task, is_peer = _task(bench, name), system in ("probe", "setfit")
        if (system == "setfit" and task.metric != "accuracy") or (
            system.startswith("released") and not released
        ):
            continue
        key, measure = (f"{system}-{peer_encoder}", of_peer) if is_peer else (system, trained)
        is_seeded = system in ("ours", "released", "setfit")
        results = [
            bench.kept(f"{key}-{name}-{seed}", measure, system, task, seed)
            for seed in (seeds if is_seeded else seeds[:1])
        ]
        own, seconds, encoders = zip(*results, strict=True)
        yield {
            "task": name,
            "system": system,
            "encoder": encoders[0],
            "metric": task.metric,
            "score": over_seeds(own),
            "seconds": np.mean(seconds),
        }


@part
def choice(
    bench: Bench,
    *,
    tasks: tuple[str, ...] = _CHOICE_TASKS,
    sizes: tuple[int, ...] = (32, 120, 500),
    draws: int = 6,
    pool: int = 800,
) -> Table:
    """Frozen accuracy with each encoder and with the rows' choice, averaged over the tasks.

    Samples of a training file train, and its other rows test. The choice's flattery is how far its
    held-out score is above its test score, less the same for those encoders when always taken.
    """
    names = encoders_for("en")
    embedders = {name: Embedder.named(name, max_seq_length=128) for name in names}
    for size in sizes:
        figures = collections.defaultdict(list)
        for task in tasks:
            rows = polarity_rows(task)[-pool:] if task == "mr" else Task(task).rows("train")[:pool]
            labels, gold = np.unique([row[1] for row in rows], return_inverse=True)
            if not 4 * len(labels) <= size <= 0.75 * len(rows):
                continue
            learner = Learner(Label(tuple(labels)), hedged=suits_hedge(size, len(labels)))
            texts = [(row[0],) for row in rows]
            features = {name: unit(embed(texts)[:, 0]) for name, embed in embedders.items()}
            drawn = [_drawn(learner, features, gold, size, seed) for seed in range(draws)]
            winners, held, test = map(np.array, zip(*drawn, strict=True))
            chosen, gaps = (np.arange(draws), winners), held - test
            for name, own in zip(names, test.T, strict=True):
                figures[name].append(own.mean())
            figures["chosen"].append(test[chosen].mean())
            figures["held out less test"].append(gaps[chosen].mean())
            figures["flattery"].append(gaps[chosen].mean() - gaps.mean(axis=0)[winners].mean())
        means = {key: 100 * np.mean(own) for key, own in figures.items()}
        yield {"rows": size, "tasks": len(figures["chosen"])} | means


def _drawn(
    learner: Learner, features: dict[str, np.ndarray], gold: np.ndarray, size: int, seed: int
) -> tuple[int, list[float], list[float]]:
    """The winner's place, and each encoder's accuracy in a run's folds and on the other rows."""
    own, others = np.split(np.random.default_rng(seed).permutation(len(gold)), [size])
    targets, held, test = learner.targets(gold[own]), [], []
    of_run, of_contest = (folds.deal(np.arange(size), gold[own], 3, dealt) for dealt in (0, 1))
    sample = {name: vectors[own] for name, vectors in features.items()}
    winner = choose_encoder(learner, sample, targets, of_contest).winner
    for vectors in features.values():
        by_head = learner.held_out_logits(vectors[own], targets, of_run)
        heads = learner.calibrate(by_head, targets)
        tested = logits_of(learner.fit(vectors[own], targets), vectors[others])
        held.append(np.mean(heads.outputs(by_head).argmax(axis=1) == gold[own]))
        test.append(np.mean(heads.outputs(tested).argmax(axis=1) == gold[others]))
    return list(features).index(winner), held, test


@part
def retrieval(
    bench: Bench,
    *,
    tasks: tuple[str, ...] = ("german", "quora"),
    rows: int = 3200,
    scored: int = 1000,
) -> Table:
    """MRR@10 on distinct pairs that were not trained on."""
    for task in tasks:
        pairs = random.Random(0).sample(list(dict(_pairs(task)).items()), scored + rows)
        file, test = bench.write(task, ["question", "answer"], pairs[scored:]), pairs[:scored]
        row: dict[str, object] = {"pairs": task}
        tuned = bench.train(task, file, seed=1, bert_model="minilm")[0]
        for name, model in (("untuned", "minilm"), ("ours", str(tuned))):
            vectors = map(spebert_tf.load(model).encode, zip(*test, strict=True))
            row[name] = (
                100 * match.by_rank(match.ranks(match.pair_ids(test), *vectors))["mrr_at_10"].mean()
            )
        yield row


def _pairs(task: str) -> list[tuple[str, str]]:
    if task == "quora":
        rows = read_csv(data_dir() / "cs224n" / "quora-train.csv", "\t")
        return [(row[2], row[3]) for row in rows if row[4:] == ["1.0"]]
    english = (example.texts[0] for example in examples_of("stsb", "train"))
    return list(zip(Task("stsb_de").texts("train"), english, strict=True))


@part
def large(bench: Bench, *, rows: int = 1_000_000, minutes: float = 20) -> Table:
    """With --time_limit, on SST-2's rows, repeated and numbered."""
    file = bench.write("large", ["text", "label"], numbered_rows(rows))
    model, done = bench.train("large", file, time_limit=minutes, overwrite=True)
    trained = sum(stage["examples"] for stage in stages_of(model))
    yield {
        "rows": rows,
        "trained on": trained,
        "minutes": done.seconds / 60,
        "peak MB": done.peak_mb,
    }
