"""Topics with their sentiments, in each form that a file may have them."""

import json

import hypothesis
import hypothesis.strategies as st
import numpy as np
import pytest

from spebert_tf import SpebertError, TrainSettings
from spebert_tf.apps.ask.prompt import Prompt
from spebert_tf.apps.ask.settings import AskSettings
from spebert_tf.data.questionnaire import read_training_data
from spebert_tf.data.questions.aspects import Aspects
from spebert_tf.data.tables.table import memory_table

TOPICS = ("food", "front desk", "price/value")
SAID = [
    {"food": "positive", "front desk": "negative"},
    {"food": "negative"},
    {"front desk": "positive", "price/value": "negative"},
    {"price/value": "positive", "food": "positive"},
    {"front desk": "negative"},
] * 4


def text(number):
    return f"this is what guest number {number} had to say"


def read(header, rows, *, test=None, **flags):
    tables = {"train": memory_table("rows", header, rows)}
    tables |= {"test": memory_table("test", header, test)} if test else {}
    problem, data = read_training_data(TrainSettings(language="en", **flags), tables)
    return problem, [
        example.answer for example in data.splits["test" if test else "train"].examples
    ]


def expected(said):
    return [tuple(sorted(f"{topic}:{value}" for topic, value in own.items())) for own in said]


def in_cells(said, separator="|", colon=":"):
    cells = (separator.join(map(colon.join, own.items())) for own in said)
    return ("text", "opinions"), [(text(i), cell) for i, cell in enumerate(cells)]


def in_columns(said, absent=""):
    rows = [(text(i), *(own.get(t, absent) for t in TOPICS)) for i, own in enumerate(said)]
    return ("text", *TOPICS), rows


def in_rows(said):
    rows = [(text(i), value, topic) for i, own in enumerate(said) for topic, value in own.items()]
    return ("text", "polarity", "aspect"), rows


@pytest.mark.parametrize(
    ("separator", "colon"),
    [("|", ":"), ("; ", ": "), (", ", " : "), ("\n", ":"), ("\uff1b", "\uff1a")],
)
def test_pairs_in_cells_need_no_flag(separator, colon):
    assert read(*in_cells(SAID, separator, colon)) == ("aspects", expected(SAID))


@pytest.mark.parametrize("separator", [", ", ";", " ", "\u3001"])
def test_another_separator_in_one_cell_makes_no_new_topic(separator):
    header, rows = in_cells(SAID)
    odd = (text(99), f"food:negative{separator}price/value:positive")
    assert read(header, [*rows, odd])[1][-1] == ("food:negative", "price/value:positive")


def test_two_topics_with_chinese_sentiments_need_no_flag():
    said = [{"菜品": "正面", "服务": "负面"}, {"菜品": "负面"}, {"服务": "正面"}] * 5
    assert read(*in_cells(said, "\uff0c", "\uff1a")) == ("aspects", expected(said))


@hypothesis.settings(max_examples=8)
@hypothesis.given(
    st.lists(
        st.dictionaries(st.sampled_from(TOPICS), st.sampled_from(["gut", "übel"]), min_size=1),
        max_size=8,
    )
)
def test_every_form_gives_the_same_answers_in_the_users_own_words(more):
    said = [dict.fromkeys(TOPICS, word) for word in ("gut", "übel")] * 4 + more
    as_json = ("text", "label"), [(text(i), json.dumps(own)) for i, own in enumerate(said)]
    for header, rows in (in_cells(said), in_columns(said), in_rows(said), as_json):
        assert read(header, rows, problem_type="aspects")[1] == expected(said)
        assert read(header, rows, test=rows, problem_type="aspects")[1] == expected(said)


def test_named_columns_are_topics_or_a_topic_and_its_sentiment():
    flags = {"problem_type": "aspects"}
    wide = read(*in_columns(SAID, "N/A"), label_column="food,front desk", **flags)[1]
    assert wide == [tuple(x for x in own if "price" not in x) for own in expected(SAID)]
    assert read(*in_rows(SAID), label_column="3,2", **flags)[1] == expected(SAID)


