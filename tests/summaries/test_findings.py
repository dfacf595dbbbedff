"""Shares, changes and topics of whole tables, from a model whose errors are known."""

import dataclasses

import numpy as np
import pytest
import scipy.stats

from spebert_tf.apps.summaries.tally import Reservoir
from spebert_tf.models.stored.calibration import FamiliarityRule
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.trust import shares
from tests.summaries.simulated import (
    FALSE_ALARMS,
    Model,
    holds,
    outputs_for,
    sampled,
    summary_of,
    trained_head,
)

HEAD = trained_head(skill=3)
EVEN = [0.25, 0.25, 0.25, 0.25, 0]


@pytest.fixture
def random():
    return np.random.default_rng(0)


def world(random, *mixes, rows=1000, head=HEAD):
    """A group of rows for each mix of the four labels and none."""
    gold = np.concatenate([random.choice(5, rows, p=mix) for mix in mixes])
    fits_none = random.random(len(gold)) < np.where(gold == 4, 0.9, FALSE_ALARMS)
    return Model(head, outputs_for(gold, random, 3), fits_none), gold


def test_a_difference_is_marked_exactly_when_fishers_test_says_so():
    for count in range(13):
        chances = [
            scipy.stats.fisher_exact([[count, 12 - count], [90, 110]], alternative=side).pvalue
            for side in ("greater", "less")
        ]
        sign = shares.differences(*np.array([[count], [12], [90], [200]]), doubt=0.05)
        assert sign[0] == int(chances[0] <= 0.025) - int(chances[1] <= 0.025)


def test_groups_cut_at_random_are_seldom_marked(random):
    marked = 0
    for _ in range(40):
        model, gold = world(random, [0.6, 0.28, 0.01, 0.01, 0.1], rows=400)
        groups = random.choice(4, len(gold), p=[0.6, 0.28, 0.1, 0.02])
        marked += bool(
            summary_of(model, groups=groups, labelled=sampled(gold, random, 100)).changes
        )
    assert marked <= 2


def test_a_real_change_is_marked_in_its_month_and_for_its_labels(random):
    later = [0.4, 0.1, 0.25, 0.25, 0]
    model, gold = world(random, EVEN, EVEN, later, later)
    days = np.repeat(["2025-01-31", "2025-02-01", "2025-03-15", "2025-04-01"], 1000)
    for labelled in (None, sampled(gold, random)):
        summary = summary_of(model, groups=days, labelled=labelled)
        found = [(d.label, d.contrast.name, d.is_higher) for d in summary.changes + summary.leads]
        assert {("a", "2025-03 and later", True), ("b", "2025-03 and later", False)} <= set(found)
        assert {label for label, _, _ in found} == {"a", "b"}
        assert holds(summary.groups[2].shares["a"], 0.4)


def test_a_label_that_only_catches_anothers_errors_is_not_marked(random):
    gold = np.concatenate(
        [random.choice(4, 20_000, p=p) for p in (EVEN[:4], [0.45, 0.25, 0.05, 0.25])]
    )

    def outputs(gold):  # It confuses a with b, and nothing else.
        sure = np.eye(4, dtype="f")[gold]
        is_a = 1 / (1 + np.exp(-2 * (random.normal(size=len(gold)) + np.where(gold == 0, 1, -1))))
        sure[gold < 2, :2] = np.c_[is_a, 1 - is_a][gold < 2]
        return sure

    model = Model(HEAD, outputs(gold))
    counted = (model.outputs.argmax(axis=1) == 1).reshape(2, -1).mean(axis=1)
    assert counted[1] - counted[0] > 0.025
    summary = summary_of(model, groups=np.repeat([1, 2], 20_000))
    assert {lead.label for lead in summary.leads} == {"a", "c"}


def test_the_sample_overrules_a_model_that_errs_in_one_group(random):
    model, gold = world(random, EVEN, EVEN)
    model.outputs[1000:][gold[1000:] == 1] = [1, 0, 0, 0]
    groups = np.repeat(["north", "south"], 1000)
    assert summary_of(model, groups=groups).leads
    summary = summary_of(model, groups=groups, labelled=sampled(gold, random, 400))
    assert not summary.changes and not summary.leads
    assert all(holds(group.shares["a"], 0.25) for group in summary.groups)


