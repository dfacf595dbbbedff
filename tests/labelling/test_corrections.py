"""Labels that a person corrects by hand in a download, leaving `label_source` as it was."""

import logging

import pytest

import spebert_tf
from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.groups import TableSettings
from spebert_tf.data.columns.finding import Schema
from spebert_tf.data.examples import Giver
from spebert_tf.data.questions.label import Label
from spebert_tf.data.questions.label_set import LabelSet
from spebert_tf.data.reading import read_split
from tests import toys
from tests.labelling.files import gold_of, texts

HEADER = "label,label_source,drawn_at_random,filled_label"


def saved(path, rows):
    return toys.write_csv(path, [list(rows[0]), *(row.values() for row in rows)])


def read(tmp_path, rows, header=HEADER, kind=Label, drawn=False, **schema):
    lines = [f"this is text number {i},{row}" for i, row in enumerate(rows)]
    (path := tmp_path / "rows.csv").write_text("\n".join([f"text,{header}", *lines]) + "\n")
    schema = Schema(False, kind, drawn=drawn, takes_machine=not drawn, **schema)
    return [(e.answer, e.giver) for e in read_split(str(path), TableSettings(), schema).examples]


@pytest.mark.parametrize("giver", ["machine", "model"])
def test_corrections_are_learnt_and_score_nothing(start, tmp_path, toy_encoder, caplog, giver):
    rows = [(text, gold_of(text)[0]) for text in texts(150)]
    file = toys.write_csv(tmp_path / "a.csv", [("message", "llm"), *rows])
    flags = {"machine_column": "llm"} if giver == "machine" else {"labels": "food,travel,film"}
    user = start(file, text_column="message", **flags, label_column="none")
    checks = sum(question["random"] for question in user.answer(60))
    rows = user.download(f"export.csv?guesses={str(giver == 'model').lower()}")
    filled = [row for row in rows if row["label_source"] == giver]
    free = [row for row in filled if row["drawn_at_random"] == "no"][:2]
    kept = next(row for row in rows if row["drawn_at_random"] == "yes")
    kept |= {"label_source": giver, "filled_label": kept["label"]}  # As if it had been skipped.
    for row in (*free, kept):
        row["label"] = "sport"
    file = saved(tmp_path / "checked.csv", rows)

    flags = {"bert_model": str(toy_encoder), "fine_tune": False, "language": "en"}
    run = spebert_tf.train(
        spebert_tf.TrainSettings(train_file=file, output_dir=tmp_path / "run", **flags)
    )
    model = spebert_tf.load(run.folder)
    assert "sport" in model.labels()
    assert list(model.seen.has([(row["message"],) for row in (*free, kept)])) == [True, True, False]
    assert (run.metrics["cv"]["examples"], run.metrics["dev"]["examples"]) == (
        60 - checks,
        checks - 1,
    )
    assert "1 labels that were corrected by hand are not used" in caplog.text
    assert start(file).counts()["sport"] == 3


def test_a_guess_for_a_text_that_is_kept_for_spot_checks_is_reserved(start, file):
    user = start(file, labels="food,travel,film")
    user.answer(40)
    rows = user.download("export.csv?guesses=true")
    assert sum(row["drawn_at_random"] != "no" for row in rows) == len(rows) // 5


def test_a_reserved_row_is_not_learnt_in_any_letter_case(tmp_path):
    rows = ["a,person,No,", "b,person,no,", "c,Person,Reserved,", "c,MODEL,RESERVED,a"]
    assert read(tmp_path, rows) == [("a", Giver.PERSON), ("b", Giver.PERSON)]


def test_a_change_that_the_page_outranks_is_named(start, file, tmp_path, caplog):
    user = start(file, labels="food,travel,film")
    user.post("labels", row=1, labels=["food"])
    user.post("labels", row=2, labels=["food"])
    rows = user.download()
    user.post("labels", row=1, labels=["travel"])
    rows[1]["label"] = "film"
    start(saved(tmp_path / "edited.csv", rows), project_dir=str(user.folder))
    assert "rows 2 were changed in the file" in caplog.text


