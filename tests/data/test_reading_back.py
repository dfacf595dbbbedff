"""Every command reads what another wrote as the same rows, and replaces nobody's files."""

import json
import shutil

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import spebert_tf
from spebert_tf.apps.labelling.corpus import open_file
from spebert_tf.apps.labelling.settings import LabelSettings
from spebert_tf.cli.main import run
from spebert_tf.core import files
from tests import toys
from tests.data.test_exports import ROWS, TEXTS, trained
from tests.data.test_tools_files import json_lines
from tests.inference.models import EVERY_HEAD, LABELS, random_model

_PIECES = [
    *"'\"\n\t ,;|=+-@\\é中😀\x85\u2028\x0b\xa0＝",
    *("=1+1", "@bob", "'@bob", "007", "1.10", "NA", "#N/A", "_x000B_", "sep=;", "text", "Total"),
]
_ODD = st.lists(st.sampled_from(_PIECES), max_size=3).map("".join)


@pytest.fixture(scope="module")
def model(toy_encoder, tmp_path_factory):
    random_model(toy_encoder).save(folder := tmp_path_factory.mktemp("back") / "model")
    return folder


@pytest.mark.parametrize("ending", ["csv", "tsv", "jsonl", "xlsx", "parquet"])
@settings(max_examples=6, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(ends=st.lists(st.tuples(_ODD, _ODD), min_size=8, max_size=12))
def test_every_command_reads_predictions_back_as_the_same_rows(
    ending, ends, model, tmp_path, capsys
):
    def spebert(command, *flags):
        capsys.readouterr()
        assert run([command, f"--model_dir={model}", *flags]) == 0
        return capsys.readouterr().out

    def lines(*command):
        spebert(*command, f"--output_file={tmp_path / 'again.jsonl'}")
        return list(map(json.loads, (tmp_path / "again.jsonl").read_bytes().splitlines()))

    texts = [f"{start}{text}{end}".strip() for text, (start, end) in zip(TEXTS, ends, strict=False)]
    rows = [(text, LABELS[i % 3]) for i, text in enumerate(texts)]
    source = json_lines(tmp_path, ({"text": text, "label": label} for text, label in rows))
    ours = str(tmp_path / f"ours.{ending}")
    spebert("predict", f"--input_file={source}", f"--output_file={ours}")

    assert trained(ours) == rows
    table, columns = open_file(ours, LabelSettings())
    assert [(*columns.texts_of(r), *columns.target_cells(r)) for r in table.rows()] == rows
    assert [(r["text"], r["label"]) for r in lines("predict", f"--input_file={ours}")] == rows
    hits = lines("search", f"--corpus_file={ours}", f"--query_file={ours}", "--top_k=99")
    assert {(hit["row"], hit["text"]) for hit in hits} == set(enumerate(texts, 1))
    assert [hit["query"] for hit in hits if hit["rank"] == 1] == texts
    spebert("embed", f"--input_file={ours}", f"--output_file={tmp_path / 'v.npy'}")
    expected = spebert_tf.load(model).encode(texts)
    np.testing.assert_allclose(np.load(tmp_path / "v.npy"), expected, atol=1e-5)
    for command in ("evaluate", "summarize"):
        first, again = (spebert(command, f"--input_file={f}", "--json") for f in (source, ours))
        assert again.replace(f"ours.{ending}", "t.jsonl") == first


@pytest.mark.parametrize("name", ["data", "data/train-*"])
@pytest.mark.parametrize(
    "command",
    [
        "predict --input_file={} --output_file={}",
        "search word --corpus_file={} --output_file={}",
        "search --corpus_file=t.csv --query_file={} --output_file={}",
        "summarize --input_file={} --output_file={}",
        "summarize --input_file={} --sample_file={}",
        "summarize --input_file=t.csv --labelled_file={} --output_file={}",
    ],
)
def test_no_command_replaces_a_shard(command, name, model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    toys.write_csv("t.csv", [("text", "label"), *ROWS])
    (tmp_path / "data").mkdir()
    pyarrow.parquet.write_table(pyarrow.table({"text": TEXTS}), shard := "data/train-0.parquet")
    assert run([*command.format(name, shard).split(), f"--model_dir={model}"]) == 2
    assert "would replace the input" in capsys.readouterr().err
    assert pyarrow.parquet.read_table(shard).to_pydict() == {"text": TEXTS}


@pytest.mark.parametrize(
    "command",
    [
        "export --format=savedmodel --export_dir=out",
        "calibrate --input_file=t.csv --output_dir=out",
        "distill --input_file=t.csv --output_dir=out",
    ],
)
def test_a_folder_that_another_command_is_writing_is_refused(
    command, model, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    toys.write_csv("t.csv", [("text", "label"), *((t, LABELS[len(t) % 3]) for t in TEXTS)])
    with files.claimed(tmp_path / "out", int) as scratch:
        scratch.mkdir()
        assert run([*command.split(), f"--model_dir={model}"]) == 2
    assert "Another command is writing" in capsys.readouterr().err


def test_a_run_does_not_replace_its_own_training_file(toy_encoder, tmp_path, capsys):
    source = toys.write_csv(tmp_path / "t.csv", [("text", "label"), *ROWS])
    flags = [f"--bert_model={toy_encoder}", "--fine_tune=false", f"--output_dir={tmp_path}/run"]
    assert run(["train", source, *flags]) == 0
    corrected = shutil.copy(source, tmp_path / "run" / "suspect_labels.csv")
    assert run(["train", str(corrected), *flags, "--overwrite"]) == 2
    assert "would replace its input" in capsys.readouterr().err
    assert trained(corrected) == ROWS


@pytest.mark.parametrize("command", ["predict", "summarize"])
def test_an_encoder_is_said_to_have_no_labels(command, toy_encoder, tmp_path, capsys):
    cosine = [head for head in EVERY_HEAD if head.kind == "cosine"]
    random_model(toy_encoder, tuple(cosine), pair_encoding="separate").save(tmp_path / "encoder")
    source = toys.write_csv(tmp_path / "t.csv", [("id", "text"), *enumerate(TEXTS)])
    assert run([command, f"--model_dir={tmp_path / 'encoder'}", f"--input_file={source}"]) == 2
    assert "An encoder has no labels" in capsys.readouterr().err
