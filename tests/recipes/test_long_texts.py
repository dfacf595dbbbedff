"""Long texts: windows and n-gram heads, from the choice of recipe to the export."""

import dataclasses
import json
import re
import time
import types

import numpy as np
import pytest

import spebert_tf
from spebert_tf import SpebertError, TrainSettings
from spebert_tf.inference import loading
from spebert_tf.inference.embedder import Embedder
from spebert_tf.models.stored.spec import LONGEST_TEXT, Windows
from spebert_tf.recipes.distill.sources import find_sources
from spebert_tf.recipes.train import long_texts
from spebert_tf.recipes.train.candidates import EmbeddedRows
from spebert_tf.recipes.train.frozen import embedded_in_time
from spebert_tf.recipes.train.rows import Rows
from spebert_tf.runs.config import read_config
from spebert_tf.text.features import Tokens
from tests import toys
from tests.recipes.test_choices import chosen, dataset
from tests.server.clients import post, serving

FILLER = ("the", "was", "and", "it", "very", "but")


def report(seed, ending, words=300):
    """Only its end tells its answer."""
    return " ".join([*np.random.default_rng(seed).choice(FILLER, words), ending])


def reports(count, first=0):
    """The labels differ only in the order of two words."""
    endings = (("good not the", "praise"), ("not good the", "complaint"))
    return [(report(first + i, endings[i % 2][0]), endings[i % 2][1]) for i in range(count)]


@pytest.fixture(scope="module")
def long_run(quick, tmp_path_factory):
    folder = tmp_path_factory.mktemp("long")
    train, test = (
        toys.write_csv(folder / name, [("text", "label"), *rows])
        for name, rows in (("train.csv", reports(60)), ("test.csv", reports(20, 100)))
    )
    return spebert_tf.train(quick(folder / "run", train_file=train, test_file=test, language="en"))


def test_with_no_flag_the_end_of_a_long_text_decides_and_the_saved_model_scores_alike(long_run):
    assert read_config(long_run.folder).training["model"] == "frozen encoder and n-grams"
    model = spebert_tf.load(long_run.folder)
    served = model.evaluate(*zip(*reports(20, 100), strict=True))
    assert served["accuracy"] == long_run.metrics["test"]["accuracy"] == 1
    error = long_run.metrics["test"]["calibration_error"]
    assert served["calibration_error"] == pytest.approx(error, abs=1e-4)
    within, past = model.predict([report(0, "not good the", n) for n in (20_000, LONGEST_TEXT)])
    assert (within.label, within.truncated, past.truncated) == ("complaint", False, True)


@pytest.mark.parametrize(
    ("tokens", "starts", "size"),
    [(0, [0], 0), (6, [0], 6), (7, [0, 3], 4), (18, [0, 6, 12], 6), (100, [0, 47, 94], 6)],
)
def test_an_embedding_is_the_mean_of_evenly_spread_windows(toy_encoder, tokens, starts, size):
    stored = loading.open_model(str(toy_encoder))
    spec = dataclasses.replace(stored.spec, windows=Windows(8, 3))
    plain, windowed = (
        loading.predictor_for(dataclasses.replace(stored, spec=own), "builtin").backend
        for own in (stored.spec, spec)
    )
    ids = list(range(10, 10 + tokens))

    def framed(own):
        return Tokens([2, *own, 3], [0] * (len(own) + 2), ())

    expected = plain.embed([framed(ids[start : start + size]) for start in starts]).vectors
    found = windowed.embed([framed([9] * 13), framed(ids), framed([8])]).vectors[1]
    np.testing.assert_allclose(found, expected.mean(axis=0), atol=1e-5)


