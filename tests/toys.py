"""Tiny encoders, files and helpers for tests."""

import collections
import csv
import dataclasses
import json
import re
import string
import subprocess
import sys
from pathlib import Path

import numpy as np
import safetensors.numpy

import spebert_tf

ROOT = Path(__file__).parents[1]
DEMO = Path(spebert_tf.__file__).parent / "data" / "demo"


def read_tsv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def write_csv(path, rows, **dialect):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows(rows)
    return str(path)


def demo_rows(split="train"):
    return [(row["text"], row["label"]) for row in read_tsv(DEMO / f"{split}.tsv")]


def write_pairs(path, count=96, *, scores=True):
    """Pairs of demo sentences, in which every other pair repeats its first sentence."""
    texts = [text for text, _ in demo_rows()]
    rows = [
        (texts[i], texts[i + i % 2], (4.5, 0.4)[i % 2] if scores else ("same", "other")[i % 2])
        for i in range(count)
    ]
    return write_csv(path, [("sentence1", "sentence2", "score" if scores else "label"), *rows])


def encoder_tensors(config, seed=0):
    """Random weights under the hub's names."""
    hidden, inner = config["hidden_size"], config["intermediate_size"]
    shapes = {
        "embeddings.word_embeddings": (config["vocab_size"], hidden),
        "embeddings.position_embeddings": (config["max_position_embeddings"], hidden),
        "embeddings.token_type_embeddings": (2, hidden),
        "embeddings.LayerNorm": (hidden,),
        "pooler.dense": (hidden, hidden),
    }
    for index in range(config["num_hidden_layers"]):
        block = {f"attention.self.{name}": (hidden, hidden) for name in ("query", "key", "value")}
        block |= {
            "attention.output.dense": (hidden, hidden),
            "attention.output.LayerNorm": (hidden,),
        }
        block |= {
            "intermediate.dense": (inner, hidden),
            "output.dense": (hidden, inner),
            "output.LayerNorm": (hidden,),
        }
        shapes |= {f"encoder.layer.{index}.{name}": shape for name, shape in block.items()}
    random, tensors = np.random.default_rng(seed), {}
    for name, shape in shapes.items():
        tensors[f"{name}.weight"] = random.normal("LayerNorm" in name, 0.2, shape)
        if not name.endswith("_embeddings"):
            tensors[f"{name}.bias"] = random.normal(0, 0.1, shape[0])
    return {name: value.astype(np.float32) for name, value in tensors.items()}


def write_encoder(folder, *, words=300, **changes):
    """A hub-style folder whose vocabulary has the demo's commonest words, and every letter."""
    counts = collections.Counter(re.findall(r"[a-z]{2,}", str([t for t, _ in demo_rows()]).lower()))
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *".,'!", *string.ascii_lowercase]
    pieces += [f"##{letter}" for letter in string.ascii_lowercase]
    pieces += [word for word, _ in counts.most_common(words)]
    config = {"vocab_size": len(pieces), "hidden_size": 16, "num_hidden_layers": 2}
    config |= {"num_attention_heads": 2, "intermediate_size": 32, "max_position_embeddings": 128}
    config |= {"model_type": "bert", **changes}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "vocab.txt").write_text("\n".join(pieces) + "\n")
    (folder / "config.json").write_text(json.dumps(config))
    safetensors.numpy.save_file(encoder_tensors(config), folder / "model.safetensors")
    return folder


def weights_of(run_folder):
    return safetensors.numpy.load_file(Path(run_folder) / "model" / "model.safetensors")


def largest_difference(first, second):
    first, second = weights_of(first), weights_of(second)
    assert first.keys() == second.keys()
    return max(float(np.abs(first[name] - second[name]).max()) for name in first)


def as_arguments(settings):
    """The command line that means these settings."""
    command = type(settings).__name__.removesuffix("Settings").lower()
    defaults = type(settings)()
    changed = {k: v for k, v in dataclasses.asdict(settings).items() if v != getattr(defaults, k)}
    return [command, *(f"--{name}={value}" for name, value in changed.items())]


def command_line(arguments, prelude=""):
    """Runs `spebert` in a new process, after the Python code `prelude`."""
    script = f"{prelude}\nfrom spebert_tf.cli.main import main\nmain()"
    return [sys.executable, "-c", script, *map(str, arguments)]


def spebert(*arguments, prelude="", wrapper=(), **options):
    command = [*wrapper, *command_line(arguments, prelude)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)


def can_unshare(*options):
    try:
        return subprocess.run(["unshare", *options, "true"], capture_output=True).returncode == 0
    except FileNotFoundError:
        return False


def ask_peer(job):
    """Asks transformers, in a process without TensorFlow."""
    script = Path(__file__).with_name("peer.py")
    done = subprocess.run(
        [sys.executable, "-P", script], input=json.dumps(job), capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)
