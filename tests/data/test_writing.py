import datetime

import openpyxl
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spebert_tf import SpebertError
from spebert_tf.core.settings.groups import TableSettings
from spebert_tf.data.opening import open_table
from spebert_tf.data.tables import writing
from spebert_tf.data.tables.rows import cell_text
from spebert_tf.data.tables.writing import row_writer

TEXTS = ["=1+1", "@bob hi", "007", " a\tb\nc", "\x1b[31mred", "#N/A", "_x000B_", "-1"]


def write(path, columns, rows):
    with row_writer(path, columns) as write_row:
        for row in rows:
            write_row(row)


@pytest.mark.parametrize("ending", ["xlsx", "parquet", "jsonl"])
def test_typed_outputs_change_no_text(ending, tmp_path, caplog):
    rows = [[text, i / 4] for i, text in enumerate(TEXTS)]
    write(tmp_path / f"out.{ending}", ["text", "score"], rows)
    table = open_table(str(tmp_path / f"out.{ending}"), TableSettings())
    assert [row.values for row in table.rows()] == rows
    assert not caplog.text
    if ending == "xlsx":
        assert {c.data_type for c in openpyxl.load_workbook(table.name).active["A"]} == {"s"}


def test_standard_output_steers_no_terminal_and_counts_its_changes(capsys, caplog):
    write(None, ["text"], [[text] for text in [*TEXTS, "\x9b2J"]])
    assert capsys.readouterr().out.endswith("\\u001b[31mred\n#N/A\n_x000B_\n-1\n\\u009b2J\n")
    assert "apostrophe before 2 cells" in caplog.text
    assert "control characters of 2 cells" in caplog.text


def test_a_parquet_column_has_the_type_of_all_its_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_ROWS_AT_ONCE", 2)
    rows = [[1, None, 1, ()], [2, None, 2, ()], [2.5, True, "x", ("a", "b")]]
    write(tmp_path / "out.parquet", list("abcd"), rows)
    assert pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pydict() == {
        "a": [1, 2, 2.5],
        "b": [None, None, True],
        "c": ["1", "2", "x"],
        "d": [[], [], ["a", "b"]],
    }


def test_a_text_that_xlsx_would_cut_is_refused(tmp_path):
    with pytest.raises(SpebertError, match="32,767 characters"):
        write(tmp_path / "out.xlsx", ["text"], [["x" * 40_000]])
    assert not list(tmp_path.iterdir())


_PIECES = [
    *TEXTS,
    *"'\"\n\t ,;|=+-@\\é中😀\x85\u2028\x0b\xa0＝",
    "word",
    "NA",
    "1.10",
    "[]",
    "sep=;",
]
_AWKWARD = st.lists(st.sampled_from(_PIECES), max_size=4).map("".join)


@pytest.mark.parametrize("ending", ["csv", "tsv", "xlsx", "jsonl", "parquet"])
@settings(derandomize=True, max_examples=30, deadline=None)
@given(
    texts=st.lists(st.tuples(_AWKWARD, _AWKWARD), min_size=1, max_size=8),
    names=st.sampled_from([("row", "text", "prediction"), ("column_1", "column_2", "column_3")]),
)
def test_what_we_write_is_read_back_as_the_same_rows(ending, texts, names, tmp_path_factory):
    rows = [[str(number), *own] for number, own in enumerate(texts, 1)]
    write(path := tmp_path_factory.getbasetemp() / f"back.{ending}", names, rows)
    table = open_table(str(path), TableSettings(), plain_text=True)
    assert table.columns == names
    assert [list(map(cell_text, row.values)) for row in table.rows()] == rows


@pytest.mark.parametrize("at_once", [1, 9])
@pytest.mark.parametrize(
    "cells",
    [
        [datetime.datetime(2025, 3, 4), 45721],
        [datetime.date(2025, 3, 4), 45721, None],
        [datetime.date(2025, 3, 4), datetime.datetime(2025, 3, 4, 10, 30)],
        [datetime.datetime(2025, 3, 4, 9), datetime.datetime(2025, 3, 4, 9, tzinfo=datetime.UTC)],
        [datetime.time(9, 30), 7],
        [datetime.timedelta(hours=30), 7],
        [0.5, True],
        [0.5, 2**53 + 1],
    ],
)
def test_a_mixed_parquet_column_keeps_every_value(cells, at_once, tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_ROWS_AT_ONCE", at_once)
    write(tmp_path / "out.parquet", ["when"], [[cell] for cell in cells])
    rows = open_table(str(tmp_path / "out.parquet"), TableSettings()).rows()
    assert [cell_text(row.values[0]) for row in rows] == list(map(cell_text, cells))
