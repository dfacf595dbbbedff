import contextlib
import os

import pytest

import spebert_tf
from spebert_tf.apps.ask import llm
from tests.ask.stand_in import StandIn


@pytest.fixture(autouse=True)
def no_answers_or_keys(tmp_path, monkeypatch):
    monkeypatch.setenv("SPEBERT_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(llm, "FIRST_DELAY", 0.002)
    for name in [name for name in os.environ if name.startswith(("OPENAI_", llm.KEY_VARIABLE))]:
        monkeypatch.delenv(name)


@pytest.fixture
def server():
    with contextlib.closing(StandIn()) as started:
        yield started


@pytest.fixture
def other_server():
    with contextlib.closing(StandIn()) as started:
        yield started


@pytest.fixture
def ask(server):
    usual = {"labels": "good,bad", "llm_url": server.url, "llm_model": "toy"}
    return lambda data, **flags: spebert_tf.ask(data, **usual | flags)
