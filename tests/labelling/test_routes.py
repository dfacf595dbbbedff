import datetime
import io
import json
import tracemalloc
from pathlib import Path

import openpyxl
import pytest

from spebert_tf.data.project_view import read_project
from spebert_tf.data.questions.separators import read_set
from spebert_tf.trust import sequential
from tests import toys
from tests.labelling.files import LABELS, gold_of, texts, write_messages


def test_every_fifth_row_is_random_unprompted_and_never_trained_on(start, file):
    user = start(file, labels=LABELS)
    first = user.get("status")
    assert [first[key] for key in ("rows", "embedded", "labelled", "accuracy")] == [
        120,
        120,
        0,
        None,
    ]
    asked = user.answer(50)
    assert [bool(q["suggestions"]) for q in asked] == [True, True, True, True, False] * 10
    assert asked[0]["suggestions"][0] == gold_of(asked[0]["text"])[0]  # From the description.
    project = read_project(user.folder)
    assert list(project.sample) == [q["row"] for q in asked[4::5]]
    assert {row.text for row in project.chosen} == {q["text"] for q in asked if q["suggestions"]}
    status = user.get("status")
    assert status["accuracy"] == {"value": 1, "low": sequential.interval(10, 10)[0], "high": 1}
    assert not any(level["share"] for level in status["acceptance"])
    assert status["stage"] != "good" and 1 / 3 <= status["baseline"] < 1


def test_accuracy_comes_from_the_random_rows_alone(start, file):
    user = start(file, labels=LABELS)
    for _ in range(40):
        question = user.get("next")
        labels = ["decoy"] if question["random"] else gold_of(question["text"])
        user.post("labels", row=question["row"], labels=labels)
    assert user.get("status")["accuracy"]["value"] == 0


def test_the_download_is_the_file_with_each_label_and_its_source(start, tmp_path):
    messages = [*texts(12), texts(1)[0].upper(), "", "=1+1 the"]
    file = write_messages(tmp_path / "messages.csv", messages)
    before = Path(file).read_bytes()
    user = start(file, labels=LABELS)
    user.post("labels", row=13, labels=["FOOD"])
    user.post("labels", row=2, labels=[])
    rows = user.download()
    assert list(rows[0]) == ["id", "message", "channel", "label", "label_source", "drawn_at_random"]
    assert [row["message"] for row in rows] == [*messages[:-1], "'=1+1 the"]
    answers = [(row["label"], row["label_source"]) for row in rows]
    assert answers[0] == answers[12] == ("food", "person")
    assert (answers[1], answers[2], answers[13]) == (
        ("none", "person"),
        ("", ""),  # Nobody has measured the model's guesses.
        ("", ""),
    )
    assert user.http.get(f"{user.url}/api/export.csv?guesses=true").status_code == 422
    assert len(user.answer(99, lambda text: ["film"])) == 11  # Neither the copy nor the blank.
    assert user.get("next") == {"row": None, "text": None, "suggestions": []}
    assert Path(file).read_bytes() == before


def test_a_workbook_comes_back_with_its_dates_and_numbers(start, tmp_path):
    rows = [(n, datetime.datetime(2025, 1, n + 1), text) for n, text in enumerate(texts(6))]
    book = openpyxl.Workbook()
    for row in [("Tickets of January",), ("no", "date", "comment"), *rows]:
        book.active.append(row)
    book.save(tmp_path / "book.xlsx")
    user = start(tmp_path / "book.xlsx", labels=LABELS)
    user.post("labels", row=1, labels=["food"])
    content = user.http.get(f"{user.url}/api/export.xlsx").content
    _, *returned = openpyxl.load_workbook(io.BytesIO(content)).active.values
    assert [row[:3] for row in returned] == rows and returned[0][3:5] == ("food", "person")


def test_a_partly_filled_column_gives_the_labels_but_a_models_do_not_count(start, tmp_path):
    rows = [(text, gold_of(text)[0] if n < 6 else "") for n, text in enumerate(texts(30))]
    user = start(toys.write_csv(tmp_path / "some.csv", [("text", "Topic"), *rows]))
    assert user.counts() == {"food": 2, "travel": 2, "film": 2}
    (tmp_path / "again.csv").write_text(user.http.get(f"{user.url}/api/export.csv").text)
    assert all(question["row"] > 6 for question in user.answer(30))
    assert start(tmp_path / "again.csv").get("status")["labelled"] == 6


def test_a_full_column_is_not_taken_for_labels_unless_it_is_named(start, tmp_path):
    rows = [("text", "category"), *((text, "shop") for text in texts(9))]
    file = toys.write_csv(tmp_path / "full.csv", rows)
    assert start(file).counts() == {}
    assert start(file, label_column="category").counts() == {"shop": 9}


def test_labels_may_hold_commas_and_signs_and_none_is_none_of_these(start, file):
    user = start(file, labels='>=5, "late, again=slow, lost",None,,')
    described = [(own["name"], own["description"]) for own in user.get("status")["labels"]]
    assert described == [(">=5", ""), ("late, again", "slow, lost")]
    user.post("labels", row=1, labels=["none"])
    assert user.get("status")["none"]["count"] == 1 and user.download()[0]["label"] == "None"


def test_two_tabs_get_different_rows_and_a_closed_tab_gives_its_row_back(start, file):
    user = start(file, labels=LABELS)
    left, right = user.get("next", tab="left")["row"], user.get("next", tab="right")["row"]
    others = [user.get("next")["row"] for _ in range(119)]
    assert sorted([left, right, *others[:-1]]) == list(range(1, 121)) and others[-1] is None
    assert user.get("next", tab="left")["row"] == left
    user.post("release", tab="right")
    assert user.get("next", tab="new")["row"] == right


