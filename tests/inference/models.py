"""Tiny models with random weights, of any architecture, pooling and heads."""

import dataclasses
import re
import subprocess
import sys

import numpy as np

from spebert_tf.models.hub.encoders import open_encoder
from spebert_tf.models.stored.model import StoredModel, weight_shapes
from spebert_tf.models.stored.spec import HeadSpec, ModelSpec
from tests import toys

TEXTS = ["", "word " * 300, "a [SEP] b", *(text for text, _ in toys.demo_rows()[:21])]
LABELS = ("bad", "fair", "good")
CLASSIFIER = HeadSpec("classifier", "softmax", is_pair=False, labels=LABELS)
EVERY_HEAD = (
    dataclasses.replace(CLASSIFIER, input_norm=4, thresholds={"fair": 0.2}),
    HeadSpec("tags", "sigmoid", is_pair=False, labels=LABELS, thresholds={"bad": 0.1, "good": 0.9}),
    HeadSpec("rating", "regression", is_pair=False, score_range=(1, 5)),
    HeadSpec("same", "logistic", is_pair=True, labels=("no", "yes"), pair_features="rich"),
    HeadSpec("near", "cosine_logistic", is_pair=True, labels=("no", "yes")),
    HeadSpec("bins", "bins", is_pair=True, score_range=(0, 5)),
    HeadSpec("scaled", "cosine_regression", is_pair=True, score_range=(0, 5)),
    HeadSpec("cosine", "cosine", is_pair=True, score_range=(1, 5)),
    HeadSpec("match", "match", is_pair=True),
    HeadSpec("relevance", "probability", is_pair=True, score_range=(0, 1)),
)


def random_model(toy_encoder, heads=(CLASSIFIER,), encoder=None, **changes):
    toy = open_encoder(str(toy_encoder))
    config = dataclasses.replace(toy.config, **encoder or {})
    spec = ModelSpec(config, True, 41, heads, **changes)
    random, weights = np.random.default_rng(0), {}
    for name, shape in weight_shapes(spec).items():
        spread = 0.01 if name == "part_logits" else 0.25
        weights[name] = random.normal(name.endswith("LayerNorm.weight"), spread, shape).astype("f")
    return StoredModel(spec, toy.vocabulary, weights)


def examples_for(head):
    return list(zip(TEXTS, TEXTS[::-1], strict=True)) if head.is_pair else TEXTS


def run_readme(folder):
    """What the call in an export's README prints, in a process that cannot import this package."""
    code = re.search(r"```python\n(.*?)```", (folder / "README.md").read_text(), re.S)[1]
    code = f"import sys; sys.modules['spebert_tf'] = None\n{code}"
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout
