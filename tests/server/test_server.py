import concurrent.futures
import contextlib
import http.client
import json
import re
import signal
import socket
import subprocess
import threading
import time

import huggingface_hub
import numpy as np
import openai
import pytest
import requests

import spebert_tf
from spebert_tf.apps.server import admission
from spebert_tf.cli.main import run
from spebert_tf.core.arrays import unit
from tests import toys
from tests.inference.models import TEXTS
from tests.server.clients import A, B, C, post, serving


def half_a_request(url, body=b'{"inputs": "a text"}', route=b"/embed"):
    """A connection that has sent all but the last byte, a brace."""
    connection = socket.create_connection(("127.0.0.1", int(url.rpartition(":")[2])), timeout=30)
    head = b"POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n" % route
    connection.sendall(head + b"Content-Length: %d\r\n\r\n" % len(body) + body[:-1])
    return connection


def wait_for(url, line):
    deadline = time.monotonic() + 20
    while line not in requests.get(f"{url}/metrics").text.splitlines():
        assert time.monotonic() < deadline, line
        time.sleep(0.01)


def test_predict_takes_a_text_a_pair_or_a_batch(url, model):
    batch = post(f"{url}/predict", inputs=[[A], [B]])
    for entries, expected in zip(batch, model.predict([A, B], head="classifier"), strict=True):
        assert {e["label"]: e["score"] for e in entries} == pytest.approx(expected.probabilities)
        assert entries[0]["label"] == expected.label and entries[1]["score"] >= entries[2]["score"]
    assert [e["label"] for e in post(f"{url}/predict", inputs=A)] == [e["label"] for e in batch[0]]
    score = pytest.approx(model.predict([(A, B)], head="bins")[0].score)
    assert post(f"{url}/predict", inputs=[A, B], head="bins") == [{"label": "bins", "score": score}]
    tags = {e["label"] for e in post(f"{url}/predict", inputs=A, head="tags") if e["predicted"]}
    assert tags == set(model.predict(A, head="tags")[0].labels)


def test_a_blank_text_is_marked(url):
    blank, filled = post(f"{url}/predict", inputs=[["<p></p>"], [A]], head="tags")
    assert blank[0]["blank"] and not any(entry["predicted"] for entry in blank)
    assert "blank" not in filled[0]


def test_embed_and_rerank(url, model):
    vectors = model.encode([A, B])
    np.testing.assert_allclose(post(f"{url}/embed", inputs=[A, B]), unit(vectors), atol=1e-6)
    np.testing.assert_allclose(
        post(f"{url}/embed", inputs=A, normalize=False), vectors[:1], atol=1e-6
    )
    with serving(model, head="match") as matching:
        ranks = post(f"{matching}/rerank", query=A, texts=[B, A, "\ud83d"], return_text=True)
        assert "embedding" in requests.get(f"{matching}/info").json()["model_type"]
    assert ranks[0] == {"index": 1, "score": pytest.approx(1), "text": A}
    cosines = sorted(model.similarity(A, [B, "\ufffd"]), reverse=True)
    assert [rank["score"] for rank in ranks[1:]] == pytest.approx(cosines, abs=1e-5)


def test_hugging_faces_client(url, model):
    client = huggingface_hub.InferenceClient(url, token="unused")
    vectors = unit(model.encode([A, B]))
    np.testing.assert_allclose(
        client.feature_extraction([A, B], normalize=True), vectors, atol=1e-6
    )
    with serving(model, head="cosine") as embedder:
        found = huggingface_hub.InferenceClient(embedder, token="unused").feature_extraction([A, B])
    np.testing.assert_allclose(found, vectors, atol=1e-6)
    (expected,) = model.predict(A, head="classifier")
    labels = client.text_classification(A)
    assert {each.label: each.score for each in labels} == pytest.approx(expected.probabilities)
    assert [each.label for each in client.text_classification(A, top_k=1)] == [expected.label]
    assert client.sentence_similarity(A, [B, C]) == pytest.approx(
        model.similarity(A, [B, C]), abs=1e-5
    )


