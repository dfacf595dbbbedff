"""`spebert distill`: what the student learns, what it promises, and what takes it."""

import json
import re
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import spebert_tf
from spebert_tf import SpebertError
from spebert_tf.cli.main import run
from spebert_tf.models.hub.encoders import open_encoder
from spebert_tf.models.stored.calibration import Calibration
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.recipes.distill import finishing, lessons, sources, teaching
from spebert_tf.recipes.distill.lessons import made_up_texts
from spebert_tf.trust import risk_control
from tests import toys
from tests.recipes.test_labels import easy
from tests.recipes.test_problems import WORDS, bits, worded
from tests.server.clients import post, serving

HEAD = HeadSpec("h", "softmax", False, ("a", "b"))


@pytest.fixture(scope="module", autouse=True)
def small_students():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in (("_BUCKETS", 512), ("_FEWEST_STEPS", 60), ("_BATCH_SIZE", 64)):
            patch.setattr(teaching, name, value)
        patch.setattr(teaching, "_EPOCHS", 2)
        yield


@pytest.fixture(scope="module")
def teacher(quick, tmp_path_factory):
    folder = tmp_path_factory.mktemp("teacher")
    train, test = (
        toys.write_csv(folder / f"{name}.csv", [("text", "label"), *rows])
        for name, rows in (("train", easy("train")[:60]), ("test", easy("dev")))
    )
    settings = quick(folder / "run", train_file=train, test_file=test, fine_tune=False)
    return spebert_tf.train(settings).folder


@pytest.fixture(scope="module")
def student(teacher, tmp_path_factory):
    folder = tmp_path_factory.mktemp("student")
    rows = [(i, text) for i, (text, _) in enumerate([*easy("train"), *easy("dev")])]
    texts = toys.write_csv(folder / "texts.csv", [("id", "text"), *rows, (0, "")])
    flags = [f"--model_dir={teacher}", f"--input_file={texts}", f"--output_dir={folder / 'fast'}"]
    assert run(["distill", *flags]) == 0
    return folder / "fast"


def test_the_student_follows_its_teacher_and_the_comparison_is_true(teacher, student):
    told = json.loads((student / "export.json").read_text())["distillation"]
    texts, labels = zip(*dict(easy("dev")).items(), strict=True)
    theirs, ours = (
        np.array([p.label for p in spebert_tf.load(folder).predict(texts)])
        for folder in (teacher, student)
    )
    assert (told["rows"], told["source"]) == (len(texts), "the test rows")
    assert told["agreement"] == pytest.approx(np.mean(ours == theirs)) and told["agreement"] > 0.9
    assert told["student"]["score"] == pytest.approx(np.mean(ours == labels))
    assert told["teacher"]["score"] == pytest.approx(np.mean(theirs == labels))


def test_it_is_a_model_like_any_export(student, tmp_path, monkeypatch):
    model, (texts, labels) = spebert_tf.load(student), zip(*easy("dev"), strict=True)
    assert model.spec.heads[0].calibration.source == "teacher"
    together = model.predict([*texts, ""], min_precision=0.7, none_label="none")
    assert any(p.accepted for p in together) and together[-1].label is None
    for text, prediction in zip(texts[:5], together, strict=False):
        (alone,) = model.predict(text, explain=True)
        assert alone.probabilities == pytest.approx(prediction.probabilities, abs=1e-5)
        assert alone.evidence and alone.pooled_words == ()
    assert spebert_tf.calibrate(student, tmp_path / "out", texts, labels)["examples"] > 10
    assert model.encode(["good"]).shape == (1, 256)

    with serving(model) as url:
        assert post(f"{url}/predict", inputs=texts[0])[0]["score"] == pytest.approx(
            max(together[0].probabilities.values()), abs=1e-5
        )

    monkeypatch.chdir(student)
    (code,) = re.findall(r"```python\n(.*?)```", (student / "README.md").read_text(), re.S)
    names = {"texts": list(texts)}
    exec(code.replace('["The staff were lovely."]', "texts"), names)
    expected = [list(p.probabilities.values()) for p in together[:-1]]
    np.testing.assert_allclose(names["probabilities"], expected, atol=1e-5)


def test_label_sets_are_learnt_from_the_training_rows_alone(quick, tmp_path):
    rows = [(worded(i), bits(i)) for i in range(120)]
    taught = spebert_tf.train(quick(tmp_path / "run", fine_tune=False), *zip(*rows, strict=True))
    told = spebert_tf.distill(taught.folder, tmp_path / "fast")
    assert told["source"] == "rows that only the teacher trained on" and told["made_up"] > 120
    assert spebert_tf.load(tmp_path / "fast").predict(worded(163))[0].labels == WORDS[:2]


def test_numbers_keep_their_scale_and_dev_rows_give_a_guarantee(quick, tmp_path):
    rows = [(worded(i), 5e4 + 1e4 * (i & 1) + i + 0.5) for i in range(200)]
    train = toys.write_csv(tmp_path / "train.csv", [("text", "score"), *rows])
    settings = quick(tmp_path / "run", train_file=train, dev_share=0.4, fine_tune=False)
    told = spebert_tf.distill(spebert_tf.train(settings).folder, tmp_path / "fast")
    model = spebert_tf.load(tmp_path / "fast")
    predictions = model.predict(map(worded, range(200, 240)), min_precision=0.8)
    means = np.reshape([p.score for p in predictions], (-1, 2)).mean(axis=0)
    assert means == pytest.approx([5e4, 6e4], abs=2500)
    assert all(p.interval[0] < p.score < p.interval[1] for p in predictions)
    assert (told["source"], model.spec.heads[0].calibration.source) == ("the dev rows", "dev")


