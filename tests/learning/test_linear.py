import numpy as np
import pytest
import scipy.special
import scipy.stats
import sklearn.linear_model
import sklearn.metrics

from spebert_tf.data.questions.label import Label, best_threshold
from spebert_tf.learning import linear
from spebert_tf.learning.heads import Learner

SOFTMAX = Label(tuple("abcd"))


def drawn(rows, random, classes=4):
    """Logits, and labels that really have those probabilities."""
    logits = random.normal(0, 3, (rows, classes))
    return logits, (logits + random.gumbel(size=logits.shape)).argmax(axis=1)


def test_the_linear_head_is_scikit_learns_logistic_regression():
    features, gold = drawn(400, np.random.default_rng(0))
    features = (features / np.sqrt(features.var(axis=0).sum())).astype(np.float32)
    head = linear.fit_linear(SOFTMAX, features, SOFTMAX.targets(gold), np.ones(400, np.float32))
    peer = sklearn.linear_model.LogisticRegression(C=1 / SOFTMAX.penalty).fit(features, gold)
    assert SOFTMAX.activated(head.logits(features)) == pytest.approx(
        peer.predict_proba(features), abs=0.02
    )


def test_calibration_finds_the_temperature_and_ignores_a_useless_head():
    random = np.random.default_rng(0)
    logits, gold = drawn(5000, random)
    by_head = np.stack([4 * logits, random.normal(size=logits.shape)])
    fitted = Learner(SOFTMAX).calibrate(by_head, SOFTMAX.targets(gold)).scaling
    assert fitted.scales[:, 0] == pytest.approx([0.25, 0], abs=0.06)
    before, after = (
        Label(tuple("abcd")).score_outputs(gold, SOFTMAX.activated(z))["calibration_error"]
        for z in (by_head[0], fitted.logits(by_head))
    )
    assert after < 0.02 < 0.1 < before
    heads = [linear.Linear(random.normal(size=(4, 3)), random.normal(size=4)) for _ in range(2)]
    features = random.normal(size=(5, 3))
    assert fitted.merged(heads).logits(features) == pytest.approx(
        fitted.logits(np.stack([head.logits(features) for head in heads])), abs=1e-5
    )


def test_a_tuned_threshold_beats_a_half_on_a_rare_class():
    random = np.random.default_rng(0)
    chances = scipy.special.expit(random.normal(-4, 1.5, 100_000))
    true = random.random(100_000) < chances
    tuned, half, best = (
        max(sklearn.metrics.f1_score(true, chances >= cut) for cut in cuts)
        for cuts in ([best_threshold(true, chances)], [0.5], np.linspace(0.05, 0.5, 19))
    )
    assert half + 0.1 < best - 0.01 < tuned
