"""The statistics of `compare`, against scipy and against models whose true scores are known."""

import numpy as np
import pytest
import scipy.stats

from spebert_tf.data.questions.label import Label
from spebert_tf.data.questions.label_set import LabelSet
from spebert_tf.data.questions.match import Match
from tests.comparison import simulated
from tests.comparison.simulated import compared, fails


def share_that_fails(make, trials, metric=None, copies=1):
    random = np.random.default_rng(0)
    return np.mean([fails(compared(*make(random), metric, copies)) for _ in range(trials)])


def test_every_score_is_the_one_that_evaluate_gives():
    random = np.random.default_rng(0)
    for question, gold, predicted in (
        simulated.one_label(random, [30, 20]),
        simulated.one_label(random, [3000, 200, 0, 1]),
        simulated.several_labels(random, [40, 0, 9]),
        simulated.numbers(random, 50),
        (Match(), np.zeros((30, 2)), random.integers(1, 15, (2, 30)).astype(float)),
    ):
        for metric in question.metrics:
            first, second = (question.score(gold, own)[metric] for own in predicted)
            _, found = compared(question, gold, predicted, metric)
            assert (found.score, found.difference.value) == pytest.approx((second, second - first))


@pytest.mark.parametrize(
    ("make", "metric"),
    [
        (lambda random: simulated.one_label(random, [100] * 5), "accuracy"),
        (lambda random: simulated.one_label(random, [60] * 3, models=4), "accuracy"),
        (lambda random: simulated.one_label(random, [100, 30, 9, 5, 3, 2, 1, 1]), "macro_f1"),
        (lambda random: simulated.several_labels(random, [60, 20, 5], rows=200), "macro_f1"),
        (lambda random: simulated.numbers(random, 100), "pearson"),
    ],
)
def test_equal_models_fail_at_most_one_time_in_twenty(make, metric):
    assert share_that_fails(make, 600, metric) <= 0.05


def test_copies_of_a_text_are_no_more_evidence():
    assert share_that_fails(lambda r: simulated.one_label(r, [20] * 3), 200, copies=9) <= 0.05


def test_a_label_that_loses_20_points_on_100_rows_is_caught():
    assert share_that_fails(lambda r: simulated.one_label(r, [100] * 5, loss=0.2), 200) > 0.9
    assert share_that_fails(lambda r: simulated.several_labels(r, [100, 50], loss=0.2), 200) > 0.85


def test_it_is_caught_among_many_labels_while_the_score_rises():
    question, gold, predicted = simulated.one_label(np.random.default_rng(0), [100] * 77)
    predicted[:, :100] = 0
    predicted[0, :15], predicted[1, 5:40] = 1, 1  # It fixes 5 rows, and breaks 25.
    predicted[1, 100:2000] = gold[100:2000]
    _, found = compared(question, gold, predicted)
    own = found.labels["0"]
    assert found.difference.is_gain and (own.fixed, own.broken) == (5, 25)
    assert [label for label, change in found.labels.items() if change.recall.is_loss] == ["0"]
    assert (own.score, own.recall.value) == pytest.approx((0.65, -0.2))


def test_a_label_that_is_given_to_everything_is_a_loss_though_its_recall_rises():
    gold = np.column_stack([np.arange(200) < 20, np.arange(200) % 2]).astype(float)
    eager = np.column_stack([np.arange(200) < 60, gold[:, 1]])
    _, found = compared(LabelSet(("a", "b")), gold, np.array([gold, eager]))
    assert [own.false_alarm_cost for own in found.labels.values()] == [0.5, 0]


@pytest.mark.parametrize(("fixed", "broken"), [(0, 4), (0, 5), (0, 7), (10, 19), (10, 25)])
def test_a_loss_of_accuracy_is_clear_when_the_exact_sign_test_says_so(fixed, broken):
    gold = np.zeros(300, int)
    predicted = np.array([np.arange(300) < fixed, np.arange(300) >= 300 - broken], int)
    _, found = compared(Label(("a", "b")), gold, predicted)
    is_clear = scipy.stats.binomtest(fixed, fixed + broken).pvalue < 0.05
    assert found.difference.is_loss == (found.difference.high < 0) == is_clear


def test_intervals_hold_the_true_difference():
    random = np.random.default_rng(0)
    for make, metric, truth in (
        (lambda: simulated.one_label(random, [50, 50], loss=0.2), "accuracy", -0.1),
        (lambda: simulated.numbers(random, 200, loss=1), "rmse", 2**0.5 - 1),
        (lambda: simulated.numbers(random, 200, loss=1), "pearson", 3**-0.5 - 2**-0.5),
    ):
        found = [compared(*make(), metric)[1].difference for _ in range(400)]
        assert np.mean([own.low <= truth <= own.high for own in found]) > 0.925
        assert not any(own.is_gain for own in found)
