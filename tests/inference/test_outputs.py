"""What `predict` and `search` write. The models are stored ONNX exports, so no test trains."""

import csv
import io
import json
import sys

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import spebert_tf
from spebert_tf.cli.main import run
from spebert_tf.core.settings.groups import TableSettings
from spebert_tf.data.opening import open_table
from spebert_tf.data.questions.spelling import is_blank
from spebert_tf.data.tables.rows import cell_text
from spebert_tf.inference.answers import Answers
from spebert_tf.inference.prediction_file import write_predictions
from spebert_tf.models.outputs import Outputs
from spebert_tf.models.stored.spec import HeadSpec
from tests import toys

MODEL = toys.ROOT / "tests" / "fixtures" / "v2" / "onnx"
BLANKS = ["", "  ", "<p></p>", '<div class="a b"><br /></div>', "&nbsp;", "\u200b", "-", "..."]
ENDINGS = ["csv", "tsv", "jsonl", "xlsx", "parquet"]


def read(path):
    table = open_table(str(path), TableSettings(header_row=1))
    return [dict(zip(table.columns, map(cell_text, r.values), strict=True)) for r in table.rows()]


def answers(head, outputs, blank=()):
    rows = np.arange(len(outputs))
    return Answers.of(Outputs.of(head, np.array(outputs), blank=np.isin(rows, blank)))


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_blank_text_keeps_its_row_and_gets_no_prediction(ending, tmp_path, caplog):
    source = toys.write_csv(tmp_path / "in.csv", [("id", "text"), *enumerate([*BLANKS, "warm"])])
    output = tmp_path / f"out.{ending}"
    flags = [f"--model_dir={MODEL}", f"--input_file={source}", f"--output_file={output}"]
    assert run(["predict", *flags]) == 0
    *blanks, last = read(output)
    assert [row["prediction"] + row["p_positive"] for row in blanks] == [""] * len(BLANKS)
    (expected,) = spebert_tf.load(MODEL).predict("warm")
    assert (last["row"], last["prediction"]) == ("9", expected.label)
    assert float(last["p_positive"]) == pytest.approx(expected.probabilities["positive"], abs=2e-6)
    assert "8 of 9 rows have a blank text" in caplog.text


@pytest.mark.parametrize("ending", ENDINGS)
def test_rows_that_are_no_data_keep_their_numbers_and_get_no_prediction(ending, tmp_path):
    rows = [("text", "n"), ("@bob a fine film", 2), ("text", "n"), ("=dull", 3), ("Total", 5)]
    source, output = toys.write_csv(tmp_path / "in.csv", rows), tmp_path / f"out.{ending}"
    run(["predict", f"--model_dir={MODEL}", f"--input_file={source}", f"--output_file={output}"])
    assert [(r["row"], r["text"], bool(r["prediction"])) for r in read(output)] == [
        (str(number), text, number in (1, 3)) for number, (text, _) in enumerate(rows[1:], 1)
    ]


def test_a_blank_text_has_no_label_and_is_unreadable():
    found = spebert_tf.load(MODEL).predict(BLANKS)
    assert {(p.label, p.blank, p.unreadable) for p in found} == {(None, True, True)}


@pytest.mark.parametrize("text", ["<p>Fine</p>", ":)", "?", "0", "NA", "<please call me>", "<3"])
def test_a_short_text_is_not_blank(text):
    assert not is_blank(text)


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_column_for_each_label_comes_back_in_the_files_order(ending, tmp_path):
    layout = {"label_names": ["tone", "bill"]}
    head = HeadSpec("h", "sigmoid", False, ("bill", "tone"), file_layout=layout)
    chunk = [["x", "y", "z"]], answers(head, [[0.9, 0.2], [0.1, 0.2], [0.9, 0.9]], blank=[2])
    write_predictions(
        tmp_path / f"o.{ending}",
        [(head, ())],
        ["bill"],
        [(chunk[0], chunk[1:])],
        label_columns=True,
    )
    rows = read(tmp_path / f"o.{ending}")
    assert list(rows[0]) == ["row", "input_bill", "prediction", "tone", "bill", "p_bill", "p_tone"]
    assert [(row["tone"], row["bill"]) for row in rows] == [("0", "1"), ("0", "0"), ("", "")]


