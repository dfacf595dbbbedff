"""Downloads, from a hub on loopback."""

import hashlib
import http.server
import json
import pickle
import shutil
import types

import huggingface_hub
import pytest
from huggingface_hub import constants

from spebert_tf import SpebertError
from spebert_tf.models.hub.encoders import open_encoder

COMMITS = {"main": "a" * 40, "v2": "b" * 40}


@pytest.fixture
def hub(serve, toy_encoder, tmp_path, monkeypatch):
    """Serves `files` as owner/toy, refuses those in `failing`, and lists what it is `asked`."""
    state = types.SimpleNamespace(asked=[], failing=set(), cache=tmp_path / "home/encoders")
    state.files = {path.name: path.read_bytes() for path in toy_encoder.iterdir()}

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            path = self.path.partition("?")[0]
            state.asked.append(path)
            status, commit = 200, COMMITS["v2" if "v2" in path or "b" * 40 in path else "main"]
            if path.startswith("/api/"):
                siblings = [{"rfilename": name} for name in state.files]
                body = json.dumps({"id": "owner/toy", "sha": commit, "siblings": siblings}).encode()
            elif (name := path.split("/", 5)[-1]) in state.failing:
                status, body = 403, b""
            else:
                body = state.files[name]
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", hashlib.sha1(body).hexdigest())
            self.send_header("X-Error-Message", "Closed for lunch")
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    url = serve(Hub)
    template = url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "standard"))
    monkeypatch.setenv("SPEBERT_HOME", str(tmp_path / "home"))
    return state


def test_a_revision_has_its_own_files_and_a_cached_encoder_needs_no_network(hub):
    for name, commit in (("owner/toy", "main"), ("owner/toy@v2", "v2")):
        encoder = open_encoder(name)
        assert encoder.commit == COMMITS[commit]
        assert encoder.weights().read_bytes() == hub.files["model.safetensors"]
        assert hub.asked[-1] == f"/owner/toy/resolve/{COMMITS[commit]}/model.safetensors"
        hub.asked.clear()
        open_encoder(name).weights()
        assert hub.asked == []


def test_an_encoder_that_release_1_cached_needs_no_network(hub, toy_encoder):
    shutil.copytree(toy_encoder, hub.cache / "owner--toy")
    assert open_encoder("owner/toy").weights().is_file()
    assert hub.asked == []


def test_offline_the_standard_cache_serves(hub, monkeypatch):
    open_encoder("owner/toy@v2")  # Our own cache has all but its weights.
    for name in hub.files:
        for revision in COMMITS:
            huggingface_hub.hf_hub_download("owner/toy", name, revision=revision)
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    hub.asked.clear()
    for name, commit in (("owner/toy", "main"), ("owner/toy@v2", "v2")):
        encoder = open_encoder(name)
        assert encoder.commit == encoder.weights().parent.name == COMMITS[commit]
        assert encoder.weights().read_bytes() == hub.files["model.safetensors"]
    assert hub.asked == []
    with pytest.raises(SpebertError, match="Cannot fetch owner/other"):
        open_encoder("owner/other")


def test_a_failure_gives_the_hubs_reason_and_is_not_remembered(hub):
    hub.files["tokenizer_config.json"] = b'{"do_lower_case": false}'
    hub.failing.add("tokenizer_config.json")
    with pytest.raises(SpebertError, match=r"403.*Closed for lunch"):
        open_encoder("owner/toy")
    hub.failing.clear()
    assert not open_encoder("owner/toy").vocabulary.do_lower_case


def test_another_architecture_is_refused_by_name_before_anything_large(hub):
    hub.files["config.json"] = b'{"model_type": "t5"}'
    with pytest.raises(SpebertError, match="owner/toy has model_type='t5'"):
        open_encoder("owner/toy")
    assert {path.rpartition("/")[2] for path in hub.asked} == {"toy", "config.json"}


def test_a_pickle_that_would_run_code_is_refused_and_not_run(hub, tmp_path):
    class Opener:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    del hub.files["model.safetensors"]
    hub.files["pytorch_model.bin"] = pickle.dumps(Opener(), protocol=2)
    with pytest.raises(SpebertError, match=r"pickled weights .* would run its code"):
        open_encoder("owner/toy").weights()
    assert not (tmp_path / "ran").exists()
