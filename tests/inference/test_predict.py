import io
import json
import shutil
import sqlite3
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import spebert_tf
from spebert_tf import SimilaritySettings, SpebertError
from spebert_tf.cli.main import run
from spebert_tf.export import saved_model as export
from spebert_tf.export import signatures as serving
from spebert_tf.inference import loading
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


def test_an_exported_pair_model_equals_the_builtin_path_and_takes_ids(toy_settings, tmp_path):
    settings = toy_settings(
        tmp_path / "run",
        SimilaritySettings,
        train_file=toys.write_pairs(tmp_path / "p.csv"),
        max_seq_length=21,
        tagger_tokens=2000,
    )
    folder = spebert_tf.train(settings).folder
    export.export(loading.open_model(str(folder)), tmp_path / "export")
    served = tf.saved_model.load(tmp_path / "export")
    first, second = TEXTS[:4], TEXTS[3::-1]
    inputs = {"text": tf.constant(first), "text_pair": tf.constant(second)}
    expected = [
        p.score
        for p in spebert_tf.load(folder, parser="builtin").predict(zip(first, second, strict=True))
    ]
    np.testing.assert_allclose(
        served.signatures["serving_default"](**inputs)["score"], expected, atol=1e-5
    )
    features = served.signatures["parts"](**inputs)
    np.testing.assert_allclose(
        served.signatures["from_ids"](**features)["score"], expected, atol=1e-5
    )
    assert served.signatures["from_ids"](**{k: v[:0] for k, v in features.items()})[
        "score"
    ].shape == [0]
    invalid = {"text": tf.constant([b"bad \xff byte"]), "text_pair": tf.constant([""])}
    assert np.isfinite(served.signatures["serving_default"](**invalid)["score"]).all()
    with pytest.raises(SpebertError, match="already holds an export"):
        export.export(loading.open_model(str(folder)), tmp_path / "export")
    with pytest.raises(SpebertError, match="holds other files"):
        export.export(loading.open_model(str(folder)), tmp_path, overwrite=True)


def test_an_export_that_answers_wrongly_is_not_kept(demo_run, tmp_path, monkeypatch):
    original = serving.Serving._answers
    monkeypatch.setattr(
        serving.Serving, "_answers", lambda self, head, vectors: original(self, head, -vectors)
    )
    with pytest.raises(SpebertError, match="where the model gives"):
        export.export(loading.open_model(str(demo_run.folder)), tmp_path / "export")
    assert not list(tmp_path.iterdir())
