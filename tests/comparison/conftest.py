import pytest

import spebert_tf
from tests import toys


@pytest.fixture(scope="session")
def train(toy_encoder, tmp_path_factory):
    """Trains a head on the toy encoder, into a folder of this name."""

    def make(name, *data, **flags):
        usual = {"bert_model": toy_encoder, "fine_tune": False, "language": "en"}
        folder = tmp_path_factory.mktemp("runs") / name
        return spebert_tf.train(spebert_tf.TrainSettings(output_dir=folder, **usual | flags), *data)

    return make


@pytest.fixture(scope="session")
def may(train):
    return train("may", *zip(*toys.demo_rows()[:60], strict=True)).folder


@pytest.fixture(scope="session")
def june(train):
    return train("june", *zip(*toys.demo_rows()[:120], strict=True)).folder
