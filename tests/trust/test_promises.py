"""What a model stores and promises, on simulated traffic whose truth is known."""

import numpy as np
import pytest
import scipy.special
import scipy.stats

from spebert_tf import SpebertError
from spebert_tf.learning.folds import repeats
from spebert_tf.models.outputs import Outputs
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.trust import acceptance, familiarity, held_out, recalibration, recall

ONE = HeadSpec("h", "softmax", False, tuple("abcd"))
NONE = len(ONE.labels)


def drawn(rows, random, *, shifts=0.0, none_share=0.0):
    """Gold labels, outputs and cosines. With no `shifts` of the logits, the outputs are true."""
    logits = random.normal(0, 4, (rows, 4))
    gold = (logits + shifts + random.gumbel(size=logits.shape)).argmax(axis=1)
    gold[random.random(rows) < none_share] = NONE
    cosines = random.normal(np.where(gold == NONE, 0.4, 0.7), 0.1)
    return gold, scipy.special.softmax(logits, axis=1), cosines


def trained(head, gold, outputs, cosines=None, groups=None):
    is_repeat = repeats(np.arange(len(gold)) if groups is None else groups)
    rows = Outputs.of(head, outputs, gold=gold, repeats=is_repeat)
    return held_out.after_training(rows, cosines=cosines, source="dev").head


def under(head, outputs, cosines=None, gold=None):
    known = {"raw": outputs, "familiarity": familiarity.of(head, outputs, cosines)}
    return Outputs.of(head, recalibration.applied(head, outputs), **known).replace(gold=gold)


def calibrated(rows, gold, *, none_label):
    return held_out.on_traffic(rows.replace(gold=gold), none_label=none_label).head


def most_failures(draws):
    return scipy.stats.binom.ppf(0.99, draws, 0.05)


@pytest.fixture(scope="module")
def model():
    return trained(ONE, *drawn(1000, np.random.default_rng(0)))


def test_the_promised_precision_holds_on_new_rows_and_accepts_many():
    random, outcomes = np.random.default_rng(0), []
    gold, outputs, cosines = drawn(20_000, random)
    for _ in range(100):
        head = trained(ONE, *drawn(600, random))
        rows = under(head, outputs, cosines)
        outcomes.append(acceptance.rule_of(head, 0.9).outcome(rows.replace(gold=gold)))
    assert sum((own["precision"] or 1) < 0.9 for own in outcomes) <= most_failures(100)
    assert np.median([own["share"] for own in outcomes]) > 0.35


def test_copies_of_a_text_count_once():
    """40 texts with 10 copies each, of which 75% are right, as the model cannot tell."""
    random, certified, as_trials = np.random.default_rng(0), 0, 0
    for _ in range(100):
        top = random.uniform(0.5, 1, 40)
        outputs = np.column_stack([top, *[(1 - top) / 3] * 3]).repeat(10, axis=0)
        gold = (random.random(40) > 0.75).repeat(10).astype(float)
        head = trained(ONE, gold, outputs, groups=np.arange(40).repeat(10))
        certified += acceptance.highest_precision(head.calibration) > 0.75
        as_trials += acceptance.highest_precision(trained(ONE, gold, outputs).calibration) > 0.75
    assert head.calibration.rows == 40
    assert certified <= most_failures(100) < as_trials


def test_calibrating_on_open_traffic_keeps_the_promise_that_training_breaks(model):
    random, outcomes = np.random.default_rng(1), []
    gold, outputs, cosines = drawn(4000, random, none_share=0.5)
    before = acceptance.rule_of(model, 0.8).outcome(under(model, outputs, cosines, gold))
    assert before["precision"] < 0.8
    for _ in range(60):
        own_gold, *own = drawn(200, random, none_share=0.5)
        head = calibrated(under(model, *own), own_gold, none_label="none")
        rows, rule = under(head, outputs, cosines), acceptance.rule_of(head, 0.8)
        outcomes.append(rule.outcome(rows.replace(gold=gold)))
        assert not (rule.accepted(rows)[1] & rows.fits_none).any()
    assert sum((own["precision"] or 1) < 0.8 for own in outcomes) <= most_failures(60)
    assert np.median([own["share"] for own in outcomes]) > 0.15
    right = head.question.decode(rows.values) == gold
    assert np.mean(rule.fields(rows)["confidence"]) == pytest.approx(right.mean(), abs=0.06)


def test_probabilities_follow_a_new_mix_of_labels_and_only_then(model):
    random, shifts = np.random.default_rng(0), np.array([3.0, 0, 0, -3])
    fitted = []
    for own in (shifts, 0.0):
        gold, *sample = drawn(1000, random, shifts=own)
        head = calibrated(under(model, *sample), gold, none_label=None)
        fitted.append(head.calibration.recalibration)
    assert fitted[0].shifts == pytest.approx(shifts, abs=0.5)
    assert fitted[1].shifts == [0] * 4
    assert [own.scale for own in fitted] == pytest.approx([1, 1], abs=0.12)


@pytest.mark.parametrize(("rows", "none_share"), [(40, 0.5), (200, 0.9)])
def test_a_sample_with_few_right_answers_still_promises_something(model, rows, none_share):
    random = np.random.default_rng(0)
    for _ in range(5):
        gold, *sample = drawn(rows, random, none_share=none_share)
        head = calibrated(under(model, *sample), gold, none_label="none")
        assert acceptance.highest_precision(head.calibration) > 0


