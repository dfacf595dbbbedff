"""What labelling tools, trackers and spreadsheets save, with the rows in it that are no data."""

import csv
import gzip
import json
import random
import tracemalloc
import zipfile

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from spebert_tf import SpebertError
from spebert_tf.cli import flags
from spebert_tf.core.settings.groups import DataSettings, TableSettings
from spebert_tf.data.columns.finding import Schema
from spebert_tf.data.columns.layout import FileLayout
from spebert_tf.data.datasets import read_problem
from spebert_tf.data.opening import check_apart, open_table
from spebert_tf.data.questions.base import Question
from spebert_tf.data.reading import read_split
from spebert_tf.data.tables import limits
from tests.data.test_awkward_files import cells
from tests.data.test_exports import ROWS, TEXTS, predicted, trained
from tests.data.test_table import delimited, saved

LINES = ["\tat a.b(C.java:{})", "x; y; {}", "| a | {} |", "one, two {}", 'say "{}"', "text\t{}", ""]


def json_lines(folder, rows):
    return saved(folder, "t.jsonl", "".join(json.dumps(row) + "\n" for row in rows))


@pytest.mark.parametrize("line", LINES)
@pytest.mark.parametrize("delimiter", ",;\t")
def test_cells_of_many_lines_are_read_as_a_standard_reader_reads_them(line, delimiter, tmp_path):
    draw = random.Random(line + delimiter)
    body = ("\n".join(map(line.format, range(draw.choice([30, 250])))) for _ in range(24))
    rows = [[f"Bug {i}\n{own}\nend", "ab"[i % 2]] for i, own in enumerate(body)]
    how = {"delimiter": delimiter, "lineterminator": draw.choice(["\n", "\r\n"])}
    layout = FileLayout(format="csv", delimiter=",", width=2, header=True, text_positions=[[0]])
    for top, header in [("", ("text", "label")), ("", ("Bericht", "Art")), ("Bugs\n\n", None)]:
        content = top + delimited(rows, header or ("text", "label"), **how)
        assert cells(saved(tmp_path, "t.csv", content), layout=None if top else layout) == rows
    alone = [row[:1] for row in rows]
    assert cells(saved(tmp_path, "t.csv", delimited(alone, ["text"], **how))) == alone


def test_a_standard_file_needs_no_flag_though_its_lines_look_like_rows(tmp_path):
    rows = [[f"first {i}, a\nsecond {i}", "ab"[i % 2]] for i in range(9)]
    assert cells(saved(tmp_path, "t.csv", delimited(rows))) == rows
    rows = [[f"first\tand\nsecond {i}", str(i % 2)] for i in range(9)]
    assert cells(saved(tmp_path, "t.tsv", delimited(rows, delimiter="\t"))) == rows
    with pytest.raises(SpebertError, match="--quoting"):
        cells(saved(tmp_path, "t.tsv", 'text\tlabel\n"open\t0\nmiddle\t1\nclose"\t0\nend\t1\n'))


@pytest.mark.parametrize("as_csv", [False, True])
def test_only_what_prodigys_user_accepted_is_learnt(as_csv, tmp_path):
    rows = [(*row, "accept") for row in ROWS]
    rows += [("Wrong", "positive", "reject"), ("Odd", "negative", "ignore")]
    names = ("text", "label", "answer")
    path = json_lines(tmp_path, (dict(zip(names, row, strict=True)) for row in rows))
    path = saved(tmp_path, "t.csv", delimited(rows, names)) if as_csv else path
    assert trained(path) == ROWS
    assert predicted(path) == [*TEXTS, "Wrong", "Odd"]


def test_rejecting_prodigys_only_label_gives_the_other_class(tmp_path):
    answers = ["accept", "reject", "ignore"] * 20
    rows = [{"text": t, "label": "SPAM", "answer": a} for t, a in zip(TEXTS, answers, strict=True)]
    path = json_lines(tmp_path, rows)
    assert [row[1] for row in trained(path)] == ["SPAM", "not SPAM"] * 20
    assert [row[1] for row in trained(path, label_column="answer")] == ["accept", "reject"] * 20
    alone = saved(
        tmp_path, "t.csv", delimited(zip(TEXTS, answers, strict=True), ("text", "answer"))
    )
    assert [row[1] for row in trained(alone)] == answers


