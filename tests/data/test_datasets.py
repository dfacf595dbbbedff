import collections
import logging

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spebert_tf import SpebertError
from spebert_tf.core.settings.groups import DataSettings
from spebert_tf.data import splits
from spebert_tf.data.datasets import load_dataset, read_problem
from spebert_tf.data.questions.label import Label, positive_class
from spebert_tf.data.questions.number import Number
from spebert_tf.data.tables.writing import row_writer
from tests import toys

HEADER = ("text", "label")
ROWS = [(f"text number {i}", "ab"[i >= 80]) for i in range(100)]  # Sorted by label.


@pytest.fixture
def load(tmp_path):
    def loader(train, dev=None, *, kind=Label, **settings):
        paths = {"train_file": toys.write_csv(tmp_path / "train.csv", train)}
        paths |= {"dev_file": toys.write_csv(tmp_path / "dev.csv", dev)} if dev else {}
        return load_dataset(DataSettings(**paths, **settings), kind=kind)

    return loader


def test_the_hold_out_is_stratified_seeded_and_apart(load):
    first, again, other = (load([HEADER, *ROWS], data_seed=seed) for seed in (0, 0, 1))
    dev = first.splits["dev"].examples
    assert collections.Counter(e.answer for e in dev) == {"a": 8, "b": 2}
    assert sorted(e.id for e in [*dev, *first.splits["train"].examples]) == list(range(1, 101))
    assert first.checksums == again.checksums != other.checksums


@given(
    st.lists(st.integers(0, 4), min_size=6, max_size=60), st.floats(0.05, 0.9), st.integers(0, 99)
)
def test_a_hold_out_never_takes_a_whole_class(classes, share, seed):
    kept, held = splits.hold_out(np.array(classes), share, seed)
    assert sorted([*kept, *held]) == list(range(len(classes)))
    assert {classes[row] for row in kept} == set(classes)


def test_folds_are_stratified():
    classes = np.repeat([0, 1], [80, 20])
    folds = splits.fold_of_each(classes, 10, 0)
    assert all(np.bincount(classes[folds == fold]).tolist() == [8, 2] for fold in range(10))


def test_skipped_rows_are_reported_by_line(load, caplog):
    caplog.set_level(logging.INFO, "spebert_tf")
    load([HEADER, *ROWS, ("no label", "")], [HEADER, ("new", "a"), ROWS[0]])
    assert "skipped 1 rows without a label, at line 102" in caplog.text
    assert "train: 100 rows, dev: 2 rows; 2 labels (rows: 'a' 80, 'b' 20)" in caplog.text


def test_columns_by_position_and_joined(load):
    rows = [
        ("title", "body", "verdict", "stars"),
        *((f"t{i}", text, label, 1) for i, (text, label) in enumerate(ROWS)),
    ]
    dataset = load(rows, text_column="Title,2", label_column="3", dev_share=0)
    assert dataset.splits["train"].examples[0][1:3] == (("t0 text number 0",), "a")


def test_the_score_range_is_inferred_from_training(load):
    rows = [("text_a", "text_b", "score"), *(("a", "b", score) for score in (-0.5, 3, 9.2))]
    assert load(rows, kind=Number, dev_share=0).question.score_range == (-1, 10)


