"""`/predict` takes what `Predictor.predict` takes, in a request or as the server's default."""

import pytest
import requests

import spebert_tf
from spebert_tf import SpebertError
from tests.server.clients import post, serving

WORDS = ["food", "room", "price"]
TEXTS = [f"{WORDS[i % 3]} " * 4 + "abcdefghijklmnopqrstuvwxyz"[i // 3] for i in range(78)]
FOREIGN = "zq xj vk qq jx"
POLICY = {"min_precision": 0.8, "none_label": "other", "min_recall": 0.8, "positive_label": "room"}


@pytest.fixture(scope="module")
def trained(toy_encoder, tmp_path_factory):
    own = {"bert_model": toy_encoder, "output_dir": tmp_path_factory.mktemp("policies") / "run"}
    settings = spebert_tf.TrainSettings(**own, fine_tune=False)
    return spebert_tf.load(spebert_tf.train(settings, TEXTS, WORDS * 26).folder)


def test_a_policy_comes_from_the_request_or_the_flags(trained):
    texts = [*TEXTS[:3], FOREIGN]
    inputs, expected = [[text] for text in texts], trained.predict(texts, **POLICY)
    with serving(trained) as plain, serving(trained, **POLICY) as url:
        answers = post(f"{plain}/predict", inputs=inputs, **POLICY)
        assert post(f"{url}/predict", inputs=inputs) == answers
        off = post(f"{url}/predict", inputs=inputs, **dict.fromkeys(POLICY))
        assert off == post(f"{plain}/predict", inputs=inputs)
        refused = requests.post(f"{plain}/predict", json={"inputs": "a", "min_recall": 0.8})
        assert refused.status_code == 422 and "positive_label" in refused.json()["error"]
    assert [first["label"] for first, *_ in answers] == [*WORDS, "other"]
    assert [first["flagged"] for first, *_ in answers[:3]] == [False, True, False]
    for (first, *_), prediction in zip(answers, expected, strict=True):
        assert first["accepted"] == prediction.accepted
        assert first["familiarity"] == pytest.approx(prediction.familiarity)
    assert answers[3][0]["score"] == pytest.approx(1 - expected[3].familiarity)
    assert answers[3][1:] == off[3]


@pytest.mark.parametrize(
    ("flags", "message"),
    [({"min_recall": 0.8}, "needs --positive_label"), ({"positive_label": "room"}, "--min_recall")],
)
def test_a_default_that_cannot_work_stops_the_start(trained, flags, message):
    with pytest.raises(SpebertError, match=message):
        serving(trained, **flags).__enter__()
