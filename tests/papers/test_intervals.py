import numpy as np
import pytest
import scipy.stats
import sklearn.metrics

from spebert_tf.data.questions.label import Label
from spebert_tf.data.questions.number import Number
from spebert_tf.papers.experiments import intervals

EXAMPLES = 300


def accuracy(gold, predicted):
    return np.mean(gold == predicted, axis=-1)


def simulated_runs(random, ease, seeds, *, skill, seed_spread, shared):
    """Runs of one setting. Each is right where its skill, the example's ease and luck add up."""
    liking = random.normal(0, 0.4, EXAMPLES)  # What this setting, whatever its seed, finds easy.
    runs = []
    for seed in range(seeds):
        luck = random.normal(0, seed_spread) + random.normal(0, 0.4, EXAMPLES)
        right = (skill + ease + liking + luck + shared[seed] > 0).astype(int)
        deviations = intervals.resample(np.ones_like(right), right, accuracy)
        runs.append(intervals.Resampled(right.mean(), deviations))
    return runs


def share_called_gains(trials, seeds, seed_spread, *, same_seeds, gain=0.0):
    """Each trial draws new examples and new seeds. Without `gain` the settings are equally good."""
    random, called = np.random.default_rng(0), 0
    for _ in range(trials):
        ease = random.normal(1, 1, EXAMPLES)
        shared = random.normal(0, 0.2 * same_seeds, (seeds, EXAMPLES))
        baseline, other = (
            simulated_runs(random, ease, seeds, skill=skill, seed_spread=seed_spread, shared=shared)
            for skill in (0, gain)
        )
        called += intervals.difference_interval(baseline, other, same_seeds=same_seeds)[0] > 0
    return called / trials


@pytest.mark.parametrize(
    ("seeds", "seed_spread", "same_seeds"), [(3, 0.0, True), (3, 0.2, True), (5, 0.1, False)]
)
def test_a_tie_is_called_a_gain_about_one_time_in_forty(
    seeds, seed_spread, same_seeds, monkeypatch
):
    monkeypatch.setattr(intervals, "RESAMPLES", 100)
    assert 0.005 <= share_called_gains(400, seeds, seed_spread, same_seeds=same_seeds) <= 0.05


def test_a_real_gain_is_found(monkeypatch):
    monkeypatch.setattr(intervals, "RESAMPLES", 100)
    assert share_called_gains(50, 5, 0.05, same_seeds=True, gain=0.4) > 0.8


def test_without_example_noise_it_is_students_interval():
    first, second = [0.80, 0.83, 0.81, 0.79], [0.82, 0.83, 0.85, 0.80]
    runs = [[intervals.Resampled(s, np.zeros(10)) for s in scores] for scores in (first, second)]
    paired, welch = (
        scipy.stats.ttest_rel(second, first),
        scipy.stats.ttest_ind(second, first, equal_var=False),
    )
    for same_seeds, test in ((True, paired), (False, welch)):
        found = intervals.difference_interval(*runs, same_seeds=same_seeds)
        assert found == pytest.approx(test.confidence_interval())


def test_with_one_seed_it_is_the_paired_standard_error():
    random = np.random.default_rng(0)
    gold = random.integers(2, size=900)
    answers = [np.where(random.random(900) < 0.1, 1 - gold, gold) for _ in range(2)]
    runs = [
        [intervals.Resampled(np.mean(a == gold), intervals.resample(gold, a, accuracy))]
        for a in answers
    ]
    low, high = intervals.difference_interval(*runs, same_seeds=True)
    by_example = (answers[1] == gold).astype(int) - (answers[0] == gold)
    assert (high - low) / 2 == pytest.approx(1.96 * scipy.stats.sem(by_example), rel=0.07)
    assert intervals.difference_interval(runs[0], runs[0], same_seeds=True) == (0, 0)


@pytest.mark.parametrize("classes", [2, 4])
def test_measures_equal_the_libraries(classes):
    gold, predicted = np.random.default_rng(0).integers(classes, size=(2, 30, 6))
    average = "binary" if classes == 2 else "macro"
    question = Label(tuple("abcd"[:classes]))
    for pair in zip(gold, predicted, strict=True):
        expected = sklearn.metrics.precision_recall_fscore_support(
            *pair, labels=np.unique(pair[0]), average=average, zero_division=0
        )
        found = [question.score(*pair)[name] for name in ("precision", "recall", "f1")]
        assert found == pytest.approx(expected[:3])


def test_a_score_is_resampled_as_its_library_would_be():
    gold, predicted = np.random.default_rng(0).integers(3, size=(2, 40))

    def spearman(gold, predicted):
        both = np.broadcast_arrays(np.atleast_2d(gold), predicted)
        return np.array(
            [scipy.stats.spearmanr(*pair).statistic for pair in zip(*both, strict=True)]
        )

    for question, name, metric in (
        (Label(tuple("abc")), "accuracy", accuracy),
        (Number(), "spearman", spearman),
    ):
        found = intervals.resample_score(question, name, gold, predicted)
        assert found == pytest.approx(intervals.resample(gold, predicted, metric))
