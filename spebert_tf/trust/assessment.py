"""A model's outputs on labelled rows, scored with intervals and beside a trivial baseline."""

import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np

from spebert_tf.core.errors import excerpt, some
from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.targets.base import Scores, Target, gain
from spebert_tf.targets.label import positive_class
from spebert_tf.trust import promises
from spebert_tf.trust.acceptance import Evidence

_Z = 1.959964


@dataclasses.dataclass(frozen=True)
class Assessment:
    title: str  # Which rows these are.
    head: HeadSpec
    metric: str  # The one to lead with.
    rows: np.ndarray  # Each one's place in its file, from 1.
    texts: Sequence[tuple[str, ...]]
    gold: np.ndarray
    outputs: np.ndarray
    evidence: Evidence | None = None  # For the promises, where the outputs are not all there is.
    chose_thresholds: bool = False  # These rows gave the model its thresholds.
    precisions: Sequence[float] = promises.USUAL_PRECISIONS
    more: Scores = dataclasses.field(default_factory=dict)  # Other scores.

    @property
    def target(self) -> Target:
        return self.head.target

    @functools.cached_property
    def predicted(self) -> np.ndarray:
        return self.target.decode(self.outputs)

    @functools.cached_property
    def scores(self) -> Scores:
        """A split's entry in metrics.json."""
        target, gold = self.target, self.gold
        trivial = [target.score(gold, predicted) for predicted in target.trivial(gold)]
        evidence = self.evidence or Evidence.of(self.head, self.outputs)
        return {
            "examples": len(gold),
            **target.score_outputs(gold, self.outputs),
            "metric": self.metric,
            "intervals": intervals(target, gold, self.predicted),
            "baselines": {
                name: max((each[name] for each in trivial), key=functools.partial(gain, name))
                for name in target.metrics
            },
            **promises.scores(
                evidence, gold, self.precisions, chose_thresholds=self.chose_thresholds
            ),
            **self.more,
        }


def intervals(target: Target, gold: np.ndarray, predicted: np.ndarray) -> dict[str, list[float]]:
    """95% intervals over rows: Wilson's for accuracy, and else the percentile bootstrap's."""
    random, rows = np.random.default_rng(0), len(gold)
    resamples = 500 if rows + 50 * len(target.labels) < 20_000 else 100
    draws = []
    for _ in range(resamples):
        drawn = random.integers(rows, size=rows)
        scores = target.score(gold[drawn], predicted[drawn])
        draws.append([scores[name] for name in target.metrics])
    ends = dict(zip(target.metrics, np.quantile(draws, [0.025, 0.975], 0).T.tolist(), strict=True))
    if "accuracy" in ends:
        ends["accuracy"] = wilson(float(np.mean(gold == predicted)), rows)
    return ends


def wilson(share: float, rows: int) -> list[float]:
    middle = share + _Z**2 / (2 * rows)
    reach = _Z * math.sqrt(share * (1 - share) / rows + _Z**2 / (4 * rows**2))
    return [(middle + sign * reach) / (1 + _Z**2 / rows) for sign in (-1, 1)]


def beats_baseline(scores: Scores) -> bool:
    """Whether the whole interval of the leading score does."""
    name = scores["metric"]
    worst = min(gain(name, end) for end in scores["intervals"][name])
    return bool(worst > gain(name, scores["baselines"][name]))


def title_of(scores: Scores, metric: str) -> str:
    """A score's name for people, with the class that it is about."""
    name = metric.replace("_at_", "@").replace("_", " ").replace("f1", "F1")
    if metric not in ("precision", "recall", "f1"):
        return name
    labels = tuple(scores["per_class"])
    usual = labels[positive_class(labels)] if len(labels) == 2 else None
    positive = scores.get("positive_label", usual)  # Format 1 did not store it.
    return f"macro {name}" if positive is None else f"{name} ({positive})"


def headline(scores: Scores) -> str:
    name = scores["metric"]
    low, high = scores["intervals"][name]
    return (
        f"{title_of(scores, name)} {scores[name]:.3f} (95% interval {low:.3f} to {high:.3f}; "
        f"trivial baseline {scores['baselines'][name]:.3f})"
    )


def cautions(scores: Scores) -> list[str]:
    """What a reader must not miss. `scores` may be those of the papers' recipes."""
    lines = []
    if "intervals" in scores and not beats_baseline(scores):
        lines.append("The model is not clearly better than the trivial baseline.")
    elif "intervals" not in scores and scores.get("accuracy", 1) <= scores.get(
        "majority_baseline", 0
    ):
        lines.append("The model is no better than the trivial baseline, the commonest label.")
    classes = scores.get("per_class", {}).items()
    if missed := [label for label, own in classes if own["examples"] and not own["recall"]]:
        lines.append(f"It never gets these labels right: {some(map(excerpt, missed), 5)}.")
    return lines
