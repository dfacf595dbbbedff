"""Each family beside transformers and sentence-transformers, on tiny random models."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
from numpy.testing import assert_allclose

import spebert_tf
from spebert_tf import SpebertError
from spebert_tf.cli.main import run
from spebert_tf.models.hub.encoders import open_encoder
from spebert_tf.models.keras import storage
from spebert_tf.models.keras.dropout import Dropout
from spebert_tf.models.keras.layout import Layout
from spebert_tf.models.keras.model import SentenceModel
from spebert_tf.models.keras.operations import written_gradients
from spebert_tf.models.keras.storage import load_pretrained, pretrained_model
from spebert_tf.models.stored.spec import sentence_spec
from spebert_tf.text.batches import make_batch
from spebert_tf.text.features import Featurizer
from tests import families, toys
from tests.engine.test_resume import interrupt_at

TEXTS = [example[0] for example in families.EXAMPLES]


def encoder_of(name):
    return open_encoder(str(families.folder(name)))


def embed(model, prompt=None):
    featurizer = Featurizer(model.vocabulary, model.spec.max_seq_length, "joint", None)
    encoded = featurizer.encode([(text,) for text in TEXTS], prompt)
    vectors = model.embed(make_batch([e.sequences[0] for e in encoded]), Dropout()).vectors
    return tf.math.l2_normalize(vectors, -1) if model.spec.normalize else vectors


@pytest.mark.parametrize("name", [*families.KINDS, "pickled"])
def test_ids_and_states_are_those_of_transformers(name):
    model = pretrained_model(encoder_of(name))
    featurizer = Featurizer(model.vocabulary, 398, "joint", None)
    sequences = [featurizer.encode([example])[0].sequences[0] for example in families.EXAMPLES]
    assert [tokens.input_ids for tokens in sequences] == families.answer(f"ids_of {name}")
    batch = make_batch(sequences)
    assert len(set(batch.slots // max(batch.lengths))) < len(sequences)  # Some share a row.
    expected = np.concatenate(families.answer(f"states_of {name}"))
    layout, wanted = Layout.of(batch), tf.constant([0, 5, 200])
    assert_allclose(model.encoder.flat(batch, layout, Dropout())[-1], expected, atol=1e-4)
    last = model.encoder.flat(batch, layout, Dropout(), wanted)[-1]
    assert_allclose(last, expected[wanted], atol=1e-4)


@pytest.mark.parametrize("name", ["mpnet", "modernbert"])
def test_every_weight_but_the_unused_pooler_has_a_gradient(name):
    model = pretrained_model(encoder_of(name))
    variables = {key: weight.variable for key, weight in model.named_weights().items()}
    with tf.GradientTape() as tape, written_gradients():
        loss = tf.reduce_sum(embed(model) ** 3)
    missing = [key for key, gradient in tape.gradient(loss, variables).items() if gradient is None]
    assert missing == ["pooler.dense.weight", "pooler.dense.bias"]
    assert [key for key, weight in model.named_weights().items() if weight.decays] == [
        key for key in variables if key.endswith(".weight") and "LayerNorm" not in key
    ]


@pytest.mark.parametrize("pooling", ["cls", "max", "mean", "truncated"])
def test_a_sentence_encoder_keeps_its_modules_length_and_prompt(pooling, tmp_path):
    expected = families.answer(f"embeddings {pooling}")
    encoder = encoder_of(pooling)
    assert encoder.is_sentence_encoder
    assert_allclose(spebert_tf.load(families.folder(pooling)).encode(TEXTS), expected, atol=1e-4)
    storage.stored_model(pretrained_model(encoder)).save(tmp_path / "model")
    assert_allclose(embed(storage.load_model(tmp_path / "model")), expected, atol=1e-4)
    assert_allclose(embed(pretrained_model(open_encoder(str(tmp_path)))), expected, atol=1e-4)


def test_a_named_prompt_replaces_the_default():
    model = pretrained_model(encoder_of("mean"))
    vectors = embed(model, model.spec.prompts["query"])
    assert_allclose(vectors, families.answer("embeddings query"), atol=1e-4)


def test_parts_pass_through_the_dense_modules_too():
    encoder = encoder_of("cls")
    spec = dataclasses.replace(sentence_spec(encoder), fusion="concat", parts="all")
    model = SentenceModel(spec, encoder.vocabulary)
    load_pretrained(model, encoder)
    assert embed(model).shape == (len(TEXTS), 16)
    assert model.named_weights().keys() - set(model.pretrained_names) == {
        "part_projection.weight",
        "part_projection.bias",
    }
    assert len(model.embedding_table_names) == 3


def test_weights_stored_in_bfloat16_load(tmp_path):
    folder = shutil.copytree(families.folder("roberta"), tmp_path / "copy")
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    halved = {name: x.astype(tf.bfloat16.as_numpy_dtype) for name, x in tensors.items()}
    safetensors.numpy.save_file(halved, folder / "model.safetensors")
    expected = embed(pretrained_model(encoder_of("roberta")))
    assert_allclose(embed(pretrained_model(open_encoder(str(folder)))), expected, atol=0.03)


@pytest.mark.parametrize("name", ["xlm-roberta", "modernbert"])
def test_a_family_trains_with_parts_resumes_and_exports(name, toy_settings, tmp_path, monkeypatch):
    changes = {"bert_model": families.folder(name), "max_steps": 6, "tagger_tokens": 500}
    unbroken = spebert_tf.train(toy_settings(tmp_path / "unbroken", **changes))
    interrupt_at(2, monkeypatch, toy_settings(tmp_path / "resumed", **changes))
    resumed = spebert_tf.train(toy_settings(tmp_path / "resumed", **changes))
    assert toys.largest_difference(unbroken.folder, resumed.folder) == 0
    with spebert_tf.load(resumed.folder) as model:
        (prediction,) = model.predict("The staff smiled warmly.", explain=True)
    assert prediction.pooled_words == ("warmly",)
    # The command compares the SavedModel's answers on raw text with the model's.
    assert run(["export", f"--model_dir={resumed.folder}", f"--export_dir={tmp_path / 'out'}"]) == 0


def test_a_pooling_that_we_lack_is_refused_by_name(tmp_path):
    folder = shutil.copytree(families.folder("max"), tmp_path / "copy")
    (folder / "1_Pooling/config.json").write_text(json.dumps({"pooling_mode": "lasttoken"}))
    with pytest.raises(SpebertError, match="lasttoken"):
        sentence_spec(open_encoder(str(folder)))
