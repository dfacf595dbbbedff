import json
import math

import pytest
import scipy.stats

import spebert_tf
from spebert_tf.cli.main import run as cli
from spebert_tf.runs import outcome
from tests import toys


def final_loss(folder):
    return json.loads((folder / "config.json").read_text())["training"]["final_loss"]


def test_a_run_that_learnt_nothing_says_so_last_and_is_no_result(
    toy_settings, tmp_path_factory, tmp_path, caplog, capsys
):
    own = {"fusion": "none", "num_train_epochs": 10}
    good = spebert_tf.train(toy_settings(tmp_path_factory.mktemp("good"), **own))
    assert "did not learn" not in caplog.text
    assert cli(toys.as_arguments(toy_settings(tmp_path, learning_rate=0.0, max_steps=2))) == 0
    assert "no better than ignoring the text" in caplog.messages[-1]
    assert "What usually helps" in caplog.messages[-1]
    assert final_loss(tmp_path)["train"]["ignoring_text"] == pytest.approx(math.log(2), abs=1e-3)
    capsys.readouterr()
    assert cli(["compare", "--json", str(good.folder), str(tmp_path)]) == 0
    learnt, failed = json.loads(capsys.readouterr().out)["settings"]
    assert (learnt["mean"], learnt["failed"]) == (good.metrics["dev"]["accuracy"], [])
    assert [failed[key] for key in ("mean", "difference", "interval")] == [None] * 3
    assert failed["failed"] == ["42"]
    assert cli(["compare", str(tmp_path), str(good.folder), f"--output_dir={tmp_path}/r"]) == 0
    shown = capsys.readouterr().out
    assert "did not learn" in shown and "95% interval" not in shown
    on_a_file = ["compare", f"--input_file={toys.DEMO / 'dev.tsv'}", str(good.folder)]
    assert cli([*on_a_file, str(tmp_path), "--fail_if_worse"]) == 1
    shown = capsys.readouterr().out
    assert "did not learn, and is no result" in shown and "within noise" not in shown
    result = spebert_tf.compare(
        [tmp_path / "model", good.folder],
        toys.DEMO / "dev.tsv",
        report_file=str(tmp_path / "r.html"),
    )
    assert [own["verdict"] for own in result["models"]] == ["did not learn", "no baseline"]
    assert "nothing to be compared with" in (tmp_path / "r.html").read_text()


def test_reproduce_neither_reports_nor_repeats_a_failed_run(toy_encoder, spacy, tmp_path, capsys):
    flags = ["reproduce", "--table=4", "--task=demo", f"--bert_model={toy_encoder}", "--seeds=1"]
    flags += ["--max_steps=0", f"--output_dir={tmp_path}"]
    assert cli(flags) == cli([*flags, "--dry_run"]) == 0
    assert capsys.readouterr().out.count("failed  spebert") == 2
    report = json.loads(next(tmp_path.glob("reports/*/report.json")).read_text())
    for row in report["comparisons"][0]["settings"]:
        assert (row["mean"], row["failed"], row["not_run"]) == (None, ["1"], [])


def test_learning_only_how_common_the_scores_are_is_a_failure(toy_settings, tmp_path, caplog):
    own = {"fusion": "none", "score_range": "0,5", "dev_share": 0, "max_steps": 60}
    settings = toy_settings(tmp_path, spebert_tf.SimilaritySettings, **own)
    spebert_tf.train(settings, [("it was", "it was")] * 32, [1.0] * 24 + [3.5] * 8)
    loss = final_loss(tmp_path)["train"]
    assert loss["ignoring_text"] == pytest.approx(scipy.stats.entropy([24, 4, 4]), abs=1e-3)
    assert loss["model"] < 0.6 * math.log(6) and "did not learn" in caplog.text


@pytest.mark.parametrize(("command", "fails"), [("classifier", True), ("multitask", False)])
def test_one_failed_fold_spoils_a_run_and_one_failed_task_does_not(command, fails):
    losses = {"a": {"model": 0.2, "ignoring_text": 0.7}, "b": {"model": 0.7, "ignoring_text": 0.7}}
    assert bool(outcome.failure(command, {"final_loss": losses})) == fails
    assert outcome.failure(command, {}) is None  # Earlier releases did not measure it.
