"""A damaged model folder never answers."""

import shutil

import numpy as np
import pytest

from spebert_tf import SpebertError
from spebert_tf.models.hub.encoders import open_encoder
from spebert_tf.models.keras import storage
from spebert_tf.models.keras.storage import pretrained_model
from tests import toys

V1 = toys.ROOT / "tests/fixtures/v1"


def cut_lines(share):
    return lambda data: b"".join(data.splitlines(True)[: int(data.count(b"\n") * share)])


def zero_tail(data):
    return data[:-200] + bytes(200)


def nan_tail(data):
    return data[:-4] + np.float32("nan").tobytes()


@pytest.fixture(scope="module")
def model(toy_encoder):
    return pretrained_model(open_encoder(str(toy_encoder)))


def assert_refused(folder, name, damage):
    (folder / name).write_bytes(damage((folder / name).read_bytes()))
    with pytest.raises(SpebertError, match=f"{name}.* damaged"):
        storage.load_model(folder)


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("vocab.txt", cut_lines(0.99)),
        ("tokenizer.json", lambda data: data.replace(b'"the"', b'"thy"')),
        ("model.safetensors", lambda data: data[:-900] + bytes(4) + data[-896:]),
    ],
)
def test_a_new_folder_is_held_to_its_checksums(model, name, damage, tmp_path):
    storage.stored_model(model).save(tmp_path / "model")
    assert_refused(tmp_path / "model", name, damage)
    with pytest.raises(SpebertError, match="damaged"):
        open_encoder(str(tmp_path))


@pytest.mark.parametrize(
    ("stored", "name", "damage"),
    [
        ("similarity", "vocab.txt", cut_lines(0.1)),
        ("similarity", "vocab.txt", lambda data: data[:-20].rstrip()),
        ("classifier/model", "vocab.txt", cut_lines(0.99)),
        ("classifier/model", "model.safetensors", zero_tail),
        ("similarity", "model.safetensors", nan_tail),
        ("similarity", "model.safetensors", lambda data: data[:-4]),
    ],
)
def test_a_version_1_folder_gets_the_checks_that_it_allows(stored, name, damage, tmp_path):
    assert_refused(shutil.copytree(V1, tmp_path / "v1") / stored, name, damage)


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
def test_diverged_weights_do_not_replace_a_model(value, toy_encoder, tmp_path):
    model = pretrained_model(open_encoder(str(toy_encoder)))
    storage.stored_model(model).save(tmp_path)
    model.named_weights()["pooler.dense.bias"].set(np.full(16, value))
    with pytest.raises(SpebertError, match="diverged"):
        storage.stored_model(model).save(tmp_path)
    assert abs(storage.load_model(tmp_path).named_weights()["pooler.dense.bias"].get()).max() < 1


def test_saving_again_keeps_a_users_own_files(model, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    storage.stored_model(model).save(tmp_path)
    assert (tmp_path / "notes.txt").read_text() == "mine"
