"""What the training report opens with: how good the model is, in plain words, and what to do."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from spebert_tf.data.questions.base import Question
from spebert_tf.trust.assessment import Assessment, beats_baseline, headline

WIDE = 0.2  # An interval this wide leaves open whether a model is good.
_MANY_CONFLICTS = 0.02  # Of the scored rows.


class Step(NamedTuple):
    text: str
    command: str = ""


class Verdict(NamedTuple):
    tone: str  # A class of style.css.
    title: str
    text: str
    step: Step


# The least score of each grade, and its least share of the way from the trivial baseline to 1.
_GRADES = (
    (0.8, 0.6, "good", "The model works well"),
    (0.4, 0.3, "warning", "The model is useful, but it makes many errors"),
    (-math.inf, -math.inf, "bad", "The model is weak"),
)


def grade(scores: Mapping[str, float], baselines: Mapping[str, float]) -> tuple[str, str]:
    """The tone and the title that the worst of the scores earns."""
    skill = min(
        (score - baselines[name]) / max(1 - baselines[name], 1e-9) for name, score in scores.items()
    )
    return next(g[2:] for g in _GRADES if min(scores.values()) >= g[0] and skill >= g[1])


def verdict(
    assessed: Assessment,
    *,
    more_rows_pay: bool,
    suspects: int,
    conflicts: int,
    frozen: bool = False,
    on_page: bool = False,
) -> Verdict:
    """`suspects` and `conflicts` count the training rows whose labels are in doubt.

    With `on_page`, the next step is one to take on the labelling page.
    """
    scores, rows = assessed.scores, len(assessed.rows.gold)
    describe, metrics = assessed.question.in_words, assessed.question.graded_by
    text = f"It was scored on {rows:,} rows ({assessed.title}). {describe(scores)}"
    if scores.get("is_agreement"):
        text = f"On {rows:,} held-out rows of the machine's, it has {headline(scores)}."
        step = Step(
            "Check a random sample of the rows, and train on the project.", "spebert label FILE"
        )
        return Verdict("warning", "Nobody has checked this model, or its teacher", text, step)
    low, high = scores["intervals"][metrics[0]]
    more_rows = Step("Label more rows, and train again.")
    if assessed.question.labels and not on_page:
        more_rows = more_rows._replace(command="spebert label UNLABELLED_FILE")
    if not beats_baseline(scores):
        check = "Check that the text and the answers were read from the right columns. If so, "
        step = more_rows._replace(text=check + "label more rows, and train again.")
        return Verdict("bad", "The model is not ready to use", text, step)
    if high - low > WIDE:
        return Verdict("warning", "There are too few rows to say how good it is", text, more_rows)
    tone, title = grade({name: scores[name] for name in metrics}, scores["baselines"])
    if frozen and tone != "good":
        how = "with fine-tuning" if on_page else "without --fine_tune=false"
        step = Step(f"Train again {how}, so that the encoder learns too.")
    elif suspects and (
        conflicts > _MANY_CONFLICTS * rows or (tone != "good" and not more_rows_pay)
    ):
        step = Step(
            "Review the training rows that are likeliest to be mislabelled, and train again.",
            "" if on_page else "spebert label --model_dir=RUN",
        )
    elif tone == "good" and on_page:
        step = Step("It is ready to try. More spot checks will narrow the interval.")
    elif tone == "good":
        step = _in_use(assessed.question)
    else:
        step = more_rows if more_rows_pay else Step("Read the worst errors below for a pattern.")
    return Verdict(tone, title, text, step)


def _in_use(question: Question) -> Step:
    if question.ranked:
        return Step("Search your own texts with it.", "spebert search --help")
    return Step(
        "Real texts differ from a training file. Label about 200 of them, drawn at random, and "
        "calibrate the model on those.",
        "spebert calibrate --model_dir=RUN --input_file=SAMPLE --output_dir=CALIBRATED",
    )