def test_a_rare_topics_column_is_found_and_other_columns_are_no_topics():
    header, rows = in_columns(SAID)
    noise = ["negative", "mixed"] * 2 + [""] * 16
    rows = [(*row, noise[i], *[("yes", "no")[i % 2]] * 2) for i, row in enumerate(rows)]
    said = [own | ({"noise": more} if more else {}) for own, more in zip(SAID, noise, strict=True)]
    found = read((*header, "noise", "member", "returns"), rows, problem_type="aspects")[1]
    assert found == expected(said)


def test_a_row_for_each_pair_in_one_column_is_joined():
    rows = [(text(i), label) for i, own in enumerate(expected(SAID)) for label in own]
    assert read(("text", "label"), rows) == ("aspects", expected(SAID))


def test_a_texts_rows_are_joined_though_their_spaces_differ():
    header, (first, *rows) = in_rows(SAID)
    retyped = (first[0].replace(" ", "\xa0"), *first[1:])
    assert read(header, [retyped, *rows], problem_type="aspects")[1] == expected(SAID)


def test_a_topic_has_one_spelling_whatever_its_sentiment():
    said = [*SAID, {"FOOD": "Neutral", "Front_desk": "POSITIVE"}]
    assert read(*in_cells(said))[1][-1] == ("food:Neutral", "front desk:positive")


@pytest.mark.parametrize(
    "cells",
    [
        ["type:bug|priority:high", "type:feature|priority:low", "type:bug|area:ui"],
        ["os:linux|os:mac", "os:linux|host:mac", "host:linux|host:mac", "ci:mac|ci:linux"],
        ["from:en|to:fr", "from:fr|to:en", "from:en|to:de"],
        ["9:30|10:30", "11:30|9:00", "10:00|11:00"],
        ["food:positive|urgent", "urgent|refund", "refund|food:negative"],
    ],
)
def test_other_labels_with_a_colon_stay_labels(cells):
    rows = [(text(i), cell) for i, cell in enumerate(cells * 5)]
    assert read(("text", "labels"), rows)[0] in ("single_label", "multi_label")


def test_one_label_a_row_stays_one_label_and_the_flag_decides():
    single = [{topic: value} for own in SAID for topic, value in own.items()]
    assert read(*in_cells(single))[0] == "single_label"
    assert read(*in_cells(SAID), problem_type="multi_label")[0] == "multi_label"


@pytest.mark.parametrize("cell", ["food", "food:positive|staff", "food:", '[{"topic": "food"}]'])
def test_a_cell_that_is_no_pair_is_refused_by_its_row(cell):
    header, rows = in_cells(SAID)
    with pytest.raises(SpebertError, match=r"2[12].*food:positive"):
        read(header, [*rows, (text(99), cell)])


def test_a_topic_gets_one_sentiment_and_is_scored_given_the_topic():
    question = Aspects(("a:bad", "a:good", "b:bad"), thresholds={"a:bad": 0.3, "a:good": 0.3})
    outputs = np.array([[0.4, 0.5, 0.6], [0.2, 0.1, 0.1]])
    assert question.values(outputs) == [("a:good", "b:bad"), ()]
    scores = question.score_outputs(question.encode([("a:bad", "b:bad"), ("a:bad",)]), outputs)
    assert scores["sentiment_accuracy"] == pytest.approx(2 / 3)
    assert (scores["micro_f1"], scores["topic_f1"]) == pytest.approx((2 / 5, 4 / 5))
    assert question.activated(np.log([[1, 2, 3]])) == pytest.approx(np.array([[1, 2, 3]]) / 4)
    assert question.activated(question.logits_of(outputs)) == pytest.approx(outputs)
    assert question.targets(np.ones((1, 3))).tolist() == [[0.5, 0.5, 1]]


def test_an_llm_may_give_several_topics_but_one_sentiment_to_each():
    labels = "food:positive,food:negative,staff:positive,staff:negative"
    prompt = Prompt.of(AskSettings(labels=labels, dry_run=True))
    assert "For each topic" in prompt.messages(["fine"])[0]["content"]
    both = ["food:positive", "staff:negative"]
    assert prompt.read(json.dumps({"labels": both})) == both
    assert prompt.read('{"labels": []}') == []
    assert prompt.read('{"labels": ["food:positive", "food:negative"]}') is None
