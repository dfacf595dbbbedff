"""Files that are easy to misread."""

import json

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from spebert_tf import SpebertError
from spebert_tf.core.settings.groups import DataSettings, TableSettings
from spebert_tf.data.datasets import load_dataset, read_problem
from spebert_tf.data.opening import open_table
from spebert_tf.data.questions.label import Label
from spebert_tf.data.questions.number import Number
from tests import toys
from tests.data.test_table import delimited, examples, objects, saved

ROWS = toys.demo_rows("dev")
TEXTS = [text for text, _ in ROWS]


def cells(path, **options):
    return [list(row.values) for row in open_table(str(path), TableSettings(), **options).rows()]


def labels(dataset, split):
    return [example.answer for example in dataset.splits[split].examples]


@pytest.mark.parametrize(
    ("encoding", "texts"),
    [
        ("cp949", ["배송이 정말 빨라서 좋았습니다", "품질이 너무 나빠서 환불했어요"]),
        ("cp1250", ["Świetna jakość, będę zamawiać częściej", "Przesyłka przyszła za późno"]),
        ("cp1254", ["Fiyatına göre oldukça başarılı", "Kargo geç geldiği için hiç beğenmedim"]),
        ("cp1251", ["Фильм очень хороший", "Ужасное обслуживание"]),
        ("cp932", ["とても良い映画でした", "配送が遅くて残念です"]),
        ("cp874", ["สินค้าดีมาก ส่งเร็ว", "บริการแย่มาก ไม่แนะนำ"]),
    ],
)
def test_the_code_pages_that_spreadsheets_save_are_recognised(encoding, texts, tmp_path):
    rows = list(zip(texts, "ab", strict=True)) * 3
    assert examples(saved(tmp_path, "t.csv", delimited(rows).encode(encoding))) == rows


def test_an_accent_far_into_the_file_decides_its_encoding(tmp_path):
    rows = [*ROWS * 60, ("A naïve café", "negative")]
    assert examples(saved(tmp_path, "t.csv", delimited(rows).encode("cp1252"))) == rows


@pytest.mark.parametrize(
    "lines",
    [
        ["Honestly, it was fine.", "Never again."],
        ["Never again.", "Honestly, it was fine."],
        ["Well, it was fine.", "Sadly, it broke.", "Yes, I would buy it again."],
        ["It cost 1,000 dollars in all.", "Never again.", "Not for me.", "It is fine."],
        ["It was fine; I may return.", "Bad; very bad."],
    ],
)
def test_one_column_without_a_header_keeps_its_commas(lines, tmp_path):
    assert cells(saved(tmp_path, "t.csv", "\n".join(lines))) == [[line] for line in lines]


def test_a_typed_table_may_have_a_space_after_each_comma(tmp_path):
    path = saved(tmp_path, "t.csv", "a very good film, pos\na very bad film, neg\n" * 2)
    assert examples(path)[:2] == [("a very good film", "pos"), ("a very bad film", "neg")]


@pytest.mark.parametrize(
    "first", [("Feedback", "positive"), ("Where is my order now?", "question"), ("Great!", "mixed")]
)
def test_a_first_row_of_data_is_never_silently_a_header(first, tmp_path):
    path = saved(tmp_path, "t.csv", delimited([first, *ROWS], header=None))
    try:
        assert examples(path) == [first, *ROWS]
    except SpebertError as error:
        assert "--header_row=0 if it is data" in str(error)


@pytest.mark.parametrize("name", ["What did you think of it?", "Customer feedback on delivery"])
def test_the_name_of_a_lone_column_is_never_silently_data(name, tmp_path):
    path = saved(tmp_path, "t.csv", delimited([[text] for text in TEXTS[:20]], header=[name]))
    with pytest.raises(SpebertError, match="--header_row=1 if it does"):
        cells(path)
    assert len(cells(path, trained_on=[[name]])) == 20


def test_excels_hint_and_a_line_of_spaces_are_no_rows(tmp_path):
    content = "sep=,\n" + delimited(ROWS[:9], None) + "  \n" + delimited(ROWS[9:], None)
    assert cells(saved(tmp_path, "t.csv", content)) == list(map(list, ROWS))


def test_plain_text_may_stand_under_a_name(tmp_path):
    assert cells(saved(tmp_path, "t.txt", "Text\nFine\n"), plain_text=True) == [["Fine"]]
    assert cells(saved(tmp_path, "t.txt", "text\n"), plain_text=True) == [["text"]]


