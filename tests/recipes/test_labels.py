"""`spebert train` on one label a row, and what can be done with its run."""

import csv
import dataclasses
import json
import os
import shutil
import subprocess

import numpy as np
import pytest

import spebert_tf
from spebert_tf import SpebertError
from spebert_tf.cli.main import run as cli
from spebert_tf.runs.config import read_config
from tests import toys
from tests.engine.test_resume import interrupt_at
from tests.engine.test_runs import events

SCRIPT = "=1+1 <script>document.title='ran'</script><img src=x onerror=\"document.title='ran'\">"
CUES = {"positive": "good good good", "negative": "never never never"}
FLIPPED = (5, 50)  # Data rows, from 1.


def easy(split):
    return [(f"{CUES[label]} {text}", label) for text, label in toys.demo_rows(split)]


@pytest.fixture(scope="module")
def settings(quick, tmp_path_factory):
    folder, rows = tmp_path_factory.mktemp("labels"), easy("train")[:120]
    for row in FLIPPED:
        text, label = rows[row - 1]
        rows[row - 1] = (text, next(other for other in CUES if other != label))
    rows += [(SCRIPT, "positive"), (SCRIPT, "negative"), ("The only one", "lone")]
    test = [*easy("dev"), (rows[0][0].upper() + " today!!", rows[0][1])]
    return quick(
        folder / "run",
        train_file=toys.write_csv(folder / "reviews.csv", [("text", "label"), *rows]),
        test_file=toys.write_csv(folder / "test.csv", [("text", "label"), *test]),
        raw_text=True,
    )


@pytest.fixture(scope="module")
def run(settings):
    return spebert_tf.train(settings)


def test_every_row_is_scored_once_unseen_and_then_trained_on(run):
    rows = toys.read_tsv(run.folder / "eval" / "cv.tsv")
    assert sorted(int(row["id"]) for row in rows) == list(range(1, 124))
    assert len({row["fold"] for row in rows if row["id"] in ("121", "122")}) == 1
    cv, stages = run.metrics["cv"], read_config(run.folder).training["stages"]
    assert cv["accuracy"] == np.mean([row["gold"] == row["prediction"] for row in rows]) > 0.9
    assert cv["intervals"]["accuracy"][0] < cv["accuracy"] < cv["intervals"]["accuracy"][1]
    assert stages["train"]["examples"] == 10 * 123 + 4 * 16
    assert not (run.folder / "checkpoints").exists()
    assert {"fold-1/loss", "train/loss", "cv/accuracy", "test/accuracy"} <= set(events(run))


def test_flipped_labels_lead_the_suspects_and_text_stays_text(run):
    with (run.folder / "suspect_labels.csv").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert list(rows[0]) == ["row", "text", "label", "suggested", "confidence"]
    assert set(FLIPPED) <= {int(row["row"]) for row in rows[:4]}
    assert "'" + SCRIPT in [row["text"] for row in rows]


