"""The bounds that a person may watch."""

import numpy as np
import pytest
import scipy.integrate
import scipy.special
import scipy.stats

from spebert_tf.trust import risk_control, sequential


def test_the_evidence_is_the_mean_likelihood_ratio_of_the_higher_shares():
    ratio, _ = scipy.integrate.quad(lambda q: (q / 0.7) ** 31 * ((1 - q) / 0.3) ** 9, 0.7, 1)
    assert np.exp(sequential.log_evidence(31, 40, 0.7)) == pytest.approx(ratio / 0.3)


@pytest.mark.parametrize(("hits", "rows"), [(0, 5), (1, 5), (5, 5), (31, 40), (19_000, 20_000)])
def test_the_interval_holds_the_one_for_a_fixed_sample(hits, rows):
    low, high = sequential.interval(hits, rows)
    exact = scipy.stats.binomtest(hits, rows).proportion_ci()
    assert 0 <= low <= exact.low < exact.high <= high <= 1
    assert high - low < 2.2 * (exact.high - exact.low)


@pytest.mark.parametrize("level", [0.8, 0.9])
def test_the_rows_needed_are_enough_and_one_fewer_is_not(level):
    def highest(rows):
        scores = np.linspace(0, 1, rows)
        return risk_control.highest(sequential.precision_frontier(scores, np.ones(rows)))

    needed = sequential.rows_needed(level)
    assert highest(needed - 1) < level <= highest(needed)


def test_a_threshold_leaves_out_the_wrong_rows_and_respects_floor_hopes_and_copies():
    def least(scores, **limits):
        frontier = sequential.precision_frontier(scores, scores > 0.5, **limits)
        return risk_control.least(frontier, 0.9)

    scores = np.linspace(0, 1, 600)
    assert 0.45 < least(scores) < 0.55 and 0.6 <= least(scores, floor=0.6) < 0.65
    assert least(scores, repeats=np.arange(600) % 20 > 0) == np.inf
    mostly_hopeless = np.r_[np.linspace(0, 0.4, 20_000), np.linspace(0.6, 1, 100)]
    assert least(mostly_hopeless) == np.inf and least(mostly_hopeless, hopeful=100) < 0.65


def watch(random, checks, *, distance, features=20):
    """Two classes of Gaussians, and the model of their means, refitted after each label.

    Returns each model's true accuracy, and its margin on each of the `checks`, four labels apart.
    """
    centre = np.full(features, distance / np.sqrt(features))
    models = np.cumsum(centre + random.standard_normal((4 * checks, features)), axis=0)
    models /= np.linalg.norm(models, axis=1, keepdims=True)
    return models @ centre, models @ (centre + random.standard_normal((checks, features))).T


def test_the_interval_seldom_misses_for_a_person_who_looks_after_every_label():
    random, checks, people = np.random.default_rng(0), 300, 300
    rows = np.arange(4 * checks) // 4 + 1
    asked, missed, missed_if_fixed = np.arange(checks) < rows[:, None], 0, 0
    for _ in range(people):
        mean, margins = watch(random, checks, distance=0.9)
        truth, hits = scipy.special.ndtr(mean), np.sum((margins > 0) & asked, axis=1)
        ends = [(hits, rows, truth), (rows - hits, rows, 1 - truth)]
        missed += any((sequential.log_evidence(*end) >= np.log(80))[16:].any() for end in ends)
        missed_if_fixed += any(
            (scipy.special.bdtrc(k - 1, n, p) < 0.025)[16:].any() for k, n, p in ends
        )
    assert missed <= 0.05 * people < 0.2 * people < missed_if_fixed
    low, high = sequential.interval(hits[-1], checks)  # The ends are where that bar is met.
    assert sequential.log_evidence(hits[-1], checks, low) == pytest.approx(np.log(80), abs=1e-4)
    assert sequential.log_evidence(checks - hits[-1], checks, 1 - high) == pytest.approx(
        np.log(80), abs=1e-4
    )


@pytest.mark.parametrize(("is_flat", "knows_the_traffic"), [(True, True), (False, False)])
def test_a_precision_is_seldom_certified_falsely_for_a_person_who_watches(
    monkeypatch, is_flat, knows_the_traffic, checks=300, people=40, every=40
):
    """If `is_flat`, confidence says nothing, and every threshold falls just short of 90%."""
    monkeypatch.setattr(sequential, "LEVELS", np.array([0.9]))
    random, false, certified = np.random.default_rng(1), 0, 0
    quantiles = scipy.special.ndtri((np.arange(500) + 0.5) / 500)
    for _ in range(people):
        means, margins = watch(random, checks, distance=1.28 if is_flat else 1.1)
        _, unrelated = watch(random, checks, distance=0)
        precisions = []
        for labels in range(200, 4 * checks, every):
            mean, own = means[labels], margins[labels, : labels // 4]
            scores = np.abs(unrelated[labels, : labels // 4] if is_flat else own)
            traffic = np.abs(quantiles + (0 if is_flat else mean)) if knows_the_traffic else None
            for cut, _ in sequential.precision_frontier(scores, own > 0, traffic=traffic):
                right, wrong = scipy.special.ndtr(np.array([mean, -mean]) - (0 if is_flat else cut))
                precisions.append(right / (right + wrong))
        false += min(precisions, default=1) < 0.9
        certified += bool(precisions)
    assert false <= 0.05 * people
    assert is_flat or certified > people / 2


def share_of_false_promises(bounds, people, *, every=10):
    """Each person asks for 90% as the sample grows to 300, and stops on getting it. It is 89.9%."""
    random, false = np.random.default_rng(2), 0
    for _ in range(people):
        scores, right = random.random(300), random.random(300) < 0.899
        false += any(
            risk_control.highest(bounds.precision_frontier(scores[:rows], right[:rows])) >= 0.9
            for rows in range(30, 301, every)
        )
    return false / people


def test_calibrating_again_and_again_gains_no_false_promise(monkeypatch):
    for bounds in (sequential, risk_control):
        monkeypatch.setattr(bounds, "LEVELS", np.array([0.9]))
    assert share_of_false_promises(sequential, 100) <= 0.05
    assert share_of_false_promises(risk_control, 100) > 0.1


def test_a_tolerance_limit_seldom_falls_short_at_any_size_of_the_sample():
    random, short = np.random.default_rng(3), 0
    for _ in range(60):
        values = random.random(200)  # So a limit covers the share that equals it.
        frontiers = (sequential.coverage_frontier(values[:rows]) for rows in range(20, 201, 20))
        limits = [risk_control.least(own, 0.8) for own in frontiers]
        short += min(limits) < 0.8
        assert limits[-1] < 0.97
    assert short <= 3
