"""What a researcher adds: a fusion, or a model on our encoder and records."""

import dataclasses
import json
import linecache
import pickle
import re
import runpy
import shlex
import shutil
import sys

import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import spebert_tf
from spebert_tf import SpebertError
from spebert_tf.cli.main import run as cli
from spebert_tf.core.settings.groups import FUSIONS
from spebert_tf.core.settings.options import A_CLASS
from spebert_tf.models.keras.fusion import LAYERS
from spebert_tf.models.onnx.fusion import _FUSIONS
from spebert_tf.models.stored.folder import read_folder, write_folder
from spebert_tf.models.stored.fusions import BUILT_IN, OwnLayer
from tests import toys
from tests.engine.test_resume import interrupt_at

TEXTS = [text for text, _ in toys.demo_rows("dev")]
MODULE = """
import tf_keras
SCALE = 2.0
def scaled(x):
    return SCALE * x
class Mine(tf_keras.layers.Layer):
    def call(self, inputs):
        return inputs[0] + scaled(inputs[1])
"""


class Awkward(tf_keras.layers.Layer):
    """It changes the width, draws at random, and has scalar, untrained and penalised weights."""

    def build(self, shapes):
        self.dense = tf_keras.layers.Dense(5)
        self.norm, self.dropout = tf_keras.layers.BatchNormalization(), tf_keras.layers.Dropout(0.2)
        self.penalised = self.add_weight("penalised", [], initializer="ones", regularizer="l2")

    def call(self, inputs):
        return self.dropout(self.norm(self.dense(tf.concat(inputs, axis=-1))))


class TwoOutputs(tf_keras.layers.Layer):
    def call(self, inputs):
        return inputs


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield tmp_path
    sys.modules.pop("my_fusion", None)


@pytest.fixture(scope="module")
def own_run(toy_settings, tmp_path_factory):
    settings = toy_settings(tmp_path_factory.mktemp("own"), fusion=Awkward, tagger_tokens=300)
    return settings, spebert_tf.train(settings)


def test_the_pages_commands_run_on_tiny(spacy, here, monkeypatch, capsys):
    page = (toys.ROOT / "docs" / "guides" / "extend.md").read_text()
    (here / "my_fusion.py").write_text(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1])
    script = "".join(re.findall(r"```bash\n(.*?)```", page, re.DOTALL)).replace("\\\n", "")
    script = script.replace("$flags", re.search('flags="(.*)"', script)[1])
    # In this process, to import TensorFlow once.
    monkeypatch.setattr("spebert_tf.cli.main.main", lambda name: cli([name, *words]))
    for program, *words in map(shlex.split, script.splitlines()):
        if program == "python":
            runpy.run_path(str(toys.ROOT / words.pop(0)), run_name="__main__")
        elif program == "spebert" and words[0] == "reproduce":  # Of its runs, only the new row's.
            assert cli([*words, "--dry_run"]) == 0
            listed = capsys.readouterr()
            own = next(line for line in listed.out.splitlines() if "min  " in line and ":F" in line)
            assert cli(shlex.split(own)[3:]) == cli([*words, "--report_only"]) == 0
        elif program == "spebert":
            assert cli(words) == 0
    assert "error:" not in listed.err and "did not learn" not in listed.out
    assert "fusion=my_fusion:FeatureGate parts=all" in listed.out
    assert "The staff were lovely.\tpositive" in listed.out
    assert (here / "runs" / "wmean" / "tensorboard" / "projector_dev_fused.tsv").is_file()
    report = json.loads(next(here.glob("runs/reports/*/report.json")).read_text())
    *_, last = rows = report["comparisons"][0]["settings"]
    assert (len(rows), last["name"], list(last["values"])) == (12, "my_fusion:FeatureGate", ["1"])


