"""Two toy encoders in place of the table's candidates, and rows that tell them apart."""

import numpy as np
import safetensors.numpy

from spebert_tf.models.hub import download
from spebert_tf.models.hub.presets import PRESETS, Preset
from tests import toys

WORDS = sorted({w for text, _ in toys.demo_rows() for w in text.lower().split() if w.isalpha()})


def rows_of(count, noise=0.1, seed=0):
    random, rows = np.random.default_rng(seed), []
    for index in range(count):
        said, given = index % 2, index % 2 ^ (random.random() < noise)
        text = f"{('the', 'and')[said]} " * 12 + " ".join(random.choice(WORDS, 2))
        rows.append((text, ("yes", "no")[given]))
    return rows


def install(monkeypatch, tmp_path):
    """`deaf` is the faster, and sees no word. `keen` has a prompt, and stops a layer early."""
    monkeypatch.setenv("SPEBERT_HOME", str(tmp_path / "home"))
    for name, preset in PRESETS.items():
        monkeypatch.setitem(PRESETS, name, preset._replace(languages=()))
    keen = Preset("toy/keen", prompt="a: ", layers=2, tuned_layers=1, languages=("en",), cost=2)
    monkeypatch.setitem(PRESETS, "keen", keen)
    monkeypatch.setitem(PRESETS, "deaf", Preset("toy/deaf", languages=("en",)))
    toys.write_encoder(download.hub_folder("toy/keen"), num_hidden_layers=3)
    path = toys.write_encoder(download.hub_folder("toy/deaf")) / "model.safetensors"
    weights = safetensors.numpy.load_file(path)
    weights["embeddings.word_embeddings.weight"] = np.zeros_like(
        weights["embeddings.word_embeddings.weight"]
    )
    safetensors.numpy.save_file(weights, path)
