import json
import signal

import pytest
import tensorflow as tf

import spebert_tf
from spebert_tf import SpebertError
from spebert_tf.cli.main import run
from spebert_tf.engine.records.reader import Records
from tests import toys


@pytest.fixture
def flags(toy_encoder, spacy):
    return ["records", f"--bert_model={toy_encoder}", "--parser=spacy"]


def test_padded_records_read_with_berts_own_feature_spec(flags, tmp_path, capsys):
    rows = [("text", "label"), ("The room was warm", "good"), ("It " * 30, "bad")]
    source = toys.write_csv(tmp_path / "rows.csv", rows)
    extra = [
        f"--train_file={source}",
        "--dev_share=0",
        "--padding=max_length",
        "--max_seq_length=16",
    ]
    assert run([*flags, *extra, f"--output_dir={tmp_path / 'out'}"]) == 0
    lists = ("input_ids", "input_mask", "segment_ids", "part_ids", "main_mask", "other_mask")
    spec = {name: tf.io.FixedLenFeature([16], tf.int64) for name in lists}
    spec |= {name: tf.io.FixedLenFeature([], tf.int64) for name in ("label_ids", "example_id")}
    records = list(tf.data.TFRecordDataset(tmp_path / "out" / "train.tfrecord"))
    found = {
        name: value.numpy().tolist() for name, value in tf.io.parse_example(records, spec).items()
    }
    assert found["input_mask"] == [[1] * 6 + [0] * 10, [1] * 16]
    assert found["main_mask"][0][:6] == [0, 0, 1, 1, 0, 0]
    assert found["other_mask"][0][:6] == [0, 0, 0, 0, 1, 0]
    assert (found["label_ids"], found["example_id"]) == ([1, 0], [1, 2])
    meta = json.loads((tmp_path / "out" / "meta.json").read_text())
    assert (meta["format_version"], meta["labels"]) == (2, ["bad", "good"])
    assert capsys.readouterr().out.split("\n")[1].split() == ["train", "2", "1", "0", "1"]
    assert len(Records(tmp_path / "out").splits["train"].sequences([0])[0].input_ids) == 6


def test_records_are_reused_until_their_settings_change(flags, tmp_path, capsys):
    command = [*flags, "--task=demo", f"--output_dir={tmp_path}"]
    assert run(command) == 0
    written = (tmp_path / "train.tfrecord").stat().st_mtime_ns
    assert run(command) == 0
    assert run([*command, "--max_seq_length=9"]) == 2
    assert "--overwrite" in capsys.readouterr().err
    assert (tmp_path / "train.tfrecord").stat().st_mtime_ns == written


def test_given_records_train_like_the_task_and_are_checked(flags, toy_settings, demo_run, tmp_path):
    folder = tmp_path / "records"
    assert run([*flags, "--task=demo", f"--output_dir={folder}"]) == 0

    def train(**changes):
        return spebert_tf.train(
            toy_settings(tmp_path / "run", task=None, records_dir=folder, overwrite=True, **changes)
        )

    assert train().metrics == demo_run.metrics
    with pytest.raises(SpebertError, match="written with --max_seq_length=128"):
        train(max_seq_length=64)
    with pytest.raises(SpebertError, match="another vocabulary"):
        train(bert_model=toys.write_encoder(tmp_path / "other", words=10))
    (folder / "dev.tfrecord").write_bytes((folder / "dev.tfrecord").read_bytes()[:-40])
    with pytest.raises(SpebertError, match=r"dev\.tfrecord is missing, truncated"):
        train()


@pytest.mark.parametrize("keep", ["last", "best"])
def test_a_run_of_records_remembers_their_texts(flags, toy_settings, tmp_path, capsys, keep):
    folder, demo = tmp_path / "records", toys.ROOT / "spebert_tf/data/demo"
    assert run([*flags, "--task=demo", f"--output_dir={folder}"]) == 0

    def seen(name):
        own = {"task": None, "records_dir": folder, "keep": keep, "max_steps": 2}
        spebert_tf.train(toy_settings(tmp_path / name, **own))
        return spebert_tf.load(tmp_path / name).seen

    remembered = seen("run")
    assert remembered.is_whole and bool(len(remembered.tuned)) == (keep == "best")
    own = [f"--model_dir={tmp_path / 'run'}", f"--output_dir={tmp_path / 'copy'}"]
    assert run(["calibrate", *own, f"--input_file={demo / 'train.tsv'}"]) == 2
    assert "seen" in capsys.readouterr().err.splitlines()[-1]
    (folder / "seen.npz").unlink()  # As in the records of 0.3.
    assert not seen("forgetful").is_whole


def test_a_run_of_records_scores_no_training_row(flags, toy_settings, tmp_path, caplog):
    rows, header = toys.demo_rows()[:40], ("text", "label")
    train = toys.write_csv(tmp_path / "cr.csv", [header, *rows[:30]])
    dev = toys.write_csv(tmp_path / "dev.csv", [header, *rows[24:]])
    files = [f"--train_file={train}", f"--dev_file={dev}", f"--output_dir={tmp_path / 'records'}"]
    assert run([*flags, *files]) == 0
    own = {"task": None, "records_dir": tmp_path / "records", "max_steps": 2}
    assert spebert_tf.train(toy_settings(tmp_path / "run", **own)).metrics["dev"]["examples"] == 10
    assert "dev.tfrecord: 6 of 16 rows are not scored" in caplog.text


def test_a_killed_builder_resumes_to_the_same_bytes(flags, tmp_path):
    prelude = """
import itertools, os
from spebert_tf.engine.records.writer import RecordWriter
calls, original = itertools.count(), RecordWriter._serialize
RecordWriter._serialize = lambda *a: os.kill(os.getpid(), 9) if next(calls) == 270 else original(*a)
"""
    broken, whole = ([*flags, "--task=demo", f"--output_dir={tmp_path / name}"] for name in "ab")
    assert toys.spebert(*broken, prelude=prelude).returncode == -signal.SIGKILL
    assert not (tmp_path / "a" / "meta.json").exists()
    assert run(broken) == run(whole) == 0
    contents = [{p.name: p.read_bytes() for p in (tmp_path / name).iterdir()} for name in "ab"]
    assert contents[0] == contents[1]
