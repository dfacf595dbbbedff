#!/usr/bin/env python3
"""Holds real encoders to transformers and sentence-transformers: check_encoders.py [NAME...]

It compares token ids on the benchmark texts, in Python and in the SavedModel's tokenizer; states;
and a sentence encoder's embeddings, by name and from a folder that the library has just saved.
Run it from a checkout with the dev extra. It downloads 4 GB.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

import spebert_tf
from spebert_tf.data import tasks
from spebert_tf.inference.export.graph_tokenizer import GraphTokenizer
from spebert_tf.models.hub.encoders import open_encoder
from spebert_tf.models.keras.dropout import Dropout
from spebert_tf.models.keras.layout import Layout
from spebert_tf.models.keras.storage import pretrained_model
from spebert_tf.text.batches import make_batch
from spebert_tf.text.features import Featurizer

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests import families, toys

ENCODERS = (
    "distilbert/distilbert-base-uncased",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "answerdotai/ModernBERT-base",
    "mpnet",
    "minilm12",
    "multilingual-minilm",
    "intfloat/e5-small-v2",
)
TOLERANCE = 1e-4
# In float32, transformers' own states for ModernBERT-base are up to 3e-4 from its float64 ones.
WIDER = {"modernbert": 1e-3}
GRAPH_SAMPLE = 10_000


def benchmark_texts() -> list[str]:
    splits = (
        split for task in tasks.TASKS.values() for split in tasks.read_task(task, None).values()
    )
    return sorted(
        {text for split in splits for example in split.examples for text in example.texts}
    )


def check(name: str, texts: list[str], scratch: str) -> bool:
    encoder = open_encoder(name)
    model, vocabulary = pretrained_model(encoder), encoder.vocabulary
    folder, few = str(encoder.source.folder), [example[0] for example in families.EXAMPLES]
    jobs: list[object] = [
        ("ids_of", {"folder": folder, "examples": [(text,) for text in texts]}),
        ("states_of", {"folder": folder, "examples": families.EXAMPLES}),
    ]
    if encoder.is_sentence_encoder:
        jobs.append(("embeddings", {"name": folder, "texts": few, "save_to": scratch}))
    ids, states, *embeddings = toys.ask_peer(jobs)
    featurizer = Featurizer(vocabulary, 10**6, "joint", None)
    ours = [e.sequences[0].input_ids for e in featurizer.encode([(text,) for text in texts])]
    wrong = sum(a != b for a, b in zip(ours, ids, strict=True))
    sample = texts[:: -(-len(texts) // GRAPH_SAMPLE)]
    in_graph = GraphTokenizer(vocabulary)(tf.constant(sample)).to_list()
    apart = sum(a != b for a, b in zip(in_graph, vocabulary.ids(sample), strict=True))
    batch = make_batch([featurizer.encode([e])[0].sequences[0] for e in families.EXAMPLES])
    last = model.encoder.flat(batch, Layout.of(batch), Dropout())[-1]
    errors = {"states": np.abs(last - np.concatenate(states)).max()}
    for expected in embeddings:
        for source, place in (("by name", name), ("saved", scratch)):
            errors[source] = np.abs(spebert_tf.load(place).encode(few) - expected).max()
    print(
        f"{name}: other ids on {wrong} of {len(texts):,} texts",
        f"in the SavedModel on {apart} of {len(sample):,}",
        *(f"{what} {error:.1e}" for what, error in errors.items()),
        sep="; ",
        flush=True,
    )
    tolerance = WIDER.get(encoder.config.model_type, TOLERANCE)
    return not wrong and all(error < tolerance for error in errors.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=ENCODERS)
    names, texts = parser.parse_args().names, families.AWKWARD + benchmark_texts()
    passed = []
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            passed.append(check(name, texts, scratch))
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