def test_openais_client_with_a_key(model):
    with serving(model, api_key="sesame") as url:
        client = openai.OpenAI(base_url=f"{url}/v1", api_key="sesame")
        for options in ({}, {"encoding_format": "float"}):
            answer = client.embeddings.create(model="any", input=["a", "a b"], **options)
            vectors = [each.embedding for each in answer.data]
            np.testing.assert_allclose(vectors, unit(model.encode(["a", "a b"])), atol=1e-6)
            assert answer.usage.total_tokens == 3 + 4
        with pytest.raises(openai.AuthenticationError):
            client.with_options(api_key="wrong").embeddings.create(model="any", input="a")
        statuses = [requests.get(url + path).status_code for path in ("/health", "/info")]
        assert statuses == [200, 401]


@pytest.mark.parametrize(
    ("path", "body", "status", "message"),
    [
        ("/embed", '{"inputs": ', 400, "not valid JSON"),
        ("/embed", b'{"inputs": "\xff"}', 400, "body"),
        ("/embed", "[" * 5000, 400, "body"),
        ("/embed", "", 422, "The body"),
        ("/embed", {"inputs": []}, 400, "no inputs"),
        ("/embed", {"inputs": [1]}, 422, "inputs: .*string"),
        ("/embed", {"inputs": ["a"] * 5}, 413, "max_client_batch_size=4"),
        ("/embed", {"inputs": "a" * 10_000}, 413, "payload_limit"),
        ("/embed", {"inputs": "a " * 50, "truncate": False}, 413, "over 41 tokens"),
        ("/embed", {"inputs": "a", "dimensions": 17}, 422, "16 dimensions"),
        ("/embed", {"inputs": "a", "prompt_name": "\ud83d"}, 422, "prompts"),
        ("/predict", {"inputs": ["a", "b"]}, 422, "takes one text"),
        ("/predict", {"inputs": "a", "head": "bins"}, 422, "takes pairs"),
        ("/predict", {"inputs": "a", "head": "other"}, 422, "classifier, tags"),
        ("/rerank", {"query": "a", "texts": ["b"]}, 422, "Reranking needs"),
        ("/", {"inputs": {"sentences": []}}, 422, "inputs"),
        ("/tokenize", {"inputs": ["a"] * 5}, 413, "max_client_batch_size=4"),
        ("/decode", {"ids": [1, 10**30]}, 422, "ids run from 0"),
        ("/decode", {"ids": [[-1]]}, 422, "ids run from 0"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_request_gets_its_status_and_reason(url, path, body, status, message):
    data = json.dumps(body) if isinstance(body, dict) else body
    response = requests.post(url + path, data, headers={"Content-Type": "application/json"})
    assert (response.status_code, set(response.json())) == (status, {"error", "error_type"})
    assert re.search(message, response.json()["error"]), response.text


def test_another_name_is_answered_only_with_a_key(url, model):
    def status(url, host, **headers):
        return requests.get(f"{url}/info", headers={"Host": host, **headers}).status_code

    assert {status(url, host) for host in ("localhost", "127.0.0.1:80", "[::1]:80")} == {200}
    assert {status(url, host) for host in ("example.test", "127.0.0.1.example.test")} == {403}
    with serving(model, api_key="sesame") as keyed:
        assert status(keyed, "example.test", Authorization="Bearer sesame") == 200


def test_listening_beyond_loopback_needs_a_key(export, monkeypatch, capsys):
    monkeypatch.delenv("SPEBERT_API_KEY", raising=False)
    monkeypatch.setattr("spebert_tf.apps.hosting._is_loopback", lambda address: False)
    assert run(["serve", f"--model_dir={export}", "--port=0"]) == 2
    assert "needs a key" in capsys.readouterr().err


def test_it_describes_itself(url):
    paths = requests.get(f"{url}/openapi.json").json()["paths"]
    assert {"/predict", "/embed", "/rerank", "/v1/embeddings", "/info"} <= set(paths)
    info = requests.get(f"{url}/info").json()
    assert info["model_type"]["classifier"]["label2id"] == {"bad": 0, "fair": 1, "good": 2}
    assert "Content-Type" in requests.post(f"{url}/embed", {"inputs": "a form"}).json()["error"]


def test_half_sent_bodies_take_no_place_and_do_not_last(model, monkeypatch):
    with serving(model, max_concurrent_requests=1) as url:
        with half_a_request(url), half_a_request(url):
            assert len(post(f"{url}/embed", inputs=A)) == 1
        wait_for(url, 'spebert_requests_total{route="/embed",status="499"} 2.0')
        monkeypatch.setattr(admission, "BODY_SECONDS", 0.2)
        with half_a_request(url) as stalled:
            assert stalled.recv(100).startswith(b"HTTP/1.1 400")


def test_half_sent_bodies_are_bounded_in_all(model):
    body = json.dumps({"inputs": "a" * 90_000}).encode()
    with (
        serving(model, max_concurrent_requests=1, payload_limit=100_000) as url,
        half_a_request(url, body),
        half_a_request(url, body),
    ):
        wait_for(url, 'spebert_requests_total{route="/embed",status="429"} 1.0')
        assert len(post(f"{url}/embed", inputs=A)) == 1


@pytest.mark.parametrize("explain", [False, True])
def test_a_full_queue_refuses_and_no_work_is_done_for_clients_that_left(export, explain):
    slow, released, calls = spebert_tf.load(export), threading.Event(), []
    embed = slow.backend.embed

    def held(sequences):
        calls.append(len(sequences))
        assert (explain and len(calls) <= 8) or released.wait(20)
        return embed(sequences)

    slow.backend.embed = held
    body = json.dumps({"inputs": [[A]] * (1 if explain else 50), "explain": explain}).encode()
    with serving(slow, max_concurrent_requests=8, max_batch_tokens=1) as url:
        with contextlib.ExitStack() as clients:
            for _ in range(8):
                clients.enter_context(half_a_request(url, body, b"/predict")).sendall(b"}")
            wait_for(url, "spebert_requests_in_progress 8.0")
            response = requests.post(f"{url}/embed", json={"inputs": A})
            assert (response.status_code, response.json()["error_type"]) == (429, "Overloaded")
        wait_for(url, "spebert_requests_in_progress 0.0")
        before = len(calls)
        released.set()
        assert len(post(f"{url}/embed", inputs=A)) == 1
        time.sleep(0.2)
    assert len(calls) <= before + 3  # The last request, and what the two workers had begun.


def test_concurrent_requests_get_their_own_answers(url, model):
    texts = [*TEXTS, "half \ud83d"] * 3
    with concurrent.futures.ThreadPoolExecutor(16) as pool:
        vectors = list(pool.map(lambda text: post(f"{url}/embed", inputs=text)[0], texts))
    np.testing.assert_allclose(vectors, unit(model.encode(texts)), atol=1e-5)


def test_a_fault_is_logged_without_the_text(export, monkeypatch, caplog):
    broken = spebert_tf.load(export)
    monkeypatch.setattr(broken, "answers_to", lambda examples, *_, **__: float(examples[0][0]))
    with serving(broken) as url:
        response = requests.post(f"{url}/predict", json={"inputs": A})
    assert (response.status_code, response.json()["error_type"]) == (500, "Backend")
    assert "ValueError" in caplog.text and A not in caplog.text


def test_it_serves_a_run_with_its_parser(demo_run):
    with spebert_tf.load(demo_run.folder) as model, serving(model) as url:
        assert post(f"{url}/predict", inputs=A)[0]["label"] == model.predict(A)[0].label


def test_the_command_finishes_its_requests_on_sigterm(export, capsys):
    prelude = "import sys; sys.modules['tensorflow'] = None"
    command = toys.command_line(["serve", f"--model_dir={export}", "--port=0"], prelude)
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            url, port = re.search(r"(http://127.0.0.1:(\d+))", process.stderr.readline()).groups()
            assert run(["serve", f"--model_dir={export}", f"--port={port}"]) == 2
            assert "Choose another --port" in capsys.readouterr().err
            with half_a_request(url, b'{"inputs": "a secret"}') as connection, half_a_request(url):
                post(f"{url}/embed", inputs=A)  # By now both are being read.
                process.send_signal(signal.SIGTERM)
                time.sleep(0.4)
                connection.sendall(b"}")
                response = http.client.HTTPResponse(connection)
                response.begin()
                assert len(json.load(response)[0]) == 16
                assert process.wait(15) == 0  # The other never ends its body.
            assert (process.wait(20), process.stderr.read()) == (0, "")
        finally:
            process.kill()
