"""What may be called clear, and what an interval may rest on, in seeded simulations."""

import csv
import datetime
import re

import numpy as np
import pytest
import scipy.stats

from spebert_tf import SpebertError
from spebert_tf.apps.summaries.api import summarize_table
from spebert_tf.apps.summaries.settings import SummarySettings
from spebert_tf.core.settings.groups import TableSettings
from spebert_tf.data.datasets import read_labelled
from spebert_tf.data.tables.table import memory_table
from spebert_tf.models.stored.seen import Seen
from spebert_tf.models.stored.spec import HeadSpec
from tests import toys
from tests.summaries.simulated import (
    NAMES,
    Model,
    holds,
    outputs_for,
    sampled,
    summary_of,
    trained_head,
)

HEAD = trained_head(skill=3)
FIVE = np.repeat(list("ABCDE"), 300)


@pytest.fixture
def random():
    return np.random.default_rng(0)


def world(random, share_of_a):
    """Each row has the label a with its own chance, and otherwise any other."""
    rows = len(share_of_a)
    gold = np.where(random.random(rows) < share_of_a, 0, random.integers(1, 4, rows))
    return Model(HEAD, outputs_for(gold, random, 3)), gold


def misread(model, rows):
    model.outputs[rows] = [0.01, 0.97, 0.01, 0.01]


def fill(path, gold, most=None):
    """Labels a drawn sample from the top."""
    with open(path, newline="", encoding="utf-8-sig") as file:
        header, *rows = csv.reader(file)
    for row in rows[:most]:
        row[2] = NAMES[gold[int(row[1])]]
    return str(toys.write_csv(path, [header, *rows]))


def test_a_model_that_errs_in_one_group_gives_leads_and_the_sample_seldom_confirms_them(
    random, tmp_path
):
    clear, left, covered, in_range = 0, 0, [], 0
    for turn in range(40):
        model, gold = world(random, np.full(1500, 0.2))
        misread(model, (FIVE == "A") & (gold == 0) & (random.random(1500) < 0.8))
        path = tmp_path / f"{turn}.csv"
        alone = summary_of(model, groups=FIVE, sample_file=str(path))
        assert alone.leads and not alone.changes
        in_range += holds(alone.groups[0].shares["a"], 0.2)
        checked = summary_of(model, groups=FIVE, labelled_file=fill(path, gold))
        clear += bool(checked.changes)
        left += ("a", "A") in [(lead.label, lead.contrast.name) for lead in checked.leads]
        covered += [holds(group.shares["a"], 0.2) for group in (checked.overall, *checked.groups)]
    assert left <= 6, "The sample that was offered must put the false lead to rest."
    assert clear <= 2 and np.mean(covered) >= 0.93 and in_range >= 36


def test_fifteen_points_between_groups_of_300_are_the_first_lead_and_the_sample_settles_it(
    random, tmp_path
):
    first = settled = 0
    for turn in range(20):
        model, gold = world(random, np.where(FIVE == "C", 0.35, 0.2))
        path = tmp_path / f"{turn}.csv"
        leads = summary_of(model, groups=FIVE, sample_file=str(path)).leads
        first += [(lead.label, lead.contrast.name) for lead in leads[:1]] == [("a", "C")]
        changes = summary_of(model, groups=FIVE, labelled_file=fill(path, gold)).changes
        settled += ("a", "C") in [(change.label, change.contrast.name) for change in changes]
    assert first >= 18 and settled >= 15


def test_a_sample_by_group_is_weighed_stopped_early_topped_up_and_never_taken_for_even(
    random, tmp_path
):
    groups = np.repeat(["big", "small"], [6000, 200])
    model, gold = world(random, np.where(groups == "small", 0.45, 0.2))
    first, more = tmp_path / "first.csv", tmp_path / "more.csv"
    summary_of(model, groups=groups, sample_file=str(first))
    early = summary_of(
        model,
        groups=groups,
        labelled_file=fill(first, gold, 150),
        sample_file=str(more),
        sample_rows=600,
    )
    assert early.overall.labelled == 150 and early.groups[1].labelled > 30
    whole = summary_of(model, labelled_file=fill(more, gold)).overall
    assert whole.labelled == 600 and whole.shares["a"].value == pytest.approx(
        np.mean(gold == 0), abs=0.02
    )
    with pytest.raises(SpebertError, match="give the same --by"):
        summary_of(model, labelled_file=str(more), sample_file=str(tmp_path / "third.csv"))
    with pytest.raises(SpebertError, match="no labelled random rows"):
        read_labelled(
            str(more),
            TableSettings(),
            question=HEAD.question,
            pair=False,
            text_columns=(),
            file_layout=None,
        )


