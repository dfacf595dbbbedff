"""Files as other tools export them."""

import json
import random

import pytest

from spebert_tf import SpebertError
from spebert_tf.cli.inputs import InputFlags, open_input, with_columns
from spebert_tf.core.settings.groups import DataSettings, TableSettings
from spebert_tf.data import tasks
from spebert_tf.data.datasets import load_dataset, read_labelled, read_problem
from spebert_tf.data.languages import detect_language
from spebert_tf.data.questions.label import Label
from spebert_tf.data.questions.number import Number
from tests import toys
from tests.data.test_table import delimited, examples, saved

ROWS = toys.demo_rows("dev")
TEXTS = [text for text, _ in ROWS]


def trained(path, **settings):
    _, data = read_problem(DataSettings(train_file=path, **settings), language="en")
    return [(*example.texts, example.answer) for example in data.splits["train"].examples]


def predicted(path, **flags):
    """The texts that `predict` would read."""
    flags = InputFlags(input_file=path, **flags)
    table, columns = with_columns(open_input(flags, []), flags, pair=False)
    return [columns.texts_of(row)[0] for row in table.rows()]


@pytest.mark.parametrize("spell", ["NHFT {}".format, "Ward B {}".format, "R_{}x".format])
def test_a_header_is_told_from_ids_with_spaces(spell, tmp_path):
    rows = [(spell(900 + i), *row) for i, row in enumerate(ROWS)]
    header = ("Respondent ID", "FFT answer", "Comment sentiment")
    path = saved(tmp_path, "t.csv", delimited(rows, header))
    assert trained(path) == examples(path) == ROWS
    assert predicted(path) == TEXTS


@pytest.mark.parametrize(
    "more",
    [
        [
            ("Response ID", "What did you think?", "Overall"),
            [json.dumps({"ImportId": name}) for name in ("_recordId", "QID1_TEXT", "QID2")],
        ],
        [("", "Open-Ended Response", "Response")],
    ],
    ids=["Qualtrics", "SurveyMonkey"],
)
def test_a_surveys_further_header_rows_are_no_data(more, tmp_path, caplog):
    rows = [(f"R_{i}x", *row) for i, row in enumerate(ROWS)]
    path = saved(tmp_path, "t.csv", delimited([*more, *rows], ("ResponseId", "Q1", "Q2")))
    assert trained(path) == ROWS
    assert predicted(path) == TEXTS
    assert "further header rows, at line 2" in caplog.text


@pytest.mark.parametrize("name", ["t.txt", "cooking.train", "t.csv"])
@pytest.mark.parametrize("line", ["__label__{1} {0}", "{0} __label__{1}", "__label__{1} , {0}"])
def test_fasttexts_lines_are_read(name, line, tmp_path):
    path = saved(tmp_path, name, "".join(line.format(*row) + "\n" for row in ROWS))
    assert trained(path) == examples(path) == ROWS
    assert predicted(path) == TEXTS


def test_fasttexts_lines_may_have_several_labels(tmp_path):
    sets = [("a",), ("a", "b"), ("b",)] * 20
    marks = ("".join(f"__label__{label} " for label in own) for own in sets)
    path = saved(tmp_path, "t.txt", "\n".join(map(str.__add__, marks, TEXTS)))
    assert trained(path) == list(zip(TEXTS, sets, strict=True))


def test_stsbs_own_files_are_read_as_the_task_reads_them(data_dir):
    task = tasks.read_task(tasks.TASKS["stsb"], None)
    for split in ("dev", "test"):
        expected = [(*example.texts, example.answer) for example in task[split].examples]
        path = data_dir / "stsb" / f"sts-{split}.csv"
        assert trained(path) == examples(path, kind=Number) == expected


def test_cells_past_the_header_are_notes_only_if_the_rest_lines_up(tmp_path):
    content = delimited(ROWS, delimiter="\t")
    assert trained(saved(tmp_path, "t.tsv", content + "Fine\tpositive\tnote\n"))[:-1] == ROWS
    with pytest.raises(SpebertError, match="line 62 has 3 cells"):
        trained(saved(tmp_path, "t.tsv", content + "Fine\tand dandy\tpositive\n"))


@pytest.mark.parametrize(
    ("name", "top"),
    [
        ("t.txt", "Customer comments, March 2024\n\n"),
        ("t.txt", "Customer comments March 2024\n"),
        ("t.txt", "Week 12\n\n"),
        ("t.txt", "Survey export\nCreated by Ann on 3 May\n\n"),
        ("t.txt", "From the web shop\ntext\n"),
        ("t.txt", "Week 12\n\nComments\n"),
        ("t.csv", "Customer comments March 2024\n\n"),
        ("t.csv", "Week 12\n\n"),
        ("t.csv", "Feedback export\ncomment\n"),
        ("t.txt", "Feedback export\ncomment\n"),
    ],
)
def test_a_title_above_plain_texts_is_no_row(name, top, tmp_path):
    assert predicted(saved(tmp_path, name, top + "\n".join(TEXTS))) == TEXTS


