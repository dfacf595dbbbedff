"""A private cache for each test process, and the fixtures that many files share."""

import functools
import gc
import http.server
import os
import threading
from pathlib import Path

import hypothesis
import pytest

import spebert_tf
from spebert_tf.core import cache
from spebert_tf.text.parts import installed
from tests import toys

os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
os.environ["CUDA_VISIBLE_DEVICES"] = ""
gc.set_threshold(50_000)  # As the command does.
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def home(tmp_path_factory):
    """Shares the user's downloads, but neither reads nor writes their parses and records."""
    real, private = cache.home(), tmp_path_factory.mktemp("home")
    for name in ("encoders", "parsers"):
        (real / name).mkdir(parents=True, exist_ok=True)
        (private / name).symlink_to(real / name)
    os.environ["SPEBERT_HOME"] = str(private)
    os.environ["SPEBERT_DATA_MIRROR"] = "http://127.0.0.1:9"  # No test may download a data set.
    return private


@pytest.fixture(scope="session")
def data_dir():
    if not os.environ.get("SPEBERT_DATA_DIR"):
        pytest.skip("needs the benchmark data: set SPEBERT_DATA_DIR")
    return Path(os.environ["SPEBERT_DATA_DIR"])


@pytest.fixture(scope="session")
def stanza_dir():
    if not os.environ.get("SPEBERT_TEST_STANZA_DIR"):
        pytest.skip("needs an English Stanza pipeline: set SPEBERT_TEST_STANZA_DIR")
    return Path(os.environ["SPEBERT_TEST_STANZA_DIR"])


@pytest.fixture(scope="session")
def spacy(home):
    if not all(installed.find_installed("spacy", language) for language in ("en", "zh")):
        pytest.skip("needs spaCy's models: run `spebert download --parser=spacy --language=en,zh`")


@pytest.fixture(scope="session")
def toy_encoder(tmp_path_factory):
    return toys.write_encoder(tmp_path_factory.mktemp("toy"))


@pytest.fixture(scope="session")
def toy_settings(toy_encoder, spacy):
    """Makes the settings of a run that takes a second or two."""

    def make(output_dir, kind=spebert_tf.ClassifierSettings, **changes):
        usual = {"bert_model": toy_encoder, "parser": "spacy", "learning_rate": 1e-2}
        usual |= {"output_dir": output_dir, "tagger_tokens": 0}
        if kind is spebert_tf.ClassifierSettings:
            usual["task"] = "demo"
        return kind(**usual | changes)

    return make


@pytest.fixture(scope="session")
def demo_run(toy_settings, tmp_path_factory):
    """A finished run, which tests must leave as it is."""
    settings = toy_settings(tmp_path_factory.mktemp("demo") / "run", tagger_tokens=1000)
    return spebert_tf.train(settings)


@pytest.fixture
def serve():
    """Serves a folder, or a handler class, on loopback, and returns its URL."""
    servers = []

    def start(what):
        handler = what
        if isinstance(what, Path):
            handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=what)
        servers.append(http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler))
        threading.Thread(target=servers[-1].serve_forever, args=(0.02,), daemon=True).start()
        return f"http://127.0.0.1:{servers[-1].server_port}"

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()
