"""Only people's labels, on rows that a model has not seen, score or certify it."""

import json
import os
import shutil
import stat

import numpy as np
import pytest

import spebert_tf
from spebert_tf import SpebertError, TrainSettings
from spebert_tf.cli.main import run
from spebert_tf.models.stored.seen import Seen
from spebert_tf.trust import familiarity
from tests import toys

ROWS = toys.demo_rows()
OLD, NEW = ROWS[:120], ROWS[120:]


@pytest.fixture(scope="module")
def frozen(toy_encoder):
    def train(folder, rows, **flags):
        own = {"bert_model": str(toy_encoder), "fine_tune": False, "language": "en"} | flags
        return spebert_tf.train(TrainSettings(output_dir=folder, **own), *zip(*rows, strict=True))

    return train


@pytest.fixture(scope="module")
def first(frozen, tmp_path_factory):
    return frozen(tmp_path_factory.mktemp("seen") / "run", OLD).folder


def table(path, rows, *names):
    return toys.write_csv(path, [("text", "label", *names), *rows])


def test_a_continued_run_is_scored_on_the_new_rows_alone(first, frozen, tmp_path):
    second = frozen(tmp_path / "run", [*OLD, *NEW[:40]], bert_model=str(first))
    assert second.metrics["cv"]["examples"] == 40
    seen = spebert_tf.load(second.folder).seen.has([row[:1] for row in ROWS])
    assert seen.tolist() == [True] * 160 + [False] * 80
    with pytest.raises(SpebertError, match="already learnt"):
        frozen(tmp_path / "again", OLD, bert_model=str(first))


@pytest.mark.parametrize("format", [None, "onnx", "huggingface"])
def test_a_model_and_its_exports_leave_out_the_rows_that_they_learnt(first, format, tmp_path):
    model = first
    if format:
        spebert_tf.export_model(first, model := tmp_path / "export", format=format)
    shouted = [(f" {text.upper()}", label) for text, label in OLD]
    with pytest.raises(SpebertError, match="every one of these texts"):
        spebert_tf.calibrate(model, tmp_path / "no", *zip(*shouted, strict=True))
    half = list(zip(*shouted[:50], *NEW[:50], strict=True))
    assert spebert_tf.calibrate(model, tmp_path / "copy", *half)["examples"] == 50
    assert spebert_tf.load(tmp_path / "copy").evaluate(*half)["examples"] == 50
    held = b"".join(path.read_bytes() for path in (tmp_path / "copy").rglob("*.*"))
    assert not any(text.encode() in held for text, _ in ROWS)


def test_a_training_text_that_is_misread_in_the_traffic_counts_against_the_promise(first, tmp_path):
    model = spebert_tf.load(first)
    texts = [text for text, _ in NEW]
    labels = [each.label for each in model.predict(texts)]
    stock = max(OLD, key=lambda row: max(model.predict(row[0])[0].probabilities.values()))
    wrong = ({"negative", "positive"} - {stock[1]}).pop()
    promised = [
        spebert_tf.calibrate(
            first, tmp_path / label, texts + [stock[0]] * 60, labels + [label] * 60
        )
        for label in (stock[1], wrong)
    ]
    assert [own["examples"] for own in promised] == [120, 120]
    assert promised[0]["accepted"]["0.9"]["share"] > 0.9
    assert (promised[1]["accepted"]["0.9"]["precision"] or 1) >= 0.9
    assert promised[1]["accepted"]["0.9"]["share"] < 0.3


def test_dev_and_test_rows_that_are_training_rows_are_not_scored(frozen, tmp_path):
    file = table(tmp_path / "dev.csv", [*OLD[:30], *NEW[:20]])
    metrics = frozen(tmp_path / "run", OLD, dev_file=file, test_file=file).metrics
    assert metrics["dev"]["examples"] == metrics["test"]["examples"] == 20


def test_rows_that_chose_a_model_do_not_certify_it(frozen, tmp_path):
    file = table(tmp_path / "dev.csv", NEW)
    made = frozen(tmp_path / "run", OLD, dev_file=file, num_folds=1, dev_share=0)
    assert "an estimate" in made.metrics["dev"]["promise"]["standing"]
    assert spebert_tf.load(made.folder).evaluate(*zip(*NEW, strict=True))["examples"] == 120
    with pytest.raises(SpebertError, match="chosen on"):
        spebert_tf.calibrate(made.folder, tmp_path / "copy", *zip(*NEW, strict=True))


def test_a_released_run_remembers_its_kept_rows_and_a_bare_model_needs_a_dev_file(frozen, tmp_path):
    released = toys.ROOT / "tests/fixtures/v3/frozen"
    seen = Seen.read(released / "model")
    assert seen.is_whole and seen.has([row[:1] for row in ROWS[:13]]).tolist() == [True] * 12 + [0]
    bare = str(shutil.copytree(released / "model", tmp_path / "bare"))
    with pytest.raises(SpebertError, match="does not remember"):
        frozen(tmp_path / "run", OLD, bert_model=bare)
    dev = table(tmp_path / "dev.csv", NEW[:20])
    metrics = frozen(tmp_path / "run", OLD, bert_model=bare, dev_file=dev).metrics
    assert "dev" in metrics and "cv" not in metrics


