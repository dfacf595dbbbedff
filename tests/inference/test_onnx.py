import dataclasses
import json
import shutil

import numpy as np
import onnx
import pytest

import spebert_tf
from spebert_tf import SpebertError
from spebert_tf.cli.main import run
from spebert_tf.core.arrays import unit
from spebert_tf.data.questions.kinds import KIND_OF_HEAD
from spebert_tf.inference.export import costs
from spebert_tf.inference.export import onnx_folder as folder
from spebert_tf.inference.export.api import export_model
from spebert_tf.inference.export.notes import Origin
from spebert_tf.inference.loading import predictor_for
from spebert_tf.models.hub.sentence_modules import Dense
from spebert_tf.models.onnx import heads, runtime
from spebert_tf.models.onnx.weights import quantized
from tests import toys
from tests.inference.models import (
    CLASSIFIER,
    EVERY_HEAD,
    TEXTS,
    examples_for,
    random_model,
    run_readme,
)

PAIRS = (dataclasses.replace(CLASSIFIER, is_pair=True),)
ROBERTA = {"model_type": "roberta", "position_offset": 2, "type_vocab_size": 1}
MPNET = ROBERTA | {
    "model_type": "mpnet",
    "type_vocab_size": 0,
    "relative_attention_num_buckets": 32,
}
MODERN = {"model_type": "modernbert", "type_vocab_size": 0, "pre_norm": True}
MODERN |= {"rope_thetas": (160000.0, 10000.0), "attention_windows": (0, 3)}
MODELS = {
    "every head": {
        "heads": EVERY_HEAD,
        "pair_encoding": "separate",
        "pooling": "mean",
        "normalize": True,
    },
    "pairs and a gate": {"heads": PAIRS, "fusion": "wmean", "tagger_units": 8},
    "learned parts": {"fusion": "concat", "parts": "learned", "tagger_units": 8},
    "random parts": {
        "fusion": "parts_only",
        "parts": "main",
        "random_parts": True,
        "tagger_units": 8,
    },
    "roberta": {"encoder": ROBERTA | {"hidden_act": "relu"}, "heads": PAIRS},
    "mpnet": {
        "encoder": MPNET,
        "pooling": "max",
        "dense": (Dense(6, "tanh"),),
        "fusion": "mean",
        "parts": "all",
    },
    "modernbert": {"encoder": MODERN, "pooling": "first"},
    "modernbert with parts": {"encoder": MODERN, "fusion": "mean", "tagger_units": 8},
}


def test_every_kind_of_head_is_covered():
    assert {head.kind for head in EVERY_HEAD} == set(KIND_OF_HEAD) - {"aspects"}  # Has its own.


@pytest.mark.parametrize("name", MODELS)
def test_an_export_answers_as_its_model_and_int8_nearly(name, toy_encoder, tmp_path):
    model = random_model(toy_encoder, **MODELS[name])
    reference = predictor_for(model, "builtin", on_tensorflow=True)
    folder.export(model, tmp_path / "float")
    exported = spebert_tf.load(tmp_path / "float")
    for head in model.spec.heads:
        ours, theirs = (
            p.predict(examples_for(head), head=head.name, explain=True)
            for p in (exported, reference)
        )
        for a, b in zip(ours, theirs, strict=True):
            assert (a.label, a.labels, a.pooled_words) == (b.label, b.labels, b.pooled_words)
            assert a.empty_mask == b.empty_mask
            numbers = [
                [p.score or 0, p.gate_weight or 0, *p.probabilities.values()] for p in (a, b)
            ]
            np.testing.assert_allclose(*numbers, atol=1e-4)
    np.testing.assert_allclose(exported.encode(TEXTS), reference.encode(TEXTS), atol=1e-4)
    loaded = predictor_for(model, "builtin")
    np.testing.assert_allclose(loaded.encode(TEXTS), reference.encode(TEXTS), atol=1e-4)
    assert loaded.fingerprint == reference.fingerprint
    assert exported.predict([], head=model.spec.heads[0].name) == []

    folder.export(model, tmp_path / "int8", quantize="int8")
    quantized = spebert_tf.load(tmp_path / "int8")
    together = quantized.encode(TEXTS)
    assert np.median(np.sum(unit(together) * unit(reference.encode(TEXTS)), axis=1)) > 0.998
    np.testing.assert_allclose([quantized.encode(text) for text in TEXTS], together, atol=1e-5)


@pytest.mark.parametrize(
    ("head", "pair_encoding"),
    [(CLASSIFIER, "joint"), (PAIRS[0], "joint"), (EVERY_HEAD[5], "separate")],
)
def test_the_readme_calls_it_with_plain_onnxruntime(head, pair_encoding, toy_encoder, tmp_path):
    model = random_model(toy_encoder, (head,), pair_encoding=pair_encoding)
    folder.export(model, tmp_path / "export")
    texts = ("The staff were lovely.", "Everyone was kind.")[: 1 + head.is_pair]
    expected = costs.outputs_of(spebert_tf.load(tmp_path / "export"), head, [texts])[0]
    np.testing.assert_allclose(json.loads(run_readme(tmp_path / "export")), expected, atol=1e-5)
    onnx.checker.check_model(tmp_path / "export" / "model.onnx")
    session = runtime.open_session(tmp_path / "export" / "model.onnx", 1)
    right = np.array([[2, 9, 3, 0, 0], [2, 9, 8, 7, 3]])
    left = np.array([[0, 0, 2, 9, 3], [2, 9, 8, 7, 3]])
    vectors = [
        session.run(
            ["embedding"], dict(zip(runtime.INPUTS, (ids, np.sign(ids), ids * 0), strict=True))
        )
        for ids in (left, right)
    ]
    np.testing.assert_array_equal(*vectors)