def test_the_sample_shows_a_change_that_the_model_cannot_see(random):
    model, gold = world(random, [0.7, 0.1, 0.1, 0.1, 0], [0.1, 0.7, 0.1, 0.1, 0])
    model.outputs[:] = 0.25
    summary = summary_of(model, groups=np.repeat([1, 2], 1000), labelled=sampled(gold, random))
    assert {(c.label, c.evidence) for c in summary.changes} == {("a", "sample"), ("b", "sample")}
    assert summary.groups[0].shares["a"].value == pytest.approx(0.7, abs=0.1)


def test_with_few_labelled_rows_each_groups_value_beats_its_own_samples(random):
    mixes = [[*random.dirichlet([4] * 4), 0] for _ in range(12)]
    model, gold = world(random, *mixes, rows=400)
    labelled, groups = sampled(gold, random), np.repeat(np.arange(12), 400)
    summary = summary_of(model, groups=groups, labelled=labelled)
    found = [[group.shares[label] for label in "abcd"] for group in summary.groups]
    value, low, high = np.moveaxis(found, 2, 0)
    truth = np.eye(4)[gold].reshape(12, 400, 4).mean(axis=1)
    assert np.mean((low <= truth) & (truth <= high)) >= 0.93
    assert np.abs(value - truth).mean() < 0.025  # Seventeen rows alone are off by 0.08.


def test_a_small_group_gets_a_wide_interval_and_blank_texts_are_counted_apart(random):
    model, gold = world(random, EVEN)
    texts, groups = [*map(str, range(1000)), "", ""], ["big"] * 997 + ["few"] * 4 + ["mute"]
    for labelled in (None, sampled(gold[:990], random)):
        summary = summary_of(model, texts=texts, groups=groups, labelled=labelled)
        big, few, mute = summary.groups
        assert [(g.rows, g.blank) for g in (summary.overall, few, mute)] == [
            (1000, 2),
            (3, 1),
            (0, 1),
        ]
        assert big.shares["a"].high - big.shares["a"].low < 0.1
        assert all(share.high - share.low > 0.5 for share in few.shares.values())
        assert mute.shares == {}


def test_false_alarms_are_not_reported_as_texts_that_fit_no_label(random):
    summary = summary_of(world(random, EVEN)[0])
    assert set(summary.overall.shares) == set("abcd")
    assert sum(share.value for share in summary.overall.shares.values()) == pytest.approx(1)
    assert "usual errors" in summary.about_topics


def test_texts_that_fit_no_label_get_a_share_and_swell_no_other(random):
    model, gold = world(random, [0.4, 0.1, 0.05, 0.05, 0.4], rows=3000)
    alone = summary_of(model)
    assert alone.overall.shares["d"].high > 0.45  # An unfamiliar text may have any label.
    assert "other" in summary_of(model, none_label="other").overall.shares
    with_sample = summary_of(model, labelled=sampled(gold, random))
    for summary, name in ((alone, "(no label)"), (with_sample, "none")):
        shares = summary.overall.shares
        assert holds(shares[name], 0.4) and holds(shares["d"], 0.05)
        assert shares["d"].value < 0.08  # Counting gives 0.15.
        assert sum(share.value for share in shares.values()) == pytest.approx(1)


def test_a_calibrated_model_knows_how_many_such_texts_it_misses(random):
    model, gold = world(random, [0.15, 0.15, 0.15, 0.15, 0.4], rows=3000)
    model.fits_none[gold == 4] = random.random(np.sum(gold == 4)) < 0.5
    rule = FamiliarityRule(1, 0, threshold=0.5, share=(200 + 500) / 3000)
    head = HEAD.calibrated(rows=3000, familiarity=rule)  # 1,000 fit no label, and 500 were caught.
    calibrated = Model(head, model.outputs, model.fits_none)
    assert summary_of(calibrated).overall.shares["(no label)"].value == pytest.approx(0.4, abs=0.04)