def test_prodigys_choices_are_its_labels(tmp_path):
    def row(text, chosen, answer="accept"):
        return {"text": text, "options": [{"id": "a"}], "accept": chosen, "answer": answer}

    rows = [*(row(text, [label]) for text, label in ROWS), row("Odd", [], "ignore")]
    assert trained(json_lines(tmp_path, rows)) == ROWS
    more = [row("Both", ["negative", "positive"]), row("Neither", [])]
    assert trained(json_lines(tmp_path, rows + more))[-2:] == [
        ("Both", ("negative", "positive")),
        ("Neither", ()),
    ]


def annotation(*choices, name="mood", **more):
    return {"result": [{"from_name": name, "value": {"choices": list(choices)}}], **more}


def task(text, *annotations):
    data = {"text": text, "label": "old"}
    return {"id": 1, "data": data, "annotations": annotations, "predictions": [annotation("x")]}


@pytest.mark.parametrize("name", ["mood", "label"])
def test_label_studios_tasks_give_what_most_people_said(name, tmp_path):
    good, bad = annotation("positive", name=name), annotation("negative", name=name)
    tasks = [task(text, annotation(label, name=name)) for text, label in ROWS]
    tasks += [task("Unread"), task("Skipped", good | {"was_cancelled": True})]
    tasks += [task("Tie", good, bad), task("Most", good, bad, bad)]
    tasks += [task("Truth", bad, bad, good | {"ground_truth": True})]
    expected = [*ROWS, ("Most", "negative"), ("Truth", "positive")]
    assert trained(saved(tmp_path, "t.json", json.dumps(tasks))) == expected
    assert predicted(json_lines(tmp_path, tasks))[:61] == [*TEXTS, "Unread"]
    tasks.append(task("Both", annotation("positive", "negative", name=name)))
    sets = [(text, (label,)) for text, label in expected]
    assert trained(json_lines(tmp_path, tasks)) == [*sets, ("Both", ("negative", "positive"))]


def test_label_studios_second_question_needs_the_flag(tmp_path):
    tasks = [task(text, annotation(label), annotation("a", name="team")) for text, label in ROWS]
    with pytest.raises(SpebertError, match=r"(?s)--label_column.*'mood'.*'team'"):
        trained(json_lines(tmp_path, tasks))
    assert trained(tmp_path / "t.jsonl", label_column="mood") == ROWS


@pytest.mark.parametrize("unread", [5, 140])
def test_doccanos_empty_lists_are_unlabelled(unread, tmp_path):
    rows = [(text, [label]) for text, label in ROWS] + [(f"Unread {i}", []) for i in range(unread)]
    rows = [{"id": i, "text": t, "label": own, "Comments": []} for i, (t, own) in enumerate(rows)]
    assert trained(json_lines(tmp_path, rows)) == ROWS
    rows[0]["label"] = ["negative", "positive"]
    assert trained(json_lines(tmp_path, rows))[1:] == [(text, (own,)) for text, own in ROWS[1:]]


@pytest.mark.parametrize(("name", "more"), [("cats", {"Comments": []}), ("label", {})])
def test_doccanos_other_json_forms_are_known_too(name, more, tmp_path):
    rows = [(text, [label]) for text, label in ROWS] + [(f"Unread {i}", []) for i in range(20)]
    rows = [{"id": i, "text": text, name: own, **more} for i, (text, own) in enumerate(rows)]
    assert trained(json_lines(tmp_path, rows)) == ROWS


