import itertools

import hypothesis
import numpy as np
import pytest
import scipy.stats
from hypothesis import strategies as st

from spebert_tf.apps.labelling import progress
from spebert_tf.apps.labelling.project import RandomOrder
from spebert_tf.apps.reports.verdict import verdict
from spebert_tf.learning.selection import choose_rows
from spebert_tf.models.outputs import Outputs
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.trust.assessment import Assessment
from spebert_tf.trust.suspects import find_suspects
from tests.labelling.test_clustering import blobs


@pytest.mark.parametrize(("truth", "rows"), [(0.6, 10), (0.8, 80), (0.97, 40)])
def test_the_interval_covers_even_if_people_skip_the_rows_that_the_model_gets_wrong(truth, rows):
    random, missed = np.random.default_rng(0), 0
    for _ in range(300):
        right = random.random(rows) < truth
        skipped = ~right & (random.random(rows) < 0.4)
        found = progress.accuracy(right, int(skipped.sum()))
        missed += bool(found) and not found["low"] <= truth <= found["high"]
    assert missed <= 15


def stages(random, truth, checks):
    """After each spot check of three even classes, by a model that improves towards `truth`."""
    gold, luck, stage = random.integers(3, size=checks), random.random(checks), "unclear"
    for rows in range(5, checks + 1):
        luck = np.where(random.random(checks) < 0.03, random.random(checks), luck)  # A refit.
        guesses = np.where(luck < truth - 0.3 / np.sqrt(rows), gold, (gold + 1) % 3)[:rows]
        answers, sample = ([(label,) for label in own] for own in (guesses, gold[:rows]))
        found = progress.accuracy(progress.are_right(answers, sample), 0)
        stage = progress.stage(answers, sample, found, before=stage)
        yield stage, gold[:rows], guesses


@pytest.mark.parametrize(("truth", "last"), [(0.35, "unclear"), (0.65, "errs"), (0.96, "good")])
def test_the_advice_is_steady_and_the_report_agrees_with_it(truth, last):
    head, taken_back = HeadSpec("train", "softmax", False, ("a", "b", "c")), 0
    for seed in range(3):
        seen = stages(np.random.default_rng(seed), truth, 220)
        changes = [next(own) for _, own in itertools.groupby(seen, key=lambda each: each[0])]
        assert changes[-1][0] == last
        taken_back += sum(stage == "good" for stage, _, _ in changes[:-1])
        for stage, gold, guesses in changes:
            rows = Outputs.of(head, np.eye(3)[guesses], gold=gold)
            assessed = Assessment("", "accuracy", [("",)] * len(gold), rows, watched=True)
            tone, title, *_ = verdict(assessed, more_rows_pay=True, suspects=0, conflicts=0)
            assert stage == "better" or (tone == "good") == (stage == "good")
            assert stage == "unclear" or "not ready" not in title
    assert taken_back <= (last == "good")


def test_every_row_is_as_likely_to_be_in_the_sample_as_any_other():
    keys, rows_of = list(map(str, range(41))), [[n] for n in range(40)] + [list(range(40, 50))]
    drawn = [row for seed in range(400) for row in RandomOrder(keys, rows_of, seed).rows[:5]]
    assert scipy.stats.chisquare(np.bincount(drawn, minlength=50)).pvalue > 0.01


@hypothesis.given(st.lists(st.integers(1, 4), min_size=1, max_size=40), st.sets(st.integers(0, 39)))
def test_the_sample_takes_labelled_texts_in_turn_and_at_most_a_fifth(copies, labelled):
    ends = np.cumsum(copies)
    rows_of = [list(range(end - count, end)) for end, count in zip(ends, copies, strict=True)]
    order = RandomOrder(list(map(str, range(len(copies)))), rows_of, 0)
    size = order.sample_size([], labelled)
    sample = set(order.texts[:size])
    assert sample <= labelled and len(sample) <= len(copies) // 5
    assert order.texts[size] not in labelled or len(sample) == len(copies) // 5


def test_choices_spread_over_the_unlabelled_groups_that_the_model_is_unsure_of():
    vectors, group = blobs([40, 30, 20, 10, 1])
    margins = np.where(group == 1, 0.99, 0.1)
    chosen = choose_rows(vectors, margins, vectors[group == 0][:5], 2)
    assert group[chosen].tolist() == [2, 3]
    assert sorted(choose_rows(vectors[:3], margins[:3], vectors[:0], 9)) == [0, 1, 2]


def suspects_of(kind, gold, outputs):
    head, rows = HeadSpec("train", kind, False, ("common", "rare")), np.arange(len(gold))
    found = find_suspects(
        Assessment("", "", [("",)] * len(rows), Outputs.of(head, outputs, ids=rows, gold=gold))
    )
    return [(suspect.row, suspect.suggested) for suspect in found]


def test_neither_a_close_call_nor_being_rare_makes_a_label_suspect():
    gold = np.array([1] * 5 + [0] * 95)
    # The rare rows lose, though each is several times likelier to be rare than other rows are.
    rare = np.array([0.001, 0.15, 0.15, 0.2, 0.3, 0.95, 0.6, *[0.02] * 93])
    assert suspects_of("softmax", gold, np.c_[1 - rare, rare]) == [(0, "common"), (5, "rare")]
    as_sets = suspects_of("sigmoid", np.c_[np.ones(100), gold], np.c_[np.full(100, 0.9), rare])
    assert as_sets == [(0, "common"), (5, "common|rare")]
