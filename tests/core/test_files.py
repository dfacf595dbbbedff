import json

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