def test_a_models_guesses_are_neither_learnt_nor_scored(first, toy_encoder, tmp_path, capsys):
    rows = [
        (text, *((label, "person") if i < 60 else ("guess", "model")), i % 3 == 0 and i < 66)
        for i, (text, label) in enumerate(NEW)
    ]
    file = table(tmp_path / "download.csv", rows, "label_source", "drawn_at_random")
    settings = TrainSettings(
        train_file=file, bert_model=toy_encoder, fine_tune=False, output_dir=tmp_path / "run"
    )
    metrics = spebert_tf.train(settings).metrics
    assert (metrics["cv"]["examples"], metrics["dev"]["examples"]) == (40, 20)
    assert list(metrics["cv"]["per_class"]) == ["negative", "positive"]
    checked = [f"--model_dir={tmp_path / 'run'}", f"--input_file={file}", "--json"]
    assert run(["calibrate", *checked, f"--output_dir={tmp_path / 'copy'}"]) == 0
    assert json.loads(capsys.readouterr().out)["examples"] == 22
    older = table(tmp_path / "older.csv", [row[:3] for row in rows], "label_source")
    assert run(["evaluate", f"--model_dir={first}", f"--input_file={older}"]) == 2
    assert "random sample" in capsys.readouterr().err


def test_skipped_spot_checks_count_as_wrong(first, tmp_path, capsys):
    predicted = spebert_tf.load(first).predict([text for text, _ in NEW])
    rows = [
        (text, each.label if i % 2 else "", True)
        for i, ((text, _), each) in enumerate(zip(NEW, predicted, strict=True))
    ]
    flags = [
        f"--model_dir={first}",
        f"--input_file={table(tmp_path / 's.csv', rows, 'drawn_at_random')}",
    ]
    assert run(["evaluate", *flags, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["intervals"]["accuracy"][0] < 0.5
    assert run(["calibrate", *flags, "--json", f"--output_dir={tmp_path / 'copy'}"]) == 0
    assert json.loads(capsys.readouterr().out)["promise"]["highest_precision"] < 0.6


@pytest.mark.parametrize("texts", [("मिला", "मेला"), ("C++ help", "C# help"), ("Ok 👍", "Ok 👎")])
def test_texts_that_differ_in_a_mark_are_no_copies(texts):
    assert Seen().adding([texts[:1]]).has([texts[:1], texts[1:]]).tolist() == [True, False]


def test_a_text_with_other_punctuation_has_been_seen():
    again = ["don\u2019t wait", "Don ' t wait .", '"Don\'t wait!"', "\uff24on't wait", "Do wait"]
    assert Seen().adding([["Don't wait"]]).has(list(zip(again))).tolist() == [True] * 4 + [False]


@pytest.mark.parametrize(("mode", "opened"), [(0o600, 0), (0o640, 0o040), (0o644, 0o044)])
def test_a_run_is_as_private_as_its_input(toy_encoder, mode, opened, tmp_path, monkeypatch):
    monkeypatch.setenv("SPEBERT_HOME", str(tmp_path / "home"))
    os.chmod(file := table(tmp_path / "train.csv", OLD), mode)
    flags = [f"--bert_model={toy_encoder}", "--fine_tune=false", f"--output_dir={tmp_path / 'run'}"]
    usual = os.umask(0o022)
    assert run(["train", file, *flags]) == 0
    own = {"bert_model": toy_encoder, "fine_tune": False, "output_dir": tmp_path / "python"}
    spebert_tf.train(TrainSettings(train_file=file, **own))
    assert os.umask(usual) == 0o022
    made = [tmp_path / "python", tmp_path / "run", tmp_path / "run" / "training_rows.npz"]
    assert {stat.S_IMODE(path.stat().st_mode) & 0o044 for path in made} == {opened}
    assert not (tmp_path / "home" / "graphs").stat().st_mode & 0o077


def test_a_finished_run_leaves_no_records(toy_encoder, tmp_path, monkeypatch):
    monkeypatch.setenv("SPEBERT_HOME", str(tmp_path / "home"))
    own = {"max_steps": 1, "dev_share": 0.2, "output_dir": tmp_path / "run", "language": "en"}
    spebert_tf.train(TrainSettings(bert_model=toy_encoder, **own), *zip(*OLD, strict=True))
    assert not list(tmp_path.rglob("*.tfrecord"))


def test_no_reference_is_a_single_row():

    vectors = np.random.default_rng(0).normal(size=(200, 64))
    strata = np.r_[np.arange(197) % 5, 5, 6, 6]
    assert familiarity.nearest_cosines(vectors, familiarity.references(vectors, strata)).max() < 0.9


@pytest.mark.parametrize(("sizes", "count"), [((5, 5, 2), 3), ((3, 3, 2), 2), ((1, 1, 1, 1), 1)])
def test_a_rare_label_keeps_a_reference_if_others_can_spare_it_rows(sizes, count):
    strata = np.repeat(range(len(sizes)), sizes)
    references = familiarity.references(np.eye(len(strata)), strata)
    assert len(references) == count
    assert (references > 0).sum(axis=1).min() >= 3
    assert (references > 0).sum(axis=0).tolist() == [1] * len(strata)
