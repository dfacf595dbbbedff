"""`spebert summarize` and `spebert_tf.summarize`, on files and with a real, tiny model."""

import contextlib
import csv
import html.parser
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import spebert_tf
from spebert_tf.apps.labelling.store import Store
from spebert_tf.cli.main import run as cli
from spebert_tf.data.projects import Decision, LabelEntry
from tests import toys
from tests.inference.models import EVERY_HEAD, LABELS, random_model

SCRIPT = "<script>alert(1)</script>"
TEXTS = [text for text, _ in toys.demo_rows()[:120]]
ROWS = [
    (f"2025-0{1 + n % 3}-15", (SCRIPT, "=1+1")[n % 2], text) for n, text in enumerate([*TEXTS, " "])
]


@pytest.fixture(scope="module")
def model(toy_encoder, tmp_path_factory):
    folder = tmp_path_factory.mktemp("summaries") / "model"
    random_model(toy_encoder, EVERY_HEAD, pair_encoding="separate").save(folder)
    return folder


@pytest.fixture
def summarize(model, tmp_path, monkeypatch, capsys):
    """Returns the JSON, or the message of a refusal."""
    monkeypatch.chdir(tmp_path)
    toys.write_csv(tmp_path / "in.csv", [("date", "service", "text"), *ROWS])

    def run(*flags, head="classifier"):
        given = [f"--model_dir={model}", "--input_file=in.csv", f"--head={head}", "--json"]
        status = cli(["summarize", *given, *flags])
        printed = capsys.readouterr()
        return printed.err if status else json.loads(printed.out)

    return run


def read(path):
    with open(path, newline="", encoding="utf-8-sig") as file:
        return list(csv.reader(file))


def test_the_json_the_table_and_python_agree(summarize, model):
    found = summarize("--by=service,date:month", "--output_file=out.csv")
    assert (found["rows"], found["blank"], found["new_topics"]) == (120, 1, [])
    with spebert_tf.load(model) as predictor:
        chances = [
            each.probabilities["bad"] for each in predictor.predict(TEXTS, head="classifier")
        ]
        frame = pd.DataFrame(ROWS, columns=["date", "service", "text"])
        by = ["service", "date:month"]
        assert spebert_tf.summarize(predictor, frame, by=by, head="classifier") == found
    assert found["shares"]["bad"]["share"] == pytest.approx(np.mean(chances), abs=1e-5)
    assert spebert_tf.summarize(model, TEXTS, head="classifier")["rows"] == 120
    group = found["groups"]["=1+1 / 2025-02"]
    assert (group["rows"], group["by"]) == (20, {"service": "=1+1", "date": "2025-02"})
    header, *rows = read("out.csv")
    assert header[:6] == ["service", "date", "label", "share", "low", "high"]
    (cells,) = [row[3:6] for row in rows if row[:3] == ["'=1+1", "2025-02", "bad"]]
    assert list(map(float, cells)) == pytest.approx(list(group["shares"]["bad"].values()))


@pytest.mark.parametrize(
    ("head", "by"),
    [
        ("classifier", "service,date"),
        ("tags", "service"),
        ("rating", "date:week"),
        ("rating", "service"),
        ("tags", ""),
    ],
)
def test_the_page_stands_alone_and_users_text_stays_text(summarize, tmp_path, capsys, head, by):
    summarize(f"--by={by}", "--report_file=page.html", head=head)
    page, tags = (tmp_path / "page.html").read_text(), set()
    parser = html.parser.HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.add(tag)
    parser.feed(page)
    assert not tags & {"script", "link", "img", "a"}
    assert ("polyline" in tags, "&lt;script&gt;" in page) == ("date" in by, "service" in by)
    assert "://" not in page and "nan%" not in page


