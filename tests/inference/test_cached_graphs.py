"""Runs and encoders on ONNX Runtime, from a graph in the cache."""

import dataclasses

import numpy as np
import pytest

from spebert_tf.inference.loading import predictor_for
from spebert_tf.models.onnx import cached
from tests import toys
from tests.inference.models import TEXTS, random_model


@pytest.fixture
def graphs(tmp_path, monkeypatch):
    monkeypatch.setenv("SPEBERT_HOME", str(tmp_path / "home"))
    return lambda: list((tmp_path / "home" / "graphs").glob("[!.]*"))


def changed(model, name, by=1):
    return dataclasses.replace(model, weights=model.weights | {name: model.weights[name] + by})


def test_a_new_head_shares_the_graph_and_a_new_encoder_does_not(toy_encoder, graphs):
    model = random_model(toy_encoder)
    first = predictor_for(model, "auto")
    new_head = predictor_for(changed(model, "heads.classifier.bias", np.float32([9, 0, 0])), "auto")
    assert {p.label for p in new_head.predict(TEXTS[3:])} == {"bad"} and len(graphs()) == 1
    other = predictor_for(changed(model, "pooler.dense.bias"), "auto")
    assert np.abs(other.encode("a") - first.encode("a")).max() > 0.1 and len(graphs()) == 2


def test_a_damaged_graph_is_built_again(toy_encoder, graphs):
    model = random_model(toy_encoder)
    expected = predictor_for(model, "auto").encode(TEXTS)
    (graph,) = (folder / "model.onnx" for folder in graphs())
    graph.write_bytes(graph.read_bytes()[:-50])
    np.testing.assert_array_equal(predictor_for(model, "auto").encode(TEXTS), expected)


def test_the_cache_keeps_the_graphs_used_last(toy_encoder, graphs, monkeypatch):
    monkeypatch.setattr(cached, "_MOST_KEPT", 2)
    models = [changed(random_model(toy_encoder), "pooler.dense.bias", by) for by in range(3)]
    folders = []
    for model in (models[0], models[1], models[0], models[2]):
        with cached.encoder_graph(model) as graph:
            folders.append(graph.parent)
    assert set(graphs()) == {folders[0], folders[3]}


def test_a_cache_that_cannot_be_written_stops_nothing(toy_encoder, tmp_path, monkeypatch):
    expected = predictor_for(random_model(toy_encoder), "auto").encode(TEXTS)
    (tmp_path / "file").touch()
    monkeypatch.setenv("SPEBERT_HOME", str(tmp_path / "file"))
    loaded = predictor_for(random_model(toy_encoder), "auto")
    np.testing.assert_array_equal(loaded.encode(TEXTS), expected)


def test_a_run_predicts_without_tensorflow(toy_encoder, tmp_path):
    model = random_model(toy_encoder)
    model.save(tmp_path / "model")
    prelude = "import sys; sys.modules['tensorflow'] = None"
    done = toys.spebert("predict", f"--model_dir={tmp_path}", TEXTS[5], prelude=prelude)
    (expected,) = predictor_for(model, "auto").predict(TEXTS[5])
    assert done.returncode == 0 and expected.label in done.stdout.splitlines()[1], done.stderr
