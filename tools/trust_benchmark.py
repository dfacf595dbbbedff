#!/usr/bin/env python3
"""Measures "none of these", the warning of drift, `calibrate`, and what they cost in serving.

It reads NAME.train.csv and NAME.test.csv from $SPEBERT_DATA_DIR/own, and trains with minilm.
"""

import dataclasses
import logging
import os
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy.stats

import spebert_tf
from spebert_tf.cli import flags
from spebert_tf.cli.scores import print_table
from spebert_tf.core.settings.groups import TableSettings
from spebert_tf.core.settings.options import Options, option
from spebert_tf.data.examples import first_of_each
from spebert_tf.inference import evaluating
from spebert_tf.inference.answers import Policy
from spebert_tf.learning.folds import repeats
from spebert_tf.models.outputs import Outputs
from spebert_tf.trust import acceptance, familiarity, held_out, recalibration, recall

_CHATBOTS = ("sofmattress", "powerplay11")
_CLOSED = ("banking_10shot", "trec_200", "emotion_500")  # Every test row has a label.
_NONE = "none"
# A promise's check on some rows: their share that it takes, its claims, and how many are right.
_Check = Callable[[Outputs], tuple[float, int, int]]


@dataclass(frozen=True, kw_only=True)
class Flags(Options):
    runs_dir: str = option("runs/trust", "Keeps the runs, for the next time.")
    parts: str = option("none,drift,precision,recall,intervals,speed", "What to measure.")
    fine_tune: bool = option(True, "As for `spebert train`.")
    draws: int = option(200, "Random samples to calibrate on.", low=1)
    sample_rows: int = option(200, "Rows in each.", low=20)


class Task:
    """A trained model, and its test file."""

    def __init__(self, name: str, settings: Flags) -> None:
        data = Path(os.environ["SPEBERT_DATA_DIR"], "own")
        self.name = name
        self.folder = Path(settings.runs_dir, name if settings.fine_tune else f"{name}-frozen")
        if not (self.folder / "metrics.json").is_file():
            given: dict[str, Any] = {
                "train_file": data / f"{name}.train.csv",
                "bert_model": "minilm",
            }
            given |= {"output_dir": self.folder, "fine_tune": settings.fine_tune}
            spebert_tf.train(spebert_tf.TrainSettings(**given))
        self.model = spebert_tf.load(self.folder)
        self.head = self.model.spec.head(None)
        path = str(data / f"{name}.test.csv")
        self.examples = evaluating.read_examples(path, TableSettings(), self.head)
        self.texts = [example.texts for example in self.examples]
        self.question = dataclasses.replace(self.head.question, labels=(*self.head.labels, _NONE))
        self.gold = self.question.encode([example.answer for example in self.examples])
        inferred = Outputs.joined(self.model.infer(self.texts), vectors=False)
        self.rows = inferred.replace(gold=self.gold)


def none_of_these(task: Task) -> list[object]:
    policy = Policy(none_label=_NONE)
    scores = evaluating.assess(task.model, task.head, task.examples, "", policy).scores
    never = float(np.mean(task.head.question.decode(task.rows.values) == task.gold))
    return [task.name, never, scores["accuracy"], scores["familiarity_auroc"]]


def drift(task: Task) -> list[object]:
    unfamiliar = task.rows.unfamiliar
    warns = familiarity.has_drifted(task.head, int(unfamiliar.sum()), len(unfamiliar))
    usual = task.head.familiarity and task.head.familiarity.share
    outcome = acceptance.rule_of(task.head, 0.9).outcome(task.rows)
    error = task.question.score_outputs(task.gold, task.rows.values)["calibration_error"]
    return [
        task.name,
        error,
        usual,
        float(unfamiliar.mean()),
        warns,
        outcome["share"],
        outcome["precision"],
    ]


def calibrated(
    task: Task, title: str, level: float, check: _Check, settings: Flags
) -> list[object]:
    """Calibrates as the command does, on each of many samples, and checks on the other rows.

    A draw that promises nothing keeps its promise. One is "clearly short" if so few of its claims
    are right that a binomial test rejects the level, at 5%.
    """
    random, results = np.random.default_rng(0), []
    for _ in range(settings.draws):
        sample, others = np.split(random.permutation(len(task.gold)), [settings.sample_rows])
        again = repeats(first_of_each(task.examples[row].key for row in sample))
        head = held_out.on_traffic(
            task.rows.take(sample).replace(repeats=again),
            none_label=_NONE if task.name in _CHATBOTS else None,
        ).head
        rows = task.rows.replace(head=head, values=recalibration.applied(head, task.rows.raw))
        results.append(check(rows.take(others)))
    shares, claims, right = np.array(results).T
    return [
        f"{task.name}, {title}",
        float(np.mean(right >= level * claims)),
        float(np.mean(scipy.stats.binom.cdf(right, claims, level) < 0.05)),
        float(np.mean(claims > 0)),
        float(np.median(shares)),
        float(right.sum() / claims.sum()) if claims.any() else None,
    ]


