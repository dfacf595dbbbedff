import json
import os
import subprocess
import sys

import pytest

from spebert_tf import ClassifierSettings, SpebertError
from spebert_tf.core import files


def test_a_failed_write_leaves_the_old_file_and_no_litter(tmp_path):
    path = tmp_path / "result.txt"
    files.write_text(path, "old")
    with pytest.raises(RuntimeError), files.atomic(path) as scratch:
        scratch.write_text("half")
        raise RuntimeError
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("result.txt", "old")]


def test_a_folder_is_replaced_whole(tmp_path):
    for name in ("first", "second"):
        with files.atomic(tmp_path / "folder") as scratch:
            scratch.mkdir()
            (scratch / name).touch()
    assert sorted(p.name for p in tmp_path.rglob("*")) == ["folder", "second"]


def test_a_write_reaches_the_disk_with_its_name(tmp_path, monkeypatch):
    synced, sync = [], os.fsync
    monkeypatch.setattr(
        os, "fsync", lambda file: synced.append(os.fstat(file).st_ino) or sync(file)
    )
    with files.atomic(tmp_path / "folder") as scratch:
        scratch.mkdir()
        (scratch / "file").touch()
    assert synced == [(tmp_path / name).stat().st_ino for name in ("folder/file", "folder", ".")]


@pytest.mark.parametrize("how", ["atomic(path)", "claimed(path, int)"])
def test_the_next_write_removes_what_a_killed_one_left(tmp_path, how):
    program = (
        "import os, pathlib, sys; from spebert_tf.core import files\n"
        f"path = pathlib.Path(sys.argv[1])\nwith files.{how} as new: new.mkdir(); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", program, tmp_path / "out"]).returncode == 9
    assert list(tmp_path.glob(".out.*.partial"))
    (tmp_path / ".out.mine.partial").touch()
    with files.claimed(tmp_path / "out", int) as scratch:
        scratch.mkdir()
    assert sorted(os.listdir(tmp_path)) == [".out.mine.partial", "out"]


def test_a_living_writer_keeps_its_scratch(tmp_path):
    with files.atomic(tmp_path / "out") as scratch:
        scratch.write_text("slow")
        files.write_text(tmp_path / "out", "quick")
        files.remove_partial(tmp_path)
    assert [(p.name, p.read_text()) for p in tmp_path.iterdir()] == [("out", "slow")]


def test_a_claimed_folder_is_refused_to_a_second_command(tmp_path):
    with files.claimed(tmp_path / "out", int) as scratch:
        scratch.mkdir()
        for _ in range(2):
            second = files.claimed(tmp_path / "out", int)
            with pytest.raises(SpebertError, match="Another command is writing"), second:
                pass
    assert os.listdir(tmp_path) == ["out"]


@pytest.mark.parametrize("appears", ["out/assets/notes.txt", "out/README.md", "refusal"])
def test_what_appears_in_a_claimed_folder_is_kept_and_so_is_the_work(tmp_path, appears):
    def check():
        if (tmp_path / "refusal").exists():
            raise SpebertError("No.")

    (tmp_path / "out" / "assets").mkdir(parents=True)
    (tmp_path / "out" / "README.md").touch()
    os.utime(tmp_path / "out" / "README.md", (0, 0))
    with pytest.raises(SpebertError) as caught, files.claimed(tmp_path / "out", check) as scratch:
        scratch.mkdir()
        (scratch / "model").write_text("work")
        (tmp_path / appears).write_text("mine")
    (kept,) = tmp_path.glob("out-*")
    assert f"The finished work is in {kept}." in str(caught.value)
    assert ((kept / "model").read_text(), (tmp_path / appears).read_text()) == ("work", "mine")


def test_a_newer_format_is_refused_by_name(tmp_path):
    path = tmp_path / "meta.json"
    path.write_text(json.dumps({"format_version": 2}))
    with pytest.raises(SpebertError, match=r"meta\.json has format version 2.*Upgrade"):
        files.read_versioned(path, 1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"fusion": "wmaen"}, "Did you mean wmean"),
        ({"train_batch_size": 0}, "--train_batch_size=0 must be at least 1"),
        ({"learning_rate": float("nan")}, "--learning_rate=nan"),
        ({"warmup_proportion": 2}, "at most 1"),
        ({"seed": "1"}, "--seed must be of type int"),
    ],
)
def test_settings_check_themselves(changes, message):
    with pytest.raises(SpebertError, match=message):
        ClassifierSettings(**changes)