@pytest.mark.parametrize(
    ("both", "others"),
    [
        ("negative#positive", ("id", "Comments")),
        ('{"choices": ["negative", "positive"]}', ("annotation_id", "lead_time")),
    ],
    ids=["doccano", "Label Studio"],
)
def test_a_blank_in_a_tools_csv_is_unlabelled_among_several_labels(both, others, tmp_path):
    rows = [*ROWS, *((f"Both of them {i}", both) for i in range(15))]
    rows += [(f"Nobody has read {i}", "") for i in range(140)]
    rows = [(*row, i, "") for i, row in enumerate(rows)]
    read = trained(saved(tmp_path, "t.csv", delimited(rows, ("text", "label", *others))))
    expected = [(label,) for _, label in ROWS] + [("negative", "positive")] * 15
    assert [labels for _, labels in read] == expected


def test_a_file_of_mostly_empty_lists_asks_what_they_mean(tmp_path):
    rows = [(text, [label]) for text, label in ROWS] + [(f"Unread {i}", []) for i in range(140)]
    path = json_lines(tmp_path, ({"text": text, "label": own} for text, own in rows))
    with pytest.raises(SpebertError, match=r"--missing_values=\[\].*--problem_type=multi_label"):
        trained(path)
    assert len(trained(path, missing_values="[]")) == 60
    _, data = read_problem(DataSettings(train_file=path), problem_type="multi_label", language="en")
    assert len(data.splits["train"].examples) == 200


def test_the_page_reads_an_empty_list_as_none_of_these(tmp_path):
    path = saved(tmp_path, "t.csv", delimited(zip(TEXTS, ["a|b", "a", "[]", ""] * 15, strict=True)))
    schema = Schema(False, Question, answer_optional=True, partly_labelled=True)
    examples = read_split(str(path), TableSettings(), schema).examples
    assert [example.answer for example in examples[:4]] == [("a", "b"), ("a",), (), None]


@pytest.mark.parametrize(
    "last",
    [
        [("Total", "", "")],
        [("", "Total: 60 responses", "")],
        [("Gesamt", "60", "")],
        [("", "All teams", "180")],
        [("", "Grand Total", "180"), ("", "Average", "3.0")],
    ],
)
def test_a_repeated_header_and_totals_keep_their_place_and_are_no_texts(last, tmp_path, caplog):
    rows, header = [("web", text, i % 5 + 1) for i, text in enumerate(TEXTS)], ("by", "text", "n")
    path = saved(tmp_path, "t.csv", delimited([*rows[:9], header, *rows[9:], *last], header))
    assert predicted(path) == [*TEXTS[:9], "", *TEXTS[9:], *[""] * len(last)]
    assert caplog.text.count("skipped 1 rows that repeat the header, at line 11") == 1
    assert "rows of totals, at line 63" in caplog.text
    assert [r.values[1] for r in open_table(str(path), TableSettings()).data().rows()] == TEXTS


@pytest.mark.parametrize("last", [("Total disaster", 1), ("Total", 1), ("Average", 3), ("Ok", 9)])
def test_a_short_last_text_is_no_total(last, tmp_path):
    rows = [*((text, i % 5 + 1) for i, text in enumerate(TEXTS)), last]
    assert predicted(saved(tmp_path, "t.csv", delimited(rows)))[-1] == last[0]


def sheet_of(rows):
    book = openpyxl.Workbook()
    for row in [("text", "label"), *rows]:
        book.active.append(row)
    return book, book.active


def test_a_filtered_sheets_hidden_rows_are_read_only_on_request(tmp_path, caplog):
    book, sheet = sheet_of(ROWS)
    sheet.row_dimensions[2].hidden = sheet.row_dimensions[4].hidden = True
    book.save(path := tmp_path / "t.xlsx")
    assert predicted(path) == ["", TEXTS[1], "", *TEXTS[3:]]
    assert "at row 2, 4. To read them, pass --hidden_rows" in caplog.text
    assert trained(path) == [ROWS[1], *ROWS[3:]]
    assert trained(path, hidden_rows=True) == ROWS
    on_page = Schema(False, Question, answer_optional=True, partly_labelled=True)
    assert [e.texts[0] for e in read_split(str(path), TableSettings(), on_page).examples] == TEXTS