@pytest.mark.parametrize("top", ["Week 12\n", "Week 12\n\n", "Survey export,\n,\n"])
def test_a_title_above_a_table_without_a_header_is_no_row(top, tmp_path, caplog):
    path = saved(tmp_path, "t.csv", top + delimited(ROWS, None))
    assert predicted(path) == TEXTS
    assert "If it is data, pass --header_row=0" in caplog.text
    assert trained(path) == ROWS


@pytest.mark.parametrize("other", ["id", "date", "label", "team"])
def test_a_model_of_pairs_says_what_a_file_of_single_texts_lacks(other, tmp_path):
    values = {"id": range(60), "date": [f"2025-03-{i % 28 + 1:02}" for i in range(60)]}
    rows = zip(TEXTS, values.get(other, "ab" * 30), strict=True)
    flags = InputFlags(input_file=saved(tmp_path, "t.csv", delimited(rows, ("text", other))))
    with pytest.raises(SpebertError, match=r"(?s)needs two texts.*An encoder has no labels"):
        with_columns(open_input(flags, []), flags, pair=True)


def test_a_piped_table_may_have_a_title(tmp_path):
    assert predicted(saved(tmp_path, "piped", "Week 12\n\n" + delimited(ROWS))) == TEXTS


def test_a_first_text_is_never_silently_a_title(tmp_path, caplog):
    for texts in (
        ["<p></p>", "", *TEXTS],
        ["Great service", "", "Bad food", "OK"],
        [TEXTS[0], "", *TEXTS],
        ["Good", "", *TEXTS, "", "Bad"],
        ["Good", *TEXTS],
    ):
        assert predicted(saved(tmp_path, "t.txt", "\n".join(texts)), raw_text=True) == texts
    assert "'Good' is read as a text. If it is a title, pass --skip_rows=1" in caplog.text
    path = saved(tmp_path, "t.txt", "Good\n\n" + "\n".join(TEXTS))
    assert predicted(path, header_row=0) == ["Good", "", *TEXTS]


FOREIGN = {
    "es": ["¿Dónde está mi tarjeta?", "Quiero cancelar mi pedido", "Llegó tarde y roto"],
    "zh": ["这部电影非常好看", "服务太差了", "我的订单在哪里"],
    "de": ["Wo ist meine Karte?", "Die Lieferung kam zu spät.", "Ich möchte kündigen"],
}


@pytest.mark.parametrize("order", ["alternating", "shuffled", "last"])
@pytest.mark.parametrize(("language", "tenths"), [("es", 5), ("zh", 4), ("de", 3), ("de", 0)])
def test_a_mixed_file_is_not_called_english(language, tenths, order):
    is_foreign = [i % 2 and i % 10 < 2 * tenths for i in range(500)]
    if order != "alternating":
        is_foreign.sort() if order == "last" else random.Random(0).shuffle(is_foreign)
    texts = [FOREIGN[language][i % 3] if own else TEXTS[i % 60] for i, own in enumerate(is_foreign)]
    assert detect_language([(text,) for text in texts]) == (language if tenths else "en")


def test_the_papers_commands_warn_of_a_mixed_file(tmp_path, caplog):
    rows = [*ROWS, *[(text, "positive") for text in FOREIGN["zh"]] * 13]
    settings = DataSettings(train_file=saved(tmp_path, "t.csv", delimited(rows)))
    assert load_dataset(settings, kind=Label).language == "en"
    assert "Pass --language=zh and a multilingual --bert_model" in caplog.text


@pytest.mark.parametrize("separator", [",", ", "])
def test_a_header_is_found_above_numbers_with_a_gap(separator, tmp_path):
    rows = [(text.replace(",", ""), i * 1.5) for i, text in enumerate(TEXTS)]
    lines = (separator.join(map(str, r)) for r in [("Kommentar", "Wert"), ("Na ja", "n/a"), *rows])
    assert trained(saved(tmp_path, "t.csv", "\n".join(lines)), missing_values="n/a") == rows


@pytest.mark.parametrize("top", ["Kommentar;Wert\n", "Details;Values\nKommentar;Wert\n", ""])
def test_trainings_comma_does_not_split_a_later_files_decimals(top, tmp_path):
    rows = [(text.replace(",", ""), i + 0.5) for i, text in enumerate(TEXTS)]
    path = saved(tmp_path, "t.csv", delimited(rows, ("Kommentar", "Wert")))
    _, data = read_problem(DataSettings(train_file=path), language="en")
    later = top + "".join(f"{text};{i},5\n" for i, (text, _) in enumerate(rows))
    how = {"question": data.question, "text_columns": (), "file_layout": data.file_layout}
    split = read_labelled(str(saved(tmp_path, "u.csv", later)), TableSettings(), pair=False, **how)
    assert [(*example.texts, example.answer) for example in split.examples] == rows


def test_the_spellings_of_an_unseen_label_are_one_label(tmp_path):
    path = saved(tmp_path, "t.csv", delimited([("x", "Caf\xe9"), ("y", "cafe\u0301"), ("z", "A")]))
    how = {"question": Label(("a", "b")), "text_columns": (), "file_layout": None}
    split = read_labelled(str(path), TableSettings(), pair=False, **how)
    assert [example.answer for example in split.examples] == ["Caf\xe9", "Caf\xe9", "a"]