def test_what_cannot_be_distilled_is_refused_by_its_cause(teacher, student, toy_encoder, tmp_path):
    for model, output, texts, message in (
        (toy_encoder, tmp_path / "a", None, "this model compares two"),
        (student, tmp_path / "a", None, "training rows are not at hand"),
        (student, tmp_path / "a", ["good", "good", " "], "at least 20 distinct texts"),
        (student, tmp_path / "a", [("a", "b")], "must be a string"),
        (student, student, None, "would replace the teacher"),
        (teacher, student, None, "--output_dir=.* already holds an export"),
    ):
        with pytest.raises(SpebertError, match=message):
            spebert_tf.distill(model, output, texts)
    assert not list(tmp_path.iterdir())


def test_no_text_that_scores_the_student_teaches_it(teacher):
    head = spebert_tf.load(teacher).spec.heads[0]
    texts = [text for text, _ in [*easy("train"), *easy("dev")]]
    found = sources.find_sources(teacher, [head], texts, None, 1000)
    assert not found.taught.keys() & (found.held.keys() | found.compared.keys())
    assert found.held.keys().isdisjoint(text for text, _ in easy("train")[:60])


def test_a_large_file_is_sampled_evenly():
    found = sources.find_sources(None, [HEAD], (f"text {i}" for i in range(20_000)), None, 500)
    numbers = [int(text[5:]) for text in [*found.taught, *found.held]]
    assert len(numbers) == 500 and np.mean(numbers) == pytest.approx(10_000, abs=1000)


def test_one_huge_row_takes_no_texts_from_the_others(teacher):
    texts, huge = [f"good text {i}" for i in range(100)], "bad film " * 50_000
    found = sources.find_sources(None, [HEAD], [*texts, huge], None, 101)
    assert len(found.taught) + len(found.held) == 101

    model = spebert_tf.load(teacher)
    head, counts = model.spec.heads[0], []
    for own in (texts, [*texts, huge]):
        given = lessons.ask(model, [head], dict.fromkeys(own))
        counts.append(len(lessons.with_made_up(model, [head], given, total=100, seed=0)[0].texts))
    assert counts[1] > 0.9 * counts[0] > 200


@pytest.mark.parametrize("junk", [" 😀 🙏 🔥", " 😀" * 12, " * * * * * *"])
def test_emoji_and_signs_that_it_never_saw_leave_its_answers_alone(student, junk):
    model, texts = spebert_tf.load(student), [text for text, _ in easy("dev")]
    plain, changed = (model.encode([text + end for text in texts]) for end in ("", junk))
    assert np.sum(plain * changed, axis=1).mean() > 0.9


def test_a_run_that_appears_in_its_folder_is_kept_and_so_is_the_student(teacher, tmp_path):
    def texts():
        shutil.copytree(teacher, tmp_path / "fast")
        yield from (text for text, _ in easy("train"))

    with pytest.raises(SpebertError, match=r"left alone.*finished work is in"):
        spebert_tf.distill(teacher, tmp_path / "fast", texts())
    (kept,) = tmp_path.glob("fast-*")
    assert spebert_tf.load(kept).spec.ngram_buckets and (tmp_path / "fast/metrics.json").is_file()


def test_stand_in_answers_fall_as_the_teacher_expects():
    labels = finishing._drawn_answers(HEAD, np.tile([0.2, 0.8], (4000, 1)))
    assert labels.mean() == pytest.approx(0.8, abs=0.02)
    frontier = risk_control.coverage_frontier(np.abs(np.random.default_rng(1).normal(size=4000)))
    number = HeadSpec(
        "h", "regression", False, calibration=Calibration("dev", frontiers=[frontier])
    )
    drawn = finishing._drawn_answers(number, np.full(4000, 7.0))
    assert (drawn.mean(), drawn.std()) == pytest.approx((7, 1), abs=0.08)


@pytest.mark.parametrize(
    ("scores", "agreement", "warns"),
    [((0.9, 0.85), 0.9, True), ((0.6, 0.59), 0.7, False), ((None, None), 0.7, True)],
)
def test_a_large_loss_is_warned_of(scores, agreement, warns):
    both = {name: {"score": own} for name, own in zip(("teacher", "student"), scores, strict=True)}
    assert bool(finishing.warning(both | {"agreement": agreement, "metric": "accuracy"})) is warns


@pytest.mark.parametrize("texts", [["a b c d", "e f g h"], ["这部电影很好", "包裹到了"]])
def test_made_up_texts_are_new_and_use_only_the_given_words(texts):
    made = made_up_texts(texts, 30, seed=0)
    assert len(made) == len(set(made) - set(texts)) >= 8
    assert set("".join(made)) <= set("".join(texts))


@pytest.fixture(scope="module")
def vocabulary(toy_encoder):
    return open_encoder(str(toy_encoder)).vocabulary


@given(st.lists(st.text("ab Σé\u0301\t\n\0\x1c\xa0好.'[SEP]") | st.text(), min_size=1, max_size=4))
def test_a_large_batch_gets_the_tokenizers_own_ids(vocabulary, texts):
    texts = [*texts, "a[SEP] b [CLS]"]
    expected = [vocabulary.tokenizer.encode(text, add_special_tokens=False).ids for text in texts]
    assert vocabulary.ids(texts * 128)[: len(texts)] == expected