def test_the_report_shows_a_script_as_text_in_a_real_browser(run, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("needs Chromium or Chrome on PATH")
    quiet = ("gpu", "quic", "background-networking", "component-update", "sync")
    flags = ["--headless", "--no-first-run", *(f"--disable-{name}" for name in quiet)]
    flags += [f"--user-data-dir={tmp_path}", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    address = (run.folder / "report.html").as_uri()
    page = subprocess.check_output([browser, *flags, "--dump-dom", address], text=True, timeout=120)
    assert "<title>reviews: model report</title>" in page
    assert "&lt;script&gt;document.title='ran'" in page
    assert not any(tag in page for tag in ("<script", "<img", "://"))
    assert "1 texts repeat with different labels" in page
    assert "1 test rows have a training row's words" in page


def test_evaluate_repeats_the_runs_scores_and_names_unseen_labels(run, settings, tmp_path, capsys):
    model = f"--model_dir={run.folder}"
    assert cli(["evaluate", model, f"--input_file={settings.test_file}", "--json"]) == 0
    scores = json.loads(capsys.readouterr().out)
    for name in ("accuracy", "macro_f1", "calibration_error"):
        assert scores[name] == pytest.approx(run.metrics["test"][name], abs=1e-5)

    rows = [("text", "label"), (CUES["positive"], "POSITIVE"), ("So so", "neutral")]
    new, page = toys.write_csv(tmp_path / "new.csv", rows, delimiter=";"), tmp_path / "new.html"
    assert cli(["evaluate", model, f"--input_file={new}", f"--report_file={page}"]) == 0
    assert "On 2 rows: accuracy 0.500" in capsys.readouterr().out
    assert "never saw count as errors: &#39;neutral&#39; (1)" in page.read_text()
    scores = spebert_tf.load(run.folder).evaluate(*zip(*rows[1:], strict=True))
    assert (scores["accuracy"], scores["unseen_labels"]) == (0.5, {"neutral": 1})


def test_only_what_the_held_out_rows_support_is_accepted(run, caplog):
    model, texts = spebert_tf.load(run.folder), [easy("dev")[0][0], "", "😡😡😡"]
    assert [p.accepted for p in model.predict(texts, min_precision=0.8)] == [True, False, False]
    assert not any(p.accepted for p in model.predict(texts, min_precision=0.99))
    assert "299 confident held-out rows" in caplog.text
    with pytest.raises(SpebertError, match="between 0 and 1"):
        model.predict(texts, min_precision=90)


def test_a_finished_run_is_read_back_and_ends_with_its_verdict(run, settings, capsys):
    assert cli(toys.as_arguments(settings)) == 0
    *_, score, at_90, at_95, most, standing, report = capsys.readouterr().out.splitlines()
    assert score.startswith(
        f"On test, 61 rows: accuracy {run.metrics['test']['accuracy']:.3f} (95%"
    )
    assert (at_90[:16], at_95[:16]) == ("At 90% precision", "At 95% precision")
    assert most.startswith("The most that can be promised is") and "an estimate" in standing
    assert report == f"Report: {run.folder / 'report.html'}"


def test_it_resumes_in_a_fold_and_in_the_final_fit(run, settings, tmp_path, monkeypatch):
    broken = dataclasses.replace(settings, output_dir=tmp_path)
    interrupt_at(70, monkeypatch, broken)
    interrupt_at(130, monkeypatch, broken)
    assert list(tmp_path.glob("checkpoints/train/step-*"))
    assert spebert_tf.train(broken).metrics == run.metrics
    assert toys.largest_difference(tmp_path, run.folder) == 0


def test_a_run_continues_with_its_head_and_gains_a_label(run, quick, tmp_path, caplog):
    caplog.set_level("INFO", "spebert_tf")
    rows = [*easy("dev")[:9], *((f"was was was {t}", "Asks") for t, _ in toys.demo_rows()[:9])]
    settings = quick(tmp_path, bert_model=run.folder, max_steps=0)
    model = spebert_tf.load(spebert_tf.train(settings, *zip(*rows, strict=True)).folder)
    assert "Kept the encoder and the head" in caplog.text
    assert model.labels() == ("lone", "negative", "positive", "Asks")
    assert model.evaluate(*zip(*easy("dev"), strict=True))["accuracy"] > 0.9  # With no step taken.


def test_a_named_class_gets_its_threshold_with_parts_and_a_time_limit(quick, spacy, tmp_path):
    own = {"positive_label": "NEGATIVE", "threshold": 0.0, "fusion": "wmean", "parser": "spacy"}
    own |= {"dev_share": 0.3, "time_limit": 0.1, "max_steps": 10**6, "tagger_tokens": 200}
    run = spebert_tf.train(quick(tmp_path, **own), *zip(*easy("dev"), strict=True))
    dev = run.metrics["dev"]
    assert (dev["metric"], dev["positive_label"], dev["recall"]) == ("f1", "negative", 1)
    assert read_config(tmp_path).training["global_step"] < 1000
    (answer,) = spebert_tf.load(tmp_path, parser="builtin").predict("good", explain=True)
    assert (answer.label, answer.gate_weight is None) == ("negative", False)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"positive_label": "spam"}, "no label of this file"),
        ({"metric": "pearson"}, "Choose one of accuracy"),
        ({"pair_encoding": "siamese"}, "this file has one"),
        ({"threshold": 0.3}, "needs --positive_label"),
        ({"num_folds": 3, "keep": "best"}, "need a dev set"),
        ({"do_eval": True}, "spebert evaluate"),
    ],
)
def test_a_flag_that_does_not_suit_is_refused(changes, message, quick, tmp_path):
    with pytest.raises(SpebertError, match=message):
        spebert_tf.train(quick(tmp_path, **changes), *zip(*easy("dev"), strict=True))
