import pytest

import spebert_tf
from spebert_tf.inference.export import onnx_folder
from tests.inference.models import EVERY_HEAD, random_model
from tests.server.clients import serving


@pytest.fixture(scope="package")
def export(toy_encoder, tmp_path_factory):
    place = tmp_path_factory.mktemp("served") / "export"
    model = random_model(toy_encoder, EVERY_HEAD, pair_encoding="separate", prompts={"q": "the "})
    onnx_folder.export(model, place)
    return place


@pytest.fixture(scope="package")
def model(export):
    return spebert_tf.load(export)


@pytest.fixture(scope="package")
def url(model):
    with serving(model, max_client_batch_size=4, payload_limit=10_000) as url:
        yield url
