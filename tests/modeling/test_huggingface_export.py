"""What `export --format=huggingface` writes gives the same answers in the PyTorch libraries."""

import dataclasses
import json
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

from spebert_tf import SpebertError
from spebert_tf.export import huggingface
from spebert_tf.hub.encoders import open_encoder
from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.model_folder.spec import sentence_spec
from spebert_tf.modeling.dropout import Dropout
from spebert_tf.modeling.model import SentenceModel
from spebert_tf.modeling.pretrained import load_pretrained
from spebert_tf.modeling.storage import keras_model, stored_model
from spebert_tf.text.batches import make_batch
from spebert_tf.text.features import Featurizer
from tests import families, toys

TEXTS = [(text,) for text in families.AWKWARD[2:]]
PAIRS = [("The staff were lovely.", "Were they?"), ("a", "It broke in a day")]
LABELS = ("a", "b", "c")
CLS = {"pooling": "cls", "pair_encoding": "joint"}
CASES = {  # The encoder, the head, changes to its spec, and whether transformers has such a head.
    "pairs": ("bert", HeadSpec("h", "softmax", True, LABELS), CLS, True),
    "several labels": ("roberta", HeadSpec("h", "sigmoid", False, LABELS), CLS, True),
    "number": ("mpnet", HeadSpec("h", "regression", False), CLS, True),
    "one logit": ("xlm-roberta", HeadSpec("h", "logistic", True, LABELS[:2]), CLS, True),
    "no such head": ("distilbert", HeadSpec("h", "softmax", True, LABELS), CLS, False),
    "train": ("modernbert", HeadSpec("h", "softmax", False, LABELS, input_norm=16), {}, False),
    "dense": ("cls", HeadSpec("h", "sigmoid", False, LABELS), {}, False),
    "siamese": ("mean", HeadSpec("h", "cosine_regression", True), {}, False),
}


def build(name, head, changes):
    encoder = open_encoder(str(families.folder(name)))
    model = SentenceModel(
        dataclasses.replace(sentence_spec(encoder), heads=(head,), **changes), encoder.vocabulary
    )
    load_pretrained(model, encoder)
    random = np.random.default_rng(0)
    for key, weight in model.named_weights().items():
        if key.startswith(("heads.", "pooler.")):
            weight.set(random.normal(0, 0.2, weight.shape))
    return stored_model(model)


def outputs(stored, examples):
    model = keras_model(stored)
    spec, head = model.spec, model.heads["h"]
    featurizer = Featurizer(model.vocabulary, spec.max_seq_length, spec.pair_encoding, None)
    batch = make_batch([s for e in featurizer.encode(examples) for s in e.sequences])
    return head.predictions(head.logits(model.embed(batch, Dropout()).vectors, Dropout())).numpy()


def test_the_libraries_give_the_same_answers(tmp_path):
    jobs, expected, usages = [], {}, {}
    for case, (name, head, changes, is_classifier) in CASES.items():
        model, examples = build(name, head, changes), PAIRS if head.is_pair else TEXTS
        folder = str(tmp_path / case)
        usages[case] = huggingface.export(model, tmp_path / case)
        assert usages[case].startswith("transformers") == is_classifier
        expected[case] = outputs(model, examples)
        texts = [example if head.is_pair else example[0] for example in examples]
        if case == "siamese":
            texts = [text for pair in examples for text in pair]
        if is_classifier:
            jobs.append(("classify", {"folder": folder, "examples": examples}))
        else:
            jobs.append(("embeddings", {"name": folder, "texts": texts}))
    for (case, (_, head, _, is_classifier)), answer in zip(
        CASES.items(), toys.ask_peer(jobs), strict=True
    ):
        if is_classifier:
            answer = [[row[label] for label in head.labels or ["score"]] for row in answer]
        if case == "siamese":
            slope, offset = map(
                float, re.search(r"(\S+) \* cosine \+ (\S+)\.$", usages[case]).groups()
            )
            answer = slope * np.sum(np.multiply(answer[::2], answer[1::2]), -1) + offset
        assert_allclose(np.squeeze(answer), expected[case], atol=1e-5, err_msg=case)


def test_thresholds_go_with_the_export(tmp_path):
    head = HeadSpec("h", "softmax", False, ("ham", "spam"), thresholds={"spam": 0.2})
    usage = huggingface.export(build("bert", head, CLS), tmp_path / "out")
    assert "apply the thresholds" in usage
    assert json.loads((tmp_path / "out" / "spebert.json").read_text())["thresholds"] == {
        "spam": 0.2
    }


def test_refusals_lose_nothing(tmp_path):
    head = HeadSpec("h", "softmax", False, LABELS)
    with pytest.raises(SpebertError, match="--fusion=none"):
        huggingface.export(build("mpnet", head, {"fusion": "mean"}), tmp_path)
    with pytest.raises(SpebertError, match="two embeddings"):
        huggingface.export(build("mpnet", HeadSpec("h", "logistic", True), {}), tmp_path)
    model = build("mpnet", head, {})
    huggingface.export(model, tmp_path)
    with pytest.raises(SpebertError, match="--overwrite"):
        huggingface.export(model, tmp_path)
    huggingface.export(model, tmp_path, overwrite=True)
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(SpebertError, match=r"notes\.txt"):
        huggingface.export(model, tmp_path, overwrite=True)
