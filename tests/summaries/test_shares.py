"""Seeded simulations of what the intervals promise."""

import dataclasses
import json

import numpy as np
import pytest
import scipy.special
import scipy.stats

from spebert_tf.data.questions.label import Label
from spebert_tf.data.questions.label_set import LabelSet
from spebert_tf.data.questions.number import Number
from spebert_tf.models.outputs import Outputs
from spebert_tf.models.stored.calibration import Calibration
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.trust import label_shift, shares
from tests.summaries import simulated

SHARES = np.array([0.003, 0.008, 0.013, 0.02, 0.05, 0.2, 0.6])
MODELS = {  # From the truth and uniform noise to outputs.
    "good": lambda gold, noise: 0.002 + 0.95 * np.where(gold, noise < 0.93, noise < 0.05 * SHARES),
    "blind to half": lambda gold, noise: 1.0 * (gold & (noise < 0.5)),
    "crying wolf": lambda gold, noise: 1.0 * (gold | (noise < 0.25)),
    "useless": lambda gold, noise: noise * SHARES,
    "contrary": lambda gold, noise: 1.0 - gold,
    "silent": lambda gold, noise: 0 * noise,
}


def moments(outputs):
    return shares.Moments(len(outputs), outputs.mean(axis=0), outputs.var(axis=0))


@pytest.mark.parametrize("kind", MODELS)
def test_with_a_sample_the_intervals_hold_however_wrong_the_model_is(kind):
    random, covered, widths, plain_widths = np.random.default_rng(0), [], [], []
    for _ in range(100):
        gold = random.random((2000, len(SHARES))) < SHARES
        outputs, sample = MODELS[kind](gold, random.random(gold.shape)), gold[:200].astype(float)
        _, low, high = shares.powered(sample, outputs[:200], moments(outputs))
        covered.append((low <= gold.mean(axis=0)) & (gold.mean(axis=0) <= high))
        widths.append(high - low)
        plain = shares.wilson(sample.mean(axis=0), 200)
        plain_widths.append(plain.high - plain.low)
    assert np.mean(covered) >= 0.94
    assert np.mean(covered, axis=0).min() >= 0.89  # 100 draws of 95% fall lower one time in 200.
    assert np.mean(widths) <= np.mean(plain_widths) * {"good": 2 / 3, "contrary": 1.03}.get(kind, 1)


def test_on_many_rows_the_interval_is_the_papers():
    random = np.random.default_rng(0)
    outputs = random.random((50_000, 1))
    gold, f = (random.random((5000, 1)) < outputs[:5000] ** 2).astype(float), outputs[:5000]
    found = shares.powered(gold, f, moments(outputs))
    rest = outputs[5000:]
    power = np.cov(gold.T, f.T)[0, 1] / ((1 + len(f) / len(rest)) * outputs.var())
    value = power * rest.mean() + np.mean(gold - power * f)
    error = np.sqrt(power**2 * rest.var() / len(rest) + np.var(gold - power * f) / len(f))
    assert found.value[0] == pytest.approx(value, abs=1e-4)
    assert found.high[0] - found.low[0] == pytest.approx(2 * 1.96 * error, rel=0.06)


def test_with_weights_the_intervals_hold_though_a_small_stratum_is_most_of_the_sample():
    random, covered = np.random.default_rng(0), []
    weights, rows = np.repeat([2.0, 60.0], [150, 60]), np.r_[:150, 300:360]
    for _ in range(100):
        gold = random.random((3900, len(SHARES))) < np.where(
            np.arange(3900)[:, None] < 300, 0.7, SHARES
        )
        outputs = MODELS["blind to half"](gold, random.random(gold.shape))
        _, low, high = shares.powered(
            1.0 * gold[rows], outputs[rows], moments(outputs), weights=weights
        )
        covered.append((low <= gold.mean(axis=0)) & (gold.mean(axis=0) <= high))
    assert np.mean(covered) >= 0.94 and np.mean(covered, axis=0).min() >= 0.89


def test_wilsons_interval_is_scipys():
    expected = scipy.stats.binomtest(3, 40).proportion_ci(method="wilson")
    assert shares.wilson(np.array(3 / 40), 40)[1:] == pytest.approx(expected)


