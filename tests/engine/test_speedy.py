import dataclasses
import json

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf

import spebert_tf
from spebert_tf import MultitaskSettings, SpebertError
from spebert_tf.cli.main import run as command
from spebert_tf.models.keras.model import BatchEmbedder
from tests import toys
from tests.engine.test_resume import interrupt_at

TEXTS = ["The soup arrived cold.", "", "We will definitely come back next summer."]


@pytest.fixture(scope="module")
def settings(toy_settings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("speedy")
    return toy_settings(
        folder / "run",
        MultitaskSettings,
        similarity_train_file=toys.write_pairs(folder / "scores.csv"),
        paraphrase_train_file=toys.write_pairs(folder / "pairs.csv", 160, scores=False),
        sentiment_train_file=toys.DEMO / "train.tsv",
        head_learning_rate=0.05,
        head_epochs=10,
    )


@pytest.fixture(scope="module")
def run(settings):
    return spebert_tf.train(settings)


def test_the_three_scores_and_each_stages_speed_are_reported(run):
    dev = run.metrics["dev"]
    assert min(dev["similarity_pearson"], dev["paraphrase_accuracy"]) > 0.85
    assert dev["overall"] == pytest.approx(
        (
            dev["sentiment_accuracy"]
            + dev["paraphrase_accuracy"]
            + (dev["similarity_pearson"] + 1) / 2
        )
        / 3
    )
    stages = json.loads((run.folder / "config.json").read_text())["training"]["stages"]
    assert list(stages) == ["similarity", "sentiment", "paraphrase"]
    assert all(stage["examples_per_second"] > 0 for stage in stages.values())
    sentences = toys.read_tsv(run.folder / "tensorboard" / "projector_sentences.tsv")
    assert np.loadtxt(run.folder / "tensorboard" / "projector_vectors.tsv").shape == (
        len(sentences),
        16,
    )


def test_the_head_stage_changes_no_bit_of_the_encoder(run, settings, toy_encoder, tmp_path):
    alone = dataclasses.replace(
        settings,
        output_dir=tmp_path,
        heads="similarity",
        sentiment_train_file=None,
        paraphrase_train_file=None,
    )
    before, after = toys.weights_of(spebert_tf.train(alone).folder), toys.weights_of(run.folder)
    assert all(np.array_equal(before[name], after[name]) for name in before)
    name = "encoder.layer.0.output.dense.weight"
    assert not np.array_equal(
        after[name], safetensors.numpy.load_file(toy_encoder / "model.safetensors")[name]
    )


def test_stored_and_fresh_embeddings_agree_and_each_sentence_is_encoded_once(
    run, settings, tmp_path, monkeypatch
):
    from spebert_tf.papers.speedy import recipe

    made, encoded, original = [], [], recipe.StoredEmbeddings

    def keeping(embedder, files):
        made.append(
            (
                original(lambda new: encoded.extend(map(repr, new)) or embedder(new), files),
                embedder.model,
                files,
            )
        )
        return made[0][0]

    monkeypatch.setattr(recipe, "StoredEmbeddings", keeping)
    spebert_tf.train(dataclasses.replace(settings, output_dir=tmp_path, head_epochs=1))
    stored, model, files = made[0]
    assert len(encoded) == len(set(encoded)) == 240
    for file in files:
        fresh = BatchEmbedder(model, most_rows=1)(file.sequences(range(len(file)))).vectors
        np.testing.assert_allclose(stored.of(file), fresh, atol=1e-5)


def test_stages_resume_exactly(run, settings, tmp_path, monkeypatch):
    broken = dataclasses.replace(settings, output_dir=tmp_path)
    interrupt_at(4, monkeypatch, broken)
    interrupt_at(90, monkeypatch, broken)  # In the last stage.
    assert spebert_tf.train(broken).metrics == run.metrics
    assert toys.largest_difference(tmp_path, run.folder) == 0


@pytest.mark.parametrize(
    "row",
    [
        {"pooling": "cls", "similarity_head": "linear", "pair_features": "concat"},
        {"paraphrase_head": "cosine", "fusion": "concat", "parts": "main", "tagger_tokens": 500},
    ],
)
def test_the_standard_schedule_trains_every_head_and_reloads(row, settings, tmp_path):
    changed = dataclasses.replace(
        settings, output_dir=tmp_path, schedule="standard", num_train_epochs=1, **row
    )
    trained = spebert_tf.train(changed)
    weights = toys.weights_of(tmp_path)
    assert all(
        abs(weights[name][0]) not in (0, 0.75)
        for name in weights
        if name.startswith("heads.") and name.endswith("bias")
    )
    assert (
        spebert_tf.train(MultitaskSettings(output_dir=tmp_path, do_eval=True)).metrics
        == trained.metrics
    )


def test_one_model_encodes_compares_and_predicts(run, tmp_path, capsys):
    model = spebert_tf.load(run.folder)
    vectors = model.encode(TEXTS)
    cosine = vectors[0] @ vectors[2] / np.linalg.norm(vectors[0]) / np.linalg.norm(vectors[2])
    assert model.similarity(TEXTS[0], TEXTS[2]) == pytest.approx(cosine, abs=1e-5)
    assert model.similarity(TEXTS[0], TEXTS)[::2] == pytest.approx([1, cosine], abs=1e-5)
    assert model.predict([TEXTS[::2]], head="similarity")[0].score == pytest.approx(
        5 * cosine, abs=1e-4
    )
    assert model.predict([(TEXTS[0], TEXTS[0])], head="paraphrase")[0].label == "same"
    with pytest.raises(SpebertError, match="--head: similarity, sentiment, paraphrase"):
        model.predict(TEXTS)
    assert (
        command(
            ["embed", f"--model_dir={run.folder}", f"--output_file={tmp_path / 'v.npy'}", *TEXTS]
        )
        == 0
    )
    np.testing.assert_allclose(np.load(tmp_path / "v.npy"), vectors, atol=1e-6)

    assert (
        command(["export", f"--model_dir={run.folder}", f"--export_dir={tmp_path / 'export'}"]) == 0
    )
    served = tf.saved_model.load(tmp_path / "export")
    np.testing.assert_allclose(
        served.signatures["embedding"](text=tf.constant(TEXTS))["embedding"], vectors, atol=1e-5
    )
    labels = (
        served.signatures["sentiment"](text=tf.constant(TEXTS))["label"]
        .numpy()
        .astype(str)
        .tolist()
    )
    assert [labels[0], None, labels[2]] == [p.label for p in model.predict(TEXTS, head="sentiment")]


def test_minilm_equals_sentence_transformers():
    name, texts = (
        "sentence-transformers/all-MiniLM-L6-v2",
        [*TEXTS, "Naïve ☕ 中文", "many words " * 200],
    )
    (expected,) = toys.ask_peer([("embeddings", {"name": name, "texts": texts})])
    np.testing.assert_allclose(spebert_tf.load(name).encode(texts), expected, atol=1e-4)
