import subprocess
import sys

import numpy as np
import pytest
import sklearn.metrics
from hypothesis import given
from hypothesis import strategies as st

from spebert_tf.apps.reports import charts, sections
from spebert_tf.apps.reports.report import Report
from spebert_tf.apps.reports.verdict import verdict
from spebert_tf.core.errors import shortened
from spebert_tf.models.outputs import Outputs
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.trust.assessment import Assessment


def assessed(right, *, rows=400, labels=3, text="a text"):
    random = np.random.default_rng(0)
    gold = np.arange(rows) % labels
    given = np.where(random.random(rows) < right, gold, random.integers(labels, size=rows))
    head = HeadSpec("h", "softmax", False, tuple(f"label {i}" for i in range(labels)))
    outputs = 0.9 * np.eye(labels)[given] + 0.1 / labels
    numbers = np.arange(1, rows + 1)
    return Assessment(
        "the dev rows",
        "accuracy",
        [(text,)] * rows,
        Outputs.of(head, outputs, ids=numbers, gold=gold),
    )


@pytest.mark.parametrize(
    ("right", "rows", "more_rows_pay", "title", "command"),
    [
        (0.9, 400, True, "works well", "spebert calibrate"),
        (0.55, 400, True, "many errors", "spebert label UNLABELLED_FILE"),
        (0.55, 400, False, "many errors", "spebert label --model_dir"),
        (0.8, 24, False, "too few rows", "spebert label UNLABELLED_FILE"),
        (0.0, 400, False, "not ready", "spebert label UNLABELLED_FILE"),
    ],
)
def test_the_verdict_and_the_next_step_follow_the_scores(
    right, rows, more_rows_pay, title, command
):
    said = verdict(assessed(right, rows=rows), more_rows_pay=more_rows_pay, suspects=9, conflicts=0)
    assert title in said.title
    assert said.step.command.startswith(command)


def test_a_middling_frozen_model_is_told_to_fine_tune():
    said = verdict(assessed(0.55), more_rows_pay=True, suspects=0, conflicts=0, frozen=True)
    assert "without --fine_tune=false" in said.step.text


def test_the_confusion_matrix_is_scikit_learns():
    few = assessed(0.7)
    expected = sklearn.metrics.confusion_matrix(few.rows.gold, few.rows.predicted)
    assert sections.count_matrix(few).counts == expected.tolist()


def test_a_matrix_of_many_labels_loses_no_row_of_those_it_shows():
    columns, counts = sections.count_matrix(assessed(0.5, labels=40))
    assert (len(counts), columns[-1]) == (16, "(all others)")
    assert [sum(row) for row in counts] == [10] * 16


def test_the_report_opens_with_its_verdict_and_cuts_texts_between_words(tmp_path):
    Report("cards", [assessed(0.9, text="extraordinarily " * 60)]).write(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert page.index("works well") < page.index("Next step") < page.index("Confusion matrix")
    assert page.count("…") == page.count("extraordinarily …") > 0


def test_a_text_without_spaces_is_cut_at_the_limit():
    assert shortened("很" * 30, 10) == "很" * 10 + " …"
    assert shortened("one two three", 7) == "one two …"


@given(st.floats(-1e9, 1e9), st.one_of(st.just(0), st.floats(1e-6, 1e9)))
def test_a_few_ticks_enclose_any_range(low, span):
    ticks = charts.ticks(round(low, 6), round(low, 6) + span)
    slack = 1e-5 * (ticks[1] - ticks[0])
    assert 2 <= len(ticks) <= 9
    assert ticks[0] - slack <= round(low, 6) <= round(low, 6) + span <= ticks[-1] + slack


def test_the_report_needs_no_matplotlib():
    code = (
        "import sys; sys.modules['matplotlib'] = None\n"
        "from spebert_tf.apps.reports.charts import Chart\n"
        "import spebert_tf.apps.reports.report\n"
        "print(Chart('x', 'y', [(0, 0), (1, 10)]).drawing()['y_ticks'][-1][1])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "10\n"
