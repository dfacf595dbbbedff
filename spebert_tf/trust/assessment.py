"""A model's outputs on labelled rows, scored with intervals and beside a trivial baseline."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from spebert_tf.core.errors import excerpt, some
from spebert_tf.data.questions.base import Question, Scores, gain
from spebert_tf.models.outputs import Outputs
from spebert_tf.trust import promises, sequential


@dataclasses.dataclass(frozen=True)
class Assessment:
    title: str  # Which rows these are.
    metric: str  # The one to lead with.
    texts: Sequence[tuple[str, ...]]
    rows: Outputs
    promised: Outputs | None = None  # The model's own, with any random rows that got no answer.
    chose_thresholds: bool = False  # These rows gave the model its thresholds.
    precisions: Sequence[float] = promises.USUAL_PRECISIONS
    more: Scores = dataclasses.field(default_factory=dict)  # Other scores.
    watched: bool = False  # They are spot checks: someone who saw their figures chose when to stop.

    @property
    def question(self) -> Question:
        return self.rows.question

    @functools.cached_property
    def scores(self) -> Scores:
        """A split's entry in metrics.json."""
        question, rows = self.question, self.rows
        trivial = [question.score(rows.gold, each) for each in question.trivial(rows.gold)]
        return {
            "examples": len(rows),
            **question.score_outputs(rows.gold, rows.values),
            "metric": self.metric,
            "intervals": intervals(
                question,
                rows.gold,
                rows.predicted,
                unanswered=len(self.promised or rows) - len(rows),
                watched=self.watched,
            ),
            "baselines": {
                name: max((each[name] for each in trivial), key=functools.partial(gain, name))
                for name in question.metrics
            },
            **promises.scores(
                self.promised or rows, self.precisions, chose_thresholds=self.chose_thresholds
            ),
            **self.more,
        }


def intervals(
    question: Question,
    gold: np.ndarray,
    predicted: np.ndarray,
    *,
    unanswered: int = 0,
    watched: bool = False,
) -> dict[str, list[float]]:
    """95% intervals over rows: Wilson's for accuracy, and else the percentile bootstrap's.

    People skip the hard rows, so an `unanswered` one counts as wrong for the low end, and as right
    for the high end. The accuracy of `watched` rows gets the labelling page's own interval.
    """
    import scipy.stats

    def scores(drawn: np.ndarray) -> np.ndarray:
        own = question.score(gold[drawn], predicted[drawn])
        return np.array([own[name] for name in question.metrics])

    rows = np.arange(len(gold))
    low = high = scores(rows)
    if len(rows) > 1:
        low, high = scipy.stats.bootstrap(
            [rows],
            scores,
            n_resamples=500 if len(rows) + 50 * len(question.labels) < 20_000 else 100,
            batch=10,
            method="percentile",
            rng=np.random.default_rng(0),
        ).confidence_interval
    if question.labels:
        answered = len(rows) / (len(rows) + unanswered)
        low, high = low * answered, 1 - (1 - high) * answered
    ends = dict(zip(question.metrics, np.column_stack([low, high]).tolist(), strict=True))
    hits = int(np.sum(gold == predicted)) if "accuracy" in ends else 0
    if "accuracy" in ends and watched:
        drawn = len(rows) + unanswered
        ends["accuracy"] = list(sequential.interval(hits, drawn, unanswered=unanswered))
    elif "accuracy" in ends:
        tests = (
            scipy.stats.binomtest(k, len(rows) + unanswered) for k in (hits, hits + unanswered)
        )
        ends["accuracy"] = [float(t.proportion_ci(method="wilson")[i]) for i, t in enumerate(tests)]
    return ends


def beats_baseline(scores: Scores) -> bool:
    """Whether the whole interval of the leading score does."""
    name = scores["metric"]
    worst = min(gain(name, end) for end in scores["intervals"][name])
    return bool(worst > gain(name, scores["baselines"][name]))


def title_of(scores: Scores, metric: str) -> str:
    """A score's name for people, with the class that it is about."""
    name = metric.replace("_at_", "@").replace("_", " ").replace("f1", "F1")
    if scores.get("is_agreement"):
        return "agreement" if metric == "accuracy" else f"agreement ({name})"
    if metric not in ("precision", "recall", "f1"):
        return name
    positive = scores["positive_label"]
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
    if scores.get("is_agreement"):
        return [
            "Agreement with a machine is not accuracy, and nothing is promised. Give about 200 "
            "random rows people's labels, and train again."
        ]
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
