"""In fine-tuning, each of several questions learns which tokens to pool."""

import dataclasses

import numpy as np
import pytest
import scipy.spatial
import scipy.special
import tensorflow as tf

import spebert_tf
from spebert_tf import SpebertError
from spebert_tf.data.questionnaire import read_training_data
from spebert_tf.inference import loading
from spebert_tf.models.keras.pooling import AttentionPooling
from spebert_tf.models.stored.model import StoredModel
from spebert_tf.recipes.train import continuing
from spebert_tf.recipes.train.choices import open_encoder
from tests import toys
from tests.recipes.test_questions import AREA, NAMES, STARS, TAGS, TEXTS, rows, write


@pytest.fixture(scope="module")
def settings(quick, tmp_path_factory):
    folder = tmp_path_factory.mktemp("queries")
    flags = {"label_column": ",".join(NAMES), "language": "en", "fine_tune": True}
    flags |= {"max_steps": 12, "learning_rate": 1e-3, "num_folds": 1, "dev_share": 0.3}
    return quick(folder / "run", train_file=write(folder / "train.csv", rows(240)), **flags)


@pytest.fixture(scope="module")
def done(settings):
    run = spebert_tf.train(settings)
    assert np.abs(queries(run)).max(axis=1).min() > 0.1
    return run


def queries(run):
    return StoredModel.read(run.folder / "model").weights["queries"]


def values(model, head):
    model = model if isinstance(model, spebert_tf.Predictor) else spebert_tf.load(model)
    return model.values(list(zip(TEXTS[:40])), head)


def test_a_query_pools_by_softmax_and_zeros_take_the_mean():
    states = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)
    layer = AttentionPooling(3, 4)
    layer.queries.assign([[0, 0, 0, 0], [1, -2, 0, 3], [1e4, 0, 0, 0]])
    pooled = layer([states, tf.constant([0, 0, 0, 1, 1])]).numpy().reshape(2, 3, 4)
    for own, (mean, soft, sharp) in zip(np.split(states, [3]), pooled, strict=True):
        assert mean == pytest.approx(own.mean(axis=0), abs=1e-6)
        assert soft == pytest.approx(scipy.special.softmax(own @ [1, -2, 0, 3]) @ own, abs=1e-6)
        assert sharp == pytest.approx(own[own[:, 0].argmax()])


def test_keras_the_graph_and_the_exports_agree(done, tmp_path):
    spebert_tf.export_model(done.folder, tmp_path / "onnx", format="onnx", quantize="none")
    spebert_tf.export_model(done.folder, tmp_path / "saved")
    stored = StoredModel.read(done.folder / "model")
    keras = loading.predictor_for(stored, "builtin", on_tensorflow=True)
    served = tf.saved_model.load(str(tmp_path / "saved")).signatures["serving_default"]
    for name in NAMES:
        for other in (keras, tmp_path / "onnx"):
            assert values(other, name) == pytest.approx(values(done.folder, name), abs=1e-3)
    found = served(text=tf.constant(TEXTS[:40]))[f"{AREA}.probabilities"].numpy()
    assert found == pytest.approx(values(done.folder, AREA), abs=1e-3)


def test_a_hub_folder_gives_a_questions_answers_in_every_library(done, tmp_path):
    spebert_tf.export_model(done.folder, hub := str(tmp_path), format="huggingface", head=TAGS)
    classified, encoded = toys.ask_peer(
        [
            ("classify", {"folder": hub, "examples": list(zip(TEXTS[:40]))}),
            ("embeddings", {"name": hub, "texts": TEXTS[:40]}),
        ]
    )
    labels = spebert_tf.load(done.folder).labels(TAGS)
    by_pipeline = [[row[label] for label in labels] for row in classified]
    for found in (by_pipeline, encoded, values(hub, TAGS)):
        assert np.array(found) == pytest.approx(values(done.folder, TAGS), abs=2e-3)


@pytest.mark.parametrize("fine_tune", [False, True])
def test_a_continued_question_keeps_its_query(done, settings, tmp_path, caplog, fine_tune):
    caplog.set_level("INFO", "spebert_tf")
    flags = {"bert_model": str(done.folder), "fine_tune": fine_tune, "learning_rate": 1e-9}
    flags |= {"train_file": write(tmp_path / "new.csv", rows(120, 2)), "max_steps": 1}
    flags |= {"label_column": f"{TAGS},{STARS}", "output_dir": tmp_path / "run"}
    later = spebert_tf.train(dataclasses.replace(settings, **flags))
    assert queries(later) == pytest.approx(queries(done)[[3, 2]], abs=1e-4)
    assert caplog.text.count("Kept the encoder and the head") == 2


def test_a_model_that_cannot_attend_goes_on_from_the_encoder_alone(done, settings, tmp_path):
    flags = {"bert_model": str(done.folder), "fusion": "wmean", "parts": "all", "max_steps": 1}
    flags |= {"train_file": write(tmp_path / "new.csv", rows(120, 2)), "output_dir": tmp_path / "a"}
    assert not spebert_tf.load(
        spebert_tf.train(dataclasses.replace(settings, **flags)).folder
    ).spec.queries


@pytest.mark.parametrize(("column", "kept"), [("Lovely", "lovely"), ("other", None)])
def test_one_question_goes_on_from_the_head_of_its_name(quick, tmp_path, column, kept):
    def table(name, seed, *header):
        said = [
            (own[0], "ny"[own[1] == "food"], "ny"["lovely" in own[0]]) for own in rows(60, seed)
        ]
        return write(tmp_path / name, said, ("text", *header))

    flags = {"language": "en", "fine_tune": False, "problem_type": "single_label"}
    first = table("a.csv", 0, "food", "lovely")
    spebert_tf.train(quick(tmp_path / "a", train_file=first, label_column="food,lovely", **flags))
    later = quick(tmp_path / "b", train_file=table("b.csv", 1, "food", column), **flags)
    later = dataclasses.replace(later, bert_model=str(tmp_path / "a"), label_column=column)
    data = read_training_data(later, {})[1]
    head = continuing.earlier_head(open_encoder(later, later.bert_model), data)
    assert (head and head.name) == kept


def test_nearest_rows_go_by_the_questions_own_vector(done):
    model = spebert_tf.load(done.folder)
    (first, *_) = model.predict(TEXTS[0], head=TAGS, explain=True)[0].nearest
    u, v = model.spec.head(TAGS).view(model.encode([TEXTS[0], first.text]))
    assert first.similarity == pytest.approx(1 - scipy.spatial.distance.cosine(u, v), abs=2e-3)


def test_a_student_learns_from_the_teachers_queries(done, tmp_path):
    spebert_tf.distill(done.folder, tmp_path / "student")
    answers = [values(own, AREA).argmax(axis=1) for own in (done.folder, tmp_path / "student")]
    assert np.mean(answers[0] == answers[1]) > 0.7


def test_a_head_that_reads_no_querys_columns_is_refused(done, tmp_path):
    stored = StoredModel.read(done.folder / "model")
    heads = (dataclasses.replace(stored.spec.heads[0], span=(1, 5)), *stored.spec.heads[1:])
    dataclasses.replace(stored, spec=dataclasses.replace(stored.spec, heads=heads)).save(tmp_path)
    with pytest.raises(SpebertError, match="span"):
        spebert_tf.load(tmp_path)
