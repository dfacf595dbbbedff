import numpy as np
import pytest
import sklearn.linear_model
import sklearn.metrics
from hypothesis import given
from hypothesis import strategies as st

from spebert_tf.data.questions import match
from spebert_tf.data.questions.base import AnswerColumns
from spebert_tf.data.questions.label import Label
from spebert_tf.data.questions.label_set import LabelSet
from spebert_tf.data.questions.number import Number
from spebert_tf.data.questions.separators import read_set, spell_set


@given(st.lists(st.tuples(*[st.lists(st.booleans(), min_size=3, max_size=3)] * 2), min_size=1))
def test_scores_of_several_labels_are_scikit_learns(rows):
    gold, predicted = np.array([*rows, ([True] * 3, [True] * 3)]).transpose(1, 0, 2)
    scores = LabelSet(tuple("abc")).score(gold.astype(float), predicted)
    for average in ("micro", "macro"):
        expected = sklearn.metrics.f1_score(gold, predicted, average=average)
        assert scores[f"{average}_f1"] == pytest.approx(expected)


@given(st.sets(st.text("ab|[\"' ", min_size=1).map(lambda t: " ".join(f"{t}x".split()))))
def test_any_set_of_labels_comes_back_from_its_cell_and_its_record(labels):
    value = tuple(sorted(labels))
    assert read_set(spell_set(value)) == value
    question = LabelSet(value)
    assert question.from_record(*question.to_record(value), ()) == value


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_a_number_keeps_four_digits_on_any_scale(value):
    (cell,) = Number().spell(np.array([value]))
    assert Number.reader(AnswerColumns((), ()))((str(cell),)) == pytest.approx(
        value, rel=1e-4, abs=0
    )


def test_a_repeated_answer_is_no_false_negative_and_no_extra_rival():
    gold = match.pair_ids([("q1", "a"), ("q2", "a"), ("q3", "b"), ("q3", "c")])
    assert match.other_matches(gold, gold).astype(int).tolist() == [
        [1, 1, 0, 0], [1, 1, 0, 0], [0, 0, 1, 1], [0, 0, 1, 1],
    ]  # fmt: skip
    questions = np.array([[3, 2, 1], [1, 3, 2], [3, 2, 1], [3, 2, 1]])
    assert match.ranks(gold, questions, np.eye(3)[[0, 0, 1, 2]]).tolist() == [1, 3, 2, 2]


def test_macro_averages_leave_out_the_labels_that_no_row_has():
    gold, predicted = np.array([0, 0, 0, 1, 1, 1]), np.array([0, 0, 2, 1, 1, 3])
    expected = sklearn.metrics.f1_score(gold, predicted, labels=[0, 1], average="macro")
    one = Label(tuple("abcde")).score(gold, predicted)
    several = LabelSet(tuple("abcde")).score(np.eye(5)[gold], np.eye(5, dtype=bool)[predicted])
    assert one["macro_f1"] == one["f1"] == several["macro_f1"] == pytest.approx(expected) == 0.8
    assert (one["precision"], one["recall"]) == pytest.approx((1, 2 / 3))