@pytest.mark.parametrize(
    ("train", "dev", "settings", "message"),
    [
        (
            [HEADER, *ROWS],
            [HEADER, ("x", "a"), ("y", "c")],
            {},
            r"dev\.csv, line 3: training never sees the label 'c'",
        ),
        (
            [HEADER, *ROWS[:9]],
            None,
            {},
            r"train\.csv, line 2 and every other row have the label 'a'",
        ),
        (
            [HEADER, *((t, i) for i, (t, _) in enumerate(ROWS))],
            None,
            {},
            "100 labels in 100 rows.*line 2",
        ),
        (
            [("review", "comment", "label"), ("a", "b", "c")],
            None,
            {},
            "--text_column.*1 'review', 2 'comment', 3 'label'",
        ),
        ([HEADER, *ROWS], None, {"label_column": "lable"}, "Did you mean label"),
        ([HEADER], None, {}, "no row"),
        (
            [("s1", "s2", "score"), ("a", "b", 1), ("a", "b", 7)],
            None,
            {"kind": Number, "score_range": "0,5"},
            "line 3: the score 7.0 is outside 0 to 5",
        ),
        (
            [("s1", "s2", "score"), ("a", "b", 1), ("a", "b", "nan")],
            None,
            {"kind": Number},
            "line 3: the score 'nan' is not a number",
        ),
    ],
)
def test_faulty_data_is_refused_with_its_place(load, train, dev, settings, message):
    with pytest.raises(SpebertError, match=message):
        load(train, dev, **settings)


def test_formulas_stay_text_in_spreadsheets_and_exact_in_json(tmp_path):
    cells = ["=1+1", " @SUM(A1)", "-2+3", "+cmd", "-1", "-0.5", "a\tb\nc"]
    for name in ("out.tsv", "out.jsonl"):
        with row_writer(tmp_path / name, ["=head"]) as write:
            for cell in cells:
                write([cell])
    expected = ["'=1+1", "' @SUM(A1)", "'-2+3", "'+cmd", "-1", "-0.5", "a\tb\nc"]
    assert [row["'=head"] for row in toys.read_tsv(tmp_path / "out.tsv")] == expected
    assert (tmp_path / "out.jsonl").read_text().startswith('{"=head": "=1+1"}\n')


@pytest.mark.parametrize(
    ("last", "high"), [(("Summe", 21), 6), (("Sold", 22), 22), (("A fine old house, sold", 21), 21)]
)
def test_a_last_row_that_sums_the_others_is_no_example(last, high, tmp_path, caplog):
    rows = [("text", "score"), *((f"House number {n}", n) for n in range(1, 7)), last]
    rows[2] = ("", 2)  # It is skipped, but is in the sum.
    settings = DataSettings(train_file=toys.write_csv(tmp_path / "n.csv", rows), dev_share=0)
    _, data = read_problem(settings, problem_type="regression")
    assert data.question.score_range == (1, high)
    assert ("rows of totals, at line 8" in caplog.text) == (high == 6)


def test_a_total_of_stars_is_no_class(tmp_path):
    rows = [("text", "stars"), *((f"Review number {n}", 1 + n % 3) for n in range(30)), ("Sum", 60)]
    _, data = read_problem(DataSettings(train_file=toys.write_csv(tmp_path / "s.csv", rows)))
    assert data.question.labels == ("1", "2", "3")


def test_a_total_row_is_skipped_and_a_stray_label_is_pointed_out(tmp_path, caplog):
    pairs = [("sentence1", "sentence2", "score"), ("a", "b", 1), ("c", "d", 4), ("Total", "", 5)]
    settings = DataSettings(train_file=toys.write_csv(tmp_path / "p.csv", pairs), dev_share=0)
    assert load_dataset(settings, kind=Number).question.score_range == (1, 4)
    assert "skipped 1 rows of totals, at line 4" in caplog.text
    rows = [("text", "label"), *toys.demo_rows("dev"), ("Fine", "positve")]
    load_dataset(DataSettings(train_file=toys.write_csv(tmp_path / "l.csv", rows)), kind=Label)
    assert "perhaps mistyped: 'positve' (line 62)" in caplog.text


@pytest.mark.parametrize(
    ("labels", "positive"),
    [
        (("0", "1"), "1"),
        (("Positive", "negative"), "Positive"),
        (("hate", "not hate"), "hate"),
        (("no", "yes"), "yes"),
    ],
)
def test_the_positive_class(labels, positive):
    assert labels[positive_class(labels)] == positive
