import numpy as np
import pytest
import requests
import scipy.special

from spebert_tf import SpebertError
from spebert_tf.inference import loading
from spebert_tf.inference.search import ranking_label
from spebert_tf.models.stored.spec import HeadSpec
from tests.inference.models import CLASSIFIER, random_model
from tests.server.clients import A, B, C, post, serving


def head_of(labels, trained=None):
    return HeadSpec("h", "softmax", True, labels, positive_label=trained)


@pytest.mark.parametrize(
    ("labels", "trained", "asked", "expected"),
    [
        (("0", "1"), None, None, "1"),
        (("0", "1"), None, "0", "0"),
        (("safe", "unsafe"), "unsafe", None, "unsafe"),
        (("correct", "incorrect"), "incorrect", " Correct", "correct"),
        (("entailment", "neutral", "contradiction"), None, "entailment", "entailment"),
    ],
)
def test_the_positive_label_ranks(labels, trained, asked, expected):
    assert ranking_label(head_of(labels, trained), asked) == expected


@pytest.mark.parametrize(
    "labels",
    [("correct", "incorrect"), ("match", "nomatch"), ("accept", "reject"), ("discount", "full")],
)
@pytest.mark.parametrize("asked", [None, "neither"])
def test_a_labels_name_is_never_guessed_from(labels, asked):
    with pytest.raises(SpebertError, match=f"--positive_label.*{labels[0]}, {labels[1]}"):
        ranking_label(head_of(labels), asked)


def test_the_server_asks_for_the_label_and_takes_it_from_a_flag_or_a_request(model):
    body = {"query": A, "texts": [B, C, A]}
    predictions = model.predict([(A, text) for text in body["texts"]], head="same")

    def ranked_by(label):
        ranks = [(p.probabilities[label], i) for i, p in enumerate(predictions)]
        return [{"index": i, "score": pytest.approx(p)} for p, i in sorted(ranks, reverse=True)]

    with serving(model, head="same") as url:
        response = requests.post(f"{url}/rerank", json=body)
        assert response.status_code == 422 and "--positive_label" in response.json()["error"]
    with serving(model, head="same", positive_label="yes") as url:
        assert post(f"{url}/rerank", **body) == post(url, **body) == ranked_by("yes")
        assert post(f"{url}/rerank", **body, positive_label="no") == ranked_by("no")
    with pytest.raises(SpebertError, match="one of no, yes"):
        serving(model, head="same", positive_label="maybe").__enter__()


@pytest.mark.parametrize("kind", ["regression", "probability"])
def test_a_cross_encoder_gives_the_sigmoid_unless_raw_scores_are_asked_for(toy_encoder, kind):
    bare, head = (HeadSpec("score", own, is_pair=True) for own in ("regression", kind))
    logit = loading.predictor_for(random_model(toy_encoder, (bare,)), "auto").predict([(A, B)])
    with serving(loading.predictor_for(random_model(toy_encoder, (head,)), "auto")) as url:
        for raw, expected in ((True, logit[0].score), (False, scipy.special.expit(logit[0].score))):
            (rank,) = post(f"{url}/rerank", query=A, texts=[B], raw_scores=raw)
            (entry,) = post(f"{url}/predict", inputs=[A, B], raw_scores=raw)
            assert [rank["score"], entry["score"]] == pytest.approx([expected] * 2, abs=1e-5)


def test_raw_scores_of_a_classifier_are_its_logits(toy_encoder, url, model):
    stored = random_model(toy_encoder)
    plain = loading.predictor_for(stored, "auto")
    weight, bias = (stored.weights[f"heads.classifier.{part}"] for part in ("weight", "bias"))
    logits = dict(zip(CLASSIFIER.labels, weight @ plain.encode(A) + bias, strict=True))
    with serving(plain) as own:
        entries = post(f"{own}/predict", inputs=A, raw_scores=True)
    assert {e["label"]: e["score"] for e in entries} == pytest.approx(logits, abs=1e-5)
    entries = post(f"{url}/predict", inputs=A, raw_scores=True)  # An export's.
    expected = model.predict(A, head="classifier")[0].probabilities
    assert {e["label"]: np.exp(e["score"]) for e in entries} == pytest.approx(expected)
