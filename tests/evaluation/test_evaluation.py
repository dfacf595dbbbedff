import numpy as np
import pytest
import scipy.special
import scipy.stats
import sklearn.linear_model
import sklearn.metrics
from hypothesis import given
from hypothesis import strategies as st

from spebert_tf.cli.scores import print_run
from spebert_tf.learning import linear, thresholds
from spebert_tf.model_folder.heads import HeadSpec
from spebert_tf.reports import plots
from spebert_tf.runs.folder import Run
from spebert_tf.targets import match
from spebert_tf.targets.label import Label
from spebert_tf.targets.label_set import LabelSet, spell_set
from spebert_tf.targets.number import Number
from spebert_tf.trust import acceptance, assessment

SOFTMAX = linear.LINKS[Label]


def drawn(rows, random, classes=4):
    """Logits, and labels that really have those probabilities."""
    logits = random.normal(0, 3, (rows, classes))
    return logits, (logits + random.gumbel(size=logits.shape)).argmax(axis=1)


def rule(kind, gold, outputs, precision):
    head = HeadSpec("h", kind, False, tuple("abcd") if kind == "softmax" else ())
    stored = acceptance.summarise(head.target, gold, outputs)
    return acceptance.RULES[type(head.target)](head.target, stored, precision)


def test_the_linear_head_is_scikit_learns_logistic_regression():
    features, gold = drawn(400, np.random.default_rng(0))
    features = (features / np.sqrt(features.var(axis=0).sum())).astype(np.float32)
    head = linear.fit_linear(SOFTMAX, features, SOFTMAX.targets(gold, 4), np.ones(400, np.float32))
    peer = sklearn.linear_model.LogisticRegression(C=1 / SOFTMAX.penalty).fit(features, gold)
    assert SOFTMAX.outputs(head.logits(features)) == pytest.approx(
        peer.predict_proba(features), abs=0.02
    )


def test_calibration_finds_the_temperature_and_ignores_a_useless_head():
    random = np.random.default_rng(0)
    logits, gold = drawn(5000, random)
    by_head = np.stack([4 * logits, random.normal(size=logits.shape)])
    fitted = linear.calibrate(SOFTMAX, by_head, SOFTMAX.targets(gold, 4), np.ones(5000))
    assert fitted.scales[:, 0] == pytest.approx([0.25, 0], abs=0.06)
    before, after = (
        Label(tuple("abcd")).score_outputs(gold, SOFTMAX.outputs(z))["calibration_error"]
        for z in (by_head[0], fitted.logits(by_head))
    )
    assert after < 0.02 < 0.1 < before
    heads = [linear.Linear(random.normal(size=(4, 3)), random.normal(size=4)) for _ in range(2)]
    features = random.normal(size=(5, 3))
    assert fitted.merged(heads).logits(features) == pytest.approx(
        fitted.logits(np.stack([head.logits(features) for head in heads])), abs=1e-5
    )


@pytest.mark.parametrize(("rows", "accepted"), [(58, False), (59, True)])
def test_95_percent_takes_59_rows_without_an_error(rows, accepted):
    outputs = np.tile([0.7, 0.1, 0.1, 0.1], (rows, 1))
    assert rule("softmax", np.zeros(rows), outputs, 0.95).verdicts(outputs)[0].accepted == accepted
    assert acceptance.rows_needed(0.95) == 59


def test_the_promised_precision_holds_on_new_rows_nine_times_in_ten():
    random, kept = np.random.default_rng(0), []
    new_logits, new_gold = drawn(5000, random)
    for _ in range(60):
        logits, gold = drawn(300, random)
        own = rule("softmax", gold, SOFTMAX.outputs(logits), 0.9)
        accepted = SOFTMAX.outputs(new_logits).max(axis=1) >= own.limits[0]
        kept.append(
            not accepted.any() or np.mean((new_logits.argmax(1) == new_gold)[accepted]) >= 0.9
        )
    assert np.mean(kept) >= 0.9


def test_a_numbers_interval_covers_as_promised():
    errors = np.random.default_rng(0).normal(size=2000)
    low, high = rule("regression", errors, np.zeros(2000), 0.9).verdicts(np.zeros(1))[0].interval
    assert -low == high == pytest.approx(scipy.stats.norm.ppf(0.955), abs=0.08)


def test_a_tuned_threshold_beats_a_half_on_a_rare_class():
    random = np.random.default_rng(0)
    chances = scipy.special.expit(random.normal(-4, 1.5, 100_000))
    true = random.random(100_000) < chances
    tuned, half, best = (
        max(sklearn.metrics.f1_score(true, chances >= cut) for cut in cuts)
        for cuts in ([thresholds.best_threshold(true, chances)], [0.5], np.linspace(0.05, 0.5, 19))
    )
    assert half + 0.1 < best - 0.01 < tuned


def test_wilsons_interval_is_scipys():
    expected = scipy.stats.binomtest(89, 100).proportion_ci(method="wilson")
    assert assessment.wilson(0.89, 100) == pytest.approx(list(expected))


def test_a_model_that_never_finds_the_rare_class_is_called_what_it_is(tmp_path, capsys):
    scores = Label(("fraud", "ok")).score(np.array([0, 1, 1, 1]), np.ones(4, int))
    print_run(Run(tmp_path, {"dev": scores}))
    printed = capsys.readouterr().out
    assert "recall (ok)" in printed
    assert "no better than the trivial baseline" in printed
    assert "never gets these labels right: 'fraud'" in printed


def test_thousands_of_classes_make_a_small_picture():
    target, ids = Label(tuple(map(str, range(6000)))), np.arange(6000)
    assert plots.confusion_matrix(target, ids, ids).shape == (450, 500, 4)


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
    assert LabelSet.read_cell(spell_set(value)) == value
    target = LabelSet(value)
    assert target.from_record(*target.to_record(value), ()) == value


@given(st.floats(allow_nan=False, allow_infinity=False))
def test_a_number_keeps_four_digits_on_any_scale(value):
    (cell,) = Number().spell(np.array([value]))
    assert Number.read_cell(str(cell)) == pytest.approx(value, rel=1e-4, abs=0)


def test_a_repeated_answer_is_no_false_negative_and_no_extra_rival():
    gold = match.pair_ids([("q1", "a"), ("q2", "a"), ("q3", "b"), ("q3", "c")])
    assert match.other_matches(gold, gold).astype(int).tolist() == [
        [1, 1, 0, 0], [1, 1, 0, 0], [0, 0, 1, 1], [0, 0, 1, 1],
    ]  # fmt: skip
    questions = np.array([[3, 2, 1], [1, 3, 2], [3, 2, 1], [3, 2, 1]])
    assert match.ranks(gold, questions, np.eye(3)[[0, 0, 1, 2]]).tolist() == [1, 3, 2, 2]
