"""Several labels, numbers and pairs, each from a file to a report, a prediction and `compare`."""

import dataclasses
import json
import pickle
import re

import numpy as np
import pandas
import pytest
import sklearn.base
import sklearn.model_selection

import spebert_tf
from spebert_tf.cli.main import run as cli
from spebert_tf.runs.config import read_config
from tests import toys
from tests.engine.test_runs import events, values

WORDS = ("good", "never", "was")
TEXTS = [text for text, _ in toys.demo_rows()]


def bits(index):
    return [word for place, word in enumerate(WORDS) if index >> place & 1]


def worded(index):
    return " ".join([*bits(index) * 3, *TEXTS[index].split()[-2:]])


def compared(run, capsys):
    capsys.readouterr()
    assert cli(["compare", str(run.folder), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    return result["metric"], result["settings"][0]["mean"]


def test_several_labels_get_thresholds_and_an_empty_cell_is_no_label(quick, tmp_path, capsys):
    rows = [("text", "labels"), *((worded(i), "|".join(bits(i))) for i in range(160))]
    run = spebert_tf.train(quick(tmp_path, train_file=toys.write_csv(tmp_path / "m.csv", rows)))
    assert run.metrics["cv"]["examples"] == 160
    assert compared(run, capsys) == ("macro_f1", run.metrics["cv"]["macro_f1"])
    model = spebert_tf.load(run.folder)
    assert set(model.spec.heads[0].thresholds) == set(WORDS)
    both, none = model.predict([worded(163), worded(168)], min_precision=0.8)
    assert (both.labels, both.accepted, none.labels, none.accepted) == (WORDS[:2], True, (), False)
    assert "Scores by class" in (tmp_path / "report.html").read_text()


def test_a_regressor_keeps_the_scale_and_gives_intervals(toy_encoder):
    texts, prices = [worded(i) for i in range(200)], [5e4 + 1e4 * (i & 1) for i in range(200)]
    own = {"mixed_precision": "none", "dev_share": 0.3}
    model = spebert_tf.TextRegressor(toy_encoder, settings=own).fit(texts[:160], prices[:160])
    assert model.score(texts[160:], prices[160:]) > 0.9
    assert model.run_.metrics["dev"]["rmse"] < 1500
    ranges = [p.interval for p in model.predictor_.predict(texts[160:], min_precision=0.9)]
    assert np.mean([a <= p <= b for p, (a, b) in zip(prices[160:], ranges, strict=True)]) >= 0.8


def test_a_classifier_follows_scikit_learn(toy_encoder):
    table = pandas.DataFrame({"text": map(worded, range(60)), "y": [10, 2] * 30})
    model = spebert_tf.TextClassifier(toy_encoder, settings={"dev_share": 0.2})
    assert sklearn.base.clone(model).get_params() == model.get_params()
    split = [(np.arange(48), np.arange(48, 60))]
    result = sklearn.model_selection.cross_validate(
        model, table[["text"]], table.y, cv=split, return_estimator=True, error_score="raise"
    )
    assert result["test_score"][0] > 0.9
    stored, expected = (
        pickle.dumps(fitted := result["estimator"][0]),
        fitted.predict_proba(["good"]),
    )
    del fitted, result  # And with them the run's temporary folder.
    model = pickle.loads(stored)
    assert (model.classes_.tolist(), model.predict(table.text[:2]).tolist()) == ([2, 10], [10, 2])
    assert model.predict_proba(["good"]) == pytest.approx(expected)


def test_scored_pairs_get_the_better_of_joint_and_siamese(quick, tmp_path, caplog):
    caplog.set_level("INFO", "spebert_tf")
    rows = [(TEXTS[i], TEXTS[i + i % 2], (4.5, 0.4)[i % 2] + i % 3 / 10) for i in range(120)]
    pairs = toys.write_csv(tmp_path / "p.csv", [("sentence1", "sentence2", "score"), *rows])
    run = spebert_tf.train(quick(tmp_path, train_file=pairs, dev_share=0.3, num_train_epochs=3))
    training = read_config(tmp_path).training
    assert list(training["stages"]) == ["separate-train", "joint-train"]
    siamese, joint = re.search(r"rate of (\S+) \(siamese\) and (\S+);", caplog.text).groups()
    assert 2 * float(siamese) == float(joint) == read_config(tmp_path).recipe["learning_rate"]
    assert training["model"].startswith("siamese")  # Equal texts have a cosine of 1.
    assert run.metrics["dev"]["pearson"] > 0.7
    (same,) = spebert_tf.load(tmp_path).predict([(TEXTS[200], TEXTS[200])])
    assert same.score == pytest.approx(4.6, abs=1)


def test_matching_pairs_train_alike_in_micro_batches_and_are_searched(tmp_path, quick, capsys):
    answers = [f"{letter} {letter} {letter}" for letter in "bcdefghj"]
    rows = [("question", "answer"), *((f"{worded(i)} .", answers[i % 8]) for i in range(160))]
    still = {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0}
    settings = quick(
        tmp_path / "run",
        train_file=toys.write_csv(tmp_path / "faq.csv", rows),
        bert_model=toys.write_encoder(tmp_path / "encoder", **still),
        dev_share=0.2,
        num_train_epochs=15,
    )
    run = spebert_tf.train(settings)
    dev = run.metrics["dev"]
    assert dev["recall_at_1"] > 0.7 > 2 * dev["baselines"]["recall_at_1"]
    assert compared(run, capsys) == ("mrr_at_10", dev["mrr_at_10"])
    halves = dataclasses.replace(settings, output_dir=tmp_path / "2", gradient_accumulation_steps=2)
    first_losses = [values(events(r)["train/loss"])[0] for r in (run, spebert_tf.train(halves))]
    assert first_losses[0] == pytest.approx(first_losses[1], rel=1e-3)

    search = ["search", f"--model_dir={run.folder}", f"--corpus_file={settings.train_file}"]
    for _ in range(2):
        assert cli([*search, "--top_k=2", worded(3)]) == 0
        header, best, second = (line.split("\t") for line in capsys.readouterr().out.splitlines())
        assert header == ["query", "rank", "score", "row", "text"]
        assert (best[3:], float(best[2]) > float(second[2])) == (["4", answers[3]], True)