def test_a_layer_trains_whole_and_predicts_as_it_was_scored(own_run):
    _, run = own_run
    weights = toys.weights_of(run.folder)
    assert weights["heads.classifier.weight"].shape == (2, 5)
    assert weights["fusion.0"] < 0.95  # Only its penalty moves this scalar.
    assert np.abs(weights["fusion.5"]).max() > 0  # The moving mean, so it was told of training.
    model = pickle.loads(pickle.dumps(spebert_tf.load(run.folder, fusion=Awkward)))
    scores = model.evaluate(*zip(*toys.demo_rows("dev"), strict=True))
    scored = [row["prediction"] for row in toys.read_tsv(run.folder / "eval" / "dev.tsv")]
    assert [answer.label for answer in model.predict(TEXTS)] == scored
    assert scores["accuracy"] == run.metrics["dev"]["accuracy"]


def test_a_layer_resumes_to_the_same_bits(own_run, tmp_path, monkeypatch):
    settings = dataclasses.replace(own_run[0], output_dir=tmp_path)
    interrupt_at(5, monkeypatch, settings)
    spebert_tf.train(settings)
    assert toys.largest_difference(tmp_path, own_run[1].folder) == 0


def test_a_folder_never_makes_us_import_code(own_run, here, capsys):
    (here / "my_fusion.py").write_text("open('imported', 'w').close()" + MODULE)
    run = shutil.copytree(own_run[1].folder, here / "run")
    config = json.loads((run / "config.json").read_text())
    config["settings"]["fusion"] = "my_fusion:Mine"
    config["given"].remove("fusion")  # As if it had been a default, which a resumed run keeps.
    (run / "config.json").write_text(json.dumps(config))
    spec, vocabulary = read_folder(run / "model")
    spec = dataclasses.replace(spec, fusion="my_fusion:Mine")
    write_folder(run / "model", spec, vocabulary, ["model.safetensors", "seen.npz"])
    training = [word for word in toys.as_arguments(own_run[0]) if "--fusion" not in word]
    for command in (
        ["predict", "--model_dir=run", "Fine."],
        ["export", "--model_dir=run", "--export_dir=out"],
        ["classifier", "--output_dir=run", "--do_eval"],
        ["classifier", "--output_dir=run", "--do_eval", f"--test_file={toys.DEMO / 'dev.tsv'}"],
        [*training, "--output_dir=run"],
    ):
        assert cli(command) == 2
        assert "name it again: --fusion=my_fusion:Mine" in capsys.readouterr().err
    assert cli(["compare", "run"]) == 0
    assert not (here / "imported").exists()


def test_only_a_saved_model_holds_the_layer(own_run, tmp_path):
    folder = own_run[1].folder
    for format in ("onnx", "huggingface"):
        with pytest.raises(SpebertError, match=f"{format} cannot hold the Keras layer"):
            spebert_tf.export_model(folder, tmp_path / format, format=format, fusion=Awkward)
    # It is checked against the model, in a process that does not import the layer.
    exported = spebert_tf.export_model(folder, tmp_path / "saved", fusion=Awkward)
    assert "serving_default" in exported["signatures"]


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("def call", "# A comment.\n    def call", True),
        ("SCALE = 2.0", "SCALE = 2.0\nclass Other:\n    pass", True),
        ("] + s", "] - s", False),
        ("SCALE * x", "x / SCALE", False),
        ("2.0", "3.0", False),
    ],
)
def test_an_edit_of_what_a_layer_computes_makes_it_another(old, new, is_same, here):
    def checksum(code):
        (here / "my_fusion.py").write_text(code)
        sys.modules.pop("my_fusion", None)
        linecache.clearcache()
        return OwnLayer.named("my_fusion:Mine").checksum

    assert (checksum(MODULE) == checksum(MODULE.replace(old, new))) == is_same


def test_other_code_neither_loads_nor_reuses_a_run(own_run):
    settings, run = own_run
    edited = type("Awkward", (TwoOutputs,), {"__module__": __name__})
    with pytest.raises(SpebertError, match="is not the code that"):
        spebert_tf.load(run.folder, fusion=edited)
    with pytest.raises(SpebertError, match="the fusion's code"):
        spebert_tf.train(dataclasses.replace(settings, fusion=edited))