@given(st.lists(st.lists(st.text(' a,"', max_size=5), min_size=2, max_size=2), max_size=4))
def test_spaces_in_cells_are_kept(tmp_path_factory, rows):
    rows = [[f"{a}x", b] for a, b in rows]
    assert cells(saved(tmp_path_factory.mktemp("t"), "t.csv", delimited(rows))) == rows


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        (["1,000", "2.5", "30"], [1000, 2.5, 30]),
        (["1,000", "1,250,000", "30"], [1000, 1250000, 30]),
        (["1,000", "0,5", "3"], [1, 0.5, 3]),
        (["1.000", "1.234,5", "3"], [1000, 1234.5, 3]),
        (["1.000", "2.250", "3"], [1, 2.25, 3]),
        (["950", "1,000", "2,500"], r"line 3: the score '1,000' could be 1000 or 1\."),
    ],
)
def test_a_thousand_is_told_from_one_by_its_column(scores, expected, tmp_path):
    rows = [("a", "b", score) for score in scores]
    path = saved(tmp_path, "t.csv", delimited(rows, header=("s1", "s2", "score")))
    if isinstance(expected, str):
        with pytest.raises(SpebertError, match=expected):
            examples(path, kind=Number)
    else:
        assert [row[2] for row in examples(path, kind=Number)] == expected


def test_lists_of_labels_point_to_train(tmp_path):
    content = json.dumps(objects([("x", ["a"]), ("y", ["a", "b"])] * 3))
    with pytest.raises(SpebertError, match=r"item 2: .* list of labels.*spebert train"):
        examples(saved(tmp_path, "t.json", content))


def test_numbered_labels_are_ordered_as_numbers_unless_a_run_stored_its_own_order(tmp_path):
    rows = [(text, i % 12 + 1) for i, text in enumerate(TEXTS)]
    settings = DataSettings(train_file=saved(tmp_path, "t.csv", delimited(rows)), dev_share=0.2)
    as_text = tuple(sorted(map(str, range(1, 13))))
    new, stored = (load_dataset(settings, kind=Label, labels=own) for own in (None, as_text))
    assert (new.question.labels, stored.question.labels) == (tuple(map(str, range(1, 13))), as_text)
    assert new.checksums == stored.checksums
    # The rows that the first release held out.
    assert [e.id for e in new.splits["dev"].examples] == [
        2,
        6,
        7,
        9,
        13,
        15,
        16,
        23,
        44,
        46,
        53,
        60,
    ]


def hugging_face_parquet(path, rows):
    features = {"label": {"names": ["neg", "Pos"], "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    path.parent.mkdir(exist_ok=True)
    table = pyarrow.Table.from_pylist(objects(rows)).replace_schema_metadata(metadata)
    pyarrow.parquet.write_table(table, path)


@pytest.mark.parametrize(
    "load", [lambda s: load_dataset(s, kind=Label), lambda s: read_problem(s)[1]], ids=["", "train"]
)
def test_hugging_faces_shards_class_names_and_unlabelled_test_sets(load, tmp_path):
    rows = [(text, i % 2) for i, text in enumerate(TEXTS)]
    for index in (0, 1):
        hugging_face_parquet(tmp_path / "data" / f"train-{index}.parquet", rows[index::2])
    hugging_face_parquet(tmp_path / "test.parquet", [("x", -1), ("y", -1)])
    others = {"dev_file": saved(tmp_path, "dev.csv", "text,label\nx,1\ny,neg\n")}
    others["test_file"] = tmp_path / "test.parquet"
    dataset = load(DataSettings(train_file=tmp_path / "data", **others))
    assert dataset.question.labels == ("neg", "Pos")
    assert labels(dataset, "train") == ["neg"] * 30 + ["Pos"] * 30
    assert (labels(dataset, "dev"), labels(dataset, "test")) == (["Pos", "neg"], [None, None])
    ids = saved(tmp_path, "ids.csv", delimited(rows[::2] + rows[1::2]))
    by_id = load_dataset(DataSettings(train_file=ids, dev_share=0), kind=Label)
    assert dataset.checksums["train"] == by_id.checksums["train"]

    hugging_face_parquet(tmp_path / "data" / "test-0.parquet", rows[:2])
    with pytest.raises(SpebertError, match="holds the splits test, train"):
        cells(tmp_path / "data")
    assert len(cells(tmp_path / "data" / "train*")) == 60


def test_a_merged_label_belongs_to_each_of_its_rows(tmp_path):
    book = openpyxl.Workbook()
    for row in [("text", "label"), ("a_x000B_b", "p"), ("c",), ("d",), ("e", "q"), ("f",)]:
        book.active.append(row)
    for span in ("B2:B4", "B5:B7"):
        book.active.merge_cells(span)
    book.save(tmp_path / "t.xlsx")
    assert examples(tmp_path / "t.xlsx") == list(zip(["a\vb", *"cdef"], "pppqq", strict=True))


def test_stray_json_keys_share_a_column(tmp_path):
    lines = (json.dumps({"text": "x", "label": i % 2, f"key{i}": i}) for i in range(4000))
    path = saved(tmp_path, "t.jsonl", "\n".join(lines))
    assert cells(path)[7] == ["x", 1, {"key7": 7}]
    assert len(examples(path)) == 4000


@pytest.mark.parametrize("indent", [None, 0, 2])
def test_a_json_array_may_be_saved_as_json_lines(indent, tmp_path):
    assert examples(saved(tmp_path, "t.jsonl", json.dumps(objects(ROWS), indent=indent))) == ROWS
