"""The labels that a file comes with, when the project is opened again or reviewed."""

from pathlib import Path

import pytest

from spebert_tf import SpebertError
from spebert_tf.data.project_view import read_project
from tests import toys
from tests.labelling.files import gold_of, texts, write_messages
from tests.labelling.test_training import train


@pytest.fixture
def file(tmp_path):
    rows = [(text, f"{text} was", gold_of(text)[0]) for text in texts(9)]
    return toys.write_csv(tmp_path / "some.csv", [("text", "reply", "label"), *rows])


def test_no_later_spot_check_has_been_trained_on(start, tmp_path):
    rows = [(text, gold_of(text)[0] if n % 2 else "") for n, text in enumerate(texts(120))]
    user = start(toys.write_csv(tmp_path / "half.csv", [("text", "label"), *rows]))
    trained = set(read_project(user.folder).chosen)
    while (question := user.get("next", random=True))["random"]:
        user.post("labels", row=question["row"], labels=gold_of(question["text"]))
    sample = set(read_project(user.folder).sample.values())
    assert len(sample) == 24 and len(trained) >= 36 and not sample & trained


def test_a_column_that_is_ignored_takes_its_labels_along(start, file):
    start(file).post("labels", row=1, labels=["film"])
    user = start(file, label_column="none")
    assert user.counts() == {"film": 1}
    user.post("labels", row=2, labels=["new"])
    assert start(file).counts() == {"film": 4, "new": 1, "travel": 2, "food": 2}


def test_another_text_column_replaces_the_files_labels_but_not_a_persons(start, file):
    start(file, text_column="text")
    user = start(file, text_column="reply")
    assert user.get("status")["labelled"] == 9
    user.post("labels", row=1, labels=["film"])
    with pytest.raises(SpebertError, match="another column or sheet"):
        start(file, text_column="text")
    assert start(user.folder).counts() == {"food": 2, "travel": 3, "film": 4}


def test_a_new_label_with_a_former_name_does_not_get_the_files_rows(start, file):
    user = start(file)
    user.post("label_list/edit", name="food", new_name="meals")
    user.post("label_list/add", name="food")
    assert user.download()[0]["label"] == "meals"
    for _ in range(2):
        user = start(file)
        assert user.counts() == {"meals": 3, "travel": 3, "film": 3, "food": 0}
        assert user.download()[0]["label"] == "meals"


def test_multi_label_splits_the_cells_from_then_on(start, tmp_path):
    rows = zip(texts(4), ["a;b", "c", "d", ""], strict=True)
    file = toys.write_csv(tmp_path / "sets.csv", [("text", "label"), *rows])
    assert "a;b" in start(file).counts()
    assert start(file, multi_label=True).counts() == dict.fromkeys("abcd", 1)
    assert start(file).counts() == dict.fromkeys("abcd", 1)


def test_two_files_do_not_share_a_project_but_a_renamed_one_keeps_it(start, tmp_path):
    first, second = tmp_path / "reviews.csv", tmp_path / "reviews.txt"
    start(write_messages(first, texts(9))).post("labels", row=1, labels=["a"])
    second.write_text("\n".join(texts(9)))
    with pytest.raises(SpebertError, match=r"holds the labels of reviews\.csv"):
        start(second)
    first.unlink()
    assert start(second).counts() == {"a": 1}


def test_a_review_shows_the_odd_copy_and_keeping_it_changes_no_row(start, toy_encoder, tmp_path):
    rows = [[text, gold_of(text)[0]] for text in texts(90)]
    rows[0][1] = "film"
    header = [("text", "label"), ("The customer's words", "Their topic")]
    file = toys.write_csv(tmp_path / "train.csv", [*header, *rows])
    run = train(file, tmp_path / "run", bert_model=toy_encoder, skip_rows="2")
    rows = [*([rows[0][0], label] for label in ("food", "food", "")), *rows]
    toys.write_csv(file, [*header, *rows])
    user = start(None, model_dir=run.folder)
    question = user.get("next")
    assert (question["row"], question["labels"], question["suggested"]) == (4, ["film"], ["food"])
    user.post("skip", row=4)
    assert [list(row.values()) for row in user.download("corrected.csv")][1:] == rows
    assert user.get("status")["review"]["changed"] == 0
    user.post("undo")
    user.post("labels", row=4, labels=["food"])
    assert [row["label"] for row in user.download("corrected.csv")[1:5]] == ["food"] * 4
    status = user.get("status")
    assert (status["review"]["changed"], status["form_flags"]) == (1, ["skip_rows"])


def test_a_label_that_is_cleared_in_the_file_goes_unless_the_page_gave_it(start, tmp_path):
    rows = [[text, gold_of(text)[0]] for text in texts(9)]
    file = toys.write_csv(tmp_path / "some.csv", [("text", "label"), *rows])
    start(file).post("labels", row=2, labels=["film"])
    rows[0][1] = rows[1][1] = ""
    stored = start(toys.write_csv(file, [("text", "label"), *rows])).stored()
    assert stored == {text: {label or "film"} for text, label in rows[1:]}


def test_the_files_labels_are_measured_as_they_were_when_they_were_checked(start, tmp_path):
    rows = [(text, gold_of(text)[0] if n % 2 else "film") for n, text in enumerate(texts(120))]
    user = start(file := toys.write_csv(tmp_path / "full.csv", [("text", "label"), *rows]))
    agreed = []
    while (question := user.get("next", check=True))["row"]:
        assert question["labels"] is None and not question["suggestions"]
        user.post("labels", row=question["row"], labels=gold_of(question["text"]))
        agreed.append([dict(rows)[question["text"]]] == gold_of(question["text"]))
    found = user.get("status")["file_accuracy"]
    assert len(agreed) == 24 and found["value"] == sum(agreed) / 24 < 1
    Path(file).write_bytes(user.http.get(f"{user.url}/api/corrected.csv").content)
    assert start(file).get("status")["file_accuracy"] == found