@pytest.mark.parametrize(
    ("fusion", "message"),
    [
        ("nowhere:Mine", "Cannot import.*No module named 'nowhere'"),
        ("json:dumps", "not a subclass of tf_keras.layers.Layer"),
        ("my_fusion.Mine", "is not one of.*MODULE:CLASS"),
        (tf_keras.layers.Dense, "must be made without arguments"),
        (TwoOutputs, "must return one tensor"),
        (TwoOutputs(), "takes a class"),
    ],
)
def test_what_is_no_fusion_is_refused(fusion, message, toy_settings, tmp_path):
    with pytest.raises(SpebertError, match=message):
        spebert_tf.train(toy_settings(tmp_path, fusion=fusion, parts="all"))


def test_train_takes_one_of_kerass_own_layers(toy_settings, tmp_path):
    own = {"train_file": toys.DEMO / "train.tsv", "dev_file": toys.DEMO / "dev.tsv", "max_steps": 2}
    own |= {"fusion": "tf_keras.layers:Concatenate", "parts": "all"}
    spebert_tf.train(toy_settings(tmp_path, spebert_tf.TrainSettings, **own))
    assert spebert_tf.load(tmp_path, fusion=own["fusion"]).encode("Fine.").shape == (32,)
    new = {"text": ["Good soup.", "Bad soup."], "label": ["positive", "negative"]}
    with pytest.raises(SpebertError, match="name it again"):
        spebert_tf.compare([tmp_path], new, fusion="a:A,b:B")
    (scored,) = spebert_tf.compare([tmp_path], new, fusion=f"a:A,{own['fusion']}")["models"]
    labels = [a.label for a in spebert_tf.load(tmp_path, fusion=own["fusion"]).predict(new["text"])]
    assert scored["score"] == np.mean(np.equal(labels, new["label"]))


def test_each_built_in_fusion_has_all_its_forms():
    assert {*FUSIONS} - {A_CLASS} == {*BUILT_IN} == {"none", *LAYERS} == {"none", *_FUSIONS}


def test_the_python_example_runs_from_text_to_loss(spacy, here):
    page = (toys.ROOT / "docs" / "reference" / "python.md").read_text()
    code = re.findall(r"```python\n(.*?)```", page.partition("## The layers in")[2], re.DOTALL)[0]
    texts, labels = zip(*toys.demo_rows(), strict=True)
    names = {"texts": texts, "labels": labels}
    exec(code, names)
    losses = names["history"].history["loss"]
    assert losses[-1] < losses[0] < 1


def test_the_encoder_on_the_records_gives_the_products_embeddings(toy_encoder, tmp_path):
    folder = spebert_tf.write_records(tmp_path, task="demo", bert_model=toy_encoder, fusion="none")
    ((features, labels),) = spebert_tf.read_records(folder, "dev", batch_size=100)
    assert list(labels) == [label == "positive" for _, label in toys.demo_rows("dev")]
    inputs = {name: tf_keras.Input([None], dtype="int32") for name in features}
    states = spebert_tf.PretrainedEncoder(toy_encoder)(inputs)["sequence_output"]
    model = tf_keras.Model(inputs, spebert_tf.PartPooling()([states, inputs["input_mask"]]))
    expected = spebert_tf.load(toy_encoder).encode(TEXTS)  # Mean-pooled, by ONNX Runtime.
    np.testing.assert_allclose(model(features), expected, atol=1e-5)
    assert not np.allclose(model(features, training=True), expected, atol=1e-3)
    model.trainable_weights[-3].assign(model.trainable_weights[-3] + 1)
    model.save(tmp_path / "own.keras")
    np.testing.assert_array_equal(
        tf_keras.models.load_model(tmp_path / "own.keras")(features), model(features)
    )


def test_training_records_are_shuffled_whole_in_each_epoch(toy_encoder, tmp_path):
    pairs, scores = [("it was", "good")] * 2000, np.arange(2000) / 400
    own = {"bert_model": toy_encoder, "fusion": "none", "scores": True, "dev_share": 0}
    data = spebert_tf.read_records(spebert_tf.write_records(tmp_path, pairs, scores, **own))
    first, second = (np.concatenate([targets for _, targets in data]) for _ in range(2))
    assert sorted(first) == pytest.approx(scores) and (first != second).any()
    assert first[:200].mean() == pytest.approx(2.5, abs=0.3)
    with pytest.raises(SpebertError, match="no dev records, only train"):
        spebert_tf.read_records(tmp_path, "dev")
