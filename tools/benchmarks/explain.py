"""`predict --explain`, for a run or an export of a task that has one label for each text."""

import functools
import random
import re
from collections.abc import Callable, Sequence

import numpy as np

import spebert_tf
from tools.benchmarks.harness import Bench, Table, Task, in_turns, part

_DRAWS = 3  # Of random words, for each text.


def _opened(
    bench: Bench, task: Task, model_dir: str, count: int
) -> tuple[spebert_tf.Predictor, list[str]]:
    """The model, which is trained if none is given, and some random test texts."""
    texts = task.texts("test")
    model = spebert_tf.load(model_dir or bench.train(task.name, task.file("train"))[0])
    return model, random.Random(0).sample(texts, min(count, len(texts)))


def words_named(text: str, phrases: Sequence[spebert_tf.Phrase]) -> list[list[int]]:
    """For each phrase, which of the text's space-separated words it touches."""
    words = [match.span() for match in re.finditer(r"\S+", text)]
    return [[i for i, (a, b) in enumerate(words) if a < p.end and p.start < b] for p in phrases]


def left_out(text: str, gone: set[int]) -> str:
    return " ".join(word for index, word in enumerate(text.split()) if index not in gone)


def random_words(text: str, named: list[list[int]], rng: random.Random) -> set[int]:
    """Punctuation that stands alone is not drawn, since it is never named."""
    words = [index for index, word in enumerate(text.split()) if re.search(r"\w", word)]
    return set(rng.sample(words, min(len(set().union(*named)), len(words))))


def random_phrases(text: str, named: list[list[int]], rng: random.Random) -> set[int]:
    gone: set[int] = set()
    for phrase in named:
        kept = [index for index in range(len(text.split())) if index not in gone]
        first = rng.randrange(max(len(kept) - len(phrase), 0) + 1)
        gone.update(kept[first : first + len(phrase)])
    return gone


@part
def faithfulness(
    bench: Bench, *, task: str = "emotion_500", model_dir: str = "", count: int = 300
) -> Table:
    """How far the answer's probability falls without the named phrases, and without random ones."""
    model, texts = _opened(bench, Task(task), model_dir, count)
    answers, rng = model.predict(texts, explain=True), random.Random(0)
    named = [words_named(t, a.evidence or ()) for t, a in zip(texts, answers, strict=True)]

    def falls(choose: Callable[[str, list[list[int]], random.Random], set[int]]) -> np.ndarray:
        cut = [left_out(t, choose(t, own, rng)) for t, own in zip(texts, named, strict=True)]
        both = zip(answers, model.predict(cut), strict=True)
        return np.array(
            [a.probabilities[str(a.label)] - b.probabilities[str(a.label)] for a, b in both]
        )

    ours = falls(lambda text, own, rng: set().union(*own))
    resamples = np.random.default_rng(0).integers(len(texts), size=(2000, len(texts)))
    yield {
        "texts": len(texts),
        "words": np.mean([len(text.split()) for text in texts]),
        "named": np.mean([len(set().union(*own)) for own in named]),
        "mean fall": ours.mean(),
    }
    for name, choose in {"random words": random_words, "random phrases": random_phrases}.items():
        theirs = np.mean([falls(choose) for _ in range(_DRAWS)], axis=0)
        ratios = ours[resamples].mean(axis=1) / theirs[resamples].mean(axis=1).clip(1e-6)
        yield {
            "left out": name,
            "mean fall": theirs.mean(),
            "ratio": ours.mean() / max(theirs.mean(), 1e-6),
            "its 5th percentile": np.quantile(ratios, 0.05),
        }


@part
def speed(
    bench: Bench, *, task: str = "emotion_500", model_dir: str = "", count: int = 300
) -> Table:
    """The time of explaining a text, beside that of predicting it."""
    model, texts = _opened(bench, Task(task), model_dir, count)
    model.predict(texts[:4], explain=True)
    explain = functools.partial(model.predict, explain=True)
    for name, batches in {"in one list": [texts], "one at a time": [[t] for t in texts]}.items():
        seconds = in_turns({"predict": model.predict, "explain": explain}, batches)
        ms = {call: 1e3 * own.sum() / len(texts) for call, own in seconds.items()}
        yield {
            "texts": name,
            "predict, ms": ms["predict"],
            "explain, ms": ms["explain"],
            "ratio": ms["explain"] / ms["predict"],
        }