def at_precision(level: float) -> _Check:
    def check(rows: Outputs) -> tuple[float, int, int]:
        outcome = acceptance.rule_of(rows.head, level).outcome(rows)
        claims = round(outcome["share"] * len(rows))
        return outcome["share"], claims, round(claims * (outcome["precision"] or 0))

    return check


def at_recall(level: float, label: str) -> _Check:
    def check(rows: Outputs) -> tuple[float, int, int]:
        flagged = recall.Queue(rows.head, level, label).flagged(rows)
        caught = flagged[rows.gold == rows.head.labels.index(label)]
        return (1.0, 0, 0) if flagged.all() else (float(flagged.mean()), len(caught), caught.sum())

    return check


def speed(task: Task) -> list[list[object]]:
    """An int8 export, asked for nothing and for every promise, in alternating turns."""
    export = task.folder.with_name(f"{task.folder.name}-int8")
    if not export.exists():
        spebert_tf.export_model(task.folder, export, format="onnx", quantize="int8")
    model, table = spebert_tf.load(export), []
    texts = list(dict.fromkeys(task.texts))[:960]
    asked: list[dict[str, Any]] = [{}, {"none_label": _NONE, "min_precision": 0.8}]
    for size in (1, 32, len(texts)):
        pairs = []
        for turn, start in enumerate(list(range(0, len(texts), size)) * (3 if size < 100 else 15)):
            seconds = [0.0, 0.0]
            for which in (0, 1) if turn % 2 else (1, 0):
                began = time.perf_counter()
                model.predict(texts[start : start + size], **asked[which])
                seconds[which] = time.perf_counter() - began
            pairs.append(seconds)
        plain = statistics.median(first for first, _ in pairs)
        ratio = statistics.median(second / first for first, second in pairs)
        table.append([size, f"{1e3 * plain:.2f}", f"{ratio - 1:+.1%}"])
    return table


def main(settings: Flags) -> None:
    parts, tasks = settings.parts.split(","), dict[str, Task]()

    def task(name: str) -> Task:
        return tasks.get(name) or tasks.setdefault(name, Task(name, settings))

    def show(header: list[str], rows: list[list[object]]) -> None:
        print_table([header, *rows])
        print(flush=True)

    if "none" in parts:
        header = ["", "never rejecting", "accuracy", "AUROC"]
        show(header, [none_of_these(task(name)) for name in _CHATBOTS])
    if "drift" in parts:
        header = ["", "calibration error", "unfamiliar, held out", "test", "warns"]
        header += ["accepted at 90%", "right"]
        show(header, [drift(task(name)) for name in (*_CHATBOTS, *_CLOSED)])
    promised = [
        *(("precision", name, "80% precision", 0.8, at_precision(0.8)) for name in _CHATBOTS),
        ("precision", "powerplay11", "60% precision", 0.6, at_precision(0.6)),
        ("precision", "emotion_500", "80% precision", 0.8, at_precision(0.8)),
        *(
            ("recall", "emotion_500", f"{r:.0%} recall", r, at_recall(r, "anger"))
            for r in (0.8, 0.95)
        ),
        *(("intervals", "stsb_de", f"{p:.0%} interval", p, at_precision(p)) for p in (0.8, 0.9)),
    ]
    rows = [calibrated(task(own[1]), *own[2:], settings) for own in promised if own[0] in parts]
    if rows:
        show(["", "kept", "clearly short", "promises", "median share", "right"], rows)
    if "speed" in parts:
        show(["texts a call", "ms", "with the promises"], speed(task("powerplay11")))


if __name__ == "__main__":
    os.environ |= {"TF_CPP_MIN_LOG_LEVEL": "3", "CUDA_VISIBLE_DEVICES": ""}
    logging.getLogger("spebert_tf").setLevel(logging.ERROR)
    if "--help" in sys.argv:
        print(f"{__doc__}\n{flags.describe(Flags)}")
        sys.exit()
    try:
        main(flags.parse(Flags, sys.argv[1:])[0])
    except spebert_tf.SpebertError as error:
        sys.exit(f"error: {error}")
