"""From a project to a run, and from a run to its corrected file."""

import csv
import json
import re
import time

import pytest

import spebert_tf
from spebert_tf import SpebertError, TrainSettings
from spebert_tf.apps.labelling.training import Training
from spebert_tf.cli.main import run as cli
from spebert_tf.data.project_view import read_project
from spebert_tf.data.questions.separators import read_set
from spebert_tf.recipes.distill.sources import find_sources
from spebert_tf.trust import sequential
from tests import toys
from tests.labelling.files import LABELS, gold_of, texts, write_messages


def train(file, folder, **flags):
    settings = TrainSettings(train_file=file, output_dir=folder, fine_tune=False, **flags)
    return spebert_tf.train(settings)


def test_a_project_is_scored_on_its_random_rows_even_where_training_lacks_their_label(
    start, tmp_path, capsys
):
    user = start(write_messages(tmp_path / "messages.csv", texts(120)), labels=LABELS)
    spot_checks = [question["row"] for question in user.answer(60) if question["random"]]
    user.post("labels", row=spot_checks[0], labels=[])
    user.post("labels", row=spot_checks[1], labels=["rare"])
    run = train(user.folder, tmp_path / "run")
    assert (list(run.metrics), run.metrics["cv"]["examples"]) == (["cv", "dev"], 48)
    assert (run.metrics["dev"]["examples"], run.metrics["dev"]["accuracy"]) == (12, 10 / 12)
    model = spebert_tf.load(run.folder)
    assert model.labels() == ("film", "food", "none", "rare", "travel")
    assert model.spec.heads[0].text_columns == (("message",),)
    assert not model.seen.has(
        [(row.text,) for row in read_project(user.folder).sample.values()], tuned=True
    ).any()
    page = (run.folder / "report.html").read_text().partition("</style>")[2]
    words = re.sub("<[^>]*>", " ", page)
    assert "the spot checks" in words and "to 0.833." in words
    assert not re.search(r"--\w|dev rows|spebert|\brow \d", words)
    user.answer(10)
    assert (
        cli(["evaluate", f"--model_dir={run.folder}", f"--input_file={user.folder}", "--json"]) == 0
    )
    assert json.loads(capsys.readouterr().out)["accuracy"] == 12 / 14


def test_a_student_learns_a_projects_chosen_rows_and_is_compared_on_its_sample(start, tmp_path):
    user = start(write_messages(tmp_path / "messages.csv", texts(120)), labels=LABELS)
    user.answer(60)
    run, project = train(user.folder, tmp_path / "run").folder, read_project(user.folder)
    found = find_sources(run, spebert_tf.load(run).spec.heads, None, None, 1000)
    assert {*found.taught, *found.held} == {row.text for row in project.chosen}
    assert set(found.compared) == {row.text for row in project.sample.values()}


def test_a_small_sample_is_neither_trained_on_nor_trusted(start, tmp_path, caplog):
    user = start(write_messages(tmp_path / "messages.csv", texts(120)), multi_label=True)
    with pytest.raises(SpebertError, match="Label some more"):
        train(user.folder, tmp_path / "run")
    user.answer(20)
    run = train(user.folder, tmp_path / "run")
    assert run.metrics["cv"]["examples"] == 16 and "micro_f1" in run.metrics["cv"]
    assert "Only 4 random texts" in caplog.text


def test_the_routes_train_a_model_and_serve_its_report(start, tmp_path):
    user = start(write_messages(tmp_path / "messages.csv", texts(120)), labels=LABELS)
    user.answer(50)
    user.post("training/start", fine_tune=False)
    assert "already" in user.post("training/start", 422)["error"]
    deadline = time.monotonic() + 300
    while (training := user.get("training"))["state"] == "running":
        assert time.monotonic() < deadline, training
        time.sleep(0.1)
    assert training["state"] == "done" and training["score"].startswith("accuracy is 100%")
    assert "too few spot checks" not in training["score"]
    assert "model report" in user.http.get(f"{user.url}/api/training/report").text


def test_a_score_from_held_out_chosen_rows_says_so(start, tmp_path):
    user = start(write_messages(tmp_path / "messages.csv", texts(120)), labels=LABELS)
    user.answer(40)
    run = train(user.folder, user.folder / "runs" / "1", dev_share=0.3)  # As with many rows.
    run.folder.with_suffix(".log").touch()
    assert "dev" in run.metrics
    assert "too few spot checks" in Training(user.folder).status()["score"]


