"""`--fine_tune=false`, and what is quickest to test with it: hold-outs, repeats and weights."""

import json

import numpy as np
import pytest

import spebert_tf
from spebert_tf import SpebertError, TrainSettings
from spebert_tf.learning import folds
from spebert_tf.learning.heads import head_features
from spebert_tf.models.stored.spec import HeadSpec
from spebert_tf.recipes.train.rows import held_out_rows
from spebert_tf.runs.config import read_config
from tests import toys
from tests.recipes.test_choices import dataset
from tests.recipes.test_labels import easy
from tests.recipes.test_problems import WORDS, bits, worded

STOCK = "Did not answer"


@pytest.fixture
def frozen(quick, tmp_path):
    def train(rows, *, name="run", dev=(), sample_weight=None, **flags):
        lists = dict(zip(("dev_texts", "dev_labels"), zip(*dev, strict=True), strict=False))
        settings = quick(tmp_path / name, fine_tune=False, **flags)
        texts, labels = zip(*rows, strict=True)
        return spebert_tf.train(settings, texts, labels, sample_weight=sample_weight, **lists)

    return train


def test_it_trains_exports_and_predicts_with_no_tensorflow(toy_encoder, tmp_path):
    train, test = (
        toys.write_csv(tmp_path / f"{split}.csv", [("text", "label"), *easy(split)])
        for split in ("train", "dev")
    )
    script = f"""
import sys
for name in ("tensorflow", "tf_keras", "tensorboard", "matplotlib", "spacy", "pyarrow"):
    sys.modules[name] = None
from spebert_tf.cli.main import run
own = ["train", {train!r}, "--bert_model={toy_encoder}"]
assert run([*own, "--test_file={test}", "--fine_tune=false", "--output_dir=run"]) == 0
assert run(["export", "--model_dir=run", "--export_dir=out", "--format=onnx"]) == 0
assert run(own) == 2
"""
    arguments = ["evaluate", "--model_dir=out", f"--input_file={test}", "--json"]
    done = toys.spebert(*arguments, prelude=script, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "Fine-tuning needs the full install" in done.stderr
    served = json.loads(done.stdout[done.stdout.index("{") :])
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert metrics["cv"]["examples"] == 240 and metrics["test"]["accuracy"] > 0.9
    for name in ("accuracy", "calibration_error"):
        assert served[name] == pytest.approx(metrics["test"][name], abs=1e-4)
    assert (tmp_path / "run" / "report.html").is_file()
    saved = toys.weights_of(tmp_path / "run")
    pretrained = toys.encoder_tensors(json.loads((toy_encoder / "config.json").read_text()))
    assert all((saved[name] == value).all() for name, value in pretrained.items())


def test_it_learns_label_sets_numbers_and_pairs(frozen):
    sets = frozen([(worded(i), bits(i)) for i in range(160)], name="sets")
    (answer,) = spebert_tf.load(sets.folder).predict(worded(163))
    assert answer.labels == WORDS[:2] and sets.metrics["cv"]["macro_f1"] > 0.8

    prices = frozen([(worded(i), 5e4 + 1e4 * (i & 1) + i) for i in range(160)], name="numbers")
    low, high = (p.score for p in spebert_tf.load(prices.folder).predict(map(worded, (200, 201))))
    assert (low, high) == pytest.approx((5e4, 6e4), abs=4000)

    pairs = [((worded(i), worded(i + i % 2)), (4.5, 0.4)[i % 2] + i % 3 / 9) for i in range(90)]
    scored = frozen(pairs, name="pairs")
    new = [(worded(200), worded(200)), (worded(199), worded(200))]
    same, other = (p.score for p in spebert_tf.load(scored.folder).predict(new))
    assert same > 2.5 > other


@pytest.mark.parametrize("kind", ["softmax", "cosine_regression"])
def test_the_features_are_those_of_the_keras_head(kind):
    from spebert_tf.models.keras.heads import HEAD_KINDS

    head = HeadSpec("h", kind, True, ("a", "b"), pair_features="rich", input_norm=16)
    vectors = np.random.default_rng(0).normal(size=(5, 2, 7)).astype(np.float32)
    expected = HEAD_KINDS[kind](head, 2, 7, 0).features(vectors.reshape(10, 7))
    np.testing.assert_allclose(head_features(head, vectors), expected, rtol=1e-5, atol=1e-5)


def test_parts_are_refused_and_idle_flags_are_named(frozen, caplog):
    with pytest.raises(SpebertError, match="only fine-tuning can learn"):
        frozen(easy("dev"), fusion="wmean")
    frozen(easy("dev"), learning_rate=0.1)
    assert "these have no effect: --learning_rate" in caplog.text


@pytest.mark.parametrize("several", [False, True])
@pytest.mark.parametrize("flags", [{}, {"dev_share": 0.3}])
def test_a_stock_answer_that_is_its_whole_label_is_learnt_and_wrecks_nothing(
    several, flags, frozen, caplog
):
    rows = [*easy("train"), *[(STOCK, "skipped")] * 40]
    run = frozen([(t, [label] if several else label) for t, label in rows], **flags)
    assert f"40 rows repeat '{STOCK}'" in caplog.text
    (scores,) = run.metrics.values()
    assert all(own["f1"] > 0.9 for own in scores["per_class"].values() if own["examples"])
    assert STOCK not in (run.folder / "suspect_labels.csv").read_text()
    stock, *new = spebert_tf.load(run.folder).predict([STOCK, *(t for t, _ in easy("dev"))])
    assert (stock.labels or (stock.label,)) == ("skipped",)
    assert not any("skipped" in (p.labels or (p.label,)) for p in new)


def test_only_repeats_that_are_much_of_a_label_stay_in_training():
    groups = np.array([0, 0, 0, 3, 4, 4, *range(6, 16)])
    strata = np.array([0, 0, 0, 0, *[1] * 12])
    assert np.flatnonzero(folds.dominant(groups, strata)).tolist() == [0, 1, 2]
    assert not folds.dominant(np.repeat([0, 2, 4, 6], 2), np.repeat([0, 1], 4)).any()


def test_balanced_weights_do_not_spoil_a_positive_labels_threshold(frozen):
    draw, texts = np.random.default_rng(0), [text for text, _ in toys.demo_rows()]

    def rows(count):
        rare = draw.random(count) < 0.08
        cues = draw.binomial(8, np.where(rare, 0.6, 0.25))
        return [
            ("good " * cue + "was " * (8 - cue) + " ".join(draw.choice(texts).split()[-2:]), label)
            for cue, label in zip(cues, np.where(rare, "rare", "usual"), strict=True)
        ]

    train, test, f1 = rows(1500), rows(2000), {}
    for weight in ("none", "balanced"):
        run = frozen(train, name=weight, positive_label="rare", class_weight=weight)
        f1[weight] = spebert_tf.load(run.folder).evaluate(*zip(*test, strict=True))["f1"]
    assert f1["balanced"] > f1["none"] - 0.05 > 0.4


def test_a_tiny_dev_file_is_scored_but_not_calibrated_on(frozen, caplog):
    run = frozen(easy("train"), dev=easy("dev")[:10], num_folds=1)
    assert "The 10 dev rows are too few" in caplog.text
    assert (run.metrics["cv"]["examples"], run.metrics["dev"]["examples"]) == (24, 10)
    insisted = frozen(easy("train"), name="b", dev=easy("dev")[:10], num_folds=1, dev_share=0)
    assert list(insisted.metrics) == ["dev"]


def test_no_share_and_no_folds_loses_no_row(frozen, caplog):
    run = frozen(easy("train"), num_folds=1, dev_share=0)
    assert "is then fitted on every row" in caplog.text
    assert (run.metrics["cv"]["folds"], read_config(run.folder).recipe["dev_share"]) == (1, 0)


@pytest.mark.parametrize(
    ("rows", "labels", "flags", "scored"),
    [
        (800, 2, {}, 3),
        (1000, 2, {}, 2),
        (2000, 5, {}, 1),
        (2000, 77, {}, 3),
        (2000, 5, {"num_folds": 3}, 3),
        (2000, 5, {"fine_tune": False}, 3),
    ],
)
def test_only_the_folds_that_are_needed_are_fine_tuned(rows, labels, flags, scored):
    data = dataset([(f"text {i}", str(i % labels)) for i in range(rows)])
    assert held_out_rows(TrainSettings(**flags), data) == (3, scored, 0)


def test_a_continued_run_keeps_a_label_that_comes_in_another_case(frozen):
    first = frozen(easy("train"))
    shouted = [(text, label.upper()) for text, label in easy("dev")]
    model = spebert_tf.load(frozen(shouted, name="b", bert_model=first.folder).folder)
    assert model.labels() == ("negative", "positive")
    texts, labels = zip(*easy("train"), strict=True)
    assert np.mean([p.label for p in model.predict(texts)] == np.array(labels)) > 0.9


def test_rows_without_weight_teach_nothing(frozen):
    other = {"positive": "negative", "negative": "positive"}
    true = easy("train")[:80]
    rows = [*true, *((text, other[label]) for text, label in easy("train")[80:])]
    run = frozen(rows, sample_weight=[1] * 80 + [0] * 160)
    assert spebert_tf.load(run.folder).evaluate(*zip(*easy("dev"), strict=True))["accuracy"] > 0.9
    with pytest.raises(SpebertError, match="other data"):
        frozen(rows, sample_weight=[1] * 240)
    with pytest.raises(SpebertError, match="240 numbers, none of them negative"):
        frozen(rows, sample_weight=[-1] * 240)
