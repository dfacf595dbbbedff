"""A download is read back as the same rows, and a corrected file changes only its cells."""

import csv
import io
import random
import threading

import openpyxl
import pytest

from spebert_tf.apps.labelling.api import serving
from spebert_tf.apps.labelling.settings import LabelSettings
from spebert_tf.apps.labelling.vectors import CorpusVectors
from tests import toys
from tests.labelling.conftest import User
from tests.labelling.files import LABELS, gold_of, texts, write_messages

ODD = [
    "@user hi",
    'say "food", now',
    "two\nlines",
    "a\r\nb",
    "=1+1",
    "é;\t",
    " spaced ",
    "x\u2028y",
]


def content(user, name):
    response = user.http.get(f"{user.url}/api/{name}")
    assert response.status_code == 200, response.text
    return response.content


@pytest.mark.parametrize("seed", range(16))
def test_a_corrected_text_file_differs_only_in_its_corrected_cells(start, tmp_path, seed):
    draw = random.Random(seed)
    ending, delimiter = draw.choice([("csv", ","), ("csv", ";"), ("tsv", "\t")])
    form = {
        "delimiter": delimiter,
        "lineterminator": draw.choice(["\n", "\r\n"]),
        "quoting": draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    }
    encoding, order = draw.choice(["utf-8", "utf-8-sig", "utf-16"]), draw.sample(range(3), 3)
    rows = [[f"{draw.choice(ODD)} {text}", gold_of(text)[0], "007"] for text in texts(30)]
    last = None if draw.random() < 0.5 else -len(form["lineterminator"])

    def spelled():
        file = io.StringIO()
        table = [["text", "label", "id"], *rows]
        csv.writer(file, **form).writerows([row[at] for at in order] for row in table)
        return file.getvalue()[:last].encode(encoding)

    (path := tmp_path / f"own.{ending}").write_bytes(spelled())
    user = start(path)
    for row in {1, 30, *draw.sample(range(1, 31), 5)}:
        rows[row - 1][1] = draw.choice(["film", "new, too", 'a "b"'])
        user.post("labels", row=row, labels=[rows[row - 1][1]])
    assert content(user, f"corrected.{ending}") == spelled()


def test_corrected_json_lines_keep_their_spelling(start, tmp_path):
    lines = [f'{{ "text":"\\u00e9 {text}","label" : "food", "n":1.50}}\r\n' for text in texts(9)]
    (path := tmp_path / "own.jsonl").write_bytes("".join(lines).encode())
    user = start(path)
    user.post("labels", row=2, labels=["film"])
    lines[1] = lines[1].replace("food", "film")
    assert content(user, "corrected.jsonl") == "".join(lines).encode()


def test_a_corrected_workbook_keeps_its_other_cells_styles_and_sheets(start, tmp_path):
    book = openpyxl.Workbook()
    rows = [("text", "label"), *((f"@{text}", gold_of(text)[0]) for text in texts(9))]
    for row in rows:
        book.active.append(row)
    book.active["B3"].font = openpyxl.styles.Font(bold=True)
    book.create_sheet("sums")["A1"] = "=1+1"
    book.save(tmp_path / "own.xlsx")
    user = start(tmp_path / "own.xlsx")
    user.post("labels", row=2, labels=["R&D <new>"])
    book = openpyxl.load_workbook(io.BytesIO(content(user, "corrected.xlsx")))
    rows[2] = (rows[2][0], "R&D <new>")
    assert list(book.active.values) == rows
    assert book.active["B3"].font.bold and book["sums"]["A1"].value == "=1+1"


@pytest.mark.parametrize("ending", ["csv", "tsv", "xlsx", "jsonl", "parquet"])
@pytest.mark.parametrize("sets", [[["a"], []], [["a", "b"], ["a"], ["b"], []], [[], [], [], ["a"]]])
def test_a_download_reopens_with_the_same_labels(start, tmp_path, ending, sets):
    tweets = [f"@user {text}" for text in texts(30)]
    user = start(write_messages(tmp_path / "m.csv", tweets), multi_label=True)
    for row in range(1, 13):
        user.post("labels", row=row, labels=sets[row % len(sets)])
    stored = user.stored()
    (path := tmp_path / f"again.{ending}").write_bytes(content(user, f"export.{ending}"))
    assert start(path).stored() == stored


def test_none_of_these_in_a_corrected_file_reopens_as_such(start, tmp_path):
    rows = [(text, ["a|b", "a", "b|c"][n % 3]) for n, text in enumerate(texts(12))]
    user = start(toys.write_csv(tmp_path / "sets.csv", [("text", "labels"), *rows]))
    user.post("labels", row=1, labels=[])
    stored = user.stored()
    (path := tmp_path / "again.csv").write_bytes(content(user, "corrected.csv"))
    assert start(path).stored() == stored


def test_guesses_that_do_not_beat_the_baseline_come_only_when_asked_for(start, file):
    user = start(file, labels=LABELS)
    for _ in range(6):
        question = user.get("next", random=True)
        user.post("labels", row=question["row"], labels=[])
    assert {row["label_source"] for row in user.download()} == {"person", ""}
    rows = user.download("export.csv?guesses=true")
    assert {row["label_source"] for row in rows} == {"person", "model"}


def test_a_download_with_guesses_is_refused_until_the_file_is_embedded(
    toy_encoder, file, monkeypatch
):
    may_go_on, embed = threading.Event(), CorpusVectors.embed

    def embed_the_first_only(vectors, own):
        assert not vectors.is_ready.any() or may_go_on.wait(600)
        embed(vectors, own)

    monkeypatch.setattr(CorpusVectors, "embed", embed_the_first_only)
    monkeypatch.setattr("spebert_tf.apps.labelling.learner._FIRST_TEXTS", 100)
    monkeypatch.setattr("spebert_tf.apps.labelling.session._WAIT_SECONDS", 0)
    with serving(file, LabelSettings(labels=LABELS, bert_model=toy_encoder, port=0)) as opened:
        try:
            user = User(*opened)
            user.answer(60)
            user.session.learner.wait(600)
            assert "not read the whole file" in user.http.get(f"{user.url}/api/export.csv").text
        finally:
            may_go_on.set()
        user.session.learner.wait(600, for_embedding=True)
        assert all(row["label"] for row in user.download())
        user.close()
