import csv
import gzip
import io
import json
import zipfile

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spebert_tf import SpebertError
from spebert_tf.core.settings.groups import DataSettings, TableSettings
from spebert_tf.data import tasks
from spebert_tf.data.datasets import load_dataset
from spebert_tf.data.opening import open_table
from spebert_tf.data.questions.label import Label
from spebert_tf.data.questions.number import Number
from spebert_tf.data.tables import limits
from tests import toys


def examples(path, *, kind=Label, **settings):
    dataset = load_dataset(DataSettings(train_file=path, dev_share=0, **settings), kind=kind)
    return [(*e.texts, e.answer) for e in dataset.splits["train"].examples]


def delimited(rows, header=("text", "label"), **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **{"lineterminator": "\n"} | dialect).writerows(
        [header, *rows] if header else rows
    )
    return buffer.getvalue()


def objects(rows):
    return [{"text": text, "label": label} for text, label in rows]


def xlsx(rows, **other_sheets):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for row in [("Reviews of 2024",), (), ("Text", "Label"), *rows]:
        book.active.append(row)
    for name, content in other_sheets.items():
        book.create_sheet(name).append(content)
    book.save(buffer)
    return buffer.getvalue()


def parquet(rows):
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(objects(rows)), buffer)
    return buffer.getvalue()


def spelled_loosely(rows):
    def spelling(label):
        return f"{label}.0" if label.isdigit() else label.upper()

    return [
        (f" {t} ", f" {spelling(label)} " if i % 7 == 6 else label)
        for i, (t, label) in enumerate(rows)
    ]


FORMS = {
    "plain.csv": delimited,
    "quoted.tsv": lambda rows: delimited(rows, delimiter="\t"),
    "unquoted.tsv": lambda rows: "text\tlabel\n" + "".join(f"{t}\t{label}\n" for t, label in rows),
    "tabs.csv": lambda rows: delimited(rows, delimiter="\t"),
    "all-quoted.csv": lambda rows: delimited(rows, quoting=csv.QUOTE_ALL),
    "bom.csv": lambda rows: delimited(rows).encode("utf-8-sig"),
    "utf16.txt": lambda rows: delimited(rows, delimiter="\t").encode("utf-16"),
    "utf16-without-mark.csv": lambda rows: delimited(rows).encode("utf-16-be"),
    "cp1252.csv": lambda rows: delimited(rows).encode("cp1252"),
    "gb18030.csv": lambda rows: delimited(rows).encode("gb18030"),
    "crlf.csv": lambda rows: delimited(rows, lineterminator="\r\n"),
    "cr.csv": lambda rows: delimited(rows, lineterminator="\r"),
    "semicolons.csv": lambda rows: delimited(rows, delimiter=";"),
    "excel-hint.csv": lambda rows: "sep=;\n" + delimited(rows, delimiter=";"),
    "title.csv": lambda rows: "Reviews, as of May\n\n" + delimited(rows),
    "title-and-odd-header.csv": lambda rows: (
        "Export, May\n\n" + delimited(rows, header=("Kommentar", "Urteil"))
    ),
    "survey.csv": lambda rows: delimited(
        rows, header=("What did you think of it?", "Would you recommend us?")
    ),
    "by-id.json": lambda rows: json.dumps({f"r{i}": row for i, row in enumerate(objects(rows))}),
    "pandas.json": lambda rows: json.dumps(
        {
            name: {f"r{i}": row[c] for i, row in enumerate(rows)}
            for c, name in enumerate(("text", "label"))
        }
    ),
    "padded-title.csv": lambda rows: "Reviews,\n,\n" + delimited(rows),
    "no-header.csv": lambda rows: delimited(rows, header=None),
    "no-header.tsv": lambda rows: delimited(
        [row[::-1] for row in rows], header=None, delimiter="\t"
    ),
    "odd-header.csv": lambda rows: delimited(rows, header=("Kommentar", "Urteil")),
    "empty-rows.csv": lambda rows: delimited([*rows[:5], (), ("", ""), *rows[5:], ("", ""), ()]),
    "joined.csv": lambda rows: delimited(rows[:9]) + delimited(rows[9:]),
    "loose.csv": lambda rows: delimited(spelled_loosely(rows), header=(" TEXT ", "Label ")),
    "index.csv": lambda rows: delimited(
        [(i, *row) for i, row in enumerate(rows)], header=("", "text", "label")
    ),
    "zipped.csv.gz": lambda rows: gzip.compress(delimited(rows).encode()),
    "lines.jsonl": lambda rows: "".join(json.dumps(row) + "\n" for row in objects(rows)),
    "lines.json": lambda rows: "".join(json.dumps(row) + "\n" for row in objects(rows)),
    "list.json": lambda rows: json.dumps(objects(rows), indent=1),
    "wrapped.json.gz": lambda rows: gzip.compress(
        json.dumps({"v": 1, "data": objects(rows)}).encode()
    ),
    "columns.json": lambda rows: json.dumps(
        {"text": [r[0] for r in rows], "label": [r[1] for r in rows]}
    ),
    "book.xlsx": xlsx,
    "table.parquet": parquet,
}


