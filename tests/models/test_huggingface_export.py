"""What `export --format=huggingface` writes gives the same answers in the PyTorch libraries."""

import dataclasses
import json
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose

import spebert_tf
from spebert_tf import SpebertError
from spebert_tf.inference.export import huggingface
from spebert_tf.inference.loading import predictor_for
from spebert_tf.models.hub.encoders import open_encoder
from spebert_tf.models.keras.dropout import Dropout
from spebert_tf.models.keras.model import SentenceModel
from spebert_tf.models.keras.storage import keras_model, load_pretrained, stored_model
from spebert_tf.models.stored.spec import HeadSpec, sentence_spec
from spebert_tf.text.batches import make_batch
from spebert_tf.text.features import Featurizer
from tests import families, toys

TEXTS = [(text,) for text in families.AWKWARD[2:]]
PAIRS = [("The staff were lovely.", "Were they?"), ("a", "It broke in a day")]
LABELS = ("a", "b", "c")
CLS = {"pooling": "cls", "pair_encoding": "joint"}
MEAN = {"pooling": "mean", "pair_encoding": "joint", "prompt": "the staff "}
TRAINED = HeadSpec("h", "softmax", False, LABELS, input_norm=16)
CASES = {  # The encoder, the head, changes to its spec, and whether transformers has such a head.
    "pairs": ("bert", HeadSpec("h", "softmax", True, LABELS), CLS, True),
    "several labels": ("roberta", HeadSpec("h", "sigmoid", False, LABELS), CLS, True),
    "number": ("mpnet", HeadSpec("h", "regression", False), CLS, True),
    "one logit": ("xlm-roberta", HeadSpec("h", "logistic", True, LABELS[:2]), CLS, True),
    "no such head": ("distilbert", HeadSpec("h", "softmax", True, LABELS), CLS, False),
    "train": ("modernbert", HeadSpec("h", "softmax", False, LABELS, input_norm=16), {}, False),
    "dense": ("cls", HeadSpec("h", "sigmoid", False, LABELS), {}, False),
    "siamese": ("mean", HeadSpec("h", "cosine_regression", True), {}, False),
    "truncated": ("truncated", HeadSpec("h", "regression", False, input_norm=4), {}, False),
    "cross-encoder": ("bert", HeadSpec("h", "probability", True), CLS, True),
    "mean": ("bert", TRAINED, MEAN, True),
    "mean of a pair": ("bert", HeadSpec("h", "sigmoid", True, LABELS, input_norm=16), MEAN, True),
    "mean, relu": ("distilbert", HeadSpec("h", "regression", False, input_norm=4), MEAN, True),
    "mean, no prompt": ("roberta", TRAINED, MEAN | {"prompt": ""}, True),
    "mean, relative": ("mpnet", TRAINED, MEAN, False),
    "mean, too narrow": ("bert", TRAINED, MEAN | {"uses_every_direction": True}, False),
    "prompt": ("bert", HeadSpec("h", "softmax", True, LABELS), CLS | {"prompt": "a "}, True),
}


def build(name, head, changes):
    encoder, changes = open_encoder(str(families.folder(name))), dict(changes)
    vocabulary = encoder.vocabulary.with_prompt(changes.pop("prompt", encoder.vocabulary.prompt))
    spares_one = changes.get("pooling") == "mean" and not changes.pop("uses_every_direction", False)
    spec = dataclasses.replace(sentence_spec(encoder), heads=(head,), **changes)
    model = SentenceModel(spec, vocabulary)
    load_pretrained(model, encoder)
    random = np.random.default_rng(0)
    for key, weight in model.named_weights().items():
        if key.startswith(("heads.", "pooler.")):
            weight.set(random.normal(0, 0.2, weight.shape))
        elif spares_one and key.endswith("output.LayerNorm.bias"):  # Real encoders nearly do.
            weight.set(np.zeros(weight.shape))
    return stored_model(model)


def outputs(stored, examples):
    model = keras_model(stored)
    spec, head = model.spec, model.heads["h"]
    featurizer = Featurizer(model.vocabulary, spec.max_seq_length, spec.pair_encoding, None)
    batch = make_batch([s for e in featurizer.encode(examples) for s in e.sequences])
    return head.predictions(head.logits(model.embed(batch, Dropout()).vectors, Dropout())).numpy()


