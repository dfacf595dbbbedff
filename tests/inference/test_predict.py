import io
import json
import shutil
import sqlite3
import subprocess
import sys

import numpy as np
import pytest

import spebert_tf
from spebert_tf import SpebertError
from spebert_tf.cli.main import run
from tests import toys

TEXTS = [
    "The grain was terrible",
    "",
    "=cmd|' /C calc'!A0",
    "word " * 3000,
    "I didn't\nenjoy \ud83d it",
]


@pytest.fixture(scope="module")
def model(demo_run):
    with spebert_tf.load(demo_run.folder) as loaded:
        yield loaded


def test_a_loaded_model_repeats_the_runs_predictions(model, demo_run):
    found = model.predict(text for text, _ in toys.demo_rows("dev"))
    assert [p.label for p in found] == [
        row["prediction"] for row in toys.read_tsv(demo_run.folder / "eval" / "dev.tsv")
    ]
    assert model.predict([]) == []
    with pytest.raises(SpebertError, match="Item 2 must be a string"):
        model.predict(["one", ("a", "pair")])


def test_each_row_gets_one_row_and_stays_out_of_the_cache(demo_run, home, tmp_path):
    def cached():
        return (
            sqlite3.connect(home / "parses.sqlite").execute("SELECT count(*) FROM trees").fetchone()
        )

    source, before = tmp_path / "in.jsonl", cached()
    source.write_text(
        "".join(json.dumps({"row": [i], "text": text}) + "\n" for i, text in enumerate(TEXTS))
    )
    assert (
        run(
            [
                "predict",
                f"--model_dir={demo_run.folder}",
                f"--input_file={source}",
                f"--output_file={tmp_path / 'out.jsonl'}",
                "--explain",
            ]
        )
        == 0
    )
    rows = [json.loads(line) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert [(r["row"], r["input_row"], r["text"]) for r in rows] == [
        (i + 1, [i], t) for i, t in enumerate(TEXTS)
    ]
    assert [row["truncated"] for row in rows] == [False, False, False, True, False]
    assert [row["pooled_words"] for row in rows[:2]] == ["terrible", ""]
    assert all(
        0 < row["gate_weight"] < 1 and row["p_negative"] + row["p_positive"] == pytest.approx(1)
        for row in rows
        if row["text"]
    )
    assert cached() == before


def test_standard_input_to_standard_output(demo_run, monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"fine, really\n\n=1+1\n")))
    assert run(["predict", f"--model_dir={demo_run.folder / 'model'}", "--parser=builtin"]) == 0
    lines = [line.split("\t") for line in capsys.readouterr().out.splitlines()]
    assert [line[:2] for line in lines] == [
        ["row", "text"],
        ["1", "fine, really"],
        ["2", ""],
        ["3", "'=1+1"],
    ]


def test_a_missing_parser_is_named_and_never_replaced(demo_run, tmp_path, monkeypatch):
    folder = shutil.copytree(demo_run.folder / "model", tmp_path / "model")
    monkeypatch.setenv("SPEBERT_HOME", str(tmp_path / "empty"))
    with pytest.raises(SpebertError, match=r"trained with the parser spacy.*--parser=builtin"):
        spebert_tf.load(folder)
    assert len(spebert_tf.load(folder, parser="builtin").predict(TEXTS)) == 5


def test_a_script_needs_no_main_guard_and_keeps_its_logging_and_flags(toy_encoder, spacy, tmp_path):
    (tmp_path / "script.py").write_text(f"""
import logging, signal, sys
import spebert_tf
assert "tensorflow" not in sys.modules
encoder = {str(toy_encoder)!r}
settings = spebert_tf.ClassifierSettings(bert_model=encoder, parser="spacy", max_steps=2)
run = spebert_tf.train(settings, [f"Sample {{i}} is here" for i in range(20)], [0, 1] * 10)
print(list(spebert_tf.load(run.folder).predict(["So is this"])[0].probabilities))
from absl import flags
assert not flags.FLAGS.is_parsed() and "task" not in flags.FLAGS
assert not logging.root.handlers and logging.root.level == logging.WARNING
assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL and "torch" not in sys.modules
""")
    done = subprocess.run(
        [sys.executable, "script.py", "--my_own_flag"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, "['0', '1']\n"), done.stderr


def test_a_lone_missing_value_is_an_empty_text(model):
    assert model.predict(float("nan")) == model.predict(None) == model.predict([""])
    np.testing.assert_array_equal(model.encode(float("nan")), model.encode(""))
    with pytest.raises(SpebertError, match="Item 1 must be a string"):
        model.predict(3)


def test_a_mistyped_folder_is_called_missing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(SpebertError, match=r"^The folder runs/revews does not exist\.$"):
        spebert_tf.load("runs/revews")
    (tmp_path / "mine" / "reviews").mkdir(parents=True)
    with pytest.raises(SpebertError, match=r"does not exist\. Did you mean mine/reviews\?"):
        spebert_tf.load("mine/revews")
    with pytest.raises(SpebertError, match="holds no trained model"):
        spebert_tf.load("mine/reviews")


@pytest.mark.parametrize(("choice", "kept"), [("note,1", ["note", "id"]), ("none", [])])
def test_only_the_chosen_columns_are_repeated(choice, kept, demo_run, tmp_path, capsys):
    source = toys.write_csv(tmp_path / "in.csv", [("id", "text", "note"), ("7", "Fine.", "x")])
    flags = [f"--model_dir={demo_run.folder}", "--parser=builtin", f"--input_file={source}"]
    assert run(["predict", *flags, f"--keep_columns={choice}"]) == 0
    header, row = (line.split("\t") for line in capsys.readouterr().out.splitlines())
    assert header[: len(kept) + 2] == ["row", *kept, "prediction"]
    assert row[1 : len(kept) + 1] == ["x", "7"][: len(kept)]


@pytest.mark.parametrize(
    ("cell", "status", "message"),
    [
        ("2024-03-{:02d}", 2, "column 1 holds dates"),
        ("2024-03-01", 2, "column 1 holds dates"),
        ("{}.50", 2, "column 1 holds numbers"),
        ("user{}@example.com", 0, "looks like ids"),
    ],
)
def test_a_missing_text_is_not_silently_replaced(
    cell, status, message, demo_run, tmp_path, capsys, caplog
):
    rows = [("when", "label"), *((cell.format(day), "positive") for day in range(1, 21))]
    file = toys.write_csv(tmp_path / "no-text.csv", rows)
    for command in ("predict", "evaluate"):
        caplog.clear()
        assert run([command, f"--model_dir={demo_run.folder}", f"--input_file={file}"]) == status
        assert message in capsys.readouterr().err + caplog.text


def test_a_file_without_rows_is_called_so(demo_run, tmp_path, caplog):
    file = toys.write_csv(tmp_path / "empty.csv", [])
    assert run(["predict", f"--model_dir={demo_run.folder}", f"--input_file={file}"]) == 0
    assert "has no rows" in caplog.text
