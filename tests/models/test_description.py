"""A model whose `model.json` is wrong never answers."""

import json
import shutil

import pytest

import spebert_tf
from spebert_tf import SpebertError
from spebert_tf.models.stored.folder import read_folder, write_folder
from tests import toys

FIXTURES = toys.ROOT / "tests/fixtures"


def change(folder, **changes):
    stored = json.loads((folder / "model.json").read_text())
    for key, value in changes.items():
        owners = (stored["heads"][0], stored["encoder"])
        next((owner for owner in owners if key in owner), stored)[key] = value
    (folder / "model.json").write_text(json.dumps(stored))


def copy_of(stored, tmp_path):
    return shutil.copytree(FIXTURES / stored, tmp_path / "copy")


@pytest.mark.parametrize(
    "changes",
    [
        {"labels": ["positive", "negative"]},
        {"max_seq_length": 8},
        {"prompt": "a "},
        {"checksums": {}},
    ],
    ids=str,
)
def test_a_new_description_is_held_to_its_checksum(changes, tmp_path):
    folder = copy_of("v2/onnx", tmp_path)
    write_folder(folder, *read_folder(folder), ["model.onnx", "head_classifier.onnx"])
    change(folder)  # Its layout is free.
    assert spebert_tf.load(folder).labels() == ("negative", "positive")
    change(folder, **changes)
    with pytest.raises(SpebertError, match=r"model\.json is damaged: it has been changed"):
        spebert_tf.load(folder)


@pytest.mark.parametrize("stored", ["v1/classifier/model", "v2/onnx"])
@pytest.mark.parametrize(
    "changes",
    [
        {"max_seq_length": 0},
        {"max_seq_length": 17},
        {"max_seq_length": "16"},
        {"labels": ["positive", "positive"]},
        {"labels": [0, 1]},
        {"labels": []},
        {"labels": ["positive"]},
        {"labels": ["negative", "neutral", "positive"]},
        {"kind": "regression"},
        {"kind": "other"},
        {"is_pair": "no"},
        {"pooling": "median"},
        {"heads": []},
        {"num_attention_heads": 3},
        {"hidden_size": 8},
    ],
    ids=str,
)
def test_an_older_description_is_held_to_what_is_possible(stored, changes, tmp_path):
    change(folder := copy_of(stored, tmp_path), **changes)
    with pytest.raises(SpebertError, match=r"model\.json is damaged|belong together"):
        spebert_tf.load(folder, parser="builtin")


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_an_older_runs_labels_may_be_renamed_but_not_reordered(version, tmp_path):
    folder = copy_of(f"{version}/classifier", tmp_path) / "model"
    change(folder, labels=["bad", "good"])
    assert read_folder(folder)[0].heads[0].labels == ("bad", "good")
    change(folder, labels=["positive", "negative"])
    with pytest.raises(SpebertError, match="not in the order"):
        read_folder(folder)
