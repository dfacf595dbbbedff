"""`train` on an LLM's recorded labels, of which a person checks 200."""

import json
import logging
from pathlib import Path

import numpy as np

import spebert_tf
from spebert_tf.data.examples import Example
from spebert_tf.inference.embedder import Embedder
from spebert_tf.learning.heads import head_features, logits_of
from spebert_tf.models.outputs import Outputs
from spebert_tf.recipes.timing import Machine
from spebert_tf.recipes.train import candidates
from spebert_tf.recipes.train.plan import plan_training
from spebert_tf.trust import held_out
from spebert_tf.trust.acceptance import LabelRule
from spebert_tf.trust.machine import machine_score
from tools.benchmarks.harness import Bench, Table, Task, over_seeds, part

_TASKS = ("llm_banking", "llm_tweets", "llm_stance", "llm_portuguese")
_CHECKED = 200


def _file(bench: Bench, task: Task, seed: int, whose: str = "both") -> Path:
    rows = task.rows("train")
    checked = set(np.random.default_rng(seed).permutation(len(rows))[:_CHECKED].tolist())
    own = [
        (text, label * (row in checked and whose != "machine"), llm * (whose != "people"))
        for row, (text, label, llm) in enumerate(rows)
    ]
    kept = [row for row in own if any(row[1:])]
    return bench.write(f"{task.name}-{whose}-{seed}", ("text", "label", "machine_label"), kept)


def _tested(bench: Bench, task: Task, seed: int, whose: str) -> dict[str, object]:
    """On the test file: the model alone, the advised route, and the least sure rows sent on."""
    name = f"{task.name}-{whose}-{seed}"
    folder, _ = bench.train(name, _file(bench, task, seed, whose), seed=seed)
    routes = json.loads((folder / "metrics.json").read_text()).get("machine", {}).get("routes", ())
    advised = next((route for route in routes if route["is_advised"]), {"calls": 0})
    texts, labels, llm = map(np.array, zip(*task.rows("test"), strict=True))
    found = spebert_tf.load(folder).predict(
        texts.tolist(), min_precision=advised.get("min_precision")
    )
    ours, theirs = np.array([each.label for each in found]) == labels, llm == labels
    sent = np.array(
        [not each.accepted if each.accepted is not None else advised["calls"] for each in found]
    )
    order = np.argsort([max(each.probabilities.values()) for each in found])
    gains = np.cumsum(np.r_[0, theirs[order] * 1 - ours[order]]) + ours.sum() - theirs.sum()
    return {
        "accuracy": ours.mean(),
        "advised": np.where(sent, theirs, ours).mean(),
        "calls": sent.mean(),
        "calls to match": np.argmax(gains >= -0.01 * len(ours)) / len(ours),
    }


@part
def accuracy(
    bench: Bench,
    *,
    tasks: tuple[str, ...] = _TASKS,
    seeds: tuple[int, ...] = (1, 2, 3, 4, 5),
    whose: tuple[str, ...] = ("people", "machine", "both"),
) -> Table:
    """A seed draws the checked rows. The machine's alone do not depend on that, so they run once.

    "Calls to match" is the share of least sure rows that brings it within a point of the LLM.
    """
    for task in map(Task, tasks):
        row: dict[str, object] = {"task": task.name}
        row["the LLM"] = 100 * np.mean([own[1] == own[2] for own in task.rows("test")])
        for own in whose:
            drawn = seeds[:1] if own == "machine" else seeds
            runs = [
                bench.kept(f"{task.name}-{own}-{s}", _tested, bench, task, s, own) for s in drawn
            ]
            row[own] = over_seeds([run["accuracy"] for run in runs])
        for key in ("advised", "calls", "calls to match"):
            row[key] = over_seeds([run[key] for run in runs]).partition(" ±")[0]
        yield row


@part
def promises(
    bench: Bench,
    *,
    tasks: tuple[str, ...] = ("llm_tweets", "llm_banking"),
    encoders: tuple[str, ...] = ("e5", "minilm"),
    precisions: tuple[float, ...] = (0.7, 0.85),
    draws: int = 200,
) -> Table:
    """Each draw checks other rows, and fits the heads of `train --fine_tune=false` again.

    A promise is broken if the rows of the test file that it accepts fall short of it.
    """
    logging.disable(logging.WARNING)
    for task, encoder, precision in zip(map(Task, tasks), encoders, precisions, strict=True):
        embedder, test = Embedder.named(encoder, max_seq_length=128), task.rows("test")
        truth = np.mean([label == llm for _, label, llm in task.rows("train")])
        covered, outcomes = 0, []
        for seed in range(draws):
            file = _file(bench, task, seed)
            settings = spebert_tf.TrainSettings(
                train_file=str(file), bert_model=encoder, fine_tune=False, language="en"
            )
            plan = plan_training(settings, {}, Machine.nominal)
            file.unlink()
            examples: list[Example] = list(plan.rows.data.splits["train"].examples)
            score = machine_score(examples)
            covered += bool(score and score.low <= truth <= score.high)
            embedded = candidates.EmbeddedRows(plan.spec, plan.rows, embedder, plan.rows.every)
            heads = embedded.fit(plan.learner, plan.trained)
            result = embedded.run_fold(plan.learner, heads, plan.folds[0])
            chosen = candidates.calibrated(plan, plan.spec, 0.0, [result], plan.folds)
            head = held_out.after_training(chosen.held, cosines=None, source="dev").head
            assert chosen.heads and head.calibration
            features = head_features(head, embedder([(row[0],) for row in test]))
            gold = head.question.encode([row[1] for row in test])
            rows = Outputs.of(head, chosen.heads.outputs(logits_of(heads, features)), gold=gold)
            outcomes.append(LabelRule(head.calibration, precision).outcome(rows))
        yield {
            "task": task.name,
            "draws": draws,
            "accuracy covered": covered,
            "precision": precision,
            "broken": sum((own["precision"] or 1) < precision for own in outcomes),
            "accepted": 100 * np.mean([own["share"] for own in outcomes]),
        }