def test_a_model_without_a_record_of_its_errors_gives_mean_outputs_and_says_so(random):
    model = Model(dataclasses.replace(HEAD, calibration=None), world(random, EVEN)[0].outputs)
    summary = summary_of(model)
    assert summary.overall.shares["a"].value == pytest.approx(model.outputs[:, 0].mean())
    assert "stores no record" in summary.assumption


def test_labelling_as_many_rows_as_it_says_gives_the_margin(random):
    model, gold = world(random, [0.5, 0.2, 0.2, 0.1, 0], rows=10_000)
    size = summary_of(model, labelled=sampled(gold, random, 300), margin=0.02).sample_size
    shares = summary_of(model, labelled=sampled(gold, random, size["rows"])).overall.shares
    assert size["rows"] < size["rows_without_model"] / 2
    assert max((s.high - s.low) / 2 for s in shares.values()) == pytest.approx(0.02, rel=0.25)


def test_a_number_gets_its_mean_in_each_group(random):
    gold = np.r_[random.normal(3, 1, 500), random.normal(4, 1, 500)].clip(0, 7)
    head = HeadSpec("h", "regression", False, score_range=(0, 7))
    model = Model(head, gold / 2 + random.normal(0, 0.2, 1000))
    labelled = {row: gold[row] for row in range(0, 1000, 5)}
    summary = summary_of(model, groups=np.repeat([1, 2], 500), labelled=labelled)
    found = summary.to_json()
    assert found["mean"]["value"] == pytest.approx(gold.mean(), abs=0.08)
    assert found["groups"]["2"]["mean"]["low"] < 4 < found["groups"]["2"]["mean"]["high"]
    assert summary.tell(summary.changes[0]).startswith("The mean is higher in 2 (")


def test_new_topics_are_the_tight_groups_and_not_the_strays(random):
    topics = np.repeat([0, 1, 2, 3], [60, 30, 60, 850])  # The third are strays.
    vectors = random.normal(size=(1000, 32)) + 9 * np.eye(32)[topics] * (topics < 2)[:, None]
    words = ["app crash", "gift card", "hm", "parcel"]
    texts = [f"{row} the {words[topic]}" for row, topic in enumerate(topics)]
    model = Model(HEAD, world(random, EVEN)[0].outputs, topics < 3, vectors.astype("f"))
    groups = np.where(topics == 0, "app", "mail")
    first, second, *rest = summary_of(model, texts=texts, groups=groups).topics
    assert (first.phrases, second.phrases) == (["app crash"], ["gift card"])
    assert (first.size, second.size) == pytest.approx((60, 30), abs=6)
    assert first.texts == [texts[row - 1] for row in first.rows]
    assert (first.concentrated_in, second.concentrated_in) == ("app", None)
    assert all(topic.size < 8 for topic in rest)


def test_the_texts_of_a_learned_none_label_are_searched_for_topics(random):
    gold = np.repeat([0, 1, 2, 3], [300, 300, 360, 40])
    vectors = (random.normal(size=(1000, 32)) + 9 * np.eye(32)[gold]).astype("f")
    model = Model(HEAD, np.eye(4, dtype="f")[gold], vectors=vectors)
    assert not summary_of(model).topics
    (topic,) = summary_of(model, none_label="D").topics
    assert topic.size == 40 and min(topic.rows) > 960


def test_false_alarms_among_labelled_texts_make_no_topic(random):
    model, gold = world(random, EVEN)
    model.vectors = (random.normal(size=(1000, 32)) + 9 * np.eye(32)[gold]).astype("f")
    model.familiarity = np.where(model.fits_none, 0.4, 0.9)
    assert model.fits_none.sum() > 80
    assert sum(topic.size for topic in summary_of(model).topics) < 20


def test_a_reservoir_keeps_small_strata_whole_and_samples_large_ones_evenly():
    reservoir = Reservoir(2000)
    for start in range(0, 100_000, 1000):
        numbers = np.arange(start, start + 1000)
        reservoir.add((numbers % 1000 == 0).astype(int), numbers)
    strata, weights, numbers = reservoir.rows()
    assert (strata.sum(), weights.sum()) == (100, pytest.approx(100_000))
    assert len(numbers) == pytest.approx(2000, rel=0.1)
    assert scipy.stats.kstest(numbers[strata == 0] / 100_000, "uniform").pvalue > 0.01
