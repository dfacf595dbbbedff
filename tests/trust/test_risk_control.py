"""The procedures against MAPIE and SciPy, and their failure rates in simulation."""

import numpy as np
import pytest
import scipy.stats
from mapie.risk_control.fwer_control import FWERFixedSequenceTesting, control_fwer
from mapie.risk_control.methods import compute_hoeffding_bentkus_p_value

from spebert_tf.trust import risk_control

DRAWS = 300
MOST_FAILURES = scipy.stats.binom.ppf(0.99, DRAWS, 0.05)  # What a rate of 5% can give.


def threshold_for(scores, right, precision):
    return risk_control.least(risk_control.precision_frontier(scores, right), precision)


def accepted_share(scores, right, precision):
    return np.mean(scores >= threshold_for(scores, right, precision))


@pytest.mark.parametrize("seed", range(8))
def test_one_sequence_certifies_what_mapie_does(seed):
    random = np.random.default_rng(seed)
    scores = np.sort(random.random(240))[::-1]
    right = random.random(240) < 0.4 + 0.65 * scores
    thresholds, rows, shares = risk_control.candidates(scores, len(scores))
    assert shares.tolist() == [1] + [0] * (len(rows) - 1)
    # MAPIE rounds the count of errors up, so a risk must not lie a hair above its true value.
    risks = (1 - np.cumsum(right)[rows - 1] / rows) * (1 - 1e-9)
    p_values = compute_hoeffding_bentkus_p_value(risks, rows, 0.25, binary=True)[:, 0]
    valid = control_fwer(p_values, 0.05, FWERFixedSequenceTesting())
    assert len(valid) > 0
    assert threshold_for(scores, right, 0.75) == thresholds[max(valid)]


@pytest.mark.parametrize("rows", [100, 400])
@pytest.mark.parametrize(
    "precision_above",  # The true precision of the scores above a threshold; they are uniform.
    [lambda t: 0.895 + 0 * t, lambda t: 0.8 + 0.15 * t],
    ids=["always just short", "rising through the promise"],
)
def test_a_promise_of_precision_fails_one_time_in_twenty_at_most(rows, precision_above):
    random, failures = np.random.default_rng(0), 0
    for _ in range(DRAWS):
        scores = random.random(rows)
        chances = 2 * precision_above(scores) - precision_above(1)  # Their mean above t is that.
        threshold = threshold_for(scores, random.random(rows) < chances, 0.9)
        failures += np.isfinite(threshold) and precision_above(threshold) < 0.9
    assert failures <= MOST_FAILURES


def test_a_few_confident_errors_do_not_block_the_rest():
    scores = np.linspace(1, 0, 900)
    right = (scores > 0.3) & (scores < 0.99)
    assert accepted_share(scores, right, 0.9) == pytest.approx(0.74, abs=0.02)


@pytest.mark.parametrize(("rows", "accepted"), [(58, 0), (59, 1)])
@pytest.mark.parametrize("spread", [0, 1], ids=["equal scores", "distinct scores"])
def test_95_percent_takes_59_rows_without_an_error(rows, accepted, spread):
    scores = spread * np.linspace(0, 1, rows)
    assert accepted_share(scores, np.ones(rows, bool), 0.95) == accepted
    assert risk_control.rows_needed(0.95) == 59


def test_a_higher_precision_never_accepts_more():
    random = np.random.default_rng(0)
    scores = random.random(2000) ** 0.2
    frontier = risk_control.precision_frontier(scores, random.random(2000) < scores)
    assert (np.diff(frontier, axis=0) > 0).all()
    assert np.isfinite(risk_control.least(frontier, risk_control.highest(frontier)))


def test_a_bound_covers_its_share_nineteen_times_in_twenty():
    random = np.random.default_rng(0)
    frontiers = (risk_control.coverage_frontier(random.random(200)) for _ in range(DRAWS))
    covered = np.array([risk_control.least(frontier, 0.9) for frontier in frontiers])
    assert np.sum(covered < 0.9) <= MOST_FAILURES
    assert covered.mean() < 0.94


def test_the_bound_is_the_order_statistic_of_the_binomial_table():
    within = int(scipy.stats.binom.ppf(0.95, 200, 0.9)) + 1
    assert risk_control.least(risk_control.coverage_frontier(np.arange(1.0, 201)), 0.9) == within