def saved(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def in_form(form, rows, folder):
    # Among Latin letters, GB18030's few accents look like Thai.
    encoding = "gb18030" if form == "gb18030.csv" else None
    return examples(saved(folder, form, FORMS[form](rows)), encoding=encoding)


@pytest.fixture(scope="module")
def sst2_dev(data_dir):
    return [
        (*e.texts, e.answer) for e in tasks.read_task(tasks.TASKS["sst2"], None)["dev"].examples
    ]


@pytest.mark.parametrize("form", FORMS)
def test_sst2_dev_reads_the_same_in_every_form(form, sst2_dev, tmp_path):
    assert in_form(form, sst2_dev, tmp_path) == sst2_dev


@pytest.mark.parametrize("form", FORMS)
def test_awkward_texts_survive_every_form(form, tmp_path):
    awkward = [
        "NA",
        "null",
        "007",
        'a 5" disk',
        '"Great" is too strong',
        "one, two; three",
        "naïve café",
    ]
    rows = toys.demo_rows("dev") + [(text, "negative") for text in awkward]
    assert in_form(form, rows, tmp_path) == rows


_TEXTS = st.text(st.sampled_from("ab ,;|\t\"'\né中\x85\u2028=#\\"), max_size=12).map(
    lambda t: f"x{t}".strip()
) | st.sampled_from(['"q"', '"', "NA"])


@given(
    texts=st.lists(_TEXTS, min_size=6, max_size=12),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    end=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    order=st.permutations(range(3)),
)
def test_random_tables_in_random_dialects_read_back(
    texts, delimiter, quoting, end, encoding, order, tmp_path_factory
):
    rows = [(text, "ab"[i % 2], i) for i, text in enumerate(texts)]
    table = [[row[i] for i in order] for row in [("text", "label", "id"), *rows]]
    content = delimited(table, None, delimiter=delimiter, quoting=quoting, lineterminator=end)
    path = saved(tmp_path_factory.mktemp("table"), "table.csv", content.encode(encoding))
    try:
        found = examples(path)
    except SpebertError as error:
        assert "look like rows of their own" in str(error)
        found = examples(path, quoting="csv")
    assert found == [row[:2] for row in rows]


def test_chinese_in_gb18030_is_recognised(tmp_path):
    rows = [("这部电影非常好看", "好"), ("服务太差了，不会再来", "差")] * 3
    path = saved(tmp_path, "zh.csv", delimited(rows).encode("gb18030"))
    assert examples(path) == rows
    assert load_dataset(DataSettings(train_file=path), kind=Label).language == "zh"


def test_a_wrong_encoding_names_the_flag(tmp_path):
    rows = [("Фильм очень хороший", "a"), ("Ужасное обслуживание", "b")] * 3
    path = saved(tmp_path, "ru.csv", delimited(rows).encode("cp1251"))
    with pytest.raises(SpebertError, match="--encoding"):
        examples(path, encoding="utf-8")
    assert examples(path, encoding="cp1251") == rows


def test_one_damaged_byte_in_utf8_is_warned_of_and_can_be_placed(tmp_path, caplog):
    content = "text,label\ncafé,a\nnaïve,b\n".encode() + b"bad \xff byte,a\n"
    with pytest.raises(SpebertError, match="line 4"):
        examples(saved(tmp_path, "mixed.csv", content), encoding="utf-8")
    examples(tmp_path / "mixed.csv")
    assert "If it is garbled, pass --encoding" in caplog.text


@pytest.mark.parametrize("header", ["Satz A;Satz B;Wert\n", ""])
def test_scores_take_decimal_commas(header, tmp_path):
    rows = "ein Hund bellt;eine Katze schläft;0,5\nes regnet sehr;es gießt heute;4,25\n"
    path = saved(tmp_path, "pairs.csv", header + rows)
    assert [row[2] for row in examples(path, kind=Number)] == [0.5, 4.25]


def test_lone_quotes_never_merge_rows(tmp_path):
    path = saved(tmp_path, "lone.tsv", 'text\tlabel\n"open\ta\nmiddle\tb\nlast\ta\nend\tb\n')
    assert [row[0] for row in examples(path)] == ['"open', "middle", "last", "end"]
    path = saved(tmp_path, "two.tsv", 'text\tlabel\n"open\ta\nmiddle\tb\nclose"\ta\nend\tb\n')
    with pytest.raises(SpebertError, match=r"line 2.*--quoting"):
        examples(path)
    assert len(examples(path, quoting="none")) == 4


def test_a_row_with_too_many_cells_is_an_error_with_its_line(tmp_path):
    with pytest.raises(SpebertError, match="line 3 has 3 cells"):
        examples(saved(tmp_path, "t.csv", "text,label\nfine,a\nnot, fine,b\nok,b\n"))


def test_several_sheets_need_the_flag(tmp_path):
    rows = toys.demo_rows("dev")
    path = saved(tmp_path, "book.xlsx", xlsx(rows, Notes=["see the first sheet"]))
    with pytest.raises(SpebertError, match=r"'Notes'.*--sheet"):
        examples(path)
    assert examples(path, sheet="sheet") == examples(path, sheet="1") == rows


def _bomb(path):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(2**25))


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "long.csv",
            lambda: "text,label\nok,a\n" + "x" * 1_000_001 + ",b\n",
            "line 3: a text is longer",
        ),
        (
            "long.jsonl",
            lambda: '{"text": "a"}\n' + json.dumps({"text": "x" * 1_000_001}),
            "line 2: a text is longer",
        ),
        (
            "deep.jsonl",
            lambda: '{"text": "a"}\n{"text": ' + "[" * 100 + "]" * 100 + "}",
            "line 2: JSON is nested",
        ),
        ("deep.json", lambda: "[\n" * 100_000, "line 101: JSON is nested"),
        ("bomb.csv.gz", lambda: gzip.compress(bytes(2**25)), "bomb.csv.gz unpacks to more"),
        ("bomb.xlsx", None, "bomb.xlsx unpacks to more"),
        ("cut.csv.gz", lambda: gzip.compress(b"text\n" * 999)[:-9], "damaged gzip"),
        ("cut.xlsx", lambda: xlsx([])[:200], "cannot be read as xlsx"),
    ],
)
def test_oversized_and_damaged_input_is_refused_with_its_place(
    name, content, message, tmp_path, monkeypatch
):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 2**24)
    path = (
        saved(tmp_path, name, content()) if content else _bomb(tmp_path / name) or tmp_path / name
    )
    with pytest.raises(SpebertError, match=message):
        list(open_table(str(path), TableSettings()).rows())