def test_the_terminal_gets_a_short_table(model, tmp_path, capsys):
    file = toys.write_csv(tmp_path / "in.csv", [("date", "service", "text"), *ROWS])
    flags = [f"--model_dir={model}", f"--input_file={file}", "--head=classifier", "--by=date"]
    flags.append("--margin=0.2")
    assert cli(["summarize", *flags]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "120 texts, and 1 blank"
    assert lines[2].split() == ["label", "share", "estimated", "range"]
    assert len(lines) < 20 and lines[-1].startswith("A margin of ±20 points takes about")


def test_a_sample_is_drawn_labelled_and_topped_up(summarize, tmp_path):
    summarize("--sample_file=first.csv", "--sample_rows=30")
    header, *drawn = read("first.csv")
    assert header == ["row", "text", "label"]
    assert [text for _, text, _ in drawn] == [ROWS[int(row) - 1][2] for row, _, _ in drawn]
    assert "has no labels yet" in summarize("--labelled_file=first.csv")
    assert "may hold labels" in summarize("--sample_file=first.csv")

    answers = ["GOOD"] * 15 + ["", "none"] + ["bad"] * 4 + [""] * 9
    filled = [
        (row, f" {text.upper()}", a) for (row, text, _), a in zip(drawn, answers, strict=True)
    ]
    toys.write_csv(tmp_path / "first.csv", [header, *filled], delimiter=";")
    found = summarize("--labelled_file=first.csv", "--sample_file=more.csv", "--sample_rows=500")
    assert (found["method"], found["labelled"]) == ("labelled_sample", 20)
    assert found["shares"]["good"]["low"] < 0.75 < found["shares"]["good"]["high"]
    assert list(found["shares"]) == ["good", "bad", "none", "fair"]
    assert found["notes"][0].startswith("1 rows among those labelled")
    _, *more = read("more.csv")
    assert [row[:2] for row in more[:30]] == [row[:2] for row in drawn]
    assert (len(more), more[0][2], more[-1][2]) == (120, "good", "")


def test_a_larger_sample_starts_with_every_answer_and_fills_in_no_copy(summarize, tmp_path):
    toys.write_csv(tmp_path / "in.csv", [("text",), *zip(TEXTS + TEXTS[:1] * 120)])
    answered = [[str(n), TEXTS[n - 1], "good"] for n in range(1, 21)]
    toys.write_csv(tmp_path / "own.csv", [("row", "text", "label"), *answered])
    summarize("--labelled_file=own.csv", "--sample_file=more.csv", "--sample_rows=50")
    _, *more = read("more.csv")
    assert more[:20] == answered and len({row for row, _, _ in more}) == 50
    assert [TEXTS[0], ""] in [row[1:] for row in more[20:]]
    assert not any(label for _, _, label in more[20:])


def test_a_labelling_project_gives_its_random_sample_and_not_its_chosen_rows(summarize, tmp_path):
    (tmp_path / "project").mkdir()
    with contextlib.closing(Store(tmp_path / "project")) as store, store.transaction():
        store.put_settings({"multi_label": False, "none_label": "other"})
        for index, name in enumerate(["Good", "bad"]):
            store.put_label(LabelEntry(index, name))
        answers = [((0,), "random")] * 15 + [((), "random")] * 5 + [((1,), "chosen")] * 40
        store.add_decisions(Decision(n, str(n), TEXTS[n], *own) for n, own in enumerate(answers))
        store.put_sample(0, [(n + 1, str(n)) for n in range(20)])
    found = summarize("--labelled_file=project")
    assert found["labelled"] == 20
    assert found["shares"]["bad"]["share"] < 0.05 < found["shares"]["other"]["low"]


def test_a_text_that_is_too_long_for_the_model_is_counted(model):
    found = spebert_tf.summarize(model, ["fine " * 2000, *TEXTS[:9]], head="classifier")
    assert found["truncated"] == 1 and "only the start of 1 long" in found["notes"][0]


def test_with_several_labels_the_rows_not_reached_do_not_count_as_empty(summarize, tmp_path):
    answers = ["bad|fair", "good", "", "good"] * 10 + [""] * 30
    toys.write_csv(tmp_path / "s.csv", [("text", "labels"), *zip(TEXTS, answers, strict=False)])
    found = summarize("--labelled_file=s.csv", head="tags")
    assert (found["labelled"], set(found["shares"])) == (40, set(LABELS))


def test_a_repeated_text_is_found_in_its_own_group(model):
    data = {"text": ["fine"] * 60, "shop": ["a"] * 40 + ["b"] * 20}
    for hint in ({"row": range(31, 61)}, {"shop": data["shop"][30:]}):
        labelled = {"text": data["text"][30:], "label": ["bad"] * 10 + ["good"] * 20} | hint
        found = spebert_tf.summarize(model, data, labelled=labelled, by="shop", head="classifier")
        assert [group["labelled"] for group in found["groups"].values()] == [10, 20]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--by=servce"], "--by=servce is not a column. Did you mean service?"),
        (["--labelled_file=other.csv"], "other.csv is not a sample of in.csv: 2 of its 3 texts"),
        (["--labelled_file=in.csv", "--label_column=service"], "has none of the model's labels"),
        (["--output_file=in.csv"], "--output_file=in.csv would replace the input"),
        (["--output_file=o.csv", "--sample_file=o.csv"], "o.csv is already in use"),
        (["--sample_file=s.doc"], "--sample_file=s.doc must end in"),
        (["--margin=3"], "0.03 is 3 points"),
        (["--head=match"], "no labels or numbers to summarize"),
        (["--input_file=blank.csv"], "has no texts to summarize"),
    ],
)
def test_what_cannot_work_gets_a_clear_message(summarize, tmp_path, flags, message):
    rows = [(TEXTS[0], "good"), ("From elsewhere", "bad"), ("This too", "bad")]
    toys.write_csv(tmp_path / "other.csv", [("text", "label"), *rows])
    toys.write_csv(tmp_path / "blank.csv", [("id", "text"), (1, ""), (2, "-")])
    assert message in summarize(*flags)


def test_a_released_onnx_export_is_summarized_with_the_small_installs_packages(tmp_path):
    export = toys.ROOT / "tests" / "fixtures" / "v2" / "onnx"
    toys.write_csv(tmp_path / "in.csv", [("date", "service", "text"), *ROWS])
    absent = "tensorflow matplotlib pandas pyarrow onnx safetensors huggingface_hub"
    code = (
        f"import sys; sys.modules.update(dict.fromkeys({absent.split()}))\n"
        "from spebert_tf.cli.main import main; main('summarize')"
    )
    flags = [
        f"--model_dir={export}",
        "--by=date",
        f"--report_file={tmp_path / 'p.html'}",
    ]
    with (tmp_path / "in.csv").open() as piped:
        command = [sys.executable, "-c", code, *flags, "--json"]
        found = json.loads(subprocess.check_output(command, stdin=piped))
    assert [group["rows"] for group in found["groups"].values()] == [40, 40, 40]


def test_a_repeated_header_and_totals_are_in_no_count_and_no_group(summarize, tmp_path):
    clean, header = summarize("--by=service,date:month"), ("date", "service", "text")
    toys.write_csv(tmp_path / "in.csv", [header, *ROWS, header, ("", "Total", "")])
    assert summarize("--by=service,date:month") == clean