def test_a_review_asks_about_the_flipped_rows_and_gives_the_corrected_file(
    start, toy_encoder, tmp_path
):
    messages = texts(90)
    messages[7] = "= and and and and and"  # The list of suspects guards it with an apostrophe.
    right = [[f"T{n}", text, gold_of(text.lstrip("= "))[0]] for n, text in enumerate(messages)]
    wrong = [[*row[:2], "film" if n in (7, 30, 60) else row[2]] for n, row in enumerate(right)]
    file = toys.write_csv(tmp_path / "train.csv", [("ticket", "text", "intent"), *wrong])
    run = train(file, tmp_path / "run", bert_model=toy_encoder)
    toys.write_csv(file, [("ticket", "text", "intent"), *wrong[::-1]])

    user, asked = start(None, model_dir=run.folder), []
    while (question := user.get("next"))["row"]:
        assert len(asked) < len(wrong)
        asked.append(dict(question["columns"])["ticket"])
        assert question["labels"] == ["film"] and len(question["neighbours"]) == 5
        assert question["neighbours"][0]["labels"] == question["suggested"]
        if asked[-1] == "T30":
            user.post("skip", row=question["row"])
        else:
            user.post("labels", row=question["row"], labels=question["suggested"])
    assert sorted(asked) == ["T30", "T60", "T7"]

    user = start(None, model_dir=run.folder)
    assert user.get("status")["review"] == {"suspects": 3, "done": 3, "changed": 2, "kept": 1}
    user.post("labels", row=1, labels=["food"])  # As under Rows.
    assert user.get("status")["review"]["changed"] == 3
    right[30][2], right[89][2] = "film", "food"
    corrected = user.http.get(f"{user.url}/api/corrected.csv").text.splitlines()
    assert list(csv.reader(corrected)) == [["ticket", "text", "intent"], *right[::-1]]
    assert run.folder not in user.folder.parents


def test_a_run_from_a_project_is_reviewed_in_that_project(start, tmp_path):
    user = start(write_messages(tmp_path / "messages.csv", texts(120)), labels=LABELS)
    chosen = [q for q in user.answer(100) if not q["random"] and gold_of(q["text"]) == ["food"]]
    user.post("labels", row=chosen[0]["row"], labels=["travel"])
    user = start(None, model_dir=train(user.folder, tmp_path / "run").folder)
    assert [question["row"] for question in user.answer(9)] == [chosen[0]["row"]]
    assert (chosen[0]["text"], ("food",)) in read_project(user.folder).chosen


def test_a_review_needs_a_run_that_learnt_labels(start, tmp_path):
    with pytest.raises(SpebertError, match="finished `spebert train` run"):
        start(None, model_dir=tmp_path)


def test_spot_checks_are_scored_and_certified_as_the_page_does(start, tmp_path, capsys):
    user = start(write_messages(tmp_path / "messages.csv", texts(300)), labels=LABELS)
    user.answer(20)
    for _ in range(31):
        question = user.get("next", random=True)
        user.post("labels", row=question["row"], labels=gold_of(question["text"]))
    run = train(user.folder, tmp_path / "run")
    assert run.metrics["dev"]["intervals"]["accuracy"] == list(sequential.interval(35, 35))
    flags = [f"--model_dir={run.folder}", f"--input_file={user.folder}"]
    assert cli(["calibrate", *flags, f"--output_dir={tmp_path / 'calibrated'}"]) == 0
    said = capsys.readouterr().out  # 35 right rows of a fixed sample would certify 90%.
    assert f"90% precision: none accepted (it takes {sequential.rows_needed(0.9)} right" in said
    assert "80% precision: 100% of rows accepted" in said
    assert spebert_tf.load(tmp_path / "calibrated").spec.heads[0].calibration.watched


@pytest.mark.parametrize("multi_label", [False, True])
def test_a_download_trains_on_peoples_labels_and_is_reviewed_and_corrected(
    start, toy_encoder, tmp_path, multi_label
):
    file = write_messages(tmp_path / "messages.csv", texts(150))
    user = start(file, labels=LABELS, multi_label=multi_label)
    chosen = [q for q in user.answer(100) if not q["random"] and gold_of(q["text"]) == ["food"]]
    user.post("labels", row=chosen[0]["row"], labels=["travel"])
    project, path = read_project(user.folder), tmp_path / "download.csv"
    path.write_bytes(user.http.get(f"{user.url}/api/export.csv").content)
    run = train(path, tmp_path / "run", bert_model=toy_encoder)
    assert (run.metrics["cv"]["examples"], run.metrics["dev"]["examples"]) == (80, 20)
    before = user.download()
    drawn = {n for n, row in enumerate(before, 1) if row["drawn_at_random"] == "yes"}
    assert drawn == set(project.sample)

    user = start(None, model_dir=run.folder)
    question = user.get("next")
    assert (question["text"], question["labels"]) == (chosen[0]["text"], ["travel"])
    guessed = next(n for n, row in enumerate(before, 1) if row["label_source"] == "model")
    assert len(user.stored()) == 100
    user.post("labels", row=question["row"], labels=["food"])
    user.post("labels", row=guessed, labels=gold_of(before[guessed - 1]["message"]))
    after = user.download("corrected.csv")
    changed = {n for n, rows in enumerate(zip(before, after, strict=True), 1) if rows[0] != rows[1]}
    assert changed == {question["row"], guessed}
    assert after[guessed - 1]["label_source"] == "person"
    assert read_set(after[question["row"] - 1]["label"]) == ("food",)


def test_a_download_keeps_the_spot_checks_copies_and_reserve_from_training(
    start, toy_encoder, tmp_path
):
    user = start(write_messages(tmp_path / "messages.csv", texts(90) * 2), labels=LABELS)
    user.answer(55)
    user.post("labels", row=user.session.project.order.reserve[-1] + 1, labels=["film"])
    (path := tmp_path / "download.csv").write_text(user.http.get(f"{user.url}/api/export.csv").text)
    model = spebert_tf.load(train(path, tmp_path / "run", bert_model=toy_encoder).folder)
    learnt = {text for text in texts(90) if model.seen.has([(text,)], tuned=True)[0]}
    assert learnt == {row.text for row in read_project(user.folder).chosen}
