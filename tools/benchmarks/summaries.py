"""Draws files with shifted shares from a test file, and scores their summaries."""

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from spebert_tf.apps.summaries.api import summarize_table
from spebert_tf.apps.summaries.settings import SummarySettings
from spebert_tf.apps.summaries.summary import Summary
from spebert_tf.data.tables.table import memory_table
from spebert_tf.inference.predictor import Predictor
from spebert_tf.models.outputs import Outputs
from spebert_tf.trust.shares import wilson

FILE_ROWS = 3000
SAMPLE_ROWS = 200
RARE = 0.01
_GROUP_SHARES = (0.5, 0.3, 0.15, 0.04, 0.01)


class Replay:
    """A model that has been run over a test file once, and answers from memory."""

    def __init__(self, predictor: Predictor, texts: Sequence[str]) -> None:
        self.spec, self.seen, self.encode = predictor.spec, predictor.seen, predictor.encode
        self.inferred = Outputs.joined(predictor.infer(texts))
        self._rows = {(text.strip(),): row for row, text in enumerate(texts)}

    def infer(self, texts: Iterable[Any], *, head: str | None = None) -> Iterator[Outputs]:
        rows = [self._rows[text] for text in texts]
        yield self.inferred.take(np.array(rows))


class Draws:
    """Files of a test file's rows, in which each label's weight is log-normal with a sigma of 1."""

    def __init__(self, model: Replay, rows: Sequence[Sequence[str]]) -> None:
        self.model, self.rows = model, rows
        given = [cell.split("|") for _, cell in rows]
        self.names = list(dict.fromkeys([*model.spec.head(None).labels, *np.concatenate(given)]))
        self.gold = np.array([[name in own for name in self.names] for own in given], float)

    def draw(self, seed: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The file's rows, their random groups, and the sample's rows."""
        random = np.random.default_rng(seed)
        weights = np.exp(self.gold @ random.normal(size=len(self.names)) / self.gold.sum(axis=1))
        rows = random.choice(len(self.rows), FILE_ROWS, p=weights / weights.sum())
        groups = random.choice(len(_GROUP_SHARES), FILE_ROWS, p=_GROUP_SHARES)
        return rows, groups, random.choice(rows, SAMPLE_ROWS, replace=False)

    def file(self, rows: np.ndarray, groups: np.ndarray) -> list[tuple[str, str]]:
        return [(self.rows[row][0], str(group)) for row, group in zip(rows, groups, strict=True)]

    def summary(self, rows: np.ndarray, groups: np.ndarray, sample: np.ndarray | None) -> Summary:
        table = memory_table("file", ["text", "group"], self.file(rows, groups))
        labelled = None
        if sample is not None:
            labelled = memory_table("sample", ["text", "label"], [self.rows[r] for r in sample])
        settings = SummarySettings(by="group", none_label="none" if "none" in self.names else None)
        return summarize_table(self.model, table, settings, labelled=labelled)

    def counted(self, rows: np.ndarray, *, rejecting: bool) -> np.ndarray:
        """The shares of `predict`'s answers, with or without --none_label."""
        question, inferred = self.model.spec.head(None).question, self.model.inferred
        given = question.decode(inferred.values[rows])
        if given.ndim == 2:
            return np.pad(given.mean(axis=0), (0, len(self.names) - given.shape[1]))
        if rejecting and "none" in self.names:
            given = np.where(inferred.fits_none[rows], self.names.index("none"), given)
        return np.bincount(given, minlength=len(self.names)) / len(rows)

    def scores(self, count: int) -> dict[str, float]:
        """Errors and widths are in points, and the rest are per cent."""
        seen: dict[str, list[Any]] = collections.defaultdict(list)
        for seed in range(count):
            rows, groups, sample = self.draw(seed)
            truth = self.gold[rows].mean(axis=0)
            for name, labelled in (("sample", sample), ("alone", None)):
                summary = self.summary(rows, groups, labelled)
                shares = summary.overall.shares
                value, low, high = np.array([shares[label] for label in self.names]).T
                seen[f"{name}: error"].append(np.abs(value - truth))
                seen[f"{name}: covered"].append((low <= truth) & (truth <= high))
                seen[f"{name}: width"].append(high - low)
                seen[f"{name}: random groups marked"].append(bool(summary.changes))
            own = wilson(self.gold[sample].mean(axis=0), SAMPLE_ROWS)
            outputs = self.model.inferred.values[rows].mean(axis=0)
            rivals = {
                "sample's own": own.value,
                "counting": self.counted(rows, rejecting=False),
                "counting with none": self.counted(rows, rejecting=True),
                "mean probability": np.pad(outputs, (0, len(truth) - len(outputs))),
            }
            for name, value in rivals.items():
                seen[f"{name}: error"].append(np.abs(value - truth))
            seen["sample's own: width"].append(own.high - own.low)
            seen["sample's own: covered"].append((own.low <= truth) & (truth <= own.high))
            seen["sample: covered, rare labels"] += list(seen["sample: covered"][-1][truth < RARE])
        scores = {name: 100 * float(np.mean(values)) for name, values in seen.items()}
        for name in ("sample", "sample's own"):
            by_label = np.mean(seen[f"{name}: covered"], axis=0)
            scores[f"{name}: covered, worst label"] = 100 * float(by_label.min())
        ours, plain = (np.mean(seen[f"{n}: width"], axis=0) for n in ("sample", "sample's own"))
        scores["sample: narrower by"] = 100 * float(1 - ours.mean() / plain.mean())
        scores["sample: narrower by, worst label"] = 100 * float(1 - (ours / plain).max())
        return dict(sorted(scores.items()))

    def topics_found(self, rows: np.ndarray, left_out: Iterable[str]) -> int:
        """How many of the intents have most of the typical rows of one of five largest topics."""
        found = set()
        for topic in self.summary(rows, np.zeros(len(rows), int), None).topics[:5]:
            labels = collections.Counter(self.rows[rows[row - 1]][1] for row in topic.rows)
            found |= {label for label, count in labels.items() if 2 * count > len(topic.rows)}
        return len(found.intersection(left_out))