def test_empty_formatted_cells_do_not_widen_a_sheet(tmp_path):
    book, sheet = sheet_of(ROWS)
    for row in (*range(1, 62), 1_000_000):
        sheet.cell(row, 16_384).number_format = "0.00"
    book.save(tmp_path / "t.xlsx")
    table = open_table(str(tmp_path / "t.xlsx"), TableSettings())
    assert [tuple(row.values) for row in table.grid.rows()] == [("text", "label"), *ROWS]


@pytest.mark.parametrize("form", ["ids", "prefixes", "list", "record"])
def test_a_small_parquet_file_of_one_repeated_text_is_refused(form, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "LEAST_ALLOWANCE", 2**20)
    text = "word " * 2000
    value = {"list": [text], "record": {"n": 1, "body": text}}.get(form, text)
    how = {"use_dictionary": False, "column_encoding": "DELTA_BYTE_ARRAY"}
    for count, name in ((50, "few.parquet"), (500, "many.parquet")):
        table = pyarrow.table({"text": [value] * count})
        pyarrow.parquet.write_table(table, tmp_path / name, **how if form == "prefixes" else {})
    assert cells(tmp_path / "few.parquet") == [[value]] * 50
    with pytest.raises(SpebertError, match=r"many\.parquet unpacks to more than 1 MiB"):
        cells(tmp_path / "many.parquet")


@pytest.mark.parametrize("form", ["one text", "short texts", "nulls", "items", "xlsx", "json.gz"])
def test_other_small_files_that_unpack_hugely_are_refused_unread(form, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "LEAST_ALLOWANCE", 2**19)
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 2**22)
    path = tmp_path / ("t." + form)
    if form == "xlsx":
        sheet_of(ROWS)[0].save(path)
        with zipfile.ZipFile(path, "a", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("xl/large.xml", "a" * 2**21)
    elif form == "json.gz":
        path.write_bytes(gzip.compress(b"[" + b"{}," * 50_000 + b"{}]"))
    else:
        texts = {"one text": ["a" * 2**21], "short texts": ["a" * 900] * 9000}
        texts |= {"nulls": [None] * 2**18, "items": [[True] * 2**18]}
        how = {"compression": "zstd", "use_dictionary": form != "one text"}
        pyarrow.parquet.write_table(pyarrow.table({"text": texts[form]}), path, **how)
    with pytest.raises(SpebertError, match=r"unpacks to more than .* for a file of"):
        open_table(str(path), TableSettings())


@pytest.mark.parametrize("name", ["t.jsonl.gz", "t.json.gz"])
def test_a_huge_gzipped_line_is_refused_before_it_is_held(name, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "LEAST_ALLOWANCE", 2**20)
    path = saved(tmp_path, name, gzip.compress(b'{"text": "' + b"a" * 2**24 + b'"}'))
    tracemalloc.start()
    try:
        with pytest.raises(SpebertError, match=r"A line of .* unpacks to more"):
            cells(path)
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()


def test_an_output_is_never_a_shard_of_its_input(tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / "train-0.parquet").touch()
    (tmp_path / "link").symlink_to(data)
    for name in (data, tmp_path, data / "train-*", tmp_path / "*" / "*.parquet"):
        for output in ("data/train-0.parquet", "link/train-0.parquet", "data/train-1.parquet"):
            with pytest.raises(SpebertError, match="would replace the input"):
                check_apart(tmp_path / output, None, str(name))
        check_apart(data / "out.csv", str(name))
    check_apart(data / "out.parquet", str(data / "train-*"))


def test_a_list_flag_that_is_given_twice_is_one_list():
    twice = ["--label_column=a", "--label_column", "b,c", "--sheet=1", "--sheet=2"]
    settings, _ = flags.parse(DataSettings, twice)
    assert (settings.label_column, settings.sheet, settings.text_column) == ("a,b,c", "2", None)


def test_apostrophes_stay_in_a_file_that_nobody_guarded(tmp_path):
    rows = [["'@home' is a brand", "a"], ["@bob hi", "b"], ["'tis so", "a"]]
    assert cells(saved(tmp_path, "t.csv", delimited(rows, quoting=csv.QUOTE_ALL))) == rows
