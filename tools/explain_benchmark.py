#!/usr/bin/env python3
"""Measures `predict --explain` for a run of an `own/` task that has one label for each text.

faithfulness: how far the answer's probability falls without the named phrases, beside its fall
without as many random words, and without random phrases of the same lengths.
time: that of explaining, beside that of predicting, for a list of texts and for one at a time.
"""

import argparse
import random
import re
import time
from collections.abc import Callable, Sequence

import numpy as np
from small_data_benchmark import files_of, rows_of

import spebert_tf
from spebert_tf.cli.scores import print_table

DRAWS = 3  # Of random words, for each text.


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


def faithfulness(model: spebert_tf.Predictor, texts: list[str]) -> None:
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
    rows = [["the named phrases", f"{ours.mean():.4f}", "", ""]]
    for name, choose in {"random words": random_words, "random phrases": random_phrases}.items():
        theirs = np.mean([falls(choose) for _ in range(DRAWS)], axis=0)
        ratios = ours[resamples].mean(axis=1) / theirs[resamples].mean(axis=1).clip(1e-6)
        ratio = ours.mean() / max(theirs.mean(), 1e-6)
        rows.append(
            [name, f"{theirs.mean():.4f}", f"{ratio:.1f}", f"{np.quantile(ratios, 0.05):.1f}"]
        )
    counts = (
        np.mean([len(set().union(*own)) for own in named]),
        np.mean([len(t.split()) for t in texts]),
    )
    print(f"{len(texts)} texts; {counts[0]:.1f} of {counts[1]:.1f} words named on average")
    print_table([["left out", "mean fall", "ratio", "its 5th percentile"], *rows])


def timing(model: spebert_tf.Predictor, texts: list[str]) -> None:
    def seconds(batches: list[list[str]], *, explain: bool) -> np.ndarray:
        began = np.array([time.perf_counter(), time.process_time()])
        for batch in batches:
            model.predict(batch, explain=explain)
        return np.asarray(
            (np.array([time.perf_counter(), time.process_time()]) - began) / len(texts)
        )

    model.predict(texts[:4], explain=True)
    rows = []
    for name, batches in {"in one list": [texts], "one at a time": [[t] for t in texts]}.items():
        plain = np.median([seconds(batches, explain=False) for _ in range(3)], axis=0)
        explained = seconds(batches, explain=True)
        figures = 1000 * plain[0], 1000 * explained[0], *(explained / plain)
        rows.append([name, *(f"{figure:.1f}" for figure in figures)])
    print_table([["texts", "predict, ms", "explain, ms", "ratio", "in processor time"], *rows])


def main() -> None:
    measures = {"faithfulness": faithfulness, "time": timing}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--task", default="emotion_500")
    parser.add_argument("--model_dir", required=True, help="A run of that task, or its export.")
    parser.add_argument("--split", choices=("train", "test"), default="test")
    parser.add_argument("--texts", type=int, default=300, help="How many to draw.")
    flags = parser.parse_args()
    texts = [row[0] for row in rows_of(files_of(flags.task)[flags.split == "test"])]
    with spebert_tf.load(flags.model_dir) as model:
        measures[flags.measure](model, random.Random(0).sample(texts, min(flags.texts, len(texts))))


if __name__ == "__main__":
    main()