def test_the_chosen_head_becomes_the_first(toy_encoder, tmp_path):
    other = dataclasses.replace(CLASSIFIER, name="other")
    folder.export(random_model(toy_encoder, (CLASSIFIER, other)), tmp_path / "out", head="other")
    assert list(spebert_tf.load(tmp_path / "out").heads) == ["other", CLASSIFIER.name]


def test_a_run_may_be_called_model(tmp_path):
    (tmp_path / "model" / "model").mkdir(parents=True)
    for source in ("model", "model/model"):
        assert Origin(str(tmp_path / source)).run == tmp_path / "model"


def test_no_pair_of_int8_weights_can_saturate_16_bits():
    kernel = np.random.default_rng(0).choice([-1, -0.3, 0.5, 1], (65, 200)).astype(np.float32)
    weights, scales = quantized(kernel)
    pairs = weights[:64].astype(int).reshape(32, 2, 200)
    for codes in ([255, 255], [255, 0], [0, 255]):
        assert np.abs(np.einsum("p,kpn->kn", codes, pairs)).max() < 2**15
    assert (np.abs(weights * scales - kernel) <= scales * 0.501).all()


@pytest.mark.parametrize("quantize", ["none", "int8"])
def test_an_export_that_answers_wrongly_is_not_kept(quantize, toy_encoder, tmp_path, monkeypatch):
    model, right = random_model(toy_encoder), heads._Head.softmax
    monkeypatch.setattr(heads._Head, "softmax", lambda self: right(self) * 0.9)
    with pytest.raises(SpebertError, match="where the model gives"):
        folder.export(model, tmp_path / "export", quantize=quantize)
    assert not list(tmp_path.iterdir())


def test_a_model_that_int8_ruins_is_refused(toy_encoder, tmp_path, monkeypatch):
    monkeypatch.setattr("spebert_tf.models.onnx.weights._HEADROOM", 1e-3)
    with pytest.raises(SpebertError, match="--quantize=none"):
        folder.export(random_model(toy_encoder), tmp_path / "export", quantize="int8")


def test_the_command_says_what_the_tagger_and_int8_cost(demo_run, tmp_path, capsys):
    export = tmp_path / "export"
    command = ["export", f"--model_dir={demo_run.folder}", f"--export_dir={export}"]
    assert run([*command, "--format=onnx", "--quantize=int8"]) == 0
    stored = json.loads((export / "export.json").read_text())
    assert (stored["source"], stored["max_seq_length"]) == (str(demo_run.folder), 128)
    assert stored["versions"]["onnx"] == onnx.__version__
    texts, gold = zip(*toys.demo_rows("dev"), strict=True)
    parsed = [row["prediction"] for row in toys.read_tsv(demo_run.folder / "eval" / "dev.tsv")]
    tagged, quantized = (
        np.array([p.label for p in spebert_tf.load(place, parser="builtin").predict(texts)])
        for place in (demo_run.folder, export)
    )
    tagger, int8 = stored["costs"]
    assert tagger["before"] == pytest.approx(demo_run.metrics["dev"]["accuracy"])
    assert int8["after"] == pytest.approx(np.mean(quantized == gold))
    printed = capsys.readouterr().out
    assert f"The built-in tagger changes {np.sum(tagged != parsed)} of 60 predictions" in printed
    assert (
        f"Int8 changes {np.sum(tagged != quantized)} of 60 predictions (the dev rows of" in printed
    )

    assert (
        run([*command, "--format=onnx"]) == run([*command, "--quantize=int8", "--overwrite"]) == 2
    )
    assert run(["predict", f"--model_dir={export}", "--parser=spacy", "text"]) == 2
    errors = capsys.readouterr().err
    for message in ("Pass --overwrite", "needs --format=onnx", "Leave out --parser"):
        assert message in errors


def test_it_says_when_it_has_only_training_rows_or_none(demo_run, tmp_path, caplog):
    copy = shutil.copytree(demo_run.folder, tmp_path / "run", ignore=shutil.ignore_patterns("eval"))
    options = {"export_dir": tmp_path / "export", "format": "onnx", "overwrite": True}
    (cost,) = export_model(copy, **options)["costs"]
    assert "The model was trained on these rows" in costs.describe(cost)
    alone = shutil.move(copy / "model", tmp_path / "alone")
    assert export_model(alone, **options)["costs"] == []
    assert "was not measured; give --eval_file" in caplog.text
    rows = [("text", "label"), *toys.demo_rows("dev")[:9], ("New.", "a label that it lacks")]
    (cost,) = export_model(alone, eval_file=toys.write_csv(tmp_path / "a.csv", rows), **options)[
        "costs"
    ]
    right = [r["prediction"] == r["gold"] for r in toys.read_tsv(demo_run.folder / "eval/dev.tsv")]
    assert (cost["rows"], cost["held_out"], cost["before"]) == (10, True, sum(right[:9]) / 10)


def test_a_damaged_graph_is_refused(toy_encoder, tmp_path):
    folder.export(random_model(toy_encoder), tmp_path / "export")
    graph = tmp_path / "export" / "model.onnx"
    graph.write_bytes(graph.read_bytes()[:-100])
    with pytest.raises(SpebertError, match=r"model\.onnx is damaged"):
        spebert_tf.load(tmp_path / "export")