def test_only_a_change_of_meaning_is_a_correction(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    rows = ["a,person,no,", "b,model,no,a", "A ,model,no,a", "1,model,no,1.0", ",machine,no,a"]
    assert read(tmp_path, rows) == [("a", Giver.PERSON), ("b", Giver.CORRECTION)]
    assert "2 labels were corrected by hand, at line 3, 6" in caplog.text
    rows = ["a|b,person,no,", "b | a,model,no,a|b", ",model,no,[]", ",model,no,a", "b,model,no,[]"]
    assert read(tmp_path, rows, kind=LabelSet)[1:] == [
        ((), Giver.CORRECTION),
        (("b",), Giver.CORRECTION),
    ]


def test_a_label_that_is_renamed_throughout_leaves_guesses_guesses(tmp_path):
    rows = [
        "pay,person,no,",
        *["pay,model,no,bill"] * 5,
        "post,model,no,bill",
        "post,model,no,post",
    ]
    assert read(tmp_path, rows) == [("pay", Giver.PERSON), ("post", Giver.CORRECTION)]
    rows = ["pay,person,no,", *["pay|post,model,no,bill|post", "pay,model,no,bill"] * 3]
    assert read(tmp_path, rows, kind=LabelSet) == [(("pay",), Giver.PERSON)]


def test_a_machines_answers_take_a_labels_new_name(tmp_path):
    rows = ["pay,person,no,,bill", *["pay,machine,no,bill,bill"] * 5]
    assert read(tmp_path, rows, f"{HEADER},machine_label")[1:] == [("pay", Giver.MACHINE)] * 5
    found = read(tmp_path, [*rows, ",,no,,bill|post"], f"{HEADER},machine_label", kind=LabelSet)
    assert found[-1] == (("pay", "post"), Giver.MACHINE)


def test_many_like_corrections_are_no_renaming_while_the_label_is_in_use(tmp_path):
    rows = ["bill,person,no,", *["pay,model,no,bill"] * 5]
    assert read(tmp_path, rows)[1:] == [("pay", Giver.CORRECTION)] * 5


def test_a_machine_that_was_asked_again_has_corrected_nothing(tmp_path):
    rows = ["a,machine,no,a,b", "b,machine,no,,a", "a,machine,no,,a"]
    assert read(tmp_path, rows, f"{HEADER},machine_label") == [
        ("b", Giver.MACHINE),
        ("b", Giver.CORRECTION),
        ("a", Giver.MACHINE),
    ]


def test_one_question_of_a_download_is_read_with_its_own_columns(tmp_path):
    header = "topic,topic.label_source,mood,mood.label_source,topic.filled_label"
    rows = ["a,person,x,person,", "a,model,x,person,a", "b,model,x,person,a"]
    assert read(tmp_path, rows, header, label_column="topic") == [
        ("a", Giver.PERSON),
        ("b", Giver.CORRECTION),
    ]


def test_corrections_never_pass_for_a_random_sample(tmp_path):
    rows = ["a,person,yes,", "b,model,yes,a", "b,machine,no,a"]
    assert [answer for answer, _ in read(tmp_path, rows, drawn=True)] == ["a", None]
    header, rows = "label,label_source,filled_label", ["a,person,", "b,machine,a"]
    assert read(tmp_path, rows, header, drawn=True) == [("a", Giver.PERSON)]


def test_a_download_without_copies_of_its_guesses_says_how_to_mark_corrections(tmp_path, caplog):
    read(tmp_path, ["a,person", "b,model"], "label,label_source")
    assert "set their label_source to person" in caplog.text


def test_corrections_alone_cannot_score_a_model(tmp_path, toy_encoder):
    rows = [(text, gold_of(text)[0], "model", "no", "other") for text in texts(30)]
    file = toys.write_csv(tmp_path / "a.csv", [("text", *HEADER.split(",")), *rows])
    settings = spebert_tf.TrainSettings(
        train_file=file, bert_model=str(toy_encoder), fine_tune=False, output_dir=tmp_path / "run"
    )
    with pytest.raises(SpebertError, match="are corrections"):
        spebert_tf.train(settings)


def test_an_untouched_download_has_no_corrections_in_any_format(start, file, tmp_path):
    user = start(file, labels="food,travel,film", multi_label=True)
    user.answer(
        40, lambda text: {"food": ["food", "travel"], "film": []}.get(gold_of(text)[0], ["travel"])
    )
    for ending in ("csv", "tsv", "xlsx", "jsonl", "parquet"):
        user.session.learner.wait(600)
        download = user.http.get(f"{user.url}/api/export.{ending}?guesses=true")
        (path := tmp_path / f"download.{ending}").write_bytes(download.content)
        schema = Schema(False, LabelSet, drawn=False, answer_optional=True)
        examples = read_split(str(path), TableSettings(), schema).examples
        assert {example.giver for example in examples} == {Giver.PERSON, Giver.GUESS}
