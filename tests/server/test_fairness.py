"""No request that the limits allow holds up the others."""

import asyncio
import json
import threading
import time

import pytest
import requests

from spebert_tf.apps.server.batching import Batcher
from spebert_tf.text.vocabulary import Vocabulary
from tests.server.clients import post, serving

MANY, SOME = 450_000, 90_000  # Over and under the most items of a body.
HEAVY = {
    "many numbers": ("/predict", {"inputs": [1] * MANY}, 413),
    "many rows": ("/predict", {"inputs": [[]] * MANY}, 413),
    "after an escape": ("/predict", {"head": '\\"\\', "inputs": [1] * MANY}, 413),
    "commas in a text": ("/predict", {"inputs": '"\\' + ",[" * MANY}, 200),
    "numbers": ("/predict", {"inputs": [1] * SOME}, 422),
    "rows of numbers": ("/predict", {"inputs": [[1] * (SOME // 200)] * 200}, 422),
    "token ids": ("/v1/embeddings", {"input": [1] * SOME}, 422),
    "numbers to rank": ("/rerank", {"query": "a", "texts": [1] * SOME}, 422),
    "texts": ("/embed", {"inputs": [""] * SOME}, 413),
    "tokens": ("/tokenize", {"inputs": "a " * MANY}, 413),
}


@pytest.fixture(scope="module")
def roomy(model):
    with serving(model) as url:
        yield url


@pytest.mark.parametrize("name", HEAVY)
def test_a_body_of_many_items_costs_little(roomy, name):
    path, body, status = HEAVY[name]
    data, began = json.dumps(body), time.process_time()
    response = requests.post(roomy + path, data, headers={"Content-Type": "application/json"})
    assert response.status_code == status
    assert time.process_time() - began < 0.5  # Describing each wrong item takes seconds.


def test_only_the_start_of_a_long_text_is_tokenized(roomy, monkeypatch):
    lengths, ids = [], Vocabulary.ids
    monkeypatch.setattr(
        Vocabulary, "ids", lambda self, texts: lengths.extend(map(len, texts)) or ids(self, texts)
    )
    text = "the food was good. " * 50_000
    assert post(f"{roomy}/predict", inputs=text) == post(f"{roomy}/predict", inputs=text[:1000])
    assert max(lengths) < 2000


def numbers(examples, factor):
    return [int(text) * factor for (text,) in examples]


def test_waiting_calls_share_batches_under_the_budget_and_fail_alone():
    async def call_all(calls):
        sizes = []
        batcher = Batcher(most_tokens=6, longest=128, observe=sizes.append)  # Three short texts.
        jobs = (batcher.run(numbers, [(text,)], factor) for text, factor in calls)
        return await asyncio.gather(*jobs, return_exceptions=True), sizes

    calls = [("1", 1), ("2", 10), ("3", 1), ("4", 1), ("5", 1)]
    assert asyncio.run(call_all(calls)) == ([[1], [20], [3], [4], [5]], [3, 1, 1])
    (first, error, last), _ = asyncio.run(call_all([("1", 1), ("x", 1), ("3", 1)]))
    assert (first, type(error), last) == ([1], ValueError, [3])


def test_a_small_request_does_not_wait_for_large_ones_to_finish():
    async def call_all():
        batcher, finished = Batcher(most_tokens=6, longest=128, observe=int), []

        async def call(count):
            finished.append(await batcher.run(numbers, [(str(i),) for i in range(count)], 1))

        await asyncio.gather(call(300), call(300), call(1))
        return finished

    assert asyncio.run(call_all()) == [[0], list(range(300)), list(range(300))]


def test_giant_texts_leave_a_worker_for_the_others():
    answered = threading.Event()

    def lengths(examples):
        if len(examples[0][0]) > 1:
            assert answered.wait(10)
        answered.set()
        return [len(text) for (text,) in examples]

    async def call_all():
        batcher = Batcher(most_tokens=2048, longest=128, observe=int)
        texts = ["a" * 10**6, "b" * 10**6, "c"]
        return await asyncio.gather(*(batcher.run(lengths, [(text,)]) for text in texts))

    assert asyncio.run(call_all()) == [[10**6], [10**6], [1]]