def test_the_libraries_give_the_same_answers_or_none(tmp_path):
    jobs, expected, usages = {}, {}, {}
    for case, (name, head, changes, is_classifier) in CASES.items():
        model, examples = build(name, head, changes), PAIRS if head.is_pair else TEXTS
        folder = str(tmp_path / case)
        usages[case] = huggingface.export(model, tmp_path / case)
        assert usages[case].startswith("transformers") == is_classifier, case
        expected[case] = outputs(model, examples)
        texts = [example if head.is_pair else example[0] for example in examples]
        if case == "siamese":
            texts = [text for pair in examples for text in pair]
        jobs[case, "printed_by_card"] = {"folder": folder}
        if is_classifier:
            jobs[case, "classify"] = {"folder": folder, "examples": examples}
        else:
            jobs[case, "refuses_to_classify"] = {"folder": folder}
        if not is_classifier or model.spec.pooling == "mean":
            jobs[case, "embeddings"] = {"name": folder, "texts": texts}
    answers = toys.ask_peer([(job, given) for (_, job), given in jobs.items()])
    for (case, job), answer in zip(jobs, answers, strict=True):
        if job in ("printed_by_card", "refuses_to_classify"):
            assert answer, case
            continue
        if job == "classify":
            answer = [
                [row[label] for label in CASES[case][1].labels or ["score"]] for row in answer
            ]
        if case == "siamese":
            slope, offset = map(
                float, re.search(r"(\S+) \* cosine \+ (\S+)\.$", usages[case]).groups()
            )
            answer = slope * np.sum(np.multiply(answer[::2], answer[1::2]), -1) + offset
        assert_allclose(np.squeeze(answer), expected[case], atol=2e-5, err_msg=f"{case}, {job}")


MORE = {
    "bins": ("bert", HeadSpec("h", "bins", True, score_range=(0, 5)), CLS, True),
    "thresholds": ("cls", HeadSpec("h", "softmax", False, LABELS, thresholds={"b": 0}), {}, False),
    "cosine labels": ("max", HeadSpec("h", "cosine_logistic", True, LABELS[:2]), {}, False),
    "cosine": ("cls", HeadSpec("h", "cosine", True, score_range=(1, 5)), {}, False),
}


@pytest.mark.parametrize(
    ("case", "version"),
    [*((case, 3) for case in CASES | MORE), *((c, 1) for c in ("number", "train", "thresholds"))],
)
def test_an_export_loads_back_with_the_same_answers(case, version, tmp_path):
    name, head, changes, _ = (CASES | MORE)[case]
    model, examples = build(name, head, changes), PAIRS if head.is_pair else TEXTS
    huggingface.export(model, tmp_path)
    if version == 1:
        described = json.loads((tmp_path / "spebert.json").read_text()) | {"format_version": 1}
        del described["model"], described["layers"], described["prompt"]
        (tmp_path / "spebert.json").write_text(json.dumps(described))
    found, own = spebert_tf.load(tmp_path, raw_text=True), predictor_for(model, "auto")
    for ours, back in zip(own.predict(examples), found.predict(examples), strict=True):
        assert (back.label, back.labels) == (ours.label, ours.labels)
        assert back.probabilities == pytest.approx(ours.probabilities, abs=1e-5)
        assert back.score == pytest.approx(ours.score, abs=1e-5)
    if version == 3:
        assert_allclose(found.encode("a text"), own.encode("a text"), atol=1e-5)


@pytest.mark.parametrize("name", ["bert", "modernbert"])
def test_the_configuration_has_what_text_embeddings_inference_requires(name, tmp_path):
    required = {"initializer_range", "pad_token_id", "hidden_size", "max_position_embeddings"}
    if name == "modernbert":
        required |= {"cls_token_id", "eos_token_id", "norm_bias", "classifier_activation"}
    huggingface.export(build(name, HeadSpec("h", "regression", False), {}), tmp_path)
    config = json.loads((tmp_path / "config.json").read_text())
    assert required <= config.keys()
    assert config.get("global_attn_every_n_layers") == (2 if name == "modernbert" else None)


def test_thresholds_go_with_the_export(tmp_path):
    head = HeadSpec("h", "softmax", False, ("ham", "spam"), thresholds={"spam": 0.2})
    usage = huggingface.export(build("bert", head, CLS), tmp_path / "out")
    assert "apply the thresholds" in usage and "truncation=True" in usage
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