def test_as_many_rows_of_each_group_are_weighed_by_the_groups_sizes(random):
    groups = np.repeat(["big", "small"], [3000, 200])
    model, gold = world(random, np.where(groups == "small", 0.9, 0.1))
    model.outputs[:] = 0.25
    labelled = {row: NAMES[gold[row]] for row in np.r_[:150, 3000:3150]}
    assert holds(summary_of(model, groups=groups, labelled=labelled).overall.shares["a"], 0.15)


def test_a_sample_that_was_picked_is_refused(random):
    model, gold = world(random, np.full(1000, 0.25))
    with pytest.raises(SpebertError, match="not a random sample"):
        summary_of(model, labelled={row: NAMES[gold[row]] for row in np.argsort(gold)[:300]})


def days(count, rows):
    dates = [datetime.date(2025, 3, 3) + datetime.timedelta(day) for day in range(count)]
    return np.repeat(list(map(str, dates)), rows), np.repeat([d.weekday() > 4 for d in dates], rows)


def test_weekends_are_set_against_weekdays(random):
    dates, is_weekend = days(28, 60)
    model, gold = world(random, np.where(is_weekend, 0.31, 0.2))
    alone = summary_of(model, groups=dates, by="group:day")
    assert re.search(
        "“a” may be higher on weekends .* than on weekdays", alone.tell(alone.leads[0])
    )
    checked = summary_of(model, groups=dates, by="group:day", labelled=sampled(gold, random, 1680))
    assert [(c.label, c.contrast.name) for c in checked.changes] == [("a", "weekends")]


def test_days_that_do_not_differ_are_seldom_called_clear(random):
    dates, clear = days(14, 30)[0], 0
    for _ in range(40):
        model, gold = world(random, np.full(420, 0.3))
        labelled = sampled(gold, random, 420)
        clear += bool(summary_of(model, groups=dates, by="group:day", labelled=labelled).changes)
    assert clear <= 2


def test_a_day_of_one_text_is_in_the_table_and_not_in_the_charts(random, tmp_path):
    dates = [*days(7, 200)[0], "2025-03-10"]
    model, _ = world(random, np.r_[np.full(1400, 0.25), 1])
    summary_of(model, groups=dates, by="group:day", report_file=str(tmp_path / "page.html"))
    page = (tmp_path / "page.html").read_text()
    assert ">100%<" not in page and "<details" not in page  # Print leaves out what is folded away.
    assert page.count("2025-03-10") == page.count("<td>2025-03-10</td>") == 1


def test_a_difference_between_groups_is_not_marked_on_their_time_lines(random, tmp_path):
    shops, dates = np.tile(["app", "web"], 1000), days(2, 1000)[0]
    model, _ = world(random, np.where(shops == "app", 0.5, 0.1))
    data = toys.write_csv(
        tmp_path / "in.csv", [("text", "shop", "day"), *zip(range(2000), shops, dates, strict=True)]
    )
    settings = SummarySettings(by="shop,day:day", text_column="text")
    summary = summarize_table(model, str(data), settings)
    assert (summary.leads[0].label, summary.leads[0].contrast.name) == ("a", "web")
    assert "a" not in {label for _, label in summary.marks()}


