"""The page on a file that a machine has labelled."""

import collections

import pytest
from playwright.sync_api import expect

import spebert_tf
from tests import toys
from tests.labelling.files import gold_of, texts


def theirs(number, text):
    """It calls every other film "food", and leaves some rows blank."""
    (label,) = gold_of(text)
    return "" if number % 11 == 0 else "food" if label == "film" and number % 2 else label


@pytest.fixture
def asked(tmp_path):
    rows = [(text, theirs(number, text)) for number, text in enumerate(texts(300))]
    rows[1] = rows[1][0], "I cannot say"
    return toys.write_csv(tmp_path / "asked.csv", [("message", "llm"), *rows])


def test_spot_checks_are_blind_and_measure_the_machine(start, asked, page):
    user = start(asked, machine_column="llm")
    assert user.counts() == {"food": 0, "travel": 0, "film": 0}
    questions = user.answer(80)
    checks = [each for each in questions if each["random"]]
    assert len(checks) == 40 and not any(each["columns"] or each["suggestions"] for each in checks)
    assert any(each["columns"] for each in questions)
    pairs = [
        (gold_of(c["text"])[0], theirs(c["row"] - 1, c["text"])) for c in checks if c["row"] != 2
    ]
    wrong, answered = pairs.count(("film", "food")), sum(bool(own) for _, own in pairs)
    status = user.get("status")
    assert status["machine"]["accuracy"]["value"] == pytest.approx(1 - wrong / answered)
    assert status["machine"]["confusions"] == [["film", "food", wrong]]
    assert status["accuracy"]["value"] > status["machine"]["accuracy"]["value"]
    page.goto(f"{user.url}/#progress")
    expect(page.get_by_role("row", name=f"film food {wrong}")).to_be_visible()
    expect(page.get_by_text("The machine's accuracy").last).to_be_visible()
    page.goto(f"{user.url}/#finish")
    page.get_by_label("Fill the other rows").uncheck()
    left = set(range(300)) - {1, *(each["row"] - 1 for each in questions)}
    blank = sum(number % 11 == 0 for number in left)
    expect(page.locator(".stats")).to_contain_text(f"{len(left) - blank}left to the machine")


def test_the_project_and_its_download_train_alike_and_keep_the_spot_checks(
    start, asked, tmp_path, toy_encoder
):
    user = start(asked, machine_column="llm")
    checks = [each["text"] for each in user.answer(70) if each["random"]]
    user.post("label_list/edit", name="film", new_name="cinema", description="")
    rows = user.download("export.csv?guesses=false")
    givers = collections.Counter(row["label_source"] for row in rows)
    assert (
        givers["person"] == 70
        and givers["machine"] > 200
        and givers.keys() == {"person", "machine", ""}
    )
    file = toys.write_csv(
        tmp_path / "checked.csv", [list(rows[0]), *(row.values() for row in rows)]
    )
    flags = {"bert_model": str(toy_encoder), "fine_tune": False, "language": "en"}
    for name, source in (("download", file), ("project", user.folder)):
        flags["machine_column"] = "llm" if name == "download" else None
        settings = spebert_tf.TrainSettings(train_file=source, output_dir=tmp_path / name, **flags)
        metrics, model = spebert_tf.train(settings).metrics, spebert_tf.load(tmp_path / name)
        assert (metrics["cv"]["examples"], metrics["dev"]["examples"]) == (35, 35)
        assert model.labels() == ("cinema", "food", "travel")
        assert not model.seen.has(list(zip(checks)), tuned=True).any()
        assert len(model.seen.learnt) > 200 and 0.6 < metrics["machine"]["accuracy"] < 1
    on_page = user.get("status")["machine"]["accuracy"]
    assert [metrics["machine"][key] for key in ("accuracy", "low", "high")] == list(
        on_page.values()
    )


def test_a_machine_that_is_torn_between_labels_adds_none_as_in_train(start, tmp_path):
    said = ["food", "film", "food or film", "travel"] * 5 + ["None", "Sorry"]
    rows = [("text", "machine_label"), *zip(texts(22), said, strict=True)]
    user = start(toys.write_csv(tmp_path / "a.csv", rows), labels="food,film")
    assert list(user.counts()) == ["food", "film", "travel"]
    assert user.get("status")["machine"]["texts"] == 16


def test_the_page_shows_the_visible_text_and_keeps_the_cell(start, tmp_path):
    cells = [f"<style>p {{}}</style><p>{text}</p>" for text in texts(30)]
    user = start(toys.write_csv(tmp_path / "mail.csv", [("text",), *zip(cells)]))
    (question,) = user.answer(1)
    assert question["text"] == texts(30)[question["row"] - 1]
    assert [row["text"] for row in user.download()] == cells


def test_spot_checks_hide_every_models_answer_even_if_the_flag_is_left_out_later(start, tmp_path):
    header = ("text", "llm", "input_machine_label", "prediction", "p_food")
    rows = [(text, *gold_of(text) * 3, "0.5") for text in texts(60)]
    start(file := toys.write_csv(tmp_path / "a.csv", [header, *rows]), machine_column="llm")
    user = start(file)
    assert [each["columns"] for each in user.answer(4) if each["random"]] == [[], []]
    assert user.get("status")["machine"]["checked"] == 2