def test_undo_brings_back_the_question_and_the_label_before(start, file):
    user = start(file, labels=LABELS)
    spot_check = user.answer(5)[-1]
    waiting = user.get("next", tab="t")
    user.post("undo", tab="t")
    assert user.get("next", tab="t") == spot_check and not read_project(user.folder).sample
    user.post("skip", row=spot_check["row"])
    assert user.get("next", tab="t")["row"] == waiting["row"]
    assert user.get("status")["sample"] == {"answered": 0, "unanswered": 1}
    before = user.counts()
    action = user.post("labels", rows=list(range(1, 121)), labels=["film"])["action"]
    assert user.counts()["film"] == 120
    user.post("undo", action=action)
    assert user.counts() == before
    assert "nothing to undo" in user.post("undo", 422, action=action)["error"]


def test_labels_are_renamed_merged_deleted_and_restored_for_good(start, file):
    user = start(file, labels=LABELS)
    for row in range(1, 7):
        user.post("labels", row=row, labels=gold_of(texts(6)[row - 1]))
    user.post("label_list/edit", name="food", new_name="meals")
    user.post("label_list/merge", name="travel", into="meals")
    user.post("label_list/delete", name="film")
    assert "already" in user.post("label_list/add", 422, name=" MEALS ")["error"]
    user = start(file, labels=LABELS)
    assert user.counts() == {"meals": 4} and user.get("status")["labelled"] == 4
    user.post("label_list/restore", id=2)
    user.post("label_list/restore", id=3)
    assert user.counts() == {"meals": 2, "travel": 2, "film": 2}


def test_several_labels_are_learnt_and_written_as_a_set(start, tmp_path):
    both = [f"is is is is is is is {letter}" for letter in "abcdefgh"]
    user = start(write_messages(tmp_path / "m.csv", [*both, *texts(9)]), labels=LABELS)
    user.post("labels", rows=list(range(1, 7)), labels=["travel", "food"])
    assert "several labels (6)" in user.post("settings", 422, multi_label=False)["error"]
    assert read_set(user.download()[5]["label"]) == ("food", "travel")
    user.get("status")
    guesses = [row["guess"] for row in user.post("rows", shown=[], query="is")["rows"][6:]]
    assert ["food", "travel"] in guesses
    first = user.http.get(f"{user.url}/api/export.jsonl").text.splitlines()[0]
    assert json.loads(first)["label"] == ["food", "travel"]


def test_rows_are_found_by_words_meaning_label_and_group(start, file):
    user = start(file, labels=LABELS)
    user.post("labels", row=1, labels=["film"])

    def found(**query):
        return [row["row"] for row in user.post("rows", shown=[], **query)["rows"]]

    assert found(query="WAS z") == [78]
    assert found(query=texts(50)[49], by="meaning")[0] == 50
    assert found(label="film", state="person") == [1]
    listed = []
    for _ in range(3):
        listed += user.post("rows", shown=[row["seen"] for row in listed])["rows"]
    unguessed = {row["row"] for row in listed if row["guess"] is None}
    assert len(unguessed) == 24
    assert found(label="travel", state="model") == sorted(set(range(2, 121, 3)) - unguessed)
    assert {user.get("next", random=True)["row"] for _ in range(9)} <= unguessed
    assert [row["row"] for row in listed] == list(range(1, 121))
    groups = user.get("groups")
    assert sum(group["share"] for group in groups) == pytest.approx(1)
    assert all(len({row["text"][:3] for row in group["rows"]}) == 1 for group in groups)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"row": 121, "labels": ["a"]}, "no row 121"),
        ({"row": 0, "labels": ["a"]}, "no row 0"),
        ({"row": True, "labels": ["a"]}, "row: "),
        ({"row": 1, "labels": "a"}, "labels: "),
        ({"row": 1}, "labels: "),
        ({"labels": ["a"]}, "Give `row`"),
        ({"row": 1, "labels": ["new", " "]}, "cannot be a label"),
    ],
)
def test_a_bad_request_is_explained_and_changes_nothing(start, file, body, message):
    user = start(file)
    assert message in user.post("labels", 422, **body)["error"]
    assert user.get("status")["labelled"] == 0 and user.counts() == {}


@pytest.mark.parametrize(
    "labels", [[str(n) for n in range(400_000)], [0] * 1_200_000], ids=["names", "faults"]
)
def test_a_huge_list_of_labels_is_refused_in_little_memory(start, file, labels):
    user = start(file)
    tracemalloc.start()
    try:
        assert "labels: " in user.post("labels", 422, row=1, labels=labels)["error"]
        assert tracemalloc.get_traced_memory()[1] < 100e6
    finally:
        tracemalloc.stop()


def test_labels_of_texts_that_have_left_the_file_are_not_in_the_tally(start, file):
    start(file).post("labels", rows=list(range(1, 101)), labels=["a"])
    status = start(write_messages(file, texts(30))).get("status")
    assert (status["labelled"], status["texts"]) == (30, 30)


def test_an_edit_of_a_label_that_has_changed_meanwhile_is_refused(start, file):
    user = start(file, labels="a,b")
    user.post("label_list/edit", name="a", new_name="c", description="theirs")
    user.post("label_list/edit", name="b", new_name="a")
    user.post("label_list/delete", 409, name="a", id=1)
    user.post("label_list/edit", 409, name="c", id=1, new_name="c", old_description="")
    assert list(user.counts()) == ["c", "a"]