def test_blank_lines_of_plain_text_are_rows(tmp_path):
    table = open_table(
        str(saved(tmp_path, "t.txt", "a, b\n\nc\x85d\n")), TableSettings(), plain_text=True
    )
    assert [row.values for row in table.rows()] == [["a, b"], [""], ["c\x85d"]]


def test_a_first_row_that_could_be_either_asks_for_the_flag(tmp_path):
    content = delimited(toys.demo_rows(), header=("Text of the customer review", "Verdict"))
    with pytest.raises(SpebertError, match="--header_row=1 if it does"):
        examples(saved(tmp_path, "either.csv", content))


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("id,text\n1,Fine\n", ("id", "text")),
        ('{"id": 1, "text": "Fine"}\n', ("id", "text")),
        ("Question, what now\n", ("text",)),
    ],
)
def test_a_table_without_an_ending_is_told_from_plain_text(content, columns, tmp_path):
    table = open_table(str(saved(tmp_path, "piped", content)), TableSettings(), plain_text=True)
    assert (table.columns, len(list(table.rows()))) == (columns, 1)


def test_failed_and_uncomputed_formulas_are_no_labels(tmp_path, caplog):
    rows = toys.demo_rows("dev")
    assert (
        examples(saved(tmp_path, "f.xlsx", xlsx([*rows, ("Odd", "#N/A"), ("Odder", "=B4")])))
        == rows
    )
    assert "skipped 2 rows without a label" in caplog.text
    assert "formulas in B65 have no stored value" in caplog.text


def test_a_home_folder_in_a_path_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    assert DataSettings(train_file="~/a.csv").train_file == str(tmp_path / "a.csv")
