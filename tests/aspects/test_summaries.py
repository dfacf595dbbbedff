"""Seeded simulations of the intervals of topics, and of their splits of sentiments."""

import dataclasses

import numpy as np
import pytest

import spebert_tf
from spebert_tf.data.questions.aspects import Aspects
from spebert_tf.models.outputs import Outputs
from spebert_tf.models.stored.calibration import Calibration
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.trust import label_shift
from tests.summaries.simulated import Model, summary_of

# Each pair's share of the texts. No training row praised the parking.
TRAINED = {
    "food": {"good": 0.35, "bad": 0.12, "fair": 0.03},
    "staff": {"good": 0.12, "bad": 0.1},
    "noise": {"good": 0.005, "bad": 0.02},
    "parking": {"bad": 0.04, "good": 0.0},
}
EVERY = Aspects(tuple(f"{topic}:{own}" for topic in TRAINED for own in TRAINED[topic]))
KNOWN = Aspects(EVERY.labels[:-1])
USUAL = np.array([share for own in TRAINED.values() for share in own.values()])


def drawn(random, rates, rows):
    """[rows, pairs]. `rates` may differ by row."""
    rates, gold = np.broadcast_to(rates, (rows, EVERY.units)), np.zeros((rows, EVERY.units))
    for own in EVERY.members.T > 0:
        passed = (random.random((rows, 1)) > rates[:, own].cumsum(axis=1)).sum(axis=1)
        gold[:, own] = passed[:, None] == np.arange(own.sum())
    return gold


def outputs_for(gold, random, skill=3.0):
    """Calibrated for the usual shares. It takes praise of the parking for a complaint."""
    seen = np.c_[gold[:, :-2], gold[:, -2:].sum(axis=1)]
    evidence = skill * (skill * (seen - 0.5) + random.normal(size=seen.shape))
    return KNOWN.activated(KNOWN.logits_of(USUAL[None, :-1]) + evidence).astype(np.float32)


def trained_head(random, skill=3.0):
    head, gold = HeadSpec("h", "aspects", False, KNOWN.labels), drawn(random, USUAL, 400)
    held = Outputs.of(head, outputs_for(gold, random, skill), gold=gold[:, :-1])
    figures = Calibration("dev", len(gold), errors=label_shift.known_errors(held))
    return dataclasses.replace(head, calibration=figures)


def covered(summary, rates):
    """By topic and by pair: whether its interval has the truth."""
    topics, found = dict(zip(EVERY.topics, rates @ EVERY.members, strict=True)), {}
    for topic in summary.aspects:
        found[topic.name] = topic.low <= topics[topic.name] <= topic.high
        for own in topic.sentiments:
            label = f"{topic.name}:{own.name}"
            found[label] = own.low <= rates[EVERY.label_ids[label]] / topics[topic.name] <= own.high
    return found


def shifted(random):
    """Other traffic than training's, in which some do praise the parking."""
    return (USUAL + 0.003 * (USUAL == 0)) * random.uniform(0.5, 1.5, len(USUAL))


def cells(gold):
    return [cell or "[]" for cell in EVERY.spell(gold > 0)]


def coverage(results):
    names = {name for own in results for name in own}
    each = [[own[name] for own in results if name in own] for name in names]
    return np.mean(np.hstack(each)), min(np.mean(own) for own in each if len(own) == len(results))


def test_without_a_sample_the_ranges_leave_room_for_a_sentiment_that_training_lacked():
    random, results = np.random.default_rng(0), []
    for _ in range(30):
        rates = shifted(random)
        model = Model(trained_head(random), outputs_for(drawn(random, rates, 1000), random))
        results.append(covered(summary_of(model), rates))
    assert min(coverage(results)) >= 0.95


@pytest.mark.parametrize("way", ["even", "blind to half the complaints", "by group", "with skips"])
def test_with_a_sample_the_intervals_of_topics_and_splits_hold(way):
    random, results, errors, counting = np.random.default_rng(0), [], [], []
    is_complaint = np.char.endswith(EVERY.labels, "bad")
    for _ in range(25):
        rates, groups, rows = shifted(random), None, random.permutation(600)[:120]
        gold = drawn(random, rates, 600)
        missed = is_complaint & (random.random(gold.shape) < 0.5) & way.startswith("blind")
        model = Model(trained_head(random), outputs_for(gold * ~missed, random))
        if way == "by group":  # Most complaints are in a small group, which is half the sample.
            groups = random.random(600) < np.where(gold[:, 1], 0.7, 0.06)
            rows = np.hstack([np.flatnonzero(groups == own)[:50] for own in (0, 1)])
            rows = random.permutation(rows)
        labelled = dict(zip(rows.tolist(), cells(gold[rows]), strict=True))
        if way == "with skips":  # People skip half the complaints about the staff.
            labelled |= {row: "" for row in labelled if gold[row, 4] and random.random() < 0.5}
        summary = summary_of(model, labelled=labelled, groups=groups)
        results.append(covered(summary, rates))
        (staff,) = (topic for topic in summary.aspects if topic.name == "staff")
        (bad,), truth = (own for own in staff.sentiments if own.name == "bad"), rates[3:5]
        errors.append(abs(bad.share - truth[1] / truth.sum()))
        counting.append(abs(gold[rows, 4].sum() / gold[rows, 3:5].sum() - truth[1] / truth.sum()))
    overall, worst = coverage(results)
    assert overall >= 0.94
    assert worst >= 0.8  # 25 draws of 95% fall lower one time in 800.
    assert way != "even" or np.mean(errors) < 0.8 * np.mean(counting)


def test_a_machines_unchecked_topics_may_have_any_share():
    said = cells(drawn(np.random.default_rng(0), USUAL, 200))
    data = {"text": [f"text {row}" for row in range(200)], "machine_label": said}
    topics = spebert_tf.summarize(None, data)["aspects"]
    assert topics["food"]["share"] == pytest.approx(np.mean(["food" in cell for cell in said]))
    for topic in topics.values():
        for own in (topic, *topic["sentiments"].values()):
            assert (own["low"], own["high"]) == pytest.approx((0, 1))
