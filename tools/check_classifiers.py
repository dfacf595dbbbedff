#!/usr/bin/env python3
"""Holds a real classifier and a real cross-encoder to the libraries, and measures their int8.

Run it from a checkout with the dev extra. It downloads 350 MB.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import spebert_tf
from spebert_tf.data import tasks
from spebert_tf.models.hub.encoders import open_encoder

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests import families, toys

CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
ROWS = 100
TOLERANCE = 1e-4


def dev_examples(task: str) -> list[tuple[str, ...]]:
    examples = tasks.read_task(tasks.find_task(task), None)["dev"].examples
    return [example.texts for example in examples[:: len(examples) // ROWS][:ROWS]]


def outputs(model: str, examples: list[tuple[str, ...]]) -> np.ndarray:
    predictions = spebert_tf.load(model).predict(examples)
    return np.array([p.probabilities.get("POSITIVE", p.score) for p in predictions])


def check(name: str, examples: list[tuple[str, ...]], expected: list[Any]) -> bool:
    error = np.abs(outputs(name, examples) - expected).max()
    with tempfile.TemporaryDirectory() as scratch:
        spebert_tf.export_model(name, f"{scratch}/int8", format="onnx", quantize="int8")
        int8 = np.abs(outputs(f"{scratch}/int8", examples) - expected)
    print(
        f"{name}, {len(examples)} inputs: largest difference {error:.1e}; "
        f"int8's mean {int8.mean():.1e} and largest {int8.max():.1e}",
        flush=True,
    )
    return bool(error < TOLERANCE)


def main() -> None:
    long_text = "The plot was thin, but the cast was fine. " * 80  # Over 512 tokens.
    texts = [*dev_examples("sst2"), *((text,) for text in (*families.AWKWARD, long_text))]
    pairs = [*dev_examples("stsb"), ("How was the cast?", long_text)]
    folders = [str(open_encoder(name).weights().parent) for name in (CLASSIFIER, CROSS_ENCODER)]
    labels, scores = toys.ask_peer(
        [
            ("classify", {"folder": folders[0], "examples": texts}),
            ("cross_scores", {"name": folders[1], "pairs": pairs}),
        ]
    )
    passed = [
        check(CLASSIFIER, texts, [row["POSITIVE"] for row in labels]),
        check(CROSS_ENCODER, pairs, scores),
    ]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
