"""What clients of text-embeddings-inference, OpenAI and SageMaker expect."""

import http.client

import openai
import pytest
import requests

from spebert_tf.apps.server.settings import Limits
from tests.server.clients import A, B, post, serving


@pytest.mark.parametrize("path", ["/", "/invocations"])
def test_the_default_route_of_a_classifier_predicts(url, path):
    for inputs in (A, [[A], [B]]):
        assert post(url + path, inputs=inputs) == post(f"{url}/predict", inputs=inputs)


def test_tokenize_gives_byte_offsets_and_decode_spells_the_ids(url, toy_encoder):
    ids = {token: i for i, token in enumerate((toy_encoder / "vocab.txt").read_text().split())}
    (tokens,) = post(f"{url}/tokenize", inputs="É The")
    assert tokens == [
        {"id": ids["[CLS]"], "text": "[CLS]", "special": True, "start": None, "stop": None},
        {"id": ids["e"], "text": "É", "special": False, "start": 0, "stop": 2},
        {"id": ids["the"], "text": "The", "special": False, "start": 3, "stop": 6},
        {"id": ids["[SEP]"], "text": "[SEP]", "special": True, "start": None, "stop": None},
    ]
    rows = post(
        f"{url}/tokenize", inputs=["a " * 99, ""], add_special_tokens=False, prompt_name="q"
    )
    assert [[token["text"] for token in row] for row in rows] == [["the", *"a" * 99], ["the"]]
    row = [token["id"] for token in tokens]
    assert post(f"{url}/decode", ids=row) == ["e the"]
    assert post(f"{url}/decode", ids=[row], skip_special_tokens=False) == ["[CLS] e the [SEP]"]


def test_similarity_takes_its_parameters(url, model):
    inputs = {"source_sentence": A, "sentences": [B]}
    (cosine,) = post(f"{url}/similarity", inputs=inputs, parameters={"prompt_name": "q"})
    assert cosine == pytest.approx(model.similarity(f"the {A}", f"the {B}"), abs=1e-6)
    assert cosine != pytest.approx(model.similarity(A, B), abs=1e-5)
    inputs["sentences"] = ["a " * 50]
    for parameters, status in [
        (None, 200),
        ({"truncate": False}, 413),
        ({"truncation_direction": "Left"}, 422),
    ]:
        body = {"inputs": inputs, "parameters": parameters}
        assert requests.post(f"{url}/similarity", json=body).status_code == status


def test_probes_need_no_key_and_browsers_of_the_named_origins_get_in(model):
    with serving(
        model, api_key="sesame", cors_allow_origin="https://a.test/, https://b.test"
    ) as url:
        for path in ("/health", "/ping", "/"):
            assert [call(url + path).status_code for call in (requests.get, requests.head)] == [
                200
            ] * 2
        for origin, allowed in [("https://a.test", True), ("https://c.test", False)]:
            asking = {"Origin": origin, "Access-Control-Request-Method": "POST"}
            asking["Access-Control-Request-Headers"] = "authorization, content-type"
            assert requests.options(f"{url}/predict", headers=asking).ok == allowed
            refused = requests.post(url, json={"inputs": A}, headers={"Origin": origin})
            assert refused.status_code == 401
            assert (refused.headers.get("Access-Control-Allow-Origin") == origin) == allowed


def test_no_origin_gets_in_unless_it_is_named(url):
    response = requests.get(f"{url}/info", headers={"Origin": "https://a.test"})
    assert "Access-Control-Allow-Origin" not in response.headers


@pytest.mark.parametrize("prefix", ["", "/v1"])
def test_openais_routes_have_the_served_name_and_its_errors(model, prefix):
    with serving(model, served_model_name="reviews", api_key="sesame") as url:
        client = openai.OpenAI(base_url=url + prefix, api_key="sesame")
        assert client.embeddings.create(model="any", input=A).model == "reviews"
        info = requests.get(f"{url}/info", headers={"Authorization": "Bearer sesame"}).json()
        assert (info["model_id"], info["served_model_name"]) == ("toy", "reviews")
        with pytest.raises(openai.UnprocessableEntityError) as caught:
            client.embeddings.create(model="any", input=A, dimensions=17)
        assert caught.value.type == "invalid_request_error"
        assert "16 dimensions" in caught.value.body["message"]
        refused = requests.post(f"{url}{prefix}/embeddings", json={"input": A}).json()
        assert (refused["code"], refused["error"]["type"]) == (401, "authentication_error")


def test_an_idle_connection_lasts_as_long_as_the_flag_says(model):
    assert Limits().keep_alive_seconds > 600  # Google Cloud's load balancer; AWS's has 60.
    with serving(model, keep_alive_seconds=1) as url:
        connection = http.client.HTTPConnection(url.removeprefix("http://"), timeout=4)
        connection.request("GET", "/health")
        assert connection.getresponse().read() == b""
        assert connection.sock.recv(1) == b""
        connection.close()