def test_label_sets_and_small_numbers_keep_their_form(tmp_path):
    head = HeadSpec("h", "sigmoid", False, ("a", "b"))
    tags = answers(head, [[0.9, 0.8]]).adding(accepted=[True])
    for name in ("tags.tsv", "tags.jsonl"):
        write_predictions(tmp_path / name, [(head, ["accepted"])], (), [((), [tags])])
    assert toys.read_tsv(tmp_path / "tags.tsv")[0]["prediction"] == "a|b"
    row = json.loads((tmp_path / "tags.jsonl").read_text())
    assert row["prediction"] == ["a", "b"] and row["accepted"] is True
    head = HeadSpec("h", "regression", False)
    small = answers(head, [1.23456789e-9, 3], blank=[1]).adding(interval=[(0.0, 2.5e-9), (2, 4)])
    write_predictions(tmp_path / "small.jsonl", [(head, ["low", "high"])], (), [((), [small])])
    assert list(map(json.loads, (tmp_path / "small.jsonl").read_text().splitlines())) == [
        {"row": 1, "prediction": 1.23457e-9, "low": 0, "high": 2.5e-9},
        {"row": 2, "prediction": None, "low": None, "high": None},
    ]


@given(st.lists(st.floats(0, 1, width=32), min_size=1, max_size=5))
def test_probabilities_are_written_to_six_decimals(tmp_path_factory, chances):
    head = HeadSpec("h", "softmax", False, ("100%", "b"))
    outputs = np.float32([[chance, 1 - chance] for chance in chances])
    path = tmp_path_factory.getbasetemp() / "chances.csv"
    write_predictions(path, [(head, ())], (), [((), [answers(head, outputs)])] * 2)
    rows = list(csv.DictReader(path.read_text().splitlines()))
    assert [int(row["row"]) for row in rows] == list(range(1, 2 * len(chances) + 1))
    assert [float(row["p_100%"]) for row in rows] == pytest.approx(chances * 2, abs=5.1e-7)
    assert max(len(row["p_b"]) for row in rows) <= 8


@pytest.mark.parametrize(
    ("number_format", "value", "shown"),
    [
        ("000000", 123, "000123"),
        ("000", 12345, "12345"),
        ("00000\\-0000", 21340001, "02134-0001"),
        ('"INV-"0000', 7, "INV-0007"),
        ("0.00", 3, 3),
        ("#,##0", 1234, 1234),
        ("0", 5, 5),
    ],
)
def test_an_xlsx_id_comes_back_as_it_was_shown(number_format, value, shown, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["id", "text"])
    book.active.append([value, "The room was warm."])
    book.active["A2"].number_format = number_format
    book.save(tmp_path / "in.xlsx")
    files = [f"--input_file={tmp_path / 'in.xlsx'}", f"--output_file={tmp_path / 'out.xlsx'}"]
    assert run(["predict", f"--model_dir={MODEL}", *files]) == 0
    assert openpyxl.load_workbook(tmp_path / "out.xlsx").active["B2"].value == shown


@pytest.mark.parametrize(("ending", "rows"), [("xlsx", 1), ("xlsx", 300), ("parquet", 300)])
def test_a_full_disk_gives_one_line(ending, rows, tmp_path):
    source = toys.write_csv(tmp_path / "in.csv", [["text"], *[["The room was warm."]] * rows])
    limit = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (3000, 3000))"
    files = [f"--input_file={source}", f"--output_file={tmp_path / 'out'}.{ending}"]
    done = toys.spebert("predict", f"--model_dir={MODEL}", *files, prelude=limit)
    assert done.returncode == 2
    assert done.stderr.splitlines()[-1].startswith("error: Cannot write"), done.stderr
    assert "Traceback" not in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["in.csv"]


def test_search_takes_queries_from_arguments_a_file_or_a_pipe(tmp_path, capsys, monkeypatch):
    queries = ["the room was warm", "it never worked"]
    corpus = toys.write_csv(tmp_path / "c.csv", [["text"], ["<p></p>"], *zip(queries[::-1])])
    file = toys.write_csv(tmp_path / "q.csv", [("id", "asked"), *enumerate([*queries, ""])])
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\n".join(queries).encode())))
    for given_as in (queries, [f"--query_file={file}", "--query_column=asked"], []):
        assert run(["search", f"--model_dir={MODEL}", f"--corpus_file={corpus}", *given_as]) == 0
        hits = list(csv.DictReader(capsys.readouterr().out.splitlines(), delimiter="\t"))
        assert [(hit["query"], hit["row"]) for hit in hits] == [
            (queries[0], "3"), (queries[0], "2"), (queries[1], "2"), (queries[1], "3"),
        ]  # fmt: skip