@pytest.mark.parametrize(("rows", "most_width"), [(6, 4), (200, 0.2)])
def test_a_means_interval_holds_with_a_biased_model(rows, most_width):
    random, covered, widths = np.random.default_rng(0), [], []
    for _ in range(150):
        gold = random.choice([1.0, 3, 4, 5], (2000, 1), p=[0.07, 0.08, 0.2, 0.65])
        outputs = 1 + gold / 2 + random.normal(0, 0.3, gold.shape)
        _, low, high = shares.powered(gold[:rows], outputs[:rows], moments(outputs), ends=(1, 5))
        covered.append(low <= gold.mean() <= high)
        widths.append(high - low)
    assert np.mean(covered) >= 0.93
    assert np.mean(widths) < most_width  # The sample's own is 0.31 wide on 200 rows.


def test_the_rows_for_a_margin_are_the_textbooks_without_a_model():
    half = np.array([0.25])
    assert shares.rows_for_margin(0.05, half, half, rows=10**9, step=0) == 385
    assert shares.rows_for_margin(0.001, half, half / 2, rows=700, step=1) == 700


def corrected(question, known, outputs):
    head = dataclasses.replace(head_of(question), calibration=Calibration("dev", errors=known))
    return label_shift.corrected(head, moments(outputs), outputs, np.ones(len(outputs)))


@pytest.mark.parametrize("skill", [1.5, 3])
def test_under_label_shift_the_correction_beats_counting_and_its_intervals_hold(skill):
    random, errors, counting, covered = np.random.default_rng(0), [], [], []
    question, balanced = Label(simulated.LABELS), np.arange(400) % 4
    for _ in range(40):
        held_out = simulated.outputs_for(balanced, random, skill)
        known = known_errors(question, balanced, held_out)
        gold = random.choice(4, 1000, p=random.dirichlet(np.ones(4)))
        outputs, truth = (
            simulated.outputs_for(gold, random, skill),
            np.bincount(gold, None, 4) / 1e3,
        )
        value, low, high = corrected(question, known, outputs)
        errors.append(np.abs(value - truth))
        counting.append(np.abs(np.bincount(outputs.argmax(axis=1), None, 4) / 1e3 - truth))
        covered.append((low <= truth) & (truth <= high))
        assert value.sum() == pytest.approx(1, abs=1e-4)
    assert np.mean(errors) < 0.6 * np.mean(counting)
    assert np.mean(covered) >= 0.95


def test_a_bias_that_showed_on_held_out_rows_is_corrected_for_several_labels():
    random, question = np.random.default_rng(0), LabelSet(("a", "b"))

    def draw(rates, rows):
        gold = random.random((rows, 2)) < rates
        evidence = 2.5 * (2.5 * gold + random.normal(size=gold.shape) - 1.25)
        return gold, scipy.special.expit(evidence)  # As if each label were on half the rows.

    known = known_errors(question, *draw([0.1, 0.1], 5000))
    _, outputs = draw([0.03, 0.25], 20_000)
    assert outputs.mean(axis=0)[0] > 0.15
    assert corrected(question, known, outputs).value == pytest.approx([0.03, 0.25], abs=0.015)


def test_a_mean_is_corrected_for_the_pull_towards_trainings():
    random, question = np.random.default_rng(0), Number(score_range=(-9, 9))

    def draw(mean):
        gold = random.normal(mean, 1, 5000)
        return gold, (gold + random.normal(0, 1, 5000)) / 2

    known, (_, outputs) = known_errors(question, *draw(0)), draw(1)
    value, low, high = corrected(question, known, outputs[:, None])
    assert outputs.mean() < 0.55 < 0.85 < value[0]
    assert low[0] < 1 < high[0]


def test_what_a_model_stores_grows_only_in_step_with_its_labels():
    labels, random = tuple(map(str, range(500))), np.random.default_rng(0)
    outputs = scipy.special.softmax(random.normal(size=(600, 500)), axis=1)
    known = known_errors(Label(labels), np.arange(600) % 450, outputs)
    assert len(json.dumps(vars(known), allow_nan=False)) < 30 * len(labels)


def head_of(question):
    return HeadSpec("h", question.head_kinds[0], False, question.labels, question.score_range)


def known_errors(question, gold, outputs):
    return label_shift.known_errors(Outputs.of(head_of(question), outputs, gold=gold))
