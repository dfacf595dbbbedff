"""Holds real models to transformers and sentence-transformers. It needs the dev extra."""

import tempfile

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
from tests import families, toys
from tools.benchmarks.harness import Bench, Table, examples_of, part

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
CLASSIFIER = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"


@part
def states(bench: Bench, *, names: tuple[str, ...] = ENCODERS, every: int = 1) -> Table:
    """Token ids on the benchmark texts, or on every so many; states; and embeddings.

    Those are compared by name, and from a folder that the library has saved. It downloads 4 GB.
    """
    splits = (own for task in tasks.TASKS.values() for own in tasks.read_task(task, None).values())
    distinct = {text for split in splits for example in split.examples for text in example.texts}
    for name in names:
        with tempfile.TemporaryDirectory() as scratch:
            yield _compared(name, families.AWKWARD + sorted(distinct)[::every], scratch)


def _compared(name: str, texts: list[str], scratch: str) -> dict[str, object]:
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
    errors = {"states": float(np.abs(last - np.concatenate(states)).max())}
    for expected in embeddings:
        for source, place in (("by name", name), ("saved", scratch)):
            errors[source] = float(np.abs(spebert_tf.load(place).encode(few) - expected).max())
    tolerance = WIDER.get(encoder.config.model_type, TOLERANCE)
    return {
        "encoder": name,
        "other ids": f"{wrong} of {len(texts):,}",
        "in the SavedModel": f"{apart} of {len(sample):,}",
        **{what: errors.get(what) for what in ("states", "by name", "saved")},
        "agrees": not wrong and max(errors.values()) < tolerance,
    }


@part
def heads(bench: Bench, *, rows: int = 100) -> Table:
    """A classifier and a cross-encoder, in float32 and in int8. It downloads 350 MB."""

    def spread(task: str) -> list[tuple[str, ...]]:
        examples = examples_of(task, "dev")
        return [example.texts for example in examples[:: len(examples) // rows][:rows]]

    long_text = "The plot was thin, but the cast was fine. " * 80  # Over 512 tokens.
    texts = [*spread("sst2"), *((text,) for text in (*families.AWKWARD, long_text))]
    pairs = [*spread("stsb"), ("How was the cast?", long_text)]
    folders = [str(open_encoder(name).weights().parent) for name in (CLASSIFIER, CROSS_ENCODER)]
    labels, scores = toys.ask_peer(
        [
            ("classify", {"folder": folders[0], "examples": texts}),
            ("cross_scores", {"name": folders[1], "pairs": pairs}),
        ]
    )
    for name, inputs, expected in (
        (CLASSIFIER, texts, [row["POSITIVE"] for row in labels]),
        (CROSS_ENCODER, pairs, scores),
    ):
        answers = (spebert_tf.load(own).predict(inputs) for own in (name, bench.export(name)))
        values = [[p.probabilities.get("POSITIVE", p.score) for p in own] for own in answers]
        exact, int8 = np.abs(np.array(values) - expected)
        yield {
            "model": name,
            "largest difference": exact.max(),
            "int8, mean": int8.mean(),
            "int8, largest": int8.max(),
            "agrees": exact.max() < TOLERANCE,
        }
