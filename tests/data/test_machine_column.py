import pytest

from spebert_tf.core.errors import SpebertError
from spebert_tf.core.settings.groups import TableSettings
from spebert_tf.data.columns.finding import Schema
from spebert_tf.data.conforming import without_strays
from spebert_tf.data.examples import Giver
from spebert_tf.data.questions.base import Question
from spebert_tf.data.questions.label import Label
from spebert_tf.data.reading import read_split
from spebert_tf.inference import recorded
from spebert_tf.trust.machine import confusions, machine_score

BOTH = {"automatic": True, "takes_machine": True}


def read(tmp_path, header, rows, kind=Question, **schema):
    lines = [f"this is text number {i},{row}" for i, row in enumerate(rows)]
    (path := tmp_path / "rows.csv").write_text("\n".join([header, *lines]) + "\n")
    return read_split(str(path), TableSettings(), Schema(kind=kind, **schema))


ROWS = ["good,good", "bad,good", "bad,", ",bad", ",good", ","] * 3


def test_a_persons_label_outranks_the_machines_and_both_are_kept(tmp_path):
    examples = read(tmp_path, "text,label,machine_label", ROWS, **BOTH).examples
    assert [(e.id, e.answer, e.giver, e.machine) for e in examples[:6]] == [
        (1, "good", Giver.PERSON, "good"),
        (2, "bad", Giver.PERSON, "good"),
        (3, "bad", Giver.PERSON, None),
        (4, "bad", Giver.MACHINE, "bad"),
        (5, "good", Giver.MACHINE, "good"),
        (7, "good", Giver.PERSON, "good"),
    ]
    score = machine_score(examples)
    assert (score.accuracy, score.examples, score.unanswered) == (0.5, 6, 3)
    assert (score.low, score.high) == pytest.approx((0.1181, 0.8819), abs=1e-4)
    assert confusions(examples) == [("bad", "good", 3)]


def test_whoever_does_not_ask_for_the_machines_answers_gets_only_peoples(tmp_path):
    examples = read(tmp_path, "text,label,llm", ROWS, Label, machine_column="llm").examples
    assert [(e.answer, e.giver) for e in examples] == [
        (label, Giver.PERSON) for label in ("good", "bad", "bad") * 3
    ]


@pytest.mark.parametrize("label_column", [None, "machine_label"])
def test_the_machines_column_never_passes_for_peoples(tmp_path, label_column):
    rows, header = ["web,good", "app,bad", "web,"] * 5, "text,channel,machine_label"
    split = read(tmp_path, header, rows, label_column=label_column, **BOTH)
    assert [(e.answer, e.giver) for e in split.examples] == [
        ("good", Giver.MACHINE),
        ("bad", Giver.MACHINE),
    ] * 5
    assert not split.layout.label_positions
    with pytest.raises(SpebertError, match="--label_column"):
        read(tmp_path, "text,machine_label", ["good", "bad"] * 5, Label, label_column=label_column)


def test_beside_a_machines_sets_a_blank_is_a_row_that_nobody_read(tmp_path):
    rows = ["a|b,a", ",a|b", "[],b", ",[]", ",b", ",", "a,a|c", ",c"] * 3
    examples = read(tmp_path, "text,labels,machine_label", rows, **BOTH).examples
    assert [(e.answer, e.giver is Giver.PERSON, e.machine) for e in examples[:6]] == [
        (("a", "b"), True, ("a",)),
        (("a", "b"), False, ("a", "b")),
        ((), True, ("b",)),
        ((), False, ()),
        (("b",), False, ("b",)),
        (("a",), True, ("a", "c")),
    ]


def test_a_machines_chatter_is_no_label_but_one_that_peoples_rows_lack_is(tmp_path):
    rows = ["good,GOOD", "bad,mixed"] * 8 + [",GOOD", ",rare", ",mixed", ",bad"] * 9 + [",No idea"]
    split = without_strays(read(tmp_path, "text,label,machine_label", rows, **BOTH))
    assert {example.answer for example in split.examples} == {"good", "bad", "rare"}
    assert machine_score(split.examples).accuracy == 0.5


def test_a_skipped_spot_check_counts_whoever_filled_its_cell(tmp_path):
    rows = ["good,person,yes,good"] * 20 + ["good,machine,yes,good", "bad,model,yes,good"] * 5
    header = "text,label,label_source,drawn_at_random,machine_label"
    split = read(tmp_path, header, rows, takes_machine=True, drawn=True)
    score = recorded.assess(split, "").scores["machine"]
    assert (score["accuracy"], score["examples"]) == (1, 20) and score["low"] < 0.5


def test_a_machines_column_is_known_again_in_a_later_file(tmp_path):
    rows = ["good", "bad"] * 5
    layout = read(tmp_path, "text,llm", rows, machine_column="llm", **BOTH).layout
    for header in ("text,llm", "text,input_machine_label"):
        with pytest.raises(SpebertError, match="--label_column"):
            read(tmp_path, header, rows, Label, layout=layout)


def test_peoples_ratings_are_found_and_another_such_column_is_named(tmp_path, caplog):
    rows = ["1,2", ",5", ",3", "4,4", ",1"] * 6
    assert (
        machine_score(read(tmp_path, "text,rating,machine_label", rows, **BOTH).examples)[0] == 0.5
    )
    assert not machine_score(read(tmp_path, "text,mine,machine_label", rows, **BOTH).examples)
    assert "'mine' looks like answers" in caplog.text


@pytest.mark.parametrize(
    ("labels", "chatter"), [("abc", '"a, b"'), ("abc", "a or b"), ("135", '"Sorry, no idea"')]
)
def test_a_machines_chatter_adds_no_label_and_changes_no_kind_of_answer(tmp_path, labels, chatter):
    rows = [f"{x},{x}" for x in labels * 8] + [f",{x}" for x in (*labels, chatter) * 9]
    split = without_strays(read(tmp_path, "text,label,machine_label", rows, **BOTH))
    assert {example.answer for example in split.examples} == set(labels)