@pytest.mark.parametrize("quantize", ["none", "int8"])
def test_the_onnx_export_reads_whole_texts_even_without_this_library(
    long_run, quantize, tmp_path, monkeypatch
):
    spebert_tf.export_model(long_run.folder, tmp_path / "out", format="onnx", quantize=quantize)
    texts = [*(text for text, _ in reports(3, 200)), "good", report(1, "not good the", 3000)]
    run, exported = (spebert_tf.load(f) for f in (long_run.folder, tmp_path / "out"))
    expected = [list(run.predict(text)[0].probabilities.values()) for text in texts]
    found = [list(p.probabilities.values()) for p in exported.predict(texts)]
    np.testing.assert_allclose(found, expected, atol=0.02 if quantize == "int8" else 1e-5)

    monkeypatch.chdir(tmp_path / "out")
    (code,) = re.findall(r"```python\n(.*?)```", (tmp_path / "out" / "README.md").read_text(), re.S)
    names = {"texts": texts}
    exec(code.replace('["The staff were lovely."]', "texts"), names)
    np.testing.assert_allclose(names["probabilities"], found, atol=1e-4)


def test_the_server_reads_whole_texts(long_run):
    texts = [report(0, ending, 2000) for ending in ("good not the", "not good the")]
    with serving(spebert_tf.load(long_run.folder)) as url:
        answers = post(f"{url}/predict", inputs=[[text] for text in texts], truncate=False)
    assert [answer[0]["label"] for answer in answers] == ["praise", "complaint"]


def test_the_saved_model_reads_whole_texts_with_their_calibration(long_run, tmp_path):
    import tensorflow as tf

    sample = [*reports(30, 300), *((text, "praise") for text, _ in reports(20, 400))]
    spebert_tf.calibrate(long_run.folder, tmp_path / "live", *zip(*sample, strict=True))
    spebert_tf.export_model(tmp_path / "live", tmp_path / "out")
    texts = [report(n, "not good the", n) for n in (0, 123, 124, 249, 250, 3000, LONGEST_TEXT)]
    model, saved = spebert_tf.load(tmp_path / "live"), tf.saved_model.load(str(tmp_path / "out"))
    expected = [list(p.probabilities.values()) for p in model.predict(texts)]
    found = saved.signatures["serving_default"](text=tf.constant(texts))
    np.testing.assert_allclose(found["probabilities"], expected, atol=1e-4)

    rows = [[2, *own, 3] for own in model.vocabulary.ids(texts[:-1])]
    ids = tf.ragged.constant(rows).to_tensor()
    inputs = {"input_ids": ids, "input_mask": tf.sign(ids), "segment_ids": ids * 0}
    found = saved.signatures["from_ids"](**inputs)
    np.testing.assert_allclose(found["probabilities"], expected[:-1], atol=1e-4)
    found = saved.signatures["from_ids"](**{name: own[:0] for name, own in inputs.items()})
    assert found["probabilities"].shape == (0, 2)


def test_a_hugging_face_folder_is_refused_with_the_flag_that_allows_one(long_run, tmp_path):
    with pytest.raises(SpebertError, match=r"huggingface cannot carry.*--fine_tune=true"):
        spebert_tf.export_model(long_run.folder, tmp_path / "out", format="huggingface")


def test_it_calibrates_and_rejects_foreign_texts(long_run, tmp_path):
    spebert_tf.calibrate(long_run.folder, tmp_path / "out", *zip(*reports(40, 300), strict=True))
    own = [text for text, _ in reports(10, 400)]
    model = spebert_tf.load(tmp_path / "out")
    foreign, *others = model.predict(["z q x j " * 100, *own], none_label="none")
    assert foreign.label == "none" and sum(p.label != "none" for p in others) >= 7


@pytest.mark.parametrize(
    ("answers", "field"),
    [
        ((100.5, 200.5, 300.5), "score"),
        (("1", "2", "3"), "label"),
        ((("a",), ("a", "b"), ("b",)), "labels"),
    ],
)
def test_numbers_ratings_and_label_sets_are_learnt(answers, field, quick, tmp_path):
    def rows(first, count):
        endings = ("terrible", "good", "great")
        return [(report(first + i, endings[i % 3]), answers[i % 3]) for i in range(count)]

    kind = "regression" if field == "score" else "auto"
    settings = quick(tmp_path / "run", language="en", problem_type=kind)
    run = spebert_tf.train(settings, *zip(*rows(0, 90), strict=True))
    predictions = spebert_tf.load(run.folder).predict(text for text, _ in rows(100, 3))
    found = tuple(getattr(prediction, field) for prediction in predictions)
    assert found == (pytest.approx(answers, abs=45) if field == "score" else answers)


