"""Texts that fit no label, the warning of drift, `calibrate`, and what they cost in serving."""

import dataclasses
import functools
import logging
from pathlib import Path

import numpy as np
import scipy.stats

import spebert_tf
from spebert_tf.core.settings.groups import TableSettings
from spebert_tf.data.examples import first_of_each
from spebert_tf.inference import evaluating
from spebert_tf.inference.answers import Policy
from spebert_tf.learning.folds import repeats
from spebert_tf.models.outputs import Outputs
from spebert_tf.trust import acceptance, held_out, recalibration, recall
from spebert_tf.trust.drift import Census, Watch
from tools.benchmarks.harness import CHATBOTS, Bench, Table, Task, in_turns, part, times

_CLOSED = ("banking_10shot", "trec_200", "emotion_500")  # Every test row has a label.
_NONE = "none"


def _trained(bench: Bench, name: str) -> Path:
    return bench.train(name, Task(name).file("train"), bert_model="minilm", fine_tune=False)[0]


class Tested:
    """A trained model, and its outputs for its test file."""

    def __init__(self, bench: Bench, name: str) -> None:
        logging.getLogger("spebert_tf").setLevel(logging.ERROR)
        self.model = spebert_tf.load(_trained(bench, name))
        self.head = head = self.model.spec.head(None)
        self.examples = evaluating.read_examples(
            str(Task(name).file("test")), TableSettings(), head
        )
        self.question = dataclasses.replace(head.question, labels=(*head.labels, _NONE))
        inferred = self.model.infer([example.texts for example in self.examples])
        gold = self.question.encode([example.answer for example in self.examples])
        self.rows = Outputs.joined(inferred, vectors=False).replace(gold=gold)


@part
def none(bench: Bench, *, tasks: tuple[str, ...] = CHATBOTS) -> Table:
    """Accuracy with --none_label, and with no labelled traffic."""
    for name in tasks:
        own = Tested(bench, name)
        scores = evaluating.assess(
            own.model, own.head, own.examples, "", Policy(none_label=_NONE)
        ).scores
        never = np.mean(own.rows.predicted == own.rows.gold)
        yield {
            "task": name,
            "never rejecting": never,
            "accuracy": scores["accuracy"],
            "AUROC": scores["familiarity_auroc"],
        }


def _has_drifted(rows: Outputs) -> bool:
    tally = Census(rows.head)
    tally.add(rows)
    return tally.has_drifted


def _texts_to_alarm(rows: Outputs) -> float:
    watch = Watch(rows.head)
    alarms = (at + 5 for at in range(0, len(rows), 5) if watch.add(rows.take(slice(at, at + 5))))
    return next(alarms, np.inf)


@part
def drift(bench: Bench, *, tasks: tuple[str, ...] = CHATBOTS + _CLOSED, draws: int = 200) -> Table:
    """How often a test file's rows, shuffled, are found unlike the held-out ones: as files of
    several sizes, and as a stream. The precision is what a threshold would give without that check.
    """
    for name in tasks:
        own = Tested(bench, name)
        head, rows = own.head, own.rows
        outcome, random = acceptance.rule_of(head, 0.9).outcome(rows), np.random.default_rng(0)
        orders = [rows.take(random.permutation(len(rows))) for _ in range(draws)]
        waits = np.array(list(map(_texts_to_alarm, orders)))
        yield {
            "task": name,
            "unfamiliar, held out": head.familiarity and head.familiarity.share,
            "unfamiliar, test": rows.unfamiliar.mean(),
            "right, unchecked": outcome["precision"],
            **{
                f"{size} rows": np.mean([_has_drifted(each.take(slice(size))) for each in orders])
                for size in (10, 30, 100)
            },
            "whole file": _has_drifted(rows),
            "streams": np.isfinite(waits).mean(),
            "median texts": np.median(waits),
        }


def _precision(rows: Outputs, level: float) -> tuple[float, int, int]:
    """The share of the rows that a promise takes, its claims, and how many of those are right."""
    outcome = acceptance.rule_of(rows.head, level).outcome(rows)
    claims = round(outcome["share"] * len(rows))
    return outcome["share"], claims, round(claims * (outcome["precision"] or 0))


def _recall(rows: Outputs, level: float) -> tuple[float, int, int]:
    flagged = recall.Queue(rows.head, level, "anger").flagged(rows)
    caught = flagged[rows.gold == rows.head.labels.index("anger")]
    return (1.0, 0, 0) if flagged.all() else (float(flagged.mean()), len(caught), caught.sum())


_PROMISES = {
    "sofmattress": [(0.8, "precision")],
    "powerplay11": [(0.8, "precision"), (0.6, "precision")],
    "emotion_500": [(0.8, "precision"), (0.8, "recall"), (0.95, "recall")],
    "stsb_de": [(0.8, "interval"), (0.9, "interval")],
}


@part
def promises(
    bench: Bench,
    *,
    tasks: tuple[str, ...] = tuple(_PROMISES),
    draws: int = 200,
    sample_rows: int = 200,
) -> Table:
    """Calibrates as the command does, on each of many samples, and checks on the other rows.

    A draw that promises nothing keeps its promise. One is "clearly short" if so few of its claims
    are right that a binomial test rejects the level, at 5%.
    """
    for name in tasks:
        own, random, unseen = Tested(bench, name), np.random.default_rng(0), []
        for _ in range(draws):
            sample, others = np.split(random.permutation(len(own.rows)), [sample_rows])
            again = repeats(first_of_each(own.examples[row].key for row in sample))
            head = held_out.on_traffic(
                own.rows.take(sample).replace(repeats=again),
                none_label=_NONE if name in CHATBOTS else None,
            ).head
            rows = own.rows.take(others)
            unseen.append(rows.replace(head=head, values=recalibration.applied(head, rows.raw)))
        for level, kind in _PROMISES[name]:
            check = _recall if kind == "recall" else _precision
            shares, claims, right = np.transpose([check(rows, level) for rows in unseen])
            yield {
                "task": name,
                "promise": f"{level:.0%} {kind}",
                "given": np.mean(claims > 0),
                "kept": np.mean(right >= level * claims),
                "clearly short": np.mean(scipy.stats.binom.cdf(right, claims, level) < 0.05),
                "median share": np.median(shares),
            }


@part
def speed(bench: Bench, *, task: str = "powerplay11", count: int = 960, rounds: int = 3) -> Table:
    """An int8 export, asked for nothing and for every promise."""
    model = spebert_tf.load(bench.export(_trained(bench, task)))
    texts = list(dict.fromkeys(Task(task).texts("test")))[:count]
    promised = functools.partial(model.predict, none_label=_NONE, min_precision=0.8)
    for size in (1, 32):
        batches = [texts[start : start + size] for start in range(0, len(texts), size)]
        plain, slower = in_turns(
            {"plain": model.predict, "promised": promised}, batches * rounds
        ).values()
        yield {
            "texts a call": size,
            "ms": 1e3 * np.median(plain),
            "with the promises": times(slower, plain),
        }