def test_a_class_that_means_none_is_neither_accepted_nor_counted_towards_the_promise(model):
    gold, outputs, cosines = drawn(800, np.random.default_rng(0))
    rows = under(model, outputs, cosines)
    head = calibrated(rows, gold, none_label="d")
    outcome = acceptance.rule_of(head, 0.8).outcome(under(head, outputs, cosines, gold))
    assert set(outcome["per_class"]) == {"a", "b", "c"}
    predicted = outputs.argmax(axis=1)
    only_none_is_right = np.where(predicted == 3, 3, (predicted + 1) % 3)
    head = calibrated(rows, only_none_is_right, none_label="d")
    assert acceptance.highest_precision(head.calibration) == 0


def test_a_queue_catches_its_share_of_a_label():
    random, outcomes = np.random.default_rng(0), []
    gold, outputs, _ = drawn(20_000, random)
    for _ in range(100):
        head = trained(ONE, *drawn(400, random)[:2])
        outcomes.append(recall.Queue(head, 0.9, "B").outcome(under(head, outputs, gold=gold)))
    assert sum(own["recall"] < 0.9 for own in outcomes) <= most_failures(100)
    assert np.median([own["share"] for own in outcomes]) < 0.55


def test_with_too_few_rows_of_a_label_all_are_flagged_and_the_lack_is_counted(caplog):
    _, outputs, _ = drawn(100, np.random.default_rng(0))
    head = trained(ONE, np.arange(100) % 4, outputs)
    assert recall.Queue(head, 0.95, "c").flagged(under(head, outputs)).all()
    assert "34 more labelled rows of it, or about 136 more random rows" in caplog.text
    with pytest.raises(SpebertError, match="--positive_label"):
        recall.Queue(head, 0.95, "z")


def test_an_easy_label_is_accepted_beside_a_hard_one():
    head = HeadSpec("h", "sigmoid", False, ("easy", "hard"))
    outputs = np.full((200, 2), 0.9)
    gold = np.column_stack([np.ones(200), np.arange(200) % 2])
    head = trained(head, gold, outputs)
    rows = under(head, np.array([[0.9, 0.9], [0.9, 0.1], [0.1, 0.9]]))
    fields = acceptance.rule_of(head, 0.9).fields(rows)
    assert fields["accepted_labels"] == [("easy",), ("easy",), ()]
    assert fields["accepted"] == [False, True, False]
    outcome = acceptance.rule_of(head, 0.9).outcome(
        rows.replace(gold=np.array([[1, 0], [0, 0], [0, 1]]))
    )
    assert outcome["per_class"] == {"easy": {"accepted": 2, "precision": 0.5}}


def test_a_numbers_interval_covers_as_promised():
    errors = np.random.default_rng(0).normal(size=2000)
    head = trained(HeadSpec("h", "regression", False), errors, np.zeros(2000))
    ((low, high),) = acceptance.rule_of(head, 0.9).fields(under(head, np.zeros(1)))["interval"]
    assert -low == high == pytest.approx(scipy.stats.norm.ppf(0.955), abs=0.08)


def test_the_figures_of_the_earlier_release_still_accept():
    stored = {"rows": 50, "frontiers": [[[0.6, 0.8], [0.9, 0.93]]]}
    head = HeadSpec.from_json(ONE.to_json() | {"held_out": stored})
    rows = under(head, np.array([[0.95, 0.05, 0, 0], [0.7, 0.3, 0, 0]]))
    assert acceptance.rule_of(head, 0.9).fields(rows)["accepted"] == [True, False]
    assert "estimate" in head.calibration.standing


def test_drift_is_found_in_open_traffic_and_not_in_more_of_the_same(model):
    def warns(rows, none_share):
        _, outputs, cosines = drawn(rows, random, none_share=none_share)
        unfamiliar = under(model, outputs, cosines).unfamiliar
        return familiarity.has_drifted(model, int(unfamiliar.sum()), rows)

    random = np.random.default_rng(0)
    assert not any(warns(rows, 0) for rows in [25, 100, 10_000] * 20)
    assert all(warns(rows, 0.4) for rows in [200, 10_000] * 5)


def test_references_are_bounded_and_every_label_of_three_rows_has_one():
    random = np.random.default_rng(0)
    strata = np.r_[np.arange(8998) % 9, 9, 9, 9]
    vectors = np.eye(10)[strata] + random.normal(0, 0.05, (9001, 10))
    references = familiarity.references(vectors, strata)
    assert 450 < len(references) < 530
    assert set(references.argmax(axis=1)) == set(range(10))
    together, alone = (familiarity.nearest_cosines(v, references) for v in (vectors, vectors[:3]))
    assert alone == pytest.approx(together[:3], abs=1e-6)


def test_a_misread_text_that_is_a_fifth_of_the_traffic_breaks_no_promise(model):
    def traffic(rows):
        gold, outputs, cosines = drawn(rows, random)
        stock = random.random(rows) < 0.2
        gold[stock], outputs[stock], cosines[stock] = 1, [0.99, 0.004, 0.003, 0.003], 0.7
        copies = repeats(np.where(stock, -1, np.arange(rows)))
        return under(model, outputs, cosines, gold).replace(repeats=copies)

    random, failures = np.random.default_rng(0), 0
    new = traffic(5000)
    for _ in range(60):
        head = held_out.on_traffic(traffic(400), none_label=None).head
        rows = new.replace(head=head, values=recalibration.applied(head, new.raw))
        failures += (acceptance.rule_of(head, 0.9).outcome(rows)["precision"] or 1) < 0.9
    assert failures <= most_failures(60)