def test_a_new_run_may_start_from_its_encoder(long_run, quick, tmp_path):
    settings = quick(tmp_path / "run", bert_model=long_run.folder, language="en")
    run = spebert_tf.train(settings, *zip(*reports(30, 200), strict=True))
    assert spebert_tf.load(run.folder).predict(reports(1, 500)[0][0])[0].label == "praise"


def test_asking_for_fine_tuning_never_reads_back_the_frozen_run(long_run, quick):
    files = {f"{name}_file": long_run.folder.with_name(f"{name}.csv") for name in ("train", "test")}
    again = quick(long_run.folder, **files, language="en")
    assert spebert_tf.train(again).metrics == json.loads(json.dumps(long_run.metrics))
    with pytest.raises(SpebertError, match=r"stayed frozen.*--overwrite"):
        spebert_tf.train(quick(long_run.folder, **files, language="en", fine_tune=True))


def test_a_student_is_never_taught_the_starts_that_a_run_keeps(quick, tmp_path, caplog):
    rows = [*reports(20), *((report(i, "good", 12), "praise") for i in range(30))]
    run = spebert_tf.train(quick(tmp_path / "run", language="en"), *zip(*rows, strict=True))
    found = find_sources(run.folder, spebert_tf.load(run.folder).spec.heads, None, None, 100)
    assert {*found.taught, *found.held} == {text for text, _ in rows[20:]}
    assert "20 training rows are left out" in caplog.text


def long_choice(words=900, rows=100, **flags):
    data = dataset([("word " * words, str(i % 2)) for i in range(rows)])
    return long_texts.choose_windows(
        TrainSettings(**flags), data, flags.get("bert_model", "minilm")
    )


@pytest.mark.parametrize(
    "flags",
    [
        {"words": 200},
        {"max_seq_length": 512},
        {"num_train_epochs": 2},
        {"learning_rate": 1e-4},
        {"fusion": "wmean"},
        {"fine_tune": True},
    ],
)
def test_short_texts_and_flags_of_fine_tuning_keep_the_usual_recipe(flags):
    assert long_choice(rows=8, **flags) is None


def test_a_time_limit_takes_windows_away_and_then_fine_tuning():
    assert long_choice(rows=8).windows == [128, 2]
    assert long_choice(words=300, time_limit=0.1).windows == [128, 1]
    cut = {"rows": 40, "words": 520, "max_seq_length": 512, "time_limit": 0.5}
    assert not chosen(**cut).fine_tune and chosen(**cut, num_train_epochs=1).fine_tune


@pytest.mark.parametrize("how", [(3, 0.0), (1, 0.3)])
def test_past_the_deadline_no_more_rows_are_embedded_held_out_ones_included(how):
    rows = Rows.of(dataset([(f"{i} " + "word " * 900, str(i % 2)) for i in range(600)]))
    embedded = []

    def embed(examples):
        embedded.extend(int(text.split()[0]) for (text,) in examples)
        return np.zeros((len(examples), 1, 1))

    every = rows.folds(num_folds=how[0], dev_share=how[1], seed=0)
    spec = types.SimpleNamespace(has_ngram_head=True)
    reached, folds = embedded_in_time(
        EmbeddedRows(spec, rows, Embedder(embed), rows.every), every, time.monotonic()
    )
    sample = reached.sample
    assert sorted(embedded) == sample.tolist() and len(sample) <= 96
    assert all(np.isin(fold.held, sample).all() for fold in folds) and len(folds) == how[0]
