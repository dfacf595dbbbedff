"""`spebert summarize`, with the models of `train --fine_tune=false`."""

import collections
import datetime
import gc
import itertools
import json
import logging
import random
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.stats

import spebert_tf
from spebert_tf.data.columns.names import MACHINE
from spebert_tf.models.outputs import Outputs
from spebert_tf.trust.shares import wilson
from tools.benchmarks.harness import Bench, Rows, Table, Task, part, spebert, timed

_BANKING = Task("banking_full")
_FILE_ROWS = 3000
_SAMPLE_ROWS = 200
_RARE = 0.01
_GROUP_SHARES = (0.5, 0.3, 0.15, 0.04, 0.01)
_USUAL_SHARE = 0.2
_HANDLES = ("@Delta", "@JetBlue", "@SpiritAirlines", "@united", "@VirginAmerica")
_MOST_TRAINING_ROWS = {"goemotions": 3000}


def _trained(bench: Bench, name: str, rows: Rows, encoder: str = "minilm") -> Path:
    file = bench.write(name, ["text", "label"], rows)
    return bench.train(name, file, bert_model=encoder, fine_tune=False)[0]


class Draws:
    """Files of a test file's rows, in which each label's weight is log-normal with a sigma of 1.

    The model is run over the test file once, and then answers from memory.
    """

    def __init__(self, run: Path, task: Task) -> None:
        logging.getLogger("spebert_tf").setLevel(logging.ERROR)
        self.model = spebert_tf.load(run)
        self.texts, self.cells = np.array(task.rows("test"), object).T[:2]
        self.outputs = Outputs.joined(self.model.infer(self.texts.tolist()))
        given = [cell.split("|") for cell in self.cells]
        self.names = list(dict.fromkeys([*self.outputs.head.labels, *itertools.chain(*given)]))
        self.none = "none" if "none" in self.names else None
        self.gold = np.array([[name in own for name in self.names] for own in given], float)
        infer, memory = self.model.infer, dict[Any, Outputs]()

        def replay(texts: Iterable[Any], **flags: Any) -> Iterator[Outputs]:
            asked = list(texts)
            if new := list(set(asked) - memory.keys()):
                rows = Outputs.joined(infer(new, **flags))
                memory.update((text, rows.take(slice(i, i + 1))) for i, text in enumerate(new))
            yield Outputs.joined(map(memory.__getitem__, asked))

        vars(self.model)["infer"] = replay

    def draw(self, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The file's rows, their random groups, and the sample's rows."""
        random = np.random.default_rng(seed)
        weights = np.exp(self.gold @ random.normal(size=len(self.names)) / self.gold.sum(axis=1))
        rows = random.choice(len(self.texts), _FILE_ROWS, p=weights / weights.sum())
        groups = random.choice(len(_GROUP_SHARES), _FILE_ROWS, p=_GROUP_SHARES)
        return rows, groups, random.choice(rows, _SAMPLE_ROWS, replace=False)

    def summary(
        self, rows: np.ndarray, groups: np.ndarray, sample: np.ndarray | None = None
    ) -> Any:
        file = {"text": self.texts[rows], "group": map(str, groups)}
        labelled = (
            None if sample is None else {"text": self.texts[sample], "label": self.cells[sample]}
        )
        return spebert_tf.summarize(
            self.model, file, labelled=labelled, by="group", none_label=self.none
        )

    def rivals(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """The shares that `predict`'s columns give."""
        own = self.outputs.take(rows)
        added = (0, len(self.names) - len(own.head.labels))
        given = np.pad(own.question.targets(own.predicted), ((0, 0), added))
        counted = given.mean(axis=0)
        if self.none:
            given[own.fits_none] = np.array(self.names) == self.none
        return {
            "counting": counted,
            "counting with none": given.mean(axis=0),
            "mean probability": np.pad(own.values.mean(axis=0), added),
        }

    def topics_found(self, rows: np.ndarray, left_out: Iterable[str]) -> int:
        """How many of the intents have most of the typical rows of one of five largest topics."""
        found = set()
        for topic in self.summary(rows, 0 * rows)["new_topics"][:5]:
            labels = collections.Counter(self.cells[rows[row - 1]] for row in topic["rows"])
            found |= {label for label, count in labels.items() if 2 * count > len(topic["rows"])}
        return len(found.intersection(left_out))


@part
def shares(
    bench: Bench,
    *,
    tasks: tuple[str, ...] = (_BANKING.name, "goemotions", "sofmattress"),
    draws: int = 200,
) -> Table:
    """Errors and widths in points, coverage and false marks, where shares are not training's."""
    for task in map(Task, tasks):
        training = task.rows("train")[: _MOST_TRAINING_ROWS.get(task.name)]
        own, truths = Draws(_trained(bench, task.name, training), task), []
        estimates, marked = collections.defaultdict(list), collections.defaultdict(list)
        for seed in range(draws):
            rows, groups, sample = own.draw(seed)
            truths.append(own.gold[rows].mean(axis=0))
            for name, labelled in (("with the sample", sample), ("with none", None)):
                told = own.summary(rows, groups, labelled)
                ends = (told["shares"][label] for label in own.names)
                estimates[name].append([(e["share"], e["low"], e["high"]) for e in ends])
                marked[name].append(bool(told["changes"]))
            tests = [
                scipy.stats.binomtest(int(n), len(sample)) for n in own.gold[sample].sum(axis=0)
            ]
            estimates["the sample alone"].append(
                [(t.statistic, *t.proportion_ci(method="wilson")) for t in tests]
            )
            for name, values in own.rivals(rows).items():
                estimates[name].append([(value,) * 3 for value in values])
        truth = np.array(truths)
        for name, each in estimates.items():
            value, low, high = np.moveaxis(np.array(each), 2, 0)  # Each is [draws, labels].
            covered, has_width = (low <= truth) & (truth <= high), (low < high).any()
            figures = {
                "width": np.mean(high - low),
                "covered": covered.mean(),
                "covered, rare labels": covered[truth < _RARE].mean(),
                "covered, worst label": covered.mean(axis=0).min(),
            }
            yield {
                "task": task.name,
                "estimate": name,
                "error": 100 * np.abs(value - truth).mean(),
                **{key: 100 * figure if has_width else None for key, figure in figures.items()},
                "random groups marked": 100 * np.mean(marked[name]) if name in marked else None,
            }


def _of_groups(own: Draws, seed: int, *, gap: float, named: bool) -> tuple[dict[str, Any], Any]:
    """Five groups of 300 texts, and their labels. In group D the first label is `gap` commoner."""
    random, groups = np.random.default_rng(seed), np.repeat(list("ABCDE"), 300)
    has_it = random.random(len(groups)) < _USUAL_SHARE + gap * (groups == "D")
    with_it, without = (random.choice(np.flatnonzero(own.gold[:, 0] == i), 1500) for i in (1, 0))
    rows = np.where(has_it, with_it, without)
    handles = np.repeat([f"{name} " * named for name in _HANDLES], 300).astype(object)
    return {"text": handles + own.texts[rows], "group": groups}, own.cells[rows]


@part
def differences(
    bench: Bench, *, tasks: tuple[str, ...] = ("llm_tweets",), draws: int = 40
) -> Table:
    """Plays a user who summarizes by group, labels the offered sample, and runs it again."""
    for task, (gap, named) in itertools.product(map(Task, tasks), ((0, 1), (0.15, 0), (0.15, 1))):
        training = [row[:2] for row in task.rows("train")[:2000]]
        own, counts = Draws(_trained(bench, task.name, training), task), collections.Counter[str]()
        planted, drawn = (own.names[0], "D"), bench.folder / "sample.jsonl"
        for seed in range(draws):
            file, gold = _of_groups(own, seed, gap=gap, named=bool(named))
            drawn.unlink(missing_ok=True)
            before = spebert_tf.summarize(own.model, file, by="group", sample_file=str(drawn))
            sample = list(map(json.loads, drawn.read_text().splitlines()))
            labelled = {key: [row[key] for row in sample] for key in sample[0]}
            labelled["label"] = [gold[row - 1] for row in labelled["row"]]
            after = spebert_tf.summarize(own.model, file, by="group", labelled=labelled)
            first, clear, leads = (
                [(each["label"], each["group"]) for each in found]
                for found in (before["leads"][:1], after["changes"], after["leads"])
            )
            ends = [after["groups"][name]["shares"][own.names[0]] for name in "ABCDE"]
            truths = (gold == own.names[0]).reshape(5, -1).mean(axis=1)
            counts["any lead"] += 100 * bool(first)
            counts["D is the first lead"] += 100 * ("D" in dict(first).values())
            counts["rows labelled"] += len(sample)
            counts["then any clear"] += 100 * bool(clear)
            counts["then any lead"] += 100 * bool(leads)
            counts["then clear"] += 100 * (planted in clear)
            counts["then clear or first"] += 100 * (planted in clear + leads[:1])
            counts["covered"] += 20 * sum(
                e["low"] <= truth <= e["high"] for e, truth in zip(ends, truths, strict=True)
            )
        figures = {name: count / draws for name, count in counts.items()}
        yield {"task": task.name, "gap": gap, "named": bool(named), **figures}


@part
def machine(
    bench: Bench,
    *,
    tasks: tuple[str, ...] = ("llm_banking", "llm_tweets", "llm_stance", "llm_portuguese"),
    draws: int = 200,
) -> Table:
    """An LLM's recorded answers for a test file, with people's labels for a random sample of it."""
    logging.getLogger("spebert_tf").setLevel(logging.ERROR)
    for task in map(Task, tasks):
        texts, gold, said = np.array(task.rows("test"), object).T
        names, random = np.unique(gold), np.random.default_rng(0)
        ends, plain, scores = [], [], []
        for _ in range(draws):
            labels = np.where(random.permutation(len(gold)) < _SAMPLE_ROWS, gold, "")
            told = spebert_tf.summarize(None, {"text": texts, "label": labels, MACHINE: said})
            none = {"share": 0, "low": 0, "high": 0}
            ends.append([list(told["shares"].get(name, none).values()) for name in names])
            alone = wilson((labels[:, None] == names).sum(axis=0) / _SAMPLE_ROWS, _SAMPLE_ROWS)
            plain.append(alone.high - alone.low)
            scores.append(told["machine"])
        truth, counted = ((own[:, None] == names).mean(axis=0) for own in (gold, said))
        value, low, high = np.moveaxis(np.array(ends), 2, 0)
        covered, right = (low <= truth) & (truth <= high), np.mean(gold == said)
        yield {
            "task": task.name,
            "error of counting": 100 * np.abs(counted - truth).mean(),
            "error": 100 * np.abs(value - truth).mean(),
            "covered": 100 * covered.mean(),
            "covered, worst label": 100 * covered.mean(axis=0).min(),
            "width": 100 * np.mean(high - low),
            "width of the sample alone": 100 * np.mean(plain),
            "accuracy covered": 100 * np.mean([s["low"] <= right <= s["high"] for s in scores]),
        }


@part
def topics(bench: Bench, *, models: int = 5, draws: int = 40, rows: int = 3000) -> Table:
    """Whether three intents that each model was not trained on come back as new topics."""
    training = random.Random(0).sample(_BANKING.rows("train"), rows)
    for seed in range(models):
        left_out = random.Random(seed).sample(sorted({label for _, label in training}), 3)
        kept = [row for row in training if row[1] not in left_out]
        own = Draws(_trained(bench, f"topics_{seed}", kept), _BANKING)
        found = [own.topics_found(own.draw(seed * draws + i)[0], left_out) for i in range(draws)]
        yield {
            "left out": ", ".join(left_out),
            "found in the test file": own.topics_found(np.arange(len(own.texts)), left_out),
            "draws with two or more": f"{sum(n >= 2 for n in found)} of {draws}",
        }


@part
def speed(bench: Bench, *, rows: int = 1_000_000) -> Table:
    """Beside the model alone. The fastest model that there is makes the overhead weigh the most."""
    export = bench.export(_trained(bench, "tiny", Task("banking_10shot").rows("train"), "tiny"))
    pool = _BANKING.texts("test")

    def texts() -> Iterator[str]:  # All different.
        return itertools.islice((f"{text} {n}" for n in itertools.count() for text in pool), rows)

    start, step = datetime.datetime(2025, 1, 1), datetime.timedelta(days=365) / rows
    table = (
        (n, f"{start + n * step:%Y-%m-%d %H:%M:%S}", ("app", "chat", "email")[n % 3], text)
        for n, text in enumerate(texts())
    )
    file = bench.write("large", ["id", "date", "channel", "text"], table)
    flags = {"by": "channel,date:month", "report_file": bench.folder / "large.html", "json": True}
    done = spebert("summarize", model_dir=export, input_file=file, **flags)
    gc.set_threshold(50_000)  # As the command does.
    alone = timed(lambda: collections.deque(spebert_tf.load(export).infer(texts()), maxlen=0))
    yield {
        "rows": done.json()["rows"],
        "seconds": done.seconds,
        "the model alone": alone,
        "peak MB": done.peak_mb,
    }
