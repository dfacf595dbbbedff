"""A loaded export does not depend on its files."""

import shutil

import numpy as np
import pytest

import spebert_tf
from spebert_tf.inference.export import onnx_folder
from tests.inference.models import TEXTS, random_model


@pytest.fixture(scope="module")
def export(toy_encoder, tmp_path_factory):
    place = tmp_path_factory.mktemp("large") / "export"
    onnx_folder.export(random_model(toy_encoder, encoder={"vocab_size": 5000}), place)
    assert (place / "model.onnx.data").is_file()
    return place


def test_it_keeps_its_answers_when_its_files_are_overwritten(export, tmp_path):
    live = shutil.copytree(export, tmp_path / "live")
    model = spebert_tf.load(live)
    before = model.encode(TEXTS), model.predict(TEXTS)
    for path in live.iterdir():
        path.write_bytes(bytes(path.stat().st_size))  # In place, as `cp` does.
    np.testing.assert_array_equal(model.encode(TEXTS), before[0])
    assert model.predict(TEXTS) == before[1]


def test_its_files_may_be_links_as_in_the_hubs_cache(export, tmp_path):
    snapshot = tmp_path / "snapshots" / "commit"
    snapshot.mkdir(parents=True)
    for number, path in enumerate(export.iterdir()):
        (place := tmp_path / "blobs" / str(number)).mkdir(parents=True)  # No two in one folder.
        (snapshot / path.name).symlink_to(shutil.copy(path, place / "blob"))
    assert spebert_tf.load(snapshot).predict(TEXTS) == spebert_tf.load(export).predict(TEXTS)