def test_the_intervals_hold_and_nothing_is_clear_whatever_the_skipped_rows_are(random):
    groups, covered = np.repeat(["north", "south"], 500), []
    for _ in range(30):
        model, gold = world(random, np.full(1000, 0.4))
        model.outputs[:] = 0.25
        labelled = sampled(gold, random, 300)
        labelled |= {row: "" for row in labelled if gold[row] == 0 and row < 500}
        summary = summary_of(model, groups=groups, labelled=labelled)
        covered += [holds(group.shares["a"], 0.4) for group in (summary.overall, *summary.groups)]
        assert summary.overall.skipped > 30 and "a" not in {c.label for c in summary.changes}
    assert np.mean(covered) >= 0.9  # Without the skipped rows, only the south's would hold.


def test_a_means_interval_holds_when_the_low_scores_are_skipped(random):
    gold = random.integers(1, 6, 1000).astype(float)
    model = Model(HeadSpec("h", "regression", False, score_range=(1, 5)), random.normal(3, 1, 1000))
    labelled = {row: gold[row] if gold[row] > 1 else "" for row in range(300)}
    assert holds(summary_of(model, labelled=labelled).overall.shares["mean"], 3)


def test_a_copy_of_the_file_with_a_few_labels_has_no_skipped_rows(random):
    model, gold = world(random, np.full(1000, 0.25))
    whole = summary_of(
        model, labelled=dict.fromkeys(range(1000), "") | sampled(gold, random)
    ).overall
    assert (whole.labelled, whole.skipped) == (200, 0)


@pytest.mark.parametrize("remembers", [True, False])
def test_a_model_that_learnt_the_sample_neither_narrows_nor_moves_an_interval(random, remembers):
    model, gold = world(random, np.full(2000, 0.4))
    labelled = sampled(gold, random)
    misread(model, (gold == 0) & (random.random(2000) < 0.2))
    model.outputs[list(labelled)] = np.eye(4)[gold[list(labelled)]]
    model.seen = Seen().adding(zip(map(str, labelled))) if remembers else Seen(is_whole=False)
    share = summary_of(model, labelled=labelled).overall.shares["a"]
    plain = scipy.stats.binomtest(list(labelled.values()).count("a"), 200)
    assert share == pytest.approx(
        (plain.statistic, *plain.proportion_ci(method="wilson")), abs=0.008
    )


def test_a_model_that_learnt_other_rows_of_the_file_still_helps(random):
    model, gold = world(random, np.full(2000, 0.4))
    model.seen = Seen().adding(zip(map(str, range(0, 2000, 5))))
    share = summary_of(
        model, labelled={row: NAMES[gold[row]] for row in range(200)}
    ).overall.shares["a"]
    assert share.high - share.low < 0.1  # The labels alone give 0.135.


def test_no_range_rests_on_the_start_of_a_text(random):
    model, gold = world(random, np.repeat([1, 0.2], [300, 700]))
    model.truncated[:300] = True
    misread(model, slice(300))
    alone, checked = summary_of(model), summary_of(model, labelled=sampled(gold, random))
    assert [each.to_json()["interval"] for each in (alone, checked)] == [
        "estimated range",
        "95% interval",
    ]
    for summary in (alone, checked):
        assert summary.overall.truncated == 300 and holds(summary.overall.shares["a"], 0.44)


def test_empty_cells_that_nobody_read_are_not_taken_for_no_label(random):
    head = HeadSpec("h", "sigmoid", False, ("a", "b"))
    model = Model(head, np.tile(np.array([0.9, 0.1], "f"), (100, 1)))
    labelled = {row: "" if row % 4 else "a" for row in range(41)}
    with pytest.raises(SpebertError, match=r"30 rows .* Write \[\]"):
        summary_of(model, labelled=labelled)
    assert summary_of(model, labelled=labelled | {1: "[]"}).overall.skipped == 29


def test_answers_that_were_pasted_in_again_narrow_no_interval(random):
    model, gold = world(random, np.full(1000, 0.4))
    rows = [(str(row), NAMES[gold[row]]) for row in range(100)]
    table = memory_table("file", ["text"], list(zip(map(str, range(1000)))))
    once, thrice = (
        summarize_table(
            model, table, SummarySettings(), labelled=memory_table("s", ["text", "label"], own)
        ).overall
        for own in (rows, rows * 3)
    )
    assert thrice == once and once.labelled == 100
