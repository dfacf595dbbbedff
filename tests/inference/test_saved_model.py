import json

import numpy as np
import pytest
import tensorflow as tf

import spebert_tf
from spebert_tf import SimilaritySettings, SpebertError
from spebert_tf.inference import loading
from spebert_tf.inference.backends.tensorflow import full_precision
from spebert_tf.inference.export import saved_model as export
from spebert_tf.inference.export import signatures as serving
from spebert_tf.inference.export.graph_tokenizer import UnmatchedTokenizer
from tests import toys
from tests.inference import models
from tests.inference.test_predict import TEXTS


def test_an_exported_pair_model_equals_the_builtin_path_and_takes_ids(toy_settings, tmp_path):
    settings = toy_settings(
        tmp_path / "run",
        SimilaritySettings,
        train_file=toys.write_pairs(tmp_path / "p.csv"),
        max_seq_length=21,
        tagger_tokens=2000,
    )
    folder = spebert_tf.train(settings).folder
    export.export(loading.open_model(str(folder)), tmp_path / "export")
    served = tf.saved_model.load(tmp_path / "export")
    first, second = TEXTS[:4], TEXTS[3::-1]
    inputs = {"text": tf.constant(first), "text_pair": tf.constant(second)}
    expected = [
        p.score
        for p in spebert_tf.load(folder, parser="builtin").predict(zip(first, second, strict=True))
    ]
    np.testing.assert_allclose(
        served.signatures["serving_default"](**inputs)["score"], expected, atol=1e-5
    )
    features = served.signatures["parts"](**inputs)
    np.testing.assert_allclose(
        served.signatures["from_ids"](**features)["score"], expected, atol=1e-5
    )
    assert served.signatures["from_ids"](**{k: v[:0] for k, v in features.items()})[
        "score"
    ].shape == [0]
    invalid = {"text": tf.constant([b"bad \xff byte"]), "text_pair": tf.constant([""])}
    assert np.isfinite(served.signatures["serving_default"](**invalid)["score"]).all()
    with pytest.raises(SpebertError, match="already holds an export"):
        export.export(loading.open_model(str(folder)), tmp_path / "export")
    with pytest.raises(SpebertError, match="holds other files"):
        export.export(loading.open_model(str(folder)), tmp_path, overwrite=True)


def test_an_export_that_answers_wrongly_is_not_kept(demo_run, tmp_path, monkeypatch):
    original = serving.Serving._answers
    monkeypatch.setattr(
        serving.Serving,
        "_answers",
        lambda self, head, vectors, added: original(self, head, -vectors, added),
    )
    with pytest.raises(SpebertError, match="where the model gives"):
        export.export(loading.open_model(str(demo_run.folder)), tmp_path / "export")
    assert not list(tmp_path.iterdir())


def test_signatures_keep_thresholds_and_take_tensorflow_servings_padding(toy_encoder, tmp_path):
    model = models.random_model(toy_encoder, models.EVERY_HEAD[:2])
    export.export(model, tmp_path / "export")
    served, predictor = (
        tf.saved_model.load(tmp_path / "export"),
        loading.predictor_for(model, "auto"),
    )
    one, several = (served.signatures[h](text=tf.constant(models.TEXTS)) for h in predictor.heads)
    labels = [p.label for p in predictor.predict(models.TEXTS, head="classifier")]
    assert [label.decode() for label in one["label"].numpy()][1:] == labels[1:]  # 0 is blank.
    assert labels[1:] != [models.LABELS[i] for i in np.argmax(one["probabilities"], axis=1)][1:]
    np.testing.assert_array_equal(several["predicted"], several["probabilities"] >= [0.1, 0.5, 0.9])

    def from_ids(row):
        ids = tf.constant([row])
        outputs = served.signatures["from_ids"](
            input_ids=ids, input_mask=ids**0, segment_ids=ids * 0
        )
        return outputs["probabilities"]

    np.testing.assert_allclose(from_ids([2, 9, 8, 3, 2, 2]), from_ids([2, 9, 8, 3]), atol=1e-6)
    (expected,) = predictor.predict("The staff were lovely.", head="classifier")
    printed = json.loads(models.run_readme(tmp_path / "export"))
    np.testing.assert_allclose(printed, list(expected.probabilities.values()), atol=1e-5)


def test_the_check_runs_without_tf32_and_leaves_it_as_it_was():
    is_on = tf.config.experimental.tensor_float_32_execution_enabled
    with full_precision():
        assert not is_on()
    assert is_on()


def test_a_tokenizer_that_cannot_be_matched_leaves_from_ids(toy_encoder, tmp_path, monkeypatch):
    def unmatched(*_):
        raise UnmatchedTokenizer("it is of a new kind")

    monkeypatch.setattr(serving, "GraphFeaturizer", unmatched)
    model = models.random_model(toy_encoder, fusion="mean", tagger_units=8)
    assert export.export(model, tmp_path / "export")["signatures"] == ["from_ids"]
